"""The git-ignored files of a sandbox: those that are the same for every variant, and those that must not be read."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from evalharness.sandbox.checkout import EXCLUDED_NAMES
from evalharness.sandbox.environment import is_package_directory

# Above either limit, a path is too expensive to duplicate for every process.
MAX_COPIED_BYTES = 50_000_000
MAX_COPIED_FILES = 2_000
# `.env` files, registry settings and the metadata of an editable install need no entry in `shared`.
_IMPLICITLY_SHARED = re.compile(r"\.env(\..*)?|.*\.env|\.npmrc|.*\.egg-info")


def is_implicitly_shared(path: str) -> bool:
    return bool(_IMPLICITLY_SHARED.fullmatch(path.rpartition("/")[2]))


def copy_shared_paths(workspace: Path, paths: Iterable[str], tree: Path, storage: Path) -> None:
    """Copy the `paths` that `tree` lacks. A large one is copied once, to `storage`, and linked from `tree`."""
    for path in paths:
        for missing_path in _iter_missing_paths(workspace, path, tree):
            source = workspace / missing_path
            if _is_small(source):
                _copy_path(source, tree / missing_path)
            else:
                _copy_path(source, storage / missing_path)
                _create_link(tree / missing_path, storage / missing_path)


def add_undeclared_paths(workspace: Path, paths: Iterable[str], tree: Path, stubs: Path | None) -> list[str]:
    """Add the ignored `paths` that `tree` lacks, and return what was added.

    A large one is a symlink to an empty file or directory under `stubs`, which is enough to observe its use.
    If `stubs` is None, it is a symlink to the user's own.
    """
    added_paths = [missing_path for path in paths for missing_path in _iter_missing_paths(workspace, path, tree)]
    for path in added_paths:
        source = workspace / path
        if _is_small(source):
            _copy_path(source, tree / path)
            continue
        if stubs:
            (stubs / path).parent.mkdir(parents=True, exist_ok=True)
            (Path.mkdir if source.is_dir() else Path.touch)(stubs / path)
        _create_link(tree / path, (stubs or workspace) / path)
    return added_paths


def _iter_missing_paths(workspace: Path, path: str, tree: Path) -> Iterator[str]:
    """Yield `path`, or those of its descendants, that exist in `workspace` and not in `tree`."""
    source = workspace / path
    destination = tree / path
    if source.name in EXCLUDED_NAMES or not os.access(source, os.R_OK):
        return
    if not os.path.lexists(destination):
        parent = next(directory for directory in destination.parents if os.path.lexists(directory))
        if parent.is_dir() and parent.resolve().is_relative_to(tree):
            yield path
    elif source.is_dir() and destination.is_dir() and not destination.is_symlink():
        for child in source.iterdir():
            yield from _iter_missing_paths(workspace, f"{path}/{child.name}", tree)


def _iter_contents(path: Path, ancestors: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Yield `path` and its readable descendants. Symlinks are followed, so that a copy has none to the original."""
    if not os.access(path, os.R_OK):
        return
    if path.is_file():
        yield path
    elif path.is_dir() and (resolved := path.resolve()) not in ancestors:
        yield path
        for child in () if is_package_directory(path) else path.iterdir():
            if child.name not in EXCLUDED_NAMES:
                yield from _iter_contents(child, ancestors | {resolved})


def _is_small(path: Path) -> bool:
    total_bytes = 0
    for file_count, file in enumerate(_iter_contents(path), 1):
        total_bytes += file.stat().st_size
        if file_count > MAX_COPIED_FILES or total_bytes > MAX_COPIED_BYTES:
            return False
    return True


def _copy_path(source: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    for path in _iter_contents(source):
        copy = destination / path.relative_to(source)
        if path.is_file():
            shutil.copy2(path, copy)
        elif is_package_directory(path):
            copy.symlink_to(path)
        else:
            copy.mkdir(exist_ok=True)


def _create_link(link: Path, target: Path) -> None:
    link.parent.mkdir(parents=True, exist_ok=True)
    link.symlink_to(target)
