"""The version of an application: its commit, or if it sets `paths`, a hash of those files."""

import hashlib
import secrets
import stat
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from evalharness.errors import InvalidFilesError, InvalidValueError
from evalharness.git.globs import expand_globs, filter_paths
from evalharness.git.trees import CommitTree, Tree, WorkingTree
from evalharness.locations import find_repository_root
from evalharness.model import Config, TargetSettings
from evalharness.sandbox.checkout import open_git
from evalharness.serialization.hashes import hash_application_version


def get_code_version(directory: Path, env: Mapping[str, str]) -> str | None:
    """Return the HEAD commit of `directory`'s repository, or a random token if it has uncommitted changes."""
    root = find_repository_root(directory)
    if root is None:
        return None
    git = open_git(root, env)
    return secrets.token_hex() if git.try_run("status", "--porcelain") else git.resolve_commit("HEAD")


def compute_working_version(
    settings: TargetSettings,
    entry_point_globs: Sequence[str],
    config: Config,
    tree: WorkingTree,
    env: Mapping[str, str],
) -> str:
    """Return the version in the working tree, excluding ignored files.

    Files that match `entry_point_globs` are included even if `settings.paths` omits them.
    """
    git = open_git(tree.root, env)
    files = git.try_run("ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0")
    for path in settings.paths:
        if not select_files([path], config.directory, files):
            # A typo in `paths` would make every later change count as unchanged.
            raise InvalidFilesError([config.build_problem(("target", "paths"), f"`{path}` in `paths` matches no file")])
    matched_files = select_files([*settings.paths, *entry_point_globs], config.directory, files)
    executable = {file for file in matched_files if _is_executable(tree, file)}
    return _hash_files(settings, tree, matched_files, executable)


def _is_executable(tree: WorkingTree, file: str) -> bool:
    """Return whether git would commit `file` as executable."""
    try:
        mode = (tree.root / file).lstat().st_mode
    except OSError:
        return False
    return stat.S_ISREG(mode) and bool(mode & stat.S_IXUSR)


def compute_committed_version(
    settings: TargetSettings, entry_point_globs: Sequence[str], config: Config, tree: CommitTree
) -> str:
    """Return the version in the commit of `tree`."""
    modes = {}
    for line in tree.git.run_text("ls-tree", "-r", "-z", tree.commit).split("\0"):
        metadata, _, file = line.partition("\t")
        modes[file] = metadata.partition(" ")[0]
    matched_files = select_files([*settings.paths, *entry_point_globs], config.directory, modes)
    executable = {file for file in matched_files if modes[file] == "100755"}
    return _hash_files(settings, tree, matched_files, executable)


def select_files(paths: Iterable[str], directory: str, files: Iterable[str]) -> set[str]:
    """Return the `files` that equal or match one of `paths`, or are under a directory that does."""
    patterns = set()
    for pattern in expand_globs(paths, directory):
        patterns |= {"*"} if pattern == "." else {pattern, f"{pattern}/*"}
    candidates = set(filter(None, files))
    return (candidates & patterns) | filter_paths(candidates, patterns)


def _hash_files(settings: TargetSettings, tree: Tree, files: Iterable[str], executable: set[str]) -> str:
    hashes = {}
    for file in files:
        try:
            hashes[file] = hashlib.sha256(tree.read(file)).hexdigest()
        except InvalidValueError:  # such as a submodule, or a file that has been deleted
            return secrets.token_hex()
    return hash_application_version(settings, hashes, executable)
