"""Detects case keys that are indented under another key, where they would be treated as data."""

import re
from collections.abc import Iterator, Mapping

from evalharness.graders import GRADERS
from evalharness.graders.grader import ensure_list
from evalharness.graders.options import CHECK_PROPERTIES
from evalharness.model import Json, KeyPath
from evalharness.suite.builder import find_used_variables
from evalharness.suite.files import FileLoader
from evalharness.suite.keys import InvalidKeyError, KeyPathContext

# No variable, parameter or turn is likely to have one of these names.
_CASE_ONLY_KEYS = {
    "grader",
    "graders",
    "ignore_case",
    "any_order",
    "max_edits",
    "tool_results",
    "max_steps",
    "known_failure",
} | {f"{name}_file" for name in ("system", "few_shot", "prompt", "messages", "tools")}
# These are ordinary names for a variable, but not for a parameter or a message field.
_NON_REQUEST_KEYS = {"expect", "expected", "vars", "rows", "params", "match", "dataset"}
_CANDIDATE_KEYS = _CASE_ONLY_KEYS | _NON_REQUEST_KEYS
_GRADER_IN_TEXT = re.compile(rf"(?m)^[ -]*\{{?(grader): *(?:{'|'.join(GRADERS)})\b|^(expect|expected): *\S.*\s*\Z")
_CONTAINER_KEYS = {"vars", "params", "messages", "tools", "rows"}
_TEXT_KEYS = ("prompt", "input", "system", "why")


def reject_misplaced_keys(entry: Mapping[str, Json], raw: Mapping[str, Json], files: FileLoader) -> None:
    """Raise InvalidKeyError for the first misplaced key. `raw` is `entry` merged over the defaults."""
    turns = raw.get("turns")
    for index, turn in enumerate(turns if isinstance(turns, list) else ()):
        with KeyPathContext("turns", index):
            turn_entry = turn if isinstance(turn, dict) else {"prompt": turn}
            reject_misplaced_keys(turn_entry, turn_entry, files)
    entry_has_contract = "graders" in entry or "turns" in entry or not entry.keys().isdisjoint(CHECK_PROPERTIES)
    if entry_has_contract and _CONTAINER_KEYS.isdisjoint(raw):
        return
    for path, mapping in _iterate_nested_mappings(raw):
        for key in sorted(mapping.keys() & _CANDIDATE_KEYS):
            is_data = path[0] in ("vars", "rows")
            if is_data and _may_be_variable(path, key, mapping[key], entry_has_contract):
                continue
            if is_data and (key in find_used_variables(raw, files) or _is_for_code_grader(key, raw)):
                continue
            raise InvalidKeyError((*path, key), f"`{key}` is under `{path[0]}`, where it has no effect; indent it less")
    if entry_has_contract:
        return
    for key in _TEXT_KEYS:
        match = _GRADER_IN_TEXT.search(str(entry.get(key, "")))
        if match and match.start() and (match[1] or "grader" in raw):
            raise InvalidKeyError((key,), f"`{match[1] or match[2]}` is inside the text of `{key}`; indent it less")


def _iterate_nested_mappings(raw: Mapping[str, Json]) -> Iterator[tuple[KeyPath, Mapping[str, Json]]]:
    for key in sorted(_CONTAINER_KEYS.intersection(raw)):
        value = raw[key]
        if isinstance(value, dict):
            yield (key,), value
        elif isinstance(value, list):
            for index, item in enumerate(value):
                if isinstance(item, dict):
                    yield (key, index), item


def _may_be_variable(path: KeyPath, key: str, value: Json, entry_has_contract: bool) -> bool:
    if key == "grader":
        return not isinstance(value, str) or value not in GRADERS
    if key == "graders":
        return not any(isinstance(check, dict) and "grader" in check for check in ensure_list(value))
    if key in ("expect", "expected"):
        return entry_has_contract or path[0] == "rows"
    if key == "known_failure":
        return path[0] == "rows"
    return key in _NON_REQUEST_KEYS


def _is_for_code_grader(key: str, raw: Mapping[str, Json]) -> bool:
    """Return whether `key` is an expected value for a Python or JavaScript grader, which reads it from `vars`."""
    checks = [raw, *raw.get("graders", [])]
    return key in ("expect", "expected") and any(check.get("grader") in ("python", "javascript") for check in checks)
