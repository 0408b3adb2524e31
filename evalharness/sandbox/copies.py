"""Copies of a prepared template, in which reads are observed by access times and writes are reverted."""

import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from evalharness.sandbox.directories import remove_path
from evalharness.sandbox.environment import TREE, is_package_directory
from evalharness.sandbox.node_packages import link_node_packages

# Under `relatime`, a read updates an access time only if that is old.
_UNREAD_ATIME_NS = 10**9


def are_reads_observable(directory: Path) -> bool:
    """Return whether the file system of `directory` updates access times."""
    probe = directory / "atime-probe"
    probe.write_bytes(b"probe")
    os.utime(probe, ns=(_UNREAD_ATIME_NS, probe.stat().st_mtime_ns))
    probe.read_bytes()
    return probe.stat().st_atime_ns != _UNREAD_ATIME_NS


def mark_unread(root: Path, paths: Iterable[str]) -> None:
    """Reset the access times of those `paths` that exist under `root`, without following symlinks."""
    for path in paths:
        with suppress(OSError, NotImplementedError):
            file = f"{root}/{path}"
            os.utime(file, ns=(_UNREAD_ATIME_NS, os.lstat(file).st_mtime_ns), follow_symlinks=False)


def filter_read_paths(root: Path, paths: Iterable[str]) -> Iterator[str]:
    """Yield the files that were read, and the symlinks that were followed, since their access times were reset."""
    for path in paths:
        try:
            is_read = os.lstat(f"{root}/{path}").st_atime_ns != _UNREAD_ATIME_NS
        except OSError:
            is_read = True  # it may have been read before it was removed
        if is_read:
            yield path


class Template:
    """A variant's tree, home directory and temporary directory after setup. No application runs in it."""

    def __init__(self, root: Path, workspace: Path) -> None:
        self.root = root
        self.directories: list[str] = []  # parents first; all paths are relative to `root`
        self.files: dict[str, os.stat_result] = {}
        self.link_targets: dict[str, str] = {}  # a relative target is relative to the symlink's directory
        self.node_directories: list[str] = []  # relative to the tree
        self._workspace = workspace
        self._scan_directory("")
        prefix = f"{TREE}/"
        paths = (*self.files, *self.link_targets)
        self.tree_paths = [path.removeprefix(prefix) for path in paths if path.startswith(prefix)]

    @property
    def total_bytes(self) -> int:
        return sum(status.st_size for status in self.files.values())

    def _scan_directory(self, prefix: str) -> None:
        for entry in list(os.scandir(self.root / prefix)):
            path = prefix + entry.name
            if entry.is_symlink():
                self.link_targets[path] = self._get_link_target(Path(entry.path))
            elif entry.is_file():
                self.files[path] = entry.stat()
            elif not entry.is_dir() or entry.name == "__pycache__":
                continue
            elif entry.name == "node_modules" and path.startswith(f"{TREE}/"):
                self.node_directories.append(path.removeprefix(f"{TREE}/"))
            elif is_package_directory(Path(entry.path)):
                self.link_targets[path] = entry.path
            else:
                self.directories.append(path)
                self._scan_directory(f"{path}/")

    def _get_link_target(self, link: Path) -> str:
        """Return the target of `link`, made relative if the copy has its own version of that path."""
        target = link.readlink()
        tree = self.root / TREE
        if not target.is_absolute() and link.is_relative_to(tree):
            from_tree = Path(os.path.normpath(link.parent.relative_to(tree) / target))
            if from_tree.is_relative_to(".."):  # it leads to a neighbour of the checkout
                return os.path.normpath(self._workspace / from_tree)
        if target.is_relative_to(self._workspace):
            own_path = tree / target.relative_to(self._workspace)
            target = own_path if own_path != link and os.path.lexists(own_path) else target
        return os.path.relpath(target, link.parent) if target.is_relative_to(self.root) else str(target)


class Copy:
    """One copy of a template. It is not thread-safe, and no process may use it during `restore`."""

    def __init__(self, template: Template, root: Path) -> None:
        self.root = root
        self._template = template
        self._signatures: dict[str, tuple[int, ...]] = {}
        root.mkdir()

    def restore(self) -> None:
        """Make the copy equal to its template. Only the paths that differ are written."""
        intact_paths = set()
        for path, status in self._iter_entries():
            if self._signatures.get(path) == _get_signature(status):
                intact_paths.add(path)
            else:
                remove_path(self.root / path)
        if intact_paths and len(intact_paths) == len(self._signatures):
            return
        template = self._template
        for path in template.directories:
            (self.root / path).mkdir(exist_ok=True)
        for path in template.files.keys() - intact_paths:
            destination = f"{self.root}/{path}"
            shutil.copyfile(f"{template.root}/{path}", destination)
            os.chmod(destination, template.files[path].st_mode)  # noqa: PTH101 (`Path` is slow in this loop)
            os.utime(destination, ns=(_UNREAD_ATIME_NS, template.files[path].st_mtime_ns))
        for path in template.link_targets.keys() - intact_paths:
            (self.root / path).symlink_to(template.link_targets[path])
        link_node_packages(template.root / TREE, self.root / TREE, template.node_directories)
        mark_unread(self.root, template.link_targets.keys() - intact_paths)
        self._signatures = {path: _get_signature(status) for path, status in self._iter_entries()}

    def is_modified(self) -> bool:
        try:
            return self._signatures != {path: _get_signature(status) for path, status in self._iter_entries()}
        except OSError:  # a process has removed a file during the scan
            return True

    def list_read_paths(self) -> Iterator[str]:
        return filter_read_paths(self.root / TREE, self._template.tree_paths)

    def _iter_entries(self) -> Iterator[tuple[str, os.stat_result]]:
        """Yield each path before its children. The caller may remove it, and then they are skipped."""
        pending = [""]
        while pending:
            prefix = pending.pop()
            for entry in list(os.scandir(self.root / prefix)):
                yield prefix + entry.name, entry.stat(follow_symlinks=False)
                if entry.is_dir(follow_symlinks=False) and os.path.lexists(entry.path):
                    pending.append(f"{prefix}{entry.name}/")


def _get_signature(status: os.stat_result) -> tuple[int, ...]:
    """Return what any write to a file changes. A directory's contents have their own signatures."""
    if stat.S_ISDIR(status.st_mode):
        return (status.st_mode,)
    return status.st_mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns
