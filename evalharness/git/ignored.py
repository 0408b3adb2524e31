"""Files that git ignores. They are not part of a change, unless they were generated from its code."""

import posixpath
from collections import defaultdict
from functools import cached_property

from evalharness.git.repository import Git


class IgnoredFiles:
    """The ignored paths of a working tree, listed lazily with one git command."""

    def __init__(self, git: Git) -> None:
        self._git = git

    @cached_property
    def roots(self) -> set[str]:
        """The ignored files and directories that are not inside an ignored directory."""
        output = self._git.try_run("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
        paths = {path.rstrip("/") for path in output.split("\0") if path}
        return {path for path in paths if paths.isdisjoint(_list_ancestors(path))}

    @cached_property
    def _children_by_ancestor(self) -> dict[str, set[str]]:
        """For each ancestor of an ignored path, the names of its children that lead to one."""
        names = defaultdict(set)
        for ignored_root in self.roots:
            for path in (ignored_root, *_list_ancestors(ignored_root)):
                directory, name = posixpath.split(path)
                names[directory].add(name)
        return dict(names)

    def is_ignored(self, path: str) -> bool:
        """Return whether `path` or one of its ancestors is ignored."""
        return path in self.roots or not self.roots.isdisjoint(_list_ancestors(path))

    def is_or_contains_ignored(self, path: str) -> bool:
        return self.is_ignored(path) or path in self._children_by_ancestor


def _list_ancestors(path: str) -> list[str]:
    names = path.split("/")
    return ["/".join(names[:count]) for count in range(1, len(names))]
