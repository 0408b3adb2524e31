"""Reads CSV and TSV as spreadsheets export them."""

import ast
import csv
import io
import json
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import islice

from evalharness import strict_json
from evalharness.git.trees import MAX_FILE_BYTES
from evalharness.model import Json
from evalharness.suite.readers.located import InvalidSyntaxError, LocatedList, LocatedMap

DELIMITERS = ",;\t|"
HEADER_SEARCH_ROWS = 20
_DOTTED = re.compile(r"[^.]+(\.[^.\s][^.]*)+")

csv.field_size_limit(MAX_FILE_BYTES)

_CsvRow = tuple[int, list[str]]  # line number and cells
_LOOKS_LIKE_JSON = re.compile(r"""\{\s*["'“]|\[\s*["'“{]""")
_PYTHON_STRING = re.compile(r"""'(?:[^'\\]|\\.)*+(?:'|$)|"(?:[^"\\]|\\.)*+(?:"|$)""")


@lru_cache(maxsize=10_000)
def normalize_header(header: str) -> str:
    """Return `header` case-folded, with spaces and hyphens replaced by underscores."""
    return "_".join(header.casefold().replace("-", " ").split())


@lru_cache(maxsize=10_000)
def parse_column_path(header: str) -> tuple[str, ...]:
    """Return the variable path for `header`: `Best Answer` is `best_answer`, and `input.text` has two parts."""
    first, *rest = header.split(".") if _DOTTED.fullmatch(header) else [header]
    name = "_".join(re.findall(r"\w+", first.casefold()))
    return (name, *rest)


def read_csv(text: str, known_columns: Collection[str]) -> LocatedList:
    """Return the rows as mappings from header to string. An invalid row is represented by its error.

    The header is the row near the top with the most `known_columns`, which also determines the delimiter. If
    `known_columns` is empty, it is the first row.
    """
    names = {parse_column_path(name)[0] for name in known_columns}
    delimiter, header_line = _find_header(text, names)
    rows = [row for row in _read_all_rows(text, delimiter) if row[0] >= header_line]
    header = [cell.strip() for cell in rows[0][1]] if rows else []
    if names and not _count_known_columns(header, names):
        expected_columns = ", ".join(sorted(known_columns)[:12])
        raise InvalidSyntaxError(1, f"no header row names any of: {expected_columns}")
    seen = set()
    for key in map(normalize_header, filter(None, header)):
        if key in seen:
            raise InvalidSyntaxError(header_line, f"the column `{key}` is repeated")
        seen.add(key)
    return _build_table(header, rows[1:], delimiter)


def read_csv_without_header(text: str, columns: Sequence[str], default_delimiter: str) -> LocatedList:
    """Return the rows as mappings keyed by `columns`."""
    detected_delimiter = default_delimiter
    for delimiter in default_delimiter + DELIMITERS:
        first_rows = _read_first_rows(text, delimiter)
        if first_rows and all(len(cells) == len(columns) for _, cells in first_rows):
            detected_delimiter = delimiter
            break
    rows = _read_all_rows(text, detected_delimiter)
    if rows and _count_known_columns(rows[0][1], {parse_column_path(name)[0] for name in columns}) == len(columns):
        raise InvalidSyntaxError(rows[0][0], "this table has a header row, so omit `columns`")
    return _build_table(list(columns), rows, detected_delimiter)


def _count_known_columns(cells: list[str], names: set[str]) -> int:
    return len(names.intersection(parse_column_path(cell.strip())[0] for cell in cells))


def _find_header(text: str, names: set[str]) -> tuple[str, int]:
    """Return the delimiter and the line number of the header."""
    best_header = (",", 1)
    best_score = (0, 0)
    for delimiter in DELIMITERS:
        for line, cells in _read_first_rows(text, delimiter)[: HEADER_SEARCH_ROWS if names else 1]:
            count = _count_known_columns(cells, names) if names else len(cells)
            if (count, -line) > best_score:
                best_score = (count, -line)
                best_header = (delimiter, line)
    return best_header


def _read_first_rows(text: str, delimiter: str) -> list[_CsvRow]:
    first_rows: list[_CsvRow] = []
    with suppress(InvalidSyntaxError):
        for row in islice(_iterate_rows(text, delimiter), HEADER_SEARCH_ROWS):
            first_rows.append(row)
    return first_rows


def _read_all_rows(text: str, delimiter: str) -> list[_CsvRow]:
    try:
        return list(_iterate_rows(text, delimiter))
    except InvalidSyntaxError:
        if delimiter != "\t":
            raise
        # Spreadsheets quote cells, but in plain TSV, as datasets are published, a quote is a literal character.
        rows = list(_iterate_rows(text, delimiter, quoted=False))
        if len({len(cells) for _, cells in rows}) > 1:
            raise
        return rows


def _iterate_rows(text: str, delimiter: str, *, quoted: bool = True) -> Iterator[_CsvRow]:
    reader = csv.reader(
        io.StringIO(text),
        delimiter=delimiter,
        strict=True,
        skipinitialspace=True,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
    )
    line = 1
    try:
        for cells in reader:
            if "".join(cells).strip():
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InvalidSyntaxError(line, f'not valid CSV ({error}); a quote inside a quoted cell is written ""') from None


def _build_table(header: list[str], rows: list[_CsvRow], delimiter: str) -> LocatedList:
    table = LocatedList()
    for line, cells in rows:
        table.put(_build_record(header, cells, line, delimiter), line)
    return table


def _build_record(header: list[str], cells: list[str], line: int, delimiter: str) -> LocatedMap | InvalidSyntaxError:
    if len(cells) != len(header):
        hint = f"quote any cell that contains {delimiter!r}"
        return InvalidSyntaxError(line, f"{len(cells)} cells under {len(header)} headers; {hint}")
    record = LocatedMap()
    for column, (name, cell) in enumerate(zip(header, cells, strict=True), 1):
        is_row_number = column == 1 and cell.isdigit()  # as pandas writes it, with no header
        if name:
            record.put(name, cell.strip(), line)
        elif cell.strip() and not is_row_number:
            return InvalidSyntaxError(line, f"column {column} has a value but no header")
    return record


class _JsonCell:
    """A parsed JSON cell that renders in a prompt as its exact source text."""

    typed: str  # the source text; templates/sandbox.py detects this attribute by name

    def __str__(self) -> str:
        return self.typed


class _ObjectCell(_JsonCell, dict[str, Json]):
    pass


class _ArrayCell(_JsonCell, list[Json]):
    pass


class MalformedJsonCell(str):
    """A cell such as `{"n": 3`: valid as a string, but an error where a JSON value is expected."""

    json_error: str


def parse_cell(column: str, cell: str) -> Json:
    """Return `cell` parsed if it is a JSON or Python object or array, and otherwise as a string."""
    if not cell.startswith(("{", "[")):
        return cell
    try:
        parsed = strict_json.loads(cell)
    except ValueError as error:
        if not _LOOKS_LIKE_JSON.match(cell):
            return cell
        parsed = _parse_python_literal(cell)
        if parsed is None:
            text = MalformedJsonCell(cell)
            text.json_error = f"the `{column}` cell looks like JSON but is not: {error}"
            return text
    value = _ObjectCell(parsed) if isinstance(parsed, dict) else _ArrayCell(parsed)
    value.typed = cell
    return value


def _parse_python_literal(cell: str) -> Json:
    """Return the list or dict that pandas wrote as `cell`, or None if it is not one with an exact JSON form."""
    # NumPy writes ['a' 'b'], which Python would concatenate to ['ab'].
    if "\0\0" in "".join(_PYTHON_STRING.sub("\0", cell).split()):
        return None
    try:
        tree = ast.parse(cell, mode="eval")
        value = ast.literal_eval(tree)
        parsed = strict_json.loads(json.dumps(value))
        for node in ast.walk(tree):
            if isinstance(node, ast.Dict) and len(ast.literal_eval(node)) != len(node.keys):
                return None  # a repeated key
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None
    return parsed if parsed == value else None
