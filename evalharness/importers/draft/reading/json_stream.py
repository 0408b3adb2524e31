"""A streaming parser for a file of JSON values: JSON Lines, multi-line values or a single array."""

import codecs
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from evalharness.git.trees import MAX_FILE_BYTES
from evalharness.model import Json
from evalharness.suite.readers.located import InvalidSyntaxError

CHUNK_SIZE = 1 << 16
MAX_FIRST_LINE_LENGTH = 1 << 22
_VALUE_SEPARATOR = re.compile(r"[\s,\ufeff]*")  # concatenated files keep their byte-order marks
_NEXT_RECORD = re.compile(r'\n(?=[{["])')
_decode = json.JSONDecoder().raw_decode


def open_text(path: Path) -> TextIO:
    """Open `path` as UTF-8, or as UTF-16 if it has a byte-order mark, like a case file."""
    with path.open("rb") as file:
        is_utf16 = file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    return path.open(encoding="utf-16" if is_utf16 else "utf-8-sig")


def iter_json_values(path: Path) -> Iterator[tuple[int, Json]]:
    """Yield each value in `path` with its line number. An invalid value is yielded as an `InvalidSyntaxError`."""
    with open_text(path) as file:
        is_array = _is_single_array(file)
        file.seek(0)
        scanner = _JsonScanner(file)
        if is_array:
            scanner.peek_character()
            scanner.advance_to(scanner.offset + 1)
        while scanner.peek_character():
            if is_array and scanner.peek_character() == "]":
                scanner.advance_to(scanner.offset + 1)
                is_array = False
                continue
            line = scanner.line
            value = scanner.read_value()
            if isinstance(value, InvalidSyntaxError):
                if is_array:
                    raise value  # the start of the next item is unknown
                scanner.skip_record()
            yield line, value


def _is_single_array(file: TextIO) -> bool:
    """Return whether `file` is one array. In JSON Lines of arrays, the first line parses and another follows."""
    prefix = file.read(MAX_FIRST_LINE_LENGTH).lstrip()
    if not prefix.startswith("["):
        return False
    first_line, _, remainder = prefix.partition("\n")
    try:
        json.loads(first_line)
    except (ValueError, RecursionError):
        return True
    return not remainder.strip()


class _JsonScanner:
    """A sliding buffer over a file, which grows only to fit one value."""

    def __init__(self, file: TextIO) -> None:
        self._file = file
        self._text = ""
        self.offset = 0
        self.line = 1

    def advance_to(self, new_offset: int) -> None:
        self.line += self._text.count("\n", self.offset, new_offset)
        self.offset = new_offset

    def _read_chunk(self) -> bool:
        remainder = self._text[self.offset :]
        if len(remainder) > MAX_FILE_BYTES:
            limit = f"{MAX_FILE_BYTES // 1_000_000} MB"
            raise InvalidSyntaxError(self.line, f"one JSON value is over {limit}; write one call per line")
        chunk = self._file.read(max(CHUNK_SIZE, len(remainder)))
        self._text = remainder + chunk
        self.offset = 0
        return bool(chunk)

    def peek_character(self) -> str:
        """Return the first character of the next value, or "" at the end of the file."""
        while True:
            separator = _VALUE_SEPARATOR.match(self._text, self.offset)
            assert separator
            self.advance_to(separator.end())
            if self.offset < len(self._text) or not self._read_chunk():
                return self._text[self.offset : self.offset + 1]

    def read_value(self) -> Json:
        while True:
            try:
                value, end = _decode(self._text, self.offset)
            except json.JSONDecodeError as error:
                may_be_truncated = self._text.find("\n", error.pos) < 0
                if may_be_truncated and self._read_chunk():
                    continue
                return InvalidSyntaxError(self.line, f"not valid JSON: {error.msg.removesuffix(' offset')}")
            except (ValueError, RecursionError):
                return InvalidSyntaxError(self.line, "the JSON is nested too deeply, or a number has too many digits")
            if end == len(self._text) and self._text[-1].isdigit():
                length = end - self.offset
                if self._read_chunk():
                    continue
                end = length
            self.advance_to(end)
            return value

    def skip_record(self) -> None:
        """Advance to the next line that starts a value."""
        while True:
            match = _NEXT_RECORD.search(self._text, self.offset)
            if match:
                self.advance_to(match.end())
                return
            self.advance_to(max(self.offset, len(self._text) - 1))
            if not self._read_chunk():
                self.advance_to(len(self._text))
                return
