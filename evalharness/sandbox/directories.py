"""Temporary directories for sandboxes. They contain secrets, so a later run removes any that a kill left behind."""

import os
import shutil
import stat
import sys
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path

DIRECTORY_PREFIX = "evalharness-sandbox-"
_REMOVAL_ATTEMPTS = 3  # a thread of an aborted run may still be writing a copy
_OWNER_MARKER = "locked"  # created after the lock is taken, so a directory without it is still being created


class LockedDirectory:
    """A private temporary directory, locked for as long as its process uses it."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix=DIRECTORY_PREFIX)).resolve()
        descriptor = _try_lock(self.path)
        if descriptor is not None:
            (self.path / _OWNER_MARKER).touch()
        self.remove = weakref.finalize(self, _remove_and_unlock, self.path, descriptor)


def remove_abandoned_directories() -> None:
    """Remove this user's sandbox directories whose process has ended."""
    for marker in Path(tempfile.gettempdir()).glob(f"{DIRECTORY_PREFIX}*/{_OWNER_MARKER}"):
        descriptor = _try_lock(marker.parent)
        if descriptor is not None:
            _remove_and_unlock(marker.parent, descriptor)


def _try_lock(directory: Path) -> int | None:
    """Return a descriptor that holds the lock of `directory`, or None if it is locked or belongs to another user."""
    if sys.platform == "win32":
        return None
    import fcntl

    try:
        descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    except OSError:
        return None
    with suppress(OSError):
        if os.fstat(descriptor).st_uid == os.getuid():
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return descriptor
    os.close(descriptor)
    return None


def _remove_and_unlock(directory: Path, descriptor: int | None) -> None:
    for _ in range(_REMOVAL_ATTEMPTS):
        with suppress(OSError):
            # The marker goes last, so that the next run finishes a removal that was interrupted.
            for child in sorted(directory.iterdir(), key=lambda path: path.name == _OWNER_MARKER):
                remove_path(child)
            directory.rmdir()
    if descriptor is not None:
        os.close(descriptor)


def remove_path(path: Path) -> None:
    """Remove a file, a symlink or a directory tree, including read-only directories."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    shutil.rmtree(path, ignore_errors=True)
    if path.exists():
        path.chmod(stat.S_IRWXU)
        for child in path.iterdir():
            remove_path(child)
        path.rmdir()
