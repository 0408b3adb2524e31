"""Writing a variant's source files, from a commit or from the working tree, with a `.git` of their own."""

import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from evalharness.errors import GitError
from evalharness.git import lfs
from evalharness.git.ignored import IgnoredFiles
from evalharness.git.objects import list_tree_entries
from evalharness.git.repository import Git
from evalharness.git.trees import CommitTree, UnavailableError
from evalharness.sandbox.directories import DIRECTORY_PREFIX, remove_path
from evalharness.sandbox.environment import is_package_directory

# LFS content is written after the checkout, from local files where possible.
_WITHOUT_LFS = ("-c", "filter.lfs.process=", "-c", "filter.lfs.smudge=", "-c", "filter.lfs.required=false")
# The files of git and evalharness, and bytecode, which would hide that its source is read.
EXCLUDED_NAMES = frozenset({".git", ".evalharness", "evalharness-report", "__pycache__"})


@dataclass
class WorkspaceListing:
    """The contents of the user's checkout, as paths relative to its root."""

    source_paths: list[str] = field(default_factory=list)  # tracked or untracked files and symlinks
    ignored_roots: list[str] = field(default_factory=list)
    package_directories: list[str] = field(default_factory=list)


def open_git(root: Path, env: Mapping[str, str]) -> Git:
    """Return the repository at `root`, for commands that need no scratch directory."""
    return Git(root, root, env, [("safe.directory", str(root))])


def list_workspace(root: Path, env: Mapping[str, str]) -> WorkspaceListing:
    listing = WorkspaceListing()
    ignored_roots: set[str] = set()
    pending = [""]
    while pending:
        prefix = pending.pop()
        try:
            entries = list(os.scandir(root / prefix))
        except PermissionError:
            continue
        if any(entry.name == ".git" for entry in entries):  # the repository, or a submodule
            ignored_roots.update(prefix + path for path in IgnoredFiles(open_git(root / prefix, env)).roots)
        for entry in entries:
            path = prefix + entry.name
            if entry.name in EXCLUDED_NAMES or entry.name.startswith(DIRECTORY_PREFIX):
                continue
            if entry.is_dir() and is_package_directory(Path(entry.path)):
                listing.package_directories.append(path)
            elif path in ignored_roots:
                listing.ignored_roots.append(path)
            elif entry.is_dir(follow_symlinks=False):
                pending.append(f"{path}/")
            elif entry.is_symlink() or entry.is_file():
                listing.source_paths.append(path)
    return listing


def copy_working_tree(workspace: Path, listing: WorkspaceListing, destination: Path) -> None:
    for directory in {path.rpartition("/")[0] for path in listing.source_paths}:
        (destination / directory).mkdir(parents=True, exist_ok=True)
    for path in listing.source_paths:
        shutil.copy(f"{workspace}/{path}", f"{destination}/{path}", follow_symlinks=False)


def check_out_commit(tree: CommitTree, destination: Path, index_file: Path) -> None:
    """Write the files of `tree` into `destination`, including submodules and LFS content."""
    git = tree.git
    git.ensure_scratch_repository()
    index_file.unlink(missing_ok=True)
    env = {"GIT_INDEX_FILE": str(index_file), "GIT_WORK_TREE": str(destination)}
    git.run(*_WITHOUT_LFS, "read-tree", "--reset", "-u", "--no-recurse-submodules", tree.commit, env=env)
    for path, entry in list_tree_entries(git, tree.commit, "-r").items():
        if entry.is_submodule:
            try:
                submodule = tree.get_submodule(path, entry.object_id)
            except UnavailableError as error:
                raise GitError(str(error)) from None
            if submodule:
                check_out_commit(submodule, destination / path, index_file)
            continue
        pointer = lfs.read_pointer(destination / path)
        # If head has only a pointer too, the checkout does not use LFS.
        if pointer and not lfs.read_pointer(tree.root / path):
            shutil.copyfile(lfs.resolve_content_path(git, path, pointer), destination / path)


def replace_files(destination: Path, contents: Mapping[str, bytes | None]) -> None:
    """Write `contents` by relative path. None deletes the file. Nothing is written through a symlink."""
    for path, content in contents.items():
        file = destination / path
        if not Path(os.path.normpath(file.parent.resolve() / file.name)).is_relative_to(destination):
            raise GitError(f"`{path}` leads outside the repository")
        if content is None or file.is_symlink():
            remove_path(file)
        if content is not None:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)


def create_git_directory(git: Git, commit: str, destination: Path, env: Mapping[str, str]) -> None:
    """Make `destination` a repository with HEAD at `commit`. It has the tags of `git`, and borrows its objects."""
    paths = ("--git-path", "objects", "--git-path", "shallow")
    object_format, objects, shallow = git.run_text("rev-parse", "--show-object-format", *paths).split("\n")
    directory = destination / ".git"
    copy_env = {**env, "GIT_DIR": str(directory), "GIT_INDEX_FILE": str(directory / "index")}
    copy = open_git(destination, copy_env | {"GIT_WORK_TREE": str(destination)})
    copy.run("init", "--quiet", "--template=", f"--object-format={object_format}")
    (directory / "objects/info/alternates").write_bytes(os.fsencode(git.root / objects))
    if (git.root / shallow).exists():
        shutil.copyfile(git.root / shallow, directory / "shallow")
    (directory / "HEAD").write_text(f"{commit}\n")
    if tags := git.try_run("for-each-ref", "--format=%(objectname) %(refname)", "refs/tags"):
        (directory / "packed-refs").write_bytes(os.fsencode(f"{tags}\n"))
    copy.try_run("read-tree", commit)
