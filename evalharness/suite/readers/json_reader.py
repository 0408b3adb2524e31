"""Reads JSON and JSON Lines, recording the line of each case."""

import json
import re

from evalharness import strict_json
from evalharness.model import Json
from evalharness.suite.readers.located import InvalidSyntaxError, LocatedList, LocatedMap

_SEPARATORS = re.compile(r"[\s,:]*")
_skip_value = json.JSONDecoder().raw_decode


def _parse_json(text: str, line: int) -> Json:
    try:
        return strict_json.loads(text)
    except json.JSONDecodeError as error:
        cause = f"not valid JSON: {error.msg.removesuffix(' at')} at column {error.colno}"
        raise InvalidSyntaxError(line + error.lineno - 1, cause) from None
    except ValueError as error:
        raise InvalidSyntaxError(line, f"not valid JSON: {error}") from None


def read_json_lines(text: str) -> LocatedList:
    """Return the rows of `text`. An invalid line is represented by its error, so that all can be reported."""
    rows = LocatedList()
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            try:
                rows.put(_parse_json(line, number), number)
            except InvalidSyntaxError as error:
                rows.put(error, number)
    return rows


def read_json(text: str) -> Json:
    """Parse `text`. The standard parser reports no positions, so the outer levels are scanned for them."""
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        if _is_json_lines(text):
            return read_json_lines(text)
        _parse_json(text, 1)
    return _JsonScanner(text).read_value(levels=2 if text.lstrip().startswith("{") else 1)


def _is_json_lines(text: str) -> bool:
    """Return whether `text` starts as JSON Lines, which datasets often use with a `.json` suffix."""
    first_line = text.lstrip().partition("\n")[0]
    try:
        return isinstance(strict_json.loads(first_line), dict)
    except ValueError:
        return False


class _JsonScanner:
    """Scans text that is known to be valid JSON."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._offset = 0
        self._line = 1

    def _advance_to(self, offset: int) -> None:
        self._line += self._text.count("\n", self._offset, offset)
        self._offset = offset

    def _peek_token(self) -> str:
        separators = _SEPARATORS.match(self._text, self._offset)
        self._advance_to(separators.end() if separators else self._offset)
        return self._text[self._offset]

    def read_value(self, levels: int) -> Json:
        opening = self._peek_token()
        start = self._offset
        line = self._line
        if not levels or opening not in "[{":
            self._advance_to(_skip_value(self._text, start)[1])
            return _parse_json(self._text[start : self._offset], line)
        self._advance_to(start + 1)
        container = LocatedList() if opening == "[" else LocatedMap()
        while self._peek_token() not in "]}":
            line = self._line
            if isinstance(container, LocatedList):
                container.put(self.read_value(levels - 1), line)
                continue
            key = self.read_value(0)
            if key in container:
                raise InvalidSyntaxError(line, f"the key `{key}` is repeated")
            container.put(key, self.read_value(levels - 1), line)
        self._advance_to(self._offset + 1)
        return container
