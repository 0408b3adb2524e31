"""Parses a case file into cases, collecting every problem."""

import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from copy import copy

from evalharness.errors import FileProblem, InvalidValueError
from evalharness.git.trees import Tree
from evalharness.model import Case, Json
from evalharness.suite import schemas
from evalharness.suite.builder import CaseBuilder, find_used_variables
from evalharness.suite.detection import detect_dataset, detect_dataset_table
from evalharness.suite.files import FileLoader, decode_text, is_table
from evalharness.suite.keys import apply_defaults, reject_conflicting_keys
from evalharness.suite.labels import split_tags
from evalharness.suite.misplaced import reject_misplaced_keys
from evalharness.suite.readers.csv_reader import MalformedJsonCell, normalize_header, parse_cell, parse_column_path
from evalharness.suite.readers.located import InvalidSyntaxError, LocatedList, get_line
from evalharness.suite.rows import add_aliases, split_rows_reference
from evalharness.suite.validation import Schema

_CASE_SCHEMA = Schema(schemas.CASE)
_CASE_FILE_SCHEMA = Schema(schemas.CASE_FILE)
MAX_DUPLICATE_PROBLEMS = 10
_STRING_KEYS = {"id", "name", "prompt", "input", "system", "why", "owner", "field", "known_failure", "dataset", "group"}
_COMMENT_COLUMNS = {"note", "notes", "remark", "remarks", "comment", "comments", "description"}
_BOOLEANS = {"true": True, "false": False}


class CaseFile:
    """The cases and problems of one file."""

    def __init__(
        self,
        path: str,
        files: FileLoader,
        refusal_pattern: str | None = None,
        row_id_counts: Counter[str] | None = None,
    ) -> None:
        self.path = path
        self.files = files
        self.cases: list[Case] = []
        self.problems: list[FileProblem] = []
        self._builder = CaseBuilder(path, files, refusal_pattern, Counter() if row_id_counts is None else row_id_counts)
        self.sources = self._builder.sources
        self._is_table = False

    def read(self, tree: Tree) -> "CaseFile":
        text = ""
        try:
            text = decode_text(tree.read(self.path))
            self._is_table = is_table(self.path, text)
            documents = self.files.get_documents(self.path, text, schemas.CASE["properties"])
        except InvalidValueError as error:
            has_no_header = self._is_table and "no header row" in str(error)
            hint = detect_dataset_table(self.path, text) if has_no_header else None
            self._add_problem(getattr(error, "line", 1), hint or error)
            return self
        hint = detect_dataset(self.path, documents[0]) if len(documents) == 1 else None
        if hint:
            self._add_problem(1, hint)
            return self
        for index, document in enumerate(documents):
            self._add_document(document, documents.lines[index])
        if not self.cases and not self.problems:
            self._add_problem(1, "the file contains no case")
        self.problems = _collapse_duplicates(self.problems)
        return self

    def _add_problem(self, line: int, cause: object) -> None:
        self.problems.append(FileProblem(self.path, line, str(cause)))

    def _validate(self, schema: Schema, value: Json, line: int) -> bool:
        problems = schema.find_problems(value)
        for path, cause in problems:
            self._add_problem(get_line(value, path, line), cause)
        return not problems

    def _add_document(self, document: Json, line: int) -> None:
        """Add the cases of `document`: a list of cases, one case, or a mapping with `cases` and `defaults`."""
        defaults = {}
        if isinstance(document, dict):
            extension_keys = [key for key in document if key.startswith("x-")]
            if extension_keys:
                document = copy(document)  # the parsed one is shared with the other variant
            for key in extension_keys:
                self._report_nested_cases(document, key)
                del document[key]
            if extension_keys and not document:
                return
            if "cases" in document or "defaults" in document:
                if not self._validate(_CASE_FILE_SCHEMA, document, line):
                    return
                defaults = document.get("defaults", {})
                document = document["cases"]
        if isinstance(document, LocatedList):
            for index, raw in enumerate(document):
                self.add_entry(raw, defaults, document.lines[index])
        else:
            self.add_entry(document, defaults, line)

    def _report_nested_cases(self, document: Json, key: str) -> None:
        value = document[key]
        for nested_key in ("cases", "defaults"):
            if isinstance(value, dict) and nested_key in value:
                line = get_line(document, [key, nested_key])
                self._add_problem(line, f"`{nested_key}` is under `{key}`, where it has no effect; indent it less")

    def add_entry(self, entry: Json, defaults: Json, line: int) -> None:
        """Add the case that `entry` defines over `defaults`, or one case for each of its `rows`."""
        raw = entry
        try:
            if isinstance(entry, InvalidSyntaxError):
                raise entry
            variables: dict[str, Json] = {}
            if self._is_table:
                entry, variables = _parse_case_row(entry)
            self._register_rows_file(entry)
            if not self._validate(_CASE_SCHEMA, entry, line):
                return
            raw = apply_defaults(entry, defaults, line)
            if variables:
                self._add_variables(raw, variables)
            reject_conflicting_keys(raw)
            reject_misplaced_keys(entry, raw, self.files)
            self.cases += self._builder.build_cases(raw, line)
        except InvalidValueError as error:
            self._add_problem(get_line(raw, getattr(error, "path", ()), line), error)

    def _register_rows_file(self, entry: Json) -> None:
        """Mark the `rows` file as referenced even if `entry` is invalid, so that it is not reported as well."""
        if isinstance(entry, dict) and isinstance(entry.get("rows"), str):
            with suppress(InvalidValueError):
                self.files.find(split_rows_reference(entry["rows"], self.files)[0])

    def _add_variables(self, raw: dict[str, Json], variables: dict[str, Json]) -> None:
        """Add a table's `vars.…` cells to `raw`. If all are empty, add them only if a template uses one."""
        is_blank = all(value == "" for value in variables.values())
        if is_blank or not all(name.isidentifier() for name in variables):
            used_names = set()
            with suppress(InvalidValueError):
                used_names = find_used_variables(raw, self.files)
            variables = add_aliases(variables, {parse_column_path(name)[0]: name for name in used_names})
            if is_blank and used_names.isdisjoint(variables):
                return
        raw["vars"] = variables | raw.get("vars", {})


def _collapse_duplicates(problems: list[FileProblem]) -> list[FileProblem]:
    """Return `problems`, with a message that occurs on many lines reported only at the first."""
    counts = Counter(problem.cause for problem in problems)
    collapsed = []
    for problem in problems:
        count = counts[problem.cause]
        if count > MAX_DUPLICATE_PROBLEMS:
            collapsed.append(problem._replace(cause=f"{problem.cause} (and {count - 1} more like this)"))
            counts[problem.cause] = 0
        elif count:
            collapsed.append(problem)
    return collapsed


def _parse_case_row(row: Mapping[str, str]) -> tuple[dict[str, Json], dict[str, Json]]:
    """Return the case keys in a CSV `row`, omitting empty cells, and the variables in its `vars.…` columns."""
    raw: dict[str, Json] = {}
    variables: dict[str, Json] = {}
    for header, cell in row.items():
        key = normalize_header(header)
        if key.startswith("vars."):
            variables[header[len("vars.") :]] = parse_cell(header, cell)
        elif not cell or key in _COMMENT_COLUMNS:
            continue
        elif key == "grader":
            raw[key] = normalize_header(cell)  # spreadsheets capitalize automatically
        else:
            raw[key] = cell if key in _STRING_KEYS else parse_cell(header, cell)
    for key in sorted(raw.keys() - _STRING_KEYS - {"grader"}):
        value = raw[key]
        if isinstance(value, MalformedJsonCell):
            raise InvalidValueError(value.json_error)
        if isinstance(value, str):
            raw[key] = _coerce_cell(key, value, raw.get("grader"))
    return raw, variables


def _coerce_cell(key: str, cell: str, grader: Json) -> Json:
    """Convert `cell` to the type that `key` and `grader` imply, if that is unambiguous."""
    expects_boolean = key.startswith("expect") and grader in ("refusal", "xml")
    if key in ("ignore_case", "any_order", "only") or expects_boolean:
        return _BOOLEANS.get(cell.lower(), cell)
    # pandas writes 5 as 5.0 in a column that has an empty cell.
    if key in ("max_edits", "max_steps", "k") and re.fullmatch(r"[0-9]{1,9}(\.0)?", cell):
        return int(cell.removesuffix(".0"))
    if key == "threshold" and re.fullmatch(r"[0-9]?[.,]?[0-9]+([eE]-[0-9]{1,2})?", cell):
        number = float(cell.replace(",", "."))
        return int(number) if number.is_integer() else number
    return split_tags(cell) if key == "tags" else cell
