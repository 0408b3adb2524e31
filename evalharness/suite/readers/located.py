"""Parsed containers that record line numbers, for error messages and annotations."""

from collections.abc import Iterable

from evalharness.errors import InvalidValueError
from evalharness.model import Json


class InvalidSyntaxError(InvalidValueError):
    """A parse error at a known line."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = line


class LocatedMap(dict[str, Json]):
    __slots__ = ("blank", "lines")

    def __init__(self) -> None:
        self.lines: dict[str, int] = {}
        self.blank: list[str] = []  # the keys that are null because their YAML value is empty

    def put(self, key: str, value: Json, line: int) -> None:
        self[key] = value
        self.lines[key] = line


class LocatedList(list[Json]):
    __slots__ = ("lines",)

    def __init__(self) -> None:
        self.lines: dict[int, int] = {}

    def put(self, value: Json, line: int) -> None:
        self.lines[len(self)] = line
        self.append(value)


def get_blank_keys(mapping: Json) -> list[str]:
    return getattr(mapping, "blank", [])


def get_line(value: Json, path: Iterable[str | int], line: int = 1) -> int:
    """Return the line of the deepest element along `path` that has one, or `line` by default."""
    for step in path:
        if step not in getattr(value, "lines", ()):
            break
        line = value.lines[step]
        value = value[step]
    return line
