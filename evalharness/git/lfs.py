"""Git LFS pointers, which are committed instead of a file's content."""

import hashlib
import logging
import re
from pathlib import Path
from typing import NamedTuple

from evalharness.errors import GitError
from evalharness.git.repository import Git

MAX_POINTER_BYTES = 1024
_POINTER = re.compile(
    rb"version https://(?:git-lfs|hawser)\.github\.com/spec/v1\r?\n"
    rb"(?:ext-.*\n)*oid sha256:([0-9a-f]{64})\r?\nsize ([0-9]+)\s*"
)
_log = logging.getLogger(__name__)


class LfsPointer(NamedTuple):
    sha256: str
    size: int
    text: bytes


def parse_pointer(content: bytes) -> LfsPointer | None:
    match = _POINTER.fullmatch(content) if len(content) <= MAX_POINTER_BYTES else None
    return LfsPointer(match[1].decode(), int(match[2]), content) if match else None


def read_pointer(path: Path) -> LfsPointer | None:
    if path.is_symlink() or not path.is_file() or path.stat().st_size > MAX_POINTER_BYTES:
        return None
    return parse_pointer(path.read_bytes())


def resolve_content_path(git: Git, path: str, pointer: LfsPointer) -> Path:
    """Return a file with the content of `pointer`: from the working tree, the clone's LFS store or a download."""
    if _matches_pointer(git.root / path, pointer):
        return git.root / path
    digest = pointer.sha256
    git_directory = git.root / git.try_run("rev-parse", "--git-common-dir")
    stored_path = git_directory / "lfs/objects" / digest[:2] / digest[2:4] / digest
    if _matches_pointer(stored_path, pointer):
        return stored_path
    download_path = git.scratch_directory / f"lfs-{digest}"
    try:
        git.ensure_scratch_repository()
        content = git.run("lfs", "smudge", "--", path, stdin=pointer.text, env={"GIT_LFS_SKIP_SMUDGE": "0"})
        download_path.write_bytes(content)
    except GitError as error:
        _log.debug("%s", error)  # git-lfs is not installed, or its server lacks the file
    if not _matches_pointer(download_path, pointer):
        raise GitError(f"base's `{path}` is in Git LFS, and `git lfs` could not fetch it")
    return download_path


def _matches_pointer(path: Path, pointer: LfsPointer) -> bool:
    if not path.is_file() or path.stat().st_size != pointer.size:
        return False
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == pointer.sha256
