"""The working tree with some files replaced in memory."""

import posixpath
from collections.abc import Iterable, Mapping

from evalharness.git.trees import EntryType, WorkingTree


class OverlayTree(WorkingTree):
    def __init__(self, tree: WorkingTree, replaced_files: Mapping[str, bytes | None]) -> None:
        """`replaced_files` maps a path to its content, or to None for no file."""
        super().__init__(tree.root)
        self._replaced_files = replaced_files

    def _list_replaced_names(self, directory: str) -> set[str]:
        prefix = posixpath.join(directory, "")
        paths = [path for path, content in self._replaced_files.items() if content is not None]
        return {path.removeprefix(prefix).partition("/")[0] for path in paths if path.startswith(prefix)}

    def _get_raw_entry_type(self, path: str) -> EntryType | None:
        if path in self._replaced_files:
            return None if self._replaced_files[path] is None else EntryType.FILE
        return EntryType.DIRECTORY if self._list_replaced_names(path) else super()._get_raw_entry_type(path)

    def _list_names(self, directory: str) -> Iterable[str]:
        names = super()._list_names(directory) if (self.root / directory).is_dir() else ()
        kept = [name for name in names if posixpath.join(directory, name) not in self._replaced_files]
        return self._list_replaced_names(directory).union(kept)

    def _read_bytes(self, path: str) -> bytes:
        content = self._replaced_files.get(path)
        return super()._read_bytes(path) if content is None else content
