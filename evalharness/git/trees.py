"""The repository's files, in the working tree or in a commit, with the same rules for symlinks and globs."""

import os
import posixpath
import stat
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from pathlib import Path

from evalharness.errors import GitError, InvalidValueError
from evalharness.git.globs import filter_paths
from evalharness.git.ignored import IgnoredFiles
from evalharness.git.lfs import parse_pointer, resolve_content_path
from evalharness.git.objects import BlobReader, TreeEntry, list_tree_entries
from evalharness.git.repository import Git

MAX_FILE_BYTES = 100_000_000
MAX_LINKS = 40
_HIDDEN_PREFIXES = (".", "~$")  # the second is Excel's lock file


class EntryType(Enum):
    FILE = auto()
    DIRECTORY = auto()
    LINK = auto()


class UnavailableError(InvalidValueError):
    """The file or directory exists in the tree, but its content cannot be retrieved."""


class FileTooLargeError(InvalidValueError):
    def __init__(self, path: str) -> None:
        super().__init__(f"`{path}` is over the limit of {MAX_FILE_BYTES // 1_000_000} MB")


class Tree(ABC):
    """Paths are relative to `root`, with forward slashes. The abstract methods do not follow symlinks."""

    root: Path

    @abstractmethod
    def _get_raw_entry_type(self, path: str) -> EntryType | None: ...

    @abstractmethod
    def _list_names(self, directory: str) -> Iterable[str]: ...

    @abstractmethod
    def _read_link(self, path: str) -> str: ...

    @abstractmethod
    def _read_bytes(self, path: str) -> bytes: ...

    def resolve(self, path: str) -> str:
        """Return `path` with symlinks resolved. It must stay inside the repository and outside .git."""
        resolved: list[str] = []
        pending = self._split_reversed(path, resolved)
        link_count = 0
        while pending:
            name = pending.pop()
            current_path = "/".join([*resolved, name])
            if name.lower() == ".git":
                raise InvalidValueError(f"`{path}` leads into .git")
            if name == "..":
                if not resolved:
                    raise InvalidValueError(f"`{path}` leads outside the repository")
                resolved.pop()
            elif self._get_raw_entry_type(current_path) is EntryType.LINK:
                link_count += 1
                if link_count > MAX_LINKS:
                    raise InvalidValueError(f"`{path}` leads through a loop of links")
                pending += self._split_reversed(self._read_link(current_path), resolved)
            else:
                resolved.append(name)
        return "/".join(resolved)

    def _split_reversed(self, path: str, resolved: list[str]) -> list[str]:
        """Return the components of `path`, last first. An absolute `path` clears `resolved`."""
        path = path.replace("\\", "/")
        if Path(path).anchor:
            resolved.clear()
            path = Path(os.path.relpath(path, self.root)).as_posix()
        return [name for name in reversed(path.split("/")) if name not in ("", ".")]

    def get_entry_type(self, path: str) -> EntryType | None:
        resolved = self.resolve(path)
        return self._get_raw_entry_type(resolved) if resolved else EntryType.DIRECTORY

    def read(self, path: str) -> bytes:
        """Return the content of the file at `path`. Raise UnavailableError if it is a Git LFS pointer."""
        resolved = self.resolve(path)
        if not resolved or self._get_raw_entry_type(resolved) is not EntryType.FILE:
            raise InvalidValueError(f"there is no file `{path}`")
        try:
            content = self._read_bytes(resolved)
        except OSError as error:
            raise InvalidValueError(f"`{path}` cannot be read: {error.strerror}") from None
        if parse_pointer(content):
            raise UnavailableError(
                f"`{path}` is a Git LFS pointer, not the file; "
                "run `git lfs pull`, or set `lfs: true` on `actions/checkout`"
            )
        return content

    def find_files(self, pattern: str) -> list[str]:
        """Return the files that match `pattern`. `**` matches any directories; wildcards skip hidden names."""
        parts = posixpath.normpath(pattern).split("/")
        return sorted(set(self._iter_matches("", parts)))

    def _iter_matches(self, path: str, parts: list[str]) -> Iterator[str]:
        """Yield the files under `path` that match the remaining pattern components `parts`."""
        entry_type = self.get_entry_type(path)
        if not parts and entry_type is EntryType.FILE:
            yield path
        if not parts or entry_type is not EntryType.DIRECTORY:
            return
        first, *rest = parts
        if first == "**":
            yield from self._iter_matches(path, rest or ["*"])
            for child in self._list_children(path, "*"):
                if not self._is_cyclic_link(path, child):
                    yield from self._iter_matches(child, parts)
            return
        literal = posixpath.join(path, first)
        children = [literal] if self.get_entry_type(literal) else self._list_children(path, first)
        for child in children:
            yield from self._iter_matches(child, rest)

    def _is_cyclic_link(self, directory: str, child: str) -> bool:
        """Return whether `child` links to `directory` or one of its ancestors, which would recurse forever."""
        target = self.resolve(child)
        return not target or f"{self.resolve(directory)}/".startswith(f"{target}/")

    def _list_children(self, directory: str, pattern: str) -> list[str]:
        names = filter_paths(self._list_names(self.resolve(directory)), [pattern])
        return [posixpath.join(directory, name) for name in sorted(names) if not name.startswith(_HIDDEN_PREFIXES)]


_ENTRY_TYPES = {stat.S_IFREG: EntryType.FILE, stat.S_IFDIR: EntryType.DIRECTORY, stat.S_IFLNK: EntryType.LINK}


class WorkingTree(Tree):
    """The files on disk."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def _get_raw_entry_type(self, path: str) -> EntryType | None:
        try:
            mode = (self.root / path).lstat().st_mode
        except (OSError, ValueError):
            return None
        return _ENTRY_TYPES.get(stat.S_IFMT(mode))

    def _list_names(self, directory: str) -> Iterable[str]:
        return [child.name for child in (self.root / directory).iterdir()]

    def _read_link(self, path: str) -> str:
        return str((self.root / path).readlink())

    def _read_bytes(self, path: str) -> bytes:
        file = self.root / path
        if file.stat().st_size > MAX_FILE_BYTES:
            raise FileTooLargeError(path)
        return file.read_bytes()


class CommitTree(Tree):
    """The files of a commit. Submodules and LFS files have their real content, or raise UnavailableError.

    An ignored file is not part of the change, so it is read from the working tree.
    """

    def __init__(self, git: Git, commit: str) -> None:
        self.git = git
        self.root = git.root
        self.commit = commit
        self.ignored = IgnoredFiles(git)
        self.ignored_files_read: set[str] = set()  # the ignored files that have been read
        self._working_tree = WorkingTree(git.root)
        self._blobs = BlobReader(git)
        self._entries_by_directory: dict[str, dict[str, TreeEntry]] = {}
        self._submodules: dict[str, CommitTree | None] = {}

    def close(self) -> None:
        self._blobs.close()
        for get_submodule in filter(None, self._submodules.values()):
            get_submodule.close()

    def get_submodule(self, path: str, commit: str) -> "CommitTree | None":
        """Return the submodule's tree, or None if it is not checked out and therefore empty on head too."""
        if path not in self._submodules:
            self._submodules[path] = self._open_submodule(path, commit)
        return self._submodules[path]

    def _open_submodule(self, path: str, commit: str) -> "CommitTree | None":
        directory = self.root / path
        if directory.is_dir() and not any(directory.iterdir()):
            return None
        if not (directory / ".git").exists():
            raise UnavailableError(f"base's submodule `{path}` is not checked out here")
        git = self.git.open_submodule(path)
        try:
            return CommitTree(git, git.ensure_commit(commit))
        except GitError as error:
            raise UnavailableError(f"base's submodule `{path}` cannot be read: {error}") from None

    def _list_tree_entries(self, directory: str) -> dict[str, TreeEntry]:
        if directory not in self._entries_by_directory:
            tree_entry = self._get_tree_entry(directory) if directory else TreeEntry("040000", self.commit)
            try:
                self._entries_by_directory[directory] = (
                    list_tree_entries(self.git, tree_entry.object_id) if tree_entry and tree_entry.is_directory else {}
                )
            except GitError as error:
                raise UnavailableError(f"`{directory or '.'}` cannot be read: {error}") from None
        return self._entries_by_directory[directory]

    def _get_tree_entry(self, path: str) -> TreeEntry | None:
        directory, name = posixpath.split(path)
        return self._list_tree_entries(directory).get(name)

    def _find_submodule(self, path: str) -> "tuple[CommitTree, str] | None":
        """Return the submodule that contains `path`, and the path within it. Its root needs a trailing slash."""
        names = path.split("/")
        for count in range(1, len(names)):
            directory = "/".join(names[:count])
            tree_entry = self._get_tree_entry(directory)
            if tree_entry and tree_entry.is_submodule:
                get_submodule = self.get_submodule(directory, tree_entry.object_id)
                return (get_submodule, "/".join(names[count:])) if get_submodule else None
        return None

    def _get_raw_entry_type(self, path: str) -> EntryType | None:
        tree_entry = self._get_tree_entry(path)
        if tree_entry and (tree_entry.is_directory or tree_entry.is_submodule):
            return EntryType.DIRECTORY
        if tree_entry:
            return EntryType.LINK if tree_entry.is_link else EntryType.FILE
        submodule_match = self._find_submodule(path)
        if submodule_match:
            get_submodule, inner_path = submodule_match
            return get_submodule._get_raw_entry_type(inner_path)
        entry = self._working_tree._get_raw_entry_type(path)
        return entry if entry and self.ignored.is_or_contains_ignored(path) else None

    def _list_names(self, directory: str) -> Iterable[str]:
        submodule_match = self._find_submodule(f"{directory}/") if directory else None
        if submodule_match:
            get_submodule, inner_path = submodule_match
            return get_submodule._list_names(inner_path.rstrip("/"))
        names = set(self._list_tree_entries(directory))
        if self._working_tree._get_raw_entry_type(directory) is EntryType.DIRECTORY:
            for name in set(self._working_tree._list_names(directory)) - names:
                if self.ignored.is_or_contains_ignored(posixpath.join(directory, name)):
                    names.add(name)
        return names

    def _read_link(self, path: str) -> str:
        if self._get_tree_entry(path):
            return os.fsdecode(self._read_bytes(path))
        submodule_match = self._find_submodule(path)
        if submodule_match:
            get_submodule, inner_path = submodule_match
            return get_submodule._read_link(inner_path)
        return self._working_tree._read_link(path)

    def _read_bytes(self, path: str) -> bytes:
        tree_entry = self._get_tree_entry(path)
        if tree_entry:
            return self._read_blob(path, tree_entry)
        submodule_match = self._find_submodule(path)
        if submodule_match:
            get_submodule, inner_path = submodule_match
            return get_submodule._read_bytes(inner_path)
        self.ignored_files_read.add(path)
        return self._working_tree._read_bytes(path)

    def _read_blob(self, path: str, tree_entry: TreeEntry) -> bytes:
        try:
            content = self._blobs.read(tree_entry.object_id, MAX_FILE_BYTES)
        except GitError:
            raise UnavailableError(f"`{path}` is not in this clone and could not be fetched") from None
        if content is None:
            raise FileTooLargeError(path)
        pointer = parse_pointer(content)
        if pointer is None:
            return content
        if pointer.size > MAX_FILE_BYTES:
            raise FileTooLargeError(path)
        try:
            return resolve_content_path(self.git, path, pointer).read_bytes()
        except GitError as error:
            raise UnavailableError(str(error)) from None
