"""Graders that delegate to the runner: python and javascript run in a subprocess, and judge calls a model."""

import ast
import re
from dataclasses import replace

from evalharness.errors import InvalidValueError
from evalharness.graders.grader import Grader, MismatchError
from evalharness.graders.parsed_output import ParsedOutput
from evalharness.model import Check, Json
from evalharness.strict_json import describe_value, is_number

# Re-exports: a file that contains one may export a name that does not appear in its source.
_WILDCARD_EXPORTS = re.compile(r"export\s*\*|module\.exports\s*=\s*require|\.\.\.\s*require")


def _grade_with_function(parsed: ParsedOutput, check: Check) -> None:
    passed, score, reason = _parse_result(parsed.call_python(check))
    if not passed:
        raise MismatchError(check.grader, reason or f"{check.expect['function']} returned false with no reason", score)
    parsed.score = min(parsed.score, score)


def _parse_result(return_value: Json) -> tuple[bool, float, str]:
    """Parse a grader function's `return_value` into (passed, score, reason).

    Any other value raises ValueError, so that a missing `return` is a grader error and not a model failure.
    """
    passed, *details = _to_result_list(return_value)
    present = [detail for detail in details if detail is not None]
    scores = [detail for detail in present if is_number(detail) and 0 <= detail <= 1]
    reasons = [detail for detail in present if isinstance(detail, str)]
    is_well_formed = len(scores) <= 1 and len(reasons) <= 1 and len(scores + reasons) == len(present)
    if not isinstance(passed, bool) or not is_well_formed:
        expected = "True or False with a score from 0 to 1 and a reason"
        raise ValueError(f"it returned {describe_value(return_value)}, not {expected}")
    score = scores[0] if scores else passed
    return passed, float(score), "".join(reasons)


def _to_result_list(return_value: Json) -> list[Json]:
    """Convert any supported form of `return_value` to a list whose first item is the pass flag."""
    if isinstance(return_value, dict) and return_value.keys() <= {"pass", "passed", "score", "reason"}:
        passed = return_value.get("passed", return_value.get("pass"))
        return [passed, return_value.get("score"), return_value.get("reason")]
    if isinstance(return_value, list) and return_value:
        return return_value
    return [return_value]


def _validate_python(check: Check) -> None:
    path, _, name = check.expect["function"].rpartition(":")
    try:
        module = ast.parse(check.expect["source"])
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise InvalidValueError(f"{path} is not valid Python: {error}") from None
    # The function may be defined, imported or assigned.
    for node in ast.walk(module):
        if any(getattr(node, attribute, None) == name for attribute in ("name", "asname", "id")):
            return
    raise InvalidValueError(f"{path} has no function `{name}`")


PYTHON = Grader(
    _grade_with_function,
    {"type": "string", "pattern": r"^.+\.py:\w+$", "description": "like `graders/tone.py:is_polite`"},
    validate=_validate_python,
    deterministic=False,
)


def _validate_javascript(check: Check) -> None:
    """Search the source for the function's name. Only Node can parse it, and loading starts no subprocess."""
    path, _, name = check.expect["function"].rpartition(":")
    source = check.expect["source"]
    if name in re.findall(r"[\w$]+", source) or _WILDCARD_EXPORTS.search(source):
        return
    if name != "default" or "module.exports" not in source:
        raise InvalidValueError(f"{path} has no function `{name}`")


_JAVASCRIPT_SCHEMA = {
    "type": "string",
    "pattern": r"^.+\.[cm]?[jt]s:[\w$]+$",
    "description": "like `graders/tone.mjs:isPolite`",
}
JAVASCRIPT = replace(PYTHON, expect_schema=_JAVASCRIPT_SCHEMA, validate=_validate_javascript)


def _grade_with_judge(parsed: ParsedOutput, check: Check) -> None:
    text = parsed.get_text(check) if "field" in check.options else parsed.final_text
    if "context_field" in check.options:
        check = check._replace(options={**check.options, "context": parsed.get_field(check.options["context_field"])})
    verdict = parsed.call_judge(check, text)
    if not verdict.passes:
        raise MismatchError("judge", verdict.reason or "the judge gave no reason")
    parsed.pass_reason = parsed.pass_reason or verdict.reason


def _validate_judge(check: Check) -> None:
    if check.options.keys() >= {"context", "context_field"}:
        raise InvalidValueError("set `context` or `context_field`, not both")
    for key, value in {"expect": check.expect, **check.options}.items():
        if value in (None, []) or not str(value).strip():
            raise InvalidValueError(f"`{key}` is empty, so the judge cannot evaluate the output against it")


_CRITERION_SCHEMA = {"type": "string", "description": "one criterion, in words"}
JUDGE = Grader(
    _grade_with_judge,
    _CRITERION_SCHEMA,
    ("field", "reference", "context", "context_field"),
    _validate_judge,
    deterministic=False,
)
