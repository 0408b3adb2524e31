"""Resolving commits: the target of a ref, and the base that a change is compared with."""

import re
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from tempfile import mkdtemp

from evalharness.errors import GitError
from evalharness.git.process import GitProcess, build_token_settings

__all__ = ["Git", "build_token_settings"]

_COMMON_DEFAULT_BRANCHES = ("main", "master", "develop", "development", "dev", "trunk")
_FIRST_PARENT_REFS = ("HEAD^", "HEAD^1", "HEAD~", "HEAD~1")
_FULL_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_FETCH_DEPTHS = (64, 2048, 2**31 - 1)
_BASE_FLAG_HINT = "name the base with `--base REF`"


class Git(GitProcess):
    def open_submodule(self, path: str) -> "Git":
        """Return the repository that is checked out at `path` inside this one."""
        root = self.root / path
        scratch = Path(mkdtemp(prefix="submodule-", dir=self.scratch_directory))
        return Git(root, scratch, self._inherited_env, [*self._settings, ("safe.directory", str(root))])

    def resolve_commit(self, ref: str, *, in_clone: bool = True) -> str:
        """Return the commit id of `ref`, or "" if it is not available locally."""
        verify = ("rev-parse", "--verify", "--quiet", "--end-of-options")
        return self.try_run(*verify, f"{ref}^{{commit}}", in_clone=in_clone)

    def get_head(self) -> str:
        commit = self.resolve_commit("HEAD")
        if not commit:
            self.run("rev-parse", "--git-dir")  # raises with git's error message if the repository is invalid
            raise GitError("this repository has no commit yet; commit, or use `evalharness run`")
        return commit

    def list_head_parents(self) -> list[str]:
        """Return HEAD's parents from the commit object, which lists them even in a shallow clone."""
        header = self.run_text("cat-file", "commit", self.get_head()).partition("\n\n")[0]
        return re.findall(r"^parent (\w+)$", header, re.MULTILINE)

    @cached_property
    def _is_shallow(self) -> bool:
        return self.try_run("rev-parse", "--is-shallow-repository") == "true"

    @property
    def _has_remote(self) -> bool:
        return self.remote != "origin" or bool(self.try_run("remote", "get-url", "origin"))

    def get_remote_ref(self, *names: str) -> str | None:
        """Return the object id of the first ref in `names` that the remote lists."""
        for line in self.run_text("ls-remote", self.remote, *names).splitlines():
            commit, name = line.split()
            if name in names:
                return commit
        return None

    def fetch(self, depth: int | None, *commits: str) -> None:
        """Fetch `commits` into the scratch repository, with full history if `depth` is None."""
        self.ensure_scratch_repository()
        limit = [f"--depth={depth}"] if depth else []
        self.run("fetch", "--quiet", "--no-tags", "--no-recurse-submodules", *limit, self.remote, *commits)

    def ensure_commit(self, ref: str) -> str:
        """Return the commit id of `ref`, fetching it if the clone lacks it."""
        commit = self.resolve_commit(ref)
        if commit:
            return commit
        parents = self.list_head_parents()
        if ref in _FIRST_PARENT_REFS and parents:
            return self.ensure_commit(parents[0])
        try:
            commit = self._fetch_ref(ref) if self._has_remote else ""
        except GitError as error:
            raise GitError(f"`{ref}` is not in this clone and could not be fetched ({error})") from None
        if not commit:
            raise GitError(f"`{ref}` does not resolve to a commit, locally or on the remote")
        return commit

    def _fetch_ref(self, ref: str) -> str:
        name = ref.removeprefix("origin/")
        is_id = _FULL_ID.fullmatch(ref)
        object_id = ref if is_id else self.get_remote_ref(f"refs/heads/{name}", f"refs/tags/{name}")
        if not object_id:
            return ""
        self.fetch(1, object_id)
        return self.resolve_commit(object_id, in_clone=False)

    def resolve_base(self, ref: str) -> str:
        """Return the base for `--base REF`: the merge base for a branch, or the commit itself for an id or tag.

        Later commits on a branch are not part of this change. An id is used unchanged, so that the command printed in
        a report reproduces its comparison.
        """
        commit = self.ensure_commit(ref)
        return self.find_merge_base(commit) if self._is_branch(ref) else commit

    def _is_branch(self, ref: str) -> bool:
        if _FULL_ID.fullmatch(ref) or ref in _FIRST_PARENT_REFS:
            return False
        if not self.resolve_commit(ref):
            return bool(self.get_remote_ref(f"refs/heads/{ref.removeprefix('origin/')}"))
        full_name = self.try_run("rev-parse", "--verify", "--symbolic-full-name", "--end-of-options", ref)
        return ref == "FETCH_HEAD" or full_name.startswith(("refs/heads/", "refs/remotes/"))

    def find_merge_base(self, other: str) -> str:
        """Return the merge base of HEAD and `other`, deepening a shallow history as far as necessary."""
        head = self.get_head()
        merge_base = self.try_run("merge-base", head, other)
        if merge_base and not (self._is_shallow and self._list_root_commits(head, other, f"^{merge_base}")):
            return merge_base
        # Unpushed commits cannot be fetched, so request the commits at the shallow boundary.
        commits_to_fetch = self._list_root_commits(head) + (self._list_root_commits(other) or [other])
        if not self._is_shallow:
            commits_to_fetch = [] if self.resolve_commit(other) else [other]
        for depth in _FETCH_DEPTHS if commits_to_fetch else ():
            self.fetch(depth, *commits_to_fetch)
            merge_base = self.try_run("merge-base", head, other, in_clone=False)
            # While the history after `merge_base` is truncated, it may hide a newer common ancestor.
            if merge_base and not self._list_root_commits(head, other, f"^{merge_base}", in_clone=False):
                break
        if not merge_base:
            raise GitError(f"HEAD shares no history with {other[:12]}; {_BASE_FLAG_HINT}")
        return merge_base

    def _list_root_commits(self, *revisions: str, in_clone: bool = True) -> list[str]:
        """Return the parentless commits in `revisions`: true roots, and those at the shallow boundary."""
        return self.try_run("rev-list", "--max-parents=0", *revisions, in_clone=in_clone).split()

    def find_default_base(self) -> str:
        """Return the merge base with the default branch. Raise GitError if that branch is ambiguous."""
        parents = self.list_head_parents()
        if self._is_pull_request_merge(parents):
            return self.ensure_commit(parents[0])
        tip = self._find_default_branch_tip()
        if tip:
            return self.find_merge_base(tip)
        bases = {self.find_merge_base(candidate) for candidate in self._list_default_branch_candidates()}
        if len(bases) != 1:
            raise GitError(f"cannot tell which branch is the default; {_BASE_FLAG_HINT}")
        return bases.pop()

    def _is_pull_request_merge(self, parents: list[str]) -> bool:
        """Return whether HEAD is GitHub's merge commit for CI, as opposed to a user's merge of main."""
        if len(parents) != 2:
            return False
        subject = self.try_run("log", "-1", "--no-show-signature", "--format=%s")
        return subject == f"Merge {parents[1]} into {parents[0]}"

    def _find_default_branch_tip(self) -> str | None:
        # A single-branch clone may point origin/HEAD at that branch, so query the remote instead.
        has_all_branches = "*" in self.try_run("config", "--get-all", "remote.origin.fetch")
        tip: str | None = self.resolve_commit("origin/HEAD") if has_all_branches else None
        if not tip and self._has_remote:
            with suppress(GitError):  # offline
                tip = self.get_remote_ref("HEAD")
        return tip

    def _list_default_branch_candidates(self) -> set[str]:
        """Return the tips of the branches in `_COMMON_DEFAULT_BRANCHES`, preferring remote to local ones."""
        output = self.try_run("for-each-ref", "--format=%(refname) %(objectname)", "refs/heads", "refs/remotes/origin")
        tips = dict(line.split(" ") for line in output.splitlines())
        candidates = set()
        for name in _COMMON_DEFAULT_BRANCHES:
            candidates.add(tips.get(f"refs/remotes/origin/{name}") or tips.get(f"refs/heads/{name}", ""))
        return candidates - {""}
