"""Where baselines are stored: as small text files, in the ledger or on an orphan branch of the repository."""

import random
import secrets
import sqlite3
import time
from collections.abc import Callable, Mapping
from typing import Protocol

from evalharness.baseline.state_machine import merge_concurrent_states
from evalharness.errors import GitError
from evalharness.git.repository import Git
from evalharness.ledger.database import open_transaction
from evalharness.model.baselines import BaselineState
from evalharness.serialization.baselines import deserialize_state, serialize_state
from evalharness.serialization.history import NightlyRecord, deserialize_nightly_run

BRANCH = "evalharness-memory"
MAX_PUSH_ATTEMPTS = 30
_REF = f"refs/heads/{BRANCH}"
_NAME = "evalharness"
_EMAIL = "evalharness@users.noreply.github.com"
_AUTHOR = {
    "GIT_AUTHOR_NAME": _NAME,
    "GIT_AUTHOR_EMAIL": _EMAIL,
    "GIT_COMMITTER_NAME": _NAME,
    "GIT_COMMITTER_EMAIL": _EMAIL,
}


class Store(Protocol):
    is_writable: bool

    def read(self, path: str) -> str | None: ...

    def list_files(self, directory: str) -> list[str]:
        """Return the paths of all files below `directory`."""

    def update(self, path: str, change: Callable[[str | None], str], new_files: Mapping[str, str]) -> None:
        """Change one file and add `new_files`, atomically. `change` is called again after a race."""


class LaneStore:
    """The files of one lane of one suite, which several runs may write at once."""

    def __init__(self, store: Store, suite: str, lane: str) -> None:
        self.is_writable = store.is_writable
        self._store = store
        self._directory = f"{suite}/{lane}"
        self._path = f"{self._directory}/pins.jsonl"
        self._text = store.read(self._path)
        self.state = deserialize_state(self._text, self._path)

    def save(self, updated: BaselineState, timestamp: str, run_record: str) -> None:
        """Apply the changes from `state` to `updated` to whatever is stored by now, and add the run's own file."""

        def apply_changes(text: str | None) -> str:
            stored = self.state if text == self._text else deserialize_state(text, self._path)
            return serialize_state(merge_concurrent_states(self.state, stored, updated))

        name = f"{timestamp.replace(':', '')}-{secrets.token_hex(3)}.json"
        self._store.update(self._path, apply_changes, {f"{self._directory}/nights/{timestamp[:7]}/{name}": run_record})


def load_nightly_runs(store: Store, suite: str, lane: str, limit: int) -> list[NightlyRecord]:
    """Return the newest `limit` nightly runs, oldest first. The shards of one run are merged."""
    runs: list[NightlyRecord] = []
    for path in sorted(store.list_files(f"{suite}/{lane}/nights"), reverse=True):
        record = deserialize_nightly_run(store.read(path) or "", path)
        if record is None:
            continue
        if runs and runs[-1].is_same_run(record):
            runs[-1] = record.merge(runs[-1])
        elif len(runs) == limit:
            break
        else:
            runs.append(record)
    return runs[::-1]


class LedgerStore:
    """Keeps the files in a table of the ledger."""

    is_writable = True

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def read(self, path: str) -> str | None:
        row = self._db.execute("SELECT content FROM memory WHERE path = ?", (path,)).fetchone()
        return str(row["content"]) if row else None

    def list_files(self, directory: str) -> list[str]:
        return [path for (path,) in self._db.execute("SELECT path FROM memory") if path.startswith(f"{directory}/")]

    def update(self, path: str, change: Callable[[str | None], str], new_files: Mapping[str, str]) -> None:
        with open_transaction(self._db):
            files = {path: change(self.read(path)), **new_files}
            self._db.executemany("INSERT OR REPLACE INTO memory VALUES (?, ?)", files.items())


class BranchStore:
    """Keeps the files on a branch of the remote, without touching the checkout."""

    def __init__(self, git: Git, *, is_writable: bool) -> None:
        self.is_writable = is_writable
        self._git = git
        self._tip: str | None = None
        self._is_fetched = False

    def _fetch(self) -> None:
        self._tip = self._git.get_remote_ref(_REF)
        self._is_fetched = True
        if self._tip:
            self._git.fetch(1, self._tip)

    def read(self, path: str) -> str | None:
        if not self._is_fetched:
            self._fetch()
        if not self._tip or not self._git.run_text("ls-tree", self._tip, "--", path):
            return None
        return self._git.run("cat-file", "blob", f"{self._tip}:{path}").decode(errors="replace")

    def list_files(self, directory: str) -> list[str]:
        if not self._is_fetched:
            self._fetch()
        if not self._tip:
            return []
        return self._git.run_text("ls-tree", "-r", "--name-only", self._tip, "--", f"{directory}/").splitlines()

    def update(self, path: str, change: Callable[[str | None], str], new_files: Mapping[str, str]) -> None:
        """Change a file and push it. If another run pushes first, start again from its commit."""
        self._git.ensure_scratch_repository()
        rejection_count = 0
        for attempt in range(1, MAX_PUSH_ATTEMPTS + 1):
            self._fetch()
            files = {path: change(self.read(path)), **new_files}
            commit = self._commit(files, subject=path.rpartition("/")[0])
            try:
                self._git.run("push", "--quiet", "--no-verify", self._git.remote, f"{commit}:{_REF}")
                return
            except GitError as error:
                tip = self._git.get_remote_ref(_REF)
                if tip == commit:  # the push succeeded, and only its response was lost
                    return
                # If the branch has not moved, no other run won a race, though one may hold its lock.
                if tip == self._tip:
                    rejection_count += 1
                if rejection_count == 3 or attempt == MAX_PUSH_ATTEMPTS:
                    raise GitError(
                        f"the push to the branch `{BRANCH}` was rejected, so this run's baselines and counts are not "
                        f"saved. Give the job `contents: write`, and exempt that branch from any ruleset ({error})"
                    ) from None
            time.sleep(random.uniform(0, min(3.0, 0.2 * attempt)))

    def _commit(self, files: Mapping[str, str], subject: str) -> str:
        """Commit these files on top of the branch's tip, and return the commit's id."""
        git = self._git
        env = {"GIT_INDEX_FILE": str(git.scratch_directory / "index"), **_AUTHOR}
        git.run("read-tree", self._tip or "--empty", env=env)
        for path, content in files.items():
            blob = git.run_text("hash-object", "-w", "--stdin", stdin=content.encode())
            git.run("update-index", "--add", "--cacheinfo", "100644", blob, path, env=env)
        parent = ("-p", self._tip) if self._tip else ()
        message = f"Record {subject} [skip ci]"
        tree = git.run_text("write-tree", env=env)
        return git.run_text("commit-tree", "--no-gpg-sign", tree, *parent, "-m", message, env=env)
