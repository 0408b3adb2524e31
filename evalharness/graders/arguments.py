"""Comparison of tool call arguments, in which `$regex` and `$contains` can replace an expected value."""

from collections.abc import Iterator
from dataclasses import dataclass
from difflib import get_close_matches

from evalharness.errors import InvalidValueError
from evalharness.graders import patterns
from evalharness.graders.grader import Grader, MismatchError, is_negated
from evalharness.graders.parsed_output import ParsedOutput
from evalharness.graders.values import CONTAINS, Comparison
from evalharness.model import Check, Contract, Json, Output, Trace
from evalharness.strict_json import format_value

_OPERATORS = {"$regex": patterns.REGEX, "$contains": CONTAINS}


def _build_operator_check(operator: str, operand: Json, *, ignore_case: bool, negated: bool) -> tuple[Grader, Check]:
    """Return the text check for `operator`, so that it finds the same spellings as the grader of that name."""
    options: dict[str, Json] = {"field": "value", "ignore_case": ignore_case}
    if negated:
        options["match"] = "none"
    return _OPERATORS[operator], Check(operator.removeprefix("$"), operand, options)


def _iter_texts(value: Json) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _iter_texts(item)
    elif value is not None:
        yield value if isinstance(value, str) else format_value(value)


def _has_operator(value: Json) -> bool:
    return isinstance(value, dict) and not value.keys().isdisjoint(_OPERATORS)


@dataclass(frozen=True)
class CallComparison(Comparison):
    negated: bool = False

    def _iter_differences(self, expected: Json, actual: Json, path: str) -> Iterator[MismatchError]:
        if path == "name":  # `ignore_case` is for arguments only
            yield from Comparison()._iter_differences(expected, actual, path)
        elif not _has_operator(expected):
            yield from super()._iter_differences(expected, actual, path)
        elif not any(self._matches_operators(expected, text) for text in _iter_texts(actual)):
            yield MismatchError("wrong_value", f"{path}: expected {format_value(expected)}, got {format_value(actual)}")

    def _matches_operators(self, operands: Json, text: str) -> bool:
        parsed = ParsedOutput(Trace(Output("")), Contract(()))
        parsed.json = {"value": text}
        for operator, operand in operands.items():
            grader, check = _build_operator_check(operator, operand, ignore_case=self.ignore_case, negated=self.negated)
            try:
                grader.grade(parsed, check)
                is_found = not self.negated
            except MismatchError:
                is_found = self.negated
            if not is_found:
                return False
        return True


def validate_operators(expected: Json, check: Check) -> None:
    """Raise InvalidValueError for a misspelled or invalid operator in `expected`, which could never match."""
    if isinstance(expected, list):
        for item in expected:
            validate_operators(item, check)
    elif _has_operator(expected):
        for operator, operand in expected.items():
            if operator not in _OPERATORS:
                raise InvalidValueError(f"`{operator}` cannot be next to `$regex` or `$contains`")
            if not isinstance(operand, str) or not operand:
                raise InvalidValueError(f"`{operator}` must be a non-empty string, but is {format_value(operand)}")
            grader, operator_check = _build_operator_check(
                operator, operand, ignore_case=check.options.get("ignore_case", False), negated=is_negated(check)
            )
            assert grader.validate
            grader.validate(operator_check)
    elif isinstance(expected, dict):
        for key, value in expected.items():
            # Other keys with a dollar sign are literal, as in a MongoDB query.
            suggestions = get_close_matches(key.lower(), _OPERATORS, 1, 0.75) if key.startswith("$") else []
            if suggestions:
                raise InvalidValueError(f"unknown operator `{key}`; did you mean `{suggestions[0]}`?")
            validate_operators(value, check)
