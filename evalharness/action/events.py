"""The event that triggered the job, and the lane and commits that follow from it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from evalharness.errors import UsageError
from evalharness.git.repository import Git
from evalharness.model import Json

CHANGE_EVENTS = ("pull_request", "merge_group", "push")


@dataclass(frozen=True)
class Event:
    name: str
    payload: Json
    env: Mapping[str, str]

    @classmethod
    def read(cls, env: Mapping[str, str]) -> "Event":
        name = env.get("GITHUB_EVENT_NAME")
        path = env.get("GITHUB_EVENT_PATH")
        if not name:
            raise UsageError("GITHUB_EVENT_NAME is not set: this is not a GitHub job. Try `evalharness --help`")
        if name == "pull_request_target":
            raise UsageError(
                "`pull_request_target` is rejected: it checks out the default branch, which would pass untested, "
                "or else exposes your secrets to a fork's files. Use `pull_request`"
            )
        if name not in (*CHANGE_EVENTS, "schedule", "workflow_dispatch"):
            raise UsageError(
                f"the event `{name}` is not supported; use {', '.join(CHANGE_EVENTS)}, schedule or workflow_dispatch"
            )
        try:
            return cls(name, json.loads(Path(path).read_bytes()) if path else {}, env)
        except (OSError, ValueError) as error:
            raise UsageError(f"the event's payload cannot be read: {error}") from None

    def get_value(self, path: str) -> Json:
        """Return the payload's value at the dotted `path`, or None."""
        value = self.payload
        for key in path.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        return value

    @property
    def actor(self) -> str:
        """The user who triggered the job or its re-run."""
        return self.env.get("GITHUB_TRIGGERING_ACTOR") or self.env.get("GITHUB_ACTOR", "")

    @property
    def run_url(self) -> str | None:
        """The page of this workflow run, which lists its artifacts."""
        repository, run_id = self.env.get("GITHUB_REPOSITORY"), self.env.get("GITHUB_RUN_ID")
        server = self.env.get("GITHUB_SERVER_URL", "https://github.com")
        return f"{server}/{repository}/actions/runs/{run_id}" if repository and run_id else None

    @property
    def pull_number(self) -> int | None:
        if self.name != "pull_request":
            return None
        number: int | None = self.get_value("pull_request.number") or self.get_value("number")
        return number

    @property
    def has_no_secrets(self) -> bool:
        """Whether the change is a fork's or Dependabot's, which get no secrets and a read-only token."""
        return self.name in CHANGE_EVENTS and (self._is_from_fork or self._is_from_dependabot)

    def describe_missing_key(self) -> str:
        """Return why a change that `has_no_secrets` received no key, and how to measure it."""
        if self._is_from_dependabot:
            return (
                "Dependabot gets no Actions secrets. Add the key under the same name as a Dependabot secret "
                "(Settings > Secrets and variables > Dependabot)."
            )
        return "a fork gets no key. To measure this change, push it to a branch of this repository."

    @property
    def _is_from_dependabot(self) -> bool:
        return self.env.get("GITHUB_ACTOR") == "dependabot[bot]"

    @property
    def _is_from_fork(self) -> bool:
        head = self.get_value("pull_request.head")
        if isinstance(head, dict) and head.get("repo", {}) is None:
            return True  # the fork has been deleted
        base_repository = self.get_value("pull_request.base.repo.full_name") or self.env.get("GITHUB_REPOSITORY")
        return self.get_value("pull_request.head.repo.full_name") not in (None, base_repository)

    @property
    def is_on_default_branch(self) -> bool:
        if self.name == "schedule":
            return True  # it runs nowhere else, and its payload may lack the repository
        default = self.get_value("repository.default_branch")
        return bool(default) and self.env.get("GITHUB_REF") == f"refs/heads/{default}"

    def is_nightly(self, lane: str | None) -> bool:
        if self.name == "workflow_dispatch":
            return lane == "nightly" if lane else self.is_on_default_branch
        return self.name == "schedule"

    def find_head_commit(self, git: Git) -> str:
        return str(self.get_value("pull_request.head.sha") or git.resolve_commit("HEAD"))

    def find_base_commit(self, git: Git) -> str:
        if self.name == "pull_request":
            return self._find_pull_request_base(git)
        before = self.get_value("merge_group.base_sha") or self.get_value("before")
        is_new_branch = not before or not before.strip("0")
        return git.find_default_base() if is_new_branch else git.ensure_commit(before)

    def _find_pull_request_base(self, git: Git) -> str:
        """Return the merge commit's first parent if one is checked out, as the payload's `base.sha` can be stale."""
        head = git.get_head()
        parents = git.list_head_parents()
        pull_head = self.get_value("pull_request.head.sha")
        base = self.get_value("pull_request.base.sha")
        is_merge_commit = len(parents) == 2 and (parents[1] == pull_head or head not in (pull_head, base))
        if is_merge_commit:
            return git.ensure_commit(parents[0])
        if head == base and pull_head and pull_head != head:
            raise UsageError(
                "the base branch is checked out, not the pull request; remove `ref` from the checkout step"
            )
        return git.find_merge_base(base) if base else git.find_default_base()
