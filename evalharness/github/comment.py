"""The action's single comment on a pull request, which later runs update."""

import re
from contextlib import suppress
from dataclasses import dataclass

from evalharness.github.api import GitHubClient, GitHubError
from evalharness.model import Json

MAX_BODY_BYTES = 64_000  # GitHub accepts 65,536 characters, including the marker


@dataclass(frozen=True)
class PullRequestComment:
    api: GitHubClient
    pull_number: int
    suite: str
    commit: str
    run_id: int

    @property
    def _marker(self) -> str:
        return f"<!-- evalharness {self.suite} "

    @property
    def _url(self) -> str:
        return f"{self.api.repository_url}/issues/{self.pull_number}/comments"

    def _list_marked_comments(self) -> list[Json]:
        comments = self.api.iter_items(f"{self._url}?per_page=100")
        return [comment for comment in comments if (comment.get("body") or "").startswith(self._marker)]

    def fetch_body(self) -> str:
        """Return the comment's body, or an empty string. An App token does not know its login, so it finds none."""
        marked_comments = self._list_marked_comments()
        existing = self._find_by_author(self.api.login, marked_comments) if marked_comments else None
        return str(existing["body"]) if existing else ""

    def publish(self, text: str) -> bool:
        """Create or update the comment. Return False, without updating it, if it reports on a newer commit."""
        api = self.api
        body = {"body": f"{self._marker}commit={self.commit} run={self.run_id} -->\n{text}"}
        marked_comments = self._list_marked_comments()
        existing = self._find_by_author(api.login, marked_comments) if marked_comments else None
        if existing is None:
            posted = api.request_json("POST", self._url, body)
            # An App token's login is known only after posting.
            existing = self._find_by_author(posted["user"]["login"], marked_comments) if marked_comments else None
            if existing is None:
                return True
            api.request_json("DELETE", f"{api.repository_url}/issues/comments/{posted['id']}")
        if self._is_for_newer_commit(existing["body"]):
            return False
        api.request_json("PATCH", f"{api.repository_url}/issues/comments/{existing['id']}", body)
        return True

    def _find_by_author(self, login: str, comments: list[Json]) -> Json:
        """Return the first of `comments` by `login`, or None. Anyone can paste the marker, so the author must match."""
        for comment in comments:
            if (comment.get("user") or {}).get("login") == login:
                return comment
        return None

    def _is_for_newer_commit(self, body: str) -> bool:
        """Return whether the marker in `body` names a newer commit than `self.commit`."""
        marker = re.match(r"<!-- evalharness \S+ commit=(\S*) run=([0-9]+) -->", body)
        if not marker:
            return False
        comment_commit, comment_run_id = marker.groups()
        if comment_commit == self.commit:
            return False
        with suppress(GitHubError):
            pull = self.api.request_json("GET", f"{self.api.repository_url}/pulls/{self.pull_number}")
            head_commit = pull["head"]["sha"]
            if head_commit in (self.commit, comment_commit):
                return bool(head_commit == comment_commit)
        return int(comment_run_id) > self.run_id  # a re-run keeps its id, so ids follow the order of pushes
