"""Reading Git tree and blob objects."""

import os
import subprocess
from contextlib import suppress
from typing import NamedTuple

from evalharness.errors import GitError
from evalharness.git.repository import Git


class TreeEntry(NamedTuple):
    """One line of `git ls-tree` output."""

    mode: str
    object_id: str

    @property
    def is_directory(self) -> bool:
        return self.mode == "040000"

    @property
    def is_link(self) -> bool:
        return self.mode == "120000"

    @property
    def is_submodule(self) -> bool:
        return self.mode == "160000"


def list_tree_entries(git: Git, tree: str, *flags: str) -> dict[str, TreeEntry]:
    """Return the entries of `tree`, a commit or tree object, by name."""
    entries = {}
    for line in git.run("ls-tree", "-z", *flags, tree).split(b"\0")[:-1]:
        metadata, _, name = os.fsdecode(line).partition("\t")
        mode, _, object_id = metadata.split(" ")
        entries[name] = TreeEntry(mode, object_id)
    return entries


class BlobReader:
    """Reads any number of blobs through one `git cat-file` process."""

    def __init__(self, git: Git) -> None:
        self._git = git
        self._process: subprocess.Popen[bytes] | None = git.start_object_reader()

    def read(self, object_id: str, max_bytes: int) -> bytes | None:
        """Return the blob's content, or None if it exceeds `max_bytes`. Raise GitError if it is unavailable."""
        process = self._process = self._process or self._git.start_object_reader()
        assert process.stdin and process.stdout
        with suppress(BrokenPipeError):  # detected below as an empty header
            process.stdin.write(f"{object_id}\n".encode())
            process.stdin.flush()
        header = process.stdout.readline().split()  # the id, the type and the size
        if len(header) != 3:
            self.close()  # git exits after a failed fetch
            raise GitError(f"git object {object_id} is unavailable")
        size = int(header[2])
        if size > max_bytes:
            self.close()  # the unread content is still in the pipe
            return None
        return process.stdout.read(size + 1).removesuffix(b"\n")

    def close(self) -> None:
        if self._process:
            self._process.kill()
            self._process.communicate()
            self._process = None
