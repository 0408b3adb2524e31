"""Loads the labelled examples against which the judge is checked."""

from typing import NamedTuple

from evalharness.errors import FileProblem, InvalidFilesError, InvalidValueError
from evalharness.graders.options import OPTION_SCHEMAS
from evalharness.model import Check, Config, Json
from evalharness.schema_fragments import RAW_STRING, STRING, build_object_schema
from evalharness.suite.files import FileLoader
from evalharness.suite.readers.csv_reader import normalize_header
from evalharness.suite.readers.located import get_line
from evalharness.suite.rows import extract_rows
from evalharness.suite.validation import Schema

_KEYS = {
    "expect": STRING,
    "prompt": RAW_STRING,
    "answer": RAW_STRING,
    "passes": {"type": "boolean"},
    "reference": OPTION_SCHEMAS["reference"],
    "context": OPTION_SCHEMAS["context"],
    "id": RAW_STRING,
    "why": RAW_STRING,
}
_EXAMPLE_SCHEMA = Schema(build_object_schema(_KEYS, "expect", "prompt", "answer", "passes"))
_LABELS = {"true": True, "yes": True, "false": False, "no": False}
MAX_PROBLEMS = 10


class JudgeExample(NamedTuple):
    check: Check
    messages: list[Json]
    output: str
    passes: bool  # the expected verdict
    location: str  # its file and line


def load_examples(files: FileLoader, config: Config) -> list[JudgeExample]:
    """Return the examples in `judge.examples`, if it is set. Raises InvalidFilesError."""
    name = config.judge.examples if config.judge else None
    if not name:
        return []
    try:
        rows = extract_rows(files.read_data(name, _KEYS), "", name)
        if not rows:
            raise InvalidValueError(f"`{name}` contains no example")
    except InvalidValueError as error:
        raise InvalidFilesError([config.build_problem(("judge", "examples"), error)]) from None
    path = files.find(name)
    examples = []
    problems = []
    for index, raw in enumerate(rows):
        line = get_line(rows, [index])
        row = _normalize_row(raw)
        causes = [cause for _, cause in _EXAMPLE_SCHEMA.find_problems(row)]
        if causes:
            problems.append(FileProblem(path, line, causes[0]))
        else:
            examples.append(_build_example(row, f"{path}:{line}"))
    if problems:
        raise InvalidFilesError(problems[:MAX_PROBLEMS])
    return examples


def _normalize_row(raw: Json) -> Json:
    """Return `raw` without empty cells, and with a `passes` string such as "yes" converted to a boolean."""
    if not isinstance(raw, dict):
        return raw
    row = {normalize_header(str(key)): value for key, value in raw.items() if value not in ("", None)}
    if isinstance(row.get("passes"), str):
        row["passes"] = _LABELS.get(row["passes"].strip().lower(), row["passes"])
    return row


def _build_example(row: Json, location: str) -> JudgeExample:
    options = {key: row[key] for key in ("reference", "context") if key in row}
    messages = [{"role": "user", "content": str(row["prompt"])}]
    return JudgeExample(
        Check("judge", row["expect"], options), messages, str(row["answer"]).strip(), row["passes"], location
    )
