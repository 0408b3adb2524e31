"""Detects files in a case directory that would not load as cases: unsupported formats, and bare datasets."""

import json
import re
from collections.abc import Collection
from difflib import get_close_matches

from evalharness.errors import InvalidValueError
from evalharness.git.trees import Tree
from evalharness.model import Json
from evalharness.suite.files import DATA_SUFFIXES, TABLE_SUFFIXES, decode_text
from evalharness.suite.prompt_files import GITHUB_PROMPT_SUFFIXES
from evalharness.suite.readers.csv_reader import normalize_header, parse_column_path, read_csv
from evalharness.suite.readers.located import InvalidSyntaxError
from evalharness.suite.rows import BINARY_SUFFIXES, CONVERT_TO_TEXT_HINT, find_row_keys, get_file_stem

# Code, notes and media may quote a case, but are never case files.
_NON_CASE_SUFFIX = re.compile(
    r"\.(py[ci]?|[cm]?[jt]s|sh|ipynb|md|rst|html|log|prompty|png|jpe?g|gif|webp|pdf|wav|mp[34])$"
)
_GRADER_KEY = re.compile(r"""(?im)(?:^|[{,])[ -]*["']?graders?["']? *[:=]""")
_REQUEST_KEY = re.compile(r"""(?i)\b(?:prompt|input|messages|turns|rows)(?:_file)?["']? *[:=]""")
_PREFIX_LENGTH = 20_000  # characters
_MAX_HEADER_LENGTH = 60


def is_text_table(tree: Tree, path: str) -> bool:
    """Return whether `path` has cases in Excel's "Unicode text" format: TSV with a `.txt` suffix."""
    try:
        return path.lower().endswith(".txt") and _has_header(_read_prefix(tree, path), "\t")
    except InvalidValueError:
        return True  # loading the file reports the error


def detect_unloaded_cases(tree: Tree, path: str, loaded_paths: Collection[str]) -> str | None:
    """Return an error message if `path` may contain cases, unless it is a copy of one of `loaded_paths`."""
    name = path.lower()
    stem = path.rpartition(".")[0]
    if _NON_CASE_SUFFIX.search(name) or stem in loaded_paths or path.removesuffix("~") in loaded_paths:
        return None
    if name.endswith(BINARY_SUFFIXES):
        is_exported = any(stem + suffix in loaded_paths for suffix in (*TABLE_SUFFIXES, ".txt", ".jsonl"))
        return None if is_exported else f"this file is not read; {CONVERT_TO_TEXT_HINT}, or move it away from the cases"
    try:
        prefix = _read_prefix(tree, path)
    except InvalidValueError:
        return None  # such as a large index, which could not be a case file under any name
    has_keys = _GRADER_KEY.search(prefix) and _REQUEST_KEY.search(prefix)
    if has_keys or _has_header(prefix, ",;\t|"):
        suffixes = ", ".join(DATA_SUFFIXES)
        return f"this looks like cases but is not read; change its suffix to one of {suffixes}, or move it away"
    return None


def _read_prefix(tree: Tree, path: str) -> str:
    content = tree.read(path)
    try:
        return decode_text(content)[:_PREFIX_LENGTH]
    except InvalidValueError:
        return content[:_PREFIX_LENGTH].decode(errors="replace")


def _has_header(prefix: str, delimiters: str) -> bool:
    for line in prefix.lower().split("\n")[:20]:
        cells = {cell.strip(' "') for cell in re.split(f"[{delimiters}]", line)}
        if cells & {"grader", "graders", "expect", "expected"} and cells & {"prompt", "input", "prompt_file", "id"}:
            return True
    return False


def detect_dataset(path: str, document: Json) -> str | None:
    """Return an error message if `document` consists of rows without a grader, or None if it is a case file."""
    reference = path
    rows = document
    if isinstance(document, dict):
        if "defaults" in document or _are_case_keys(set(document)) or _has_graded_turn(document):
            return None
        keys = find_row_keys(document)
        if not keys or (keys != ["testData"] and document.keys() & {"id", "rows", "prompt", "messages"}):
            return None
        rows = document[keys[0]]
        reference += f"#{keys[0]}" if len(keys) > 1 else ""
    if not isinstance(rows, list):
        return None
    rows = [row for row in rows if isinstance(row, dict | list)]
    columns: set[str] = set()
    for row in rows:
        columns.update(row if isinstance(row, dict) else [])
    if any(map(_has_graded_turn, rows)):
        return None
    if columns >= {"answer", "passes", "expect"}:
        return "this file contains labelled examples for a judge; reference it in the config as `judge.examples`"
    is_one_case = len(rows) == 1 and bool(columns & {"id", "name"})
    if not rows or is_one_case or _are_case_keys(columns):
        return None
    return _format_dataset_hint(path, reference, rows[0])


def detect_dataset_table(path: str, text: str) -> str | None:
    """Return an error message for the table `text`, whose header has no case key, or None if it has no rows."""
    try:
        rows = [row for row in read_csv(text, ()) if isinstance(row, dict)]
    except InvalidSyntaxError:
        return None
    if not rows:
        return None
    has_header = not any(len(cell) > _MAX_HEADER_LENGTH or cell.isdigit() for cell in rows[0])
    return _format_dataset_hint(path, path, rows[0] if has_header else list(rows[0]))


def _has_graded_turn(row: Json) -> bool:
    turns = row.get("turns") if isinstance(row, dict) else None
    return isinstance(turns, list) and any(isinstance(turn, dict) and _are_case_keys(set(turn)) for turn in turns)


def _are_case_keys(columns: set[str]) -> bool:
    """Return whether `columns` are case keys. A misspelled `grader` counts, so that it gets its own error."""
    keys = {normalize_header(column) for column in columns} - {"grade", "grades"}
    return bool(keys & {"rows", "vars", "prompt_file", "system_file"}) or bool(
        get_close_matches("grader", keys, 1, cutoff=0.8)
    )


def _format_dataset_hint(path: str, reference: str, first_row: Json) -> str:
    """Return a message that lists the columns of `first_row` and a case that reads `rows` from `reference`."""
    keys = [f"dataset: {_quote_yaml(get_file_stem(path))}", f"rows: {_quote_yaml(reference)}"]
    if isinstance(first_row, list):
        columns = [f"column_{number}" for number in range(1, len(first_row) + 1)]
        keys.append(f"columns: [{', '.join(columns)}]")
    else:
        columns = [".".join(parse_column_path(column)) for column in first_row]
    is_prompt_file = path.lower().endswith(GITHUB_PROMPT_SUFFIXES)
    keys.append(f"prompt_file: {_quote_yaml(path)}" if is_prompt_file else 'prompt: "{{ INPUT }}"')
    keys += ["grader: exact", 'expect: "{{ EXPECTED }}"']
    placeholders = "EXPECTED" if is_prompt_file else "INPUT and EXPECTED"
    # A single line, so that it can be copied from any log.
    return (
        f"this file has no `grader`. If it is a dataset, its columns are: {', '.join(columns)}. "
        f"Paste this case into a .yml file beside it, choose a column for {placeholders}, "
        f"and check its grader: - {{{', '.join(keys)}}}"
    )


def _quote_yaml(text: str) -> str:
    return text if re.fullmatch(r"[A-Za-z/][\w./#-]*", text) else json.dumps(text, ensure_ascii=False)
