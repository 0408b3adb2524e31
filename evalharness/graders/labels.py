"""Dataset labels: the expected label of each row, and the predicted label of a failed output."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from evalharness.graders import MismatchError
from evalharness.graders.parsed_output import ParsedOutput
from evalharness.model import Case, Check, Json, Output, Trace
from evalharness.model.results import truncate_text
from evalharness.strict_json import format_value

MAX_LABEL_COUNT = 100
MIN_ROWS_PER_LABEL = 3  # on average
MAX_LABEL_LENGTH = 60
NO_LABEL = "(no label)"


def _find_label_check(case: Case) -> Check | None:
    """Return the first check of `case` that expects a single value. A conversation has no label."""
    if case.turn_count:
        return None
    for check in case.contract.checks:
        if check.grader not in ("exact", "contains", "one_of") or check.options.get("match") == "none":
            continue
        if not isinstance(check.expect, list):
            return check
        if check.grader == "one_of" and len(check.expect) == 1:
            return check
    return None


def _to_label(value: Json, check: Check) -> str:
    """Convert `value` to a label, unwrapping single-item containers: `{team: cards}` becomes `cards`."""
    while isinstance(value, dict | list) and len(value) == 1:
        (value,) = value.values() if isinstance(value, dict) else value
    label = value.strip() if isinstance(value, str) else format_value(value)
    return truncate_text(label.casefold() if check.options.get("ignore_case") else label, MAX_LABEL_LENGTH)


def get_expected_labels(rows: Sequence[Case]) -> dict[str, str]:
    """Return the expected label by row ID, or {} unless `rows` have few enough distinct values to be classes."""
    labels = {}
    for row in rows:
        check = _find_label_check(row)
        if check:
            labels[row.id] = _to_label(check.expect, check)
    label_count = len(set(labels.values()))
    is_categorical = 1 < label_count <= min(MAX_LABEL_COUNT, len(labels) / MIN_ROWS_PER_LABEL)
    return labels if is_categorical else {}


def get_predicted_label(case: Case, output_text: str) -> str:
    """Return the label in `output_text`, an output that failed `case`."""
    check = _find_label_check(case)
    assert check
    parsed = ParsedOutput(Trace(Output(output_text)), replace(case.contract, think_block=True))
    expected = check.expect[0] if isinstance(check.expect, list) else check.expect
    is_whole_scalar = "field" not in check.options and not isinstance(expected, dict)
    if not is_whole_scalar or not isinstance(expected, str):
        with suppress(MismatchError, KeyError, TypeError):
            value = parsed.get_value(check)
            if isinstance(expected, dict):
                value = {key: value[key] for key in expected}
            return _to_label(value, check)
    return (is_whole_scalar and _to_label(parsed.final_text, check)) or NO_LABEL
