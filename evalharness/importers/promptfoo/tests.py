"""Read promptfoo's tests (inline, from files and from scenarios), merge in `defaultTest`, and expand their variables.

In a CSV file, a column is a variable unless its header starts with two underscores.
"""

import csv
import io
import math
import re
from collections.abc import Iterator
from itertools import product

from evalharness.errors import InvalidValueError
from evalharness.importers.promptfoo import nunjucks
from evalharness.importers.promptfoo.source import (
    DATA_SUFFIXES,
    FILE_SCHEME,
    PromptfooSource,
    is_code_reference,
    is_file_reference,
    to_list,
)
from evalharness.model import Json

_ASSERTION = re.compile(r"(?P<type>[a-z0-9-]+)(?:\((?P<threshold>[0-9.]+)\))?(?::\s*(?P<value>.*))?", re.DOTALL)
# A cell that starts with none of these is an `equals` value, even if it contains colons.
_ASSERTION_TYPES = re.compile(
    r"(not-)?(equals|i?contains(-\w+)?|regex|starts-with|is-[\w-]+|levenshtein|finish-reason"
    r"|word-count|javascript|fn|eval|python|ruby|grade|llm-rubric|similar|latency|cost"
    r"|perplexity(-score)?|rouge-n|bleu|gleu|meteor|webhook|classifier|moderation|factuality"
    r"|g-eval|model-graded-[\w-]+|answer-relevance|context-\w+|select-best)"
)
_TYPE_ALIASES = {"fn": "javascript", "eval": "javascript", "grade": "llm-rubric"}

MAX_COMBINATIONS = 10_000
_MAX_NESTING_DEPTH = 5  # variables inside variables, as in promptfoo


def read_tests(source: PromptfooSource) -> list[Json]:
    default = source.load(source.config.get("defaultTest")) or {}
    tests = list(_load_tests(source, source.config.get("tests")))
    for entry in to_list(source.config.get("scenarios")):
        for scenario in to_list(source.load(entry)):
            tests += _expand_scenario(source, scenario)
    if not source.config.get("tests") and not source.config.get("scenarios"):
        tests = [{}]  # `defaultTest` alone
    return [_merge_defaults(source, default, test) for test in tests]


def _expand_scenario(source: PromptfooSource, scenario: Json) -> Iterator[Json]:
    """Yield every combination of the tests and the `config` entries of `scenario`."""
    tests = list(_load_tests(source, scenario.get("tests"))) or [{}]
    for settings in to_list(scenario.get("config")):
        for test in tests:
            yield _merge_defaults(source, settings, test)


def _merge_defaults(source: PromptfooSource, defaults: Json, test: Json) -> Json:
    merged = {**defaults, **test}
    merged["assert"] = to_list(source.load(test.get("assert")))
    if not _load_mapping(source, test.get("options")).get("disableDefaultAsserts"):
        merged["assert"] = [*to_list(source.load(defaults.get("assert"))), *merged["assert"]]
    for key in ("vars", "options", "metadata"):
        merged[key] = {**_load_mapping(source, defaults.get(key)), **_load_mapping(source, test.get(key))}
    return merged


def _load_mapping(source: PromptfooSource, raw: Json) -> Json:
    """Return the mapping `raw`, or the mapping in the file that it names."""
    if raw and isinstance(raw, str):
        return source.load(FILE_SCHEME + raw.removeprefix(FILE_SCHEME))
    return raw or {}


def _load_tests(source: PromptfooSource, raw: Json) -> Iterator[Json]:
    for entry in to_list(raw):
        if isinstance(entry, dict) and "path" not in entry:
            yield entry
            continue
        reference = entry["path"] if isinstance(entry, dict) else entry
        try:
            for path in source.resolve_paths(reference):
                yield from _read_test_file(source, path)
        except InvalidValueError as error:
            source.report_omission("tests", str(error))


def _read_test_file(source: PromptfooSource, path: str) -> Iterator[Json]:
    if path.endswith(".csv"):
        yield from read_csv_tests(source, path)
    elif path.endswith(DATA_SUFFIXES):
        yield from to_list(source.files.read_data(path))
    else:
        raise InvalidValueError(f"`{path}` is not CSV, JSON or YAML")


def read_csv_tests(source: PromptfooSource, path: str) -> Iterator[Json]:
    reader = csv.DictReader(io.StringIO(source.files.read_text(path)), strict=True)
    try:
        for row in reader:
            if None in row or None in row.values():
                location = f"{path}:{reader.line_num}"
                source.report_omission(location, "the row does not have one cell for each header")
            elif any(row.values()):
                yield _parse_csv_row(row)
    except csv.Error as error:
        raise InvalidValueError(f"{path}:{reader.line_num}: not valid CSV ({error})") from None


def _parse_csv_row(row: dict[str, str]) -> Json:
    test: Json = {"vars": {}, "assert": [], "options": {}, "metadata": {}}
    for header, cell in row.items():
        name = header.strip()
        key = name.removeprefix("__")
        if key == name:
            test["vars"][name] = cell
        elif not cell.strip():
            continue
        elif re.fullmatch(r"expected\d*", key):
            test["assert"].append(_parse_csv_assertion(cell.strip()))
        elif key in ("prefix", "suffix"):
            test["options"][key] = cell
        elif key == "threshold":
            test[key] = float(cell)
        elif key.startswith("metadata:"):
            label = key.removeprefix("metadata:").removesuffix("[]")
            is_list = key.endswith("[]")
            test["metadata"][label] = [item.strip() for item in cell.split(",")] if is_list else cell
        else:
            test[key] = cell
    return test


def _parse_csv_assertion(cell: str) -> Json:
    if is_code_reference(cell):
        return {"type": "python" if ".py" in cell else "javascript", "value": cell}
    match = _ASSERTION.fullmatch(cell)
    if not match or not _ASSERTION_TYPES.fullmatch(match["type"]):
        return {"type": "equals", "value": cell}
    assertion: Json = {"type": _TYPE_ALIASES.get(match["type"], match["type"]), "value": match["value"]}
    if match["threshold"]:
        assertion["threshold"] = float(match["threshold"])
    return assertion


def expand_variables(source: PromptfooSource, test: Json) -> list[Json]:
    """Return the variables of each case that `test` expands to. A list of strings produces one case per item."""
    choices = {}
    for name, value in test["vars"].items():
        is_string_list = isinstance(value, list) and value and isinstance(value[0], str)
        expands = is_string_list and not test["options"].get("disableVarExpansion")
        raw_values = value if expands else [value]
        choices[name] = [_load_variable(source, name, item) for item in raw_values]
    if math.prod(map(len, choices.values())) > MAX_COMBINATIONS:
        raise InvalidValueError(f"its lists of variables produce over {MAX_COMBINATIONS:,} combinations")
    variable_sets = []
    for values in product(*choices.values()):
        variable_sets.append(_render_variables(source, dict(zip(choices, values, strict=True))))
    return variable_sets


def _load_variable(source: PromptfooSource, name: str, raw: Json) -> Json:
    """Load a variable as promptfoo does: a file as a string, and a YAML file as a JSON string."""
    if not is_file_reference(raw):
        return raw.removesuffix("\n") if isinstance(raw, str) and raw.endswith("\n") else raw
    path, *others = source.resolve_paths(raw)
    if others:
        raise InvalidValueError(f"`{raw}` matches several files")
    source.report_difference(f"variable {name}", "its file is copied into the case, so later edits are not tested")
    if path.endswith((".yaml", ".yml")):
        return nunjucks.dump_json(source.files.read_data(path))
    return source.files.read_text(path).strip()


def _render_variables(source: PromptfooSource, variables: Json) -> Json:
    """Render the `variables` that reference other variables. One that references any other name is unchanged."""
    for name, value in variables.items():
        if not isinstance(value, str) or "{{" not in value:
            continue
        for _ in range(_MAX_NESTING_DEPTH):
            names = nunjucks.list_variable_names(value)
            if "env" in names - variables.keys():
                source.report_omission(f"variable {name}", "`env` in a variable is sent literally, not rendered")
            if not names or not names <= variables.keys() - {name}:
                break
            value = nunjucks.render(value, variables)
        variables[name] = value
    return variables
