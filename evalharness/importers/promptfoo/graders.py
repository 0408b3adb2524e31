"""Convert promptfoo's deterministic assertions to built-in graders, and its model-graded ones to `judge` graders."""

import re

from evalharness import strict_json, templates
from evalharness.errors import InvalidValueError
from evalharness.graders import compile_pattern
from evalharness.graders.phrases import validate_phrases
from evalharness.importers.promptfoo import nunjucks
from evalharness.importers.promptfoo.nunjucks import escape_template
from evalharness.importers.promptfoo.source import AssertionScope, PromptfooSource, is_file_reference, to_list
from evalharness.model import Check, Json

DEFAULT_MAX_EDITS = 5
_ANY_JSON_SCHEMA = {"type": ["object", "array", "string", "number", "boolean", "null"]}
_DIFFERENCES = {
    "is-json": "`is-json` here also rejects NaN and duplicate keys, and 2.0 is not an integer",
    "contains-json": "`contains-json` here requires the entire output to be JSON, bare or in one code fence",
    "is-refusal": "`is-refusal` uses evalharness's phrase list, and an empty output is not a refusal",
    "regex": "`regex` runs on Python's engine",
}

CONTAINS_TYPES = re.compile(r"i?contains(-any|-all)?")
# One item of a comma-separated string. A quoted item may contain commas.
_LIST_ITEM = re.compile(r'\s*"((?:[^"\\]|\\.|"")*)"\s*(?=,|$)|([^,]+)', re.DOTALL)
_ESCAPED_IN_QUOTES = re.compile(r'\\(["\\])|"(")')

_RUBRIC_TYPES = ("llm-rubric", "model-graded-closedqa", "g-eval")
_FACTUALITY_CRITERION = (
    "The answer does not disagree with the reference on any fact that matters. It may say less, or more."
)
_CRITERIA = {
    "factuality": _FACTUALITY_CRITERION,
    "model-graded-factuality": _FACTUALITY_CRITERION,
    "similar": "The answer means the same as the reference, or as one of them if there are several.",
    "answer-relevance": "The answer addresses what was asked, and does not stray from it.",
    "context-faithfulness": "Every claim in the answer is supported by the context.",
}
_SCORED_TYPES = ("g-eval", "similar", "answer-relevance", "context-faithfulness")


def build_built_in_grader(source: PromptfooSource, assertion: Json, variables: Json, location: str) -> Json:
    raw_type = str(assertion.get("type"))
    negated = raw_type.startswith("not-")
    assertion_type = raw_type.removeprefix("not-")
    if CONTAINS_TYPES.fullmatch(assertion_type):
        grader = convert_contains(source, assertion, variables, location)
    elif assertion_type in ("equals", "regex", "starts-with"):
        grader = _build_match_grader(assertion_type, source.load(assertion.get("value")), negated)
    elif assertion_type == "is-refusal":
        grader = {"grader": "refusal", "expect": not negated}
    elif negated:
        raise InvalidValueError("it is not supported")
    else:
        grader = _build_non_negatable_grader(source, assertion_type, assertion)
    if assertion_type in _DIFFERENCES:
        source.report_difference(location, _DIFFERENCES[assertion_type])
    return grader


def _build_match_grader(assertion_type: str, value: Json, negated: bool) -> Json:
    if value is None:
        raise InvalidValueError("it has no `value`")
    if assertion_type != "equals":
        grader = {"grader": assertion_type.replace("-", "_"), "expect": str(value)}
        if assertion_type == "regex":
            compile_pattern(str(value))
        return {**grader, "match": "none"} if negated else grader
    if not isinstance(value, dict | list | str):
        value = strict_json.format_value(value)
    if negated:
        return {"grader": "one_of", "expect": [value], "match": "none"}
    return {"grader": "exact", "expect": value}


def _build_non_negatable_grader(source: PromptfooSource, assertion_type: str, assertion: Json) -> Json:
    value = assertion.get("value")
    if assertion_type in ("is-json", "contains-json"):
        return {"grader": "json_schema", "expect": _parse_schema(source, value)}
    if assertion_type == "levenshtein":
        max_edits = assertion.get("threshold", DEFAULT_MAX_EDITS)
        if not strict_json.is_number(max_edits):
            raise InvalidValueError("its `threshold` is not a number")
        return {"grader": "exact", "expect": str(source.load(value)), "max_edits": int(max_edits)}
    if assertion_type == "finish-reason":
        return {"grader": "finish_reason", "expect": str(value).lower()}
    if assertion_type == "is-xml" and not value:
        return {"grader": "xml"}
    if assertion_type == "word-count" and isinstance(value, dict):
        return {"grader": "length", "expect": {**value, "unit": "words"}}
    if assertion_type == "word-count" and str(value).isdecimal():
        return {"grader": "length", "expect": {"min": int(value), "max": int(value), "unit": "words"}}
    if assertion_type in ("latency", "cost"):
        raise InvalidValueError("a case has no such limit here; `gate.budgets` compares head's with base's")
    raise InvalidValueError("it is not supported")


def _parse_schema(source: PromptfooSource, value: Json) -> Json:
    if not value:
        return _ANY_JSON_SCHEMA
    if is_file_reference(value):
        return source.resolve_paths(value)[0]
    if not isinstance(value, str):
        return value
    try:
        return strict_json.loads(value)
    except ValueError:
        raise InvalidValueError("its schema is not JSON") from None


def convert_contains(source: PromptfooSource, assertion: Json, variables: Json, location: str) -> Json:
    raw_type = assertion["type"]
    negated = raw_type.startswith("not-")
    value = source.load(assertion.get("value"))
    if value is None or isinstance(value, dict) or (negated and raw_type.endswith("-all")):
        raise InvalidValueError("it is not supported")
    expect: Json
    if isinstance(value, list):
        expect = [str(source.load(item)) for item in value]
    elif raw_type.endswith(("-any", "-all")):
        expect = [escape_template(item) for item in split_list(str(value), variables)]
    elif negated:
        expect = _convert_forbidden_string(source, str(value), variables, location)
    else:
        expect = str(value)
    if not negated and any(re.search(r"^\d|\d$", text) for text in to_list(expect)):
        source.report_difference(location, "`contains` matches whole numbers here: 5 does not match 25")

    grader = {"grader": "not_contains" if negated else "contains", "expect": expect}
    if raw_type.endswith("-any") and not negated:
        grader["match"] = "any"
    if "icontains" in raw_type:
        grader["ignore_case"] = True
    return grader


def split_list(text: str, variables: Json) -> list[str]:
    """Split comma-separated `text`. It is rendered first, because one variable may contain every item."""
    rendered = templates.render_value(text, variables)
    if isinstance(rendered, list):
        items = [str(item) for item in rendered]
    else:
        items = []
        for quoted, unquoted in _LIST_ITEM.findall(templates.render_string(text, variables)):
            items.append(_ESCAPED_IN_QUOTES.sub(r"\1\2", quoted) or unquoted.strip())
    if not any(items):
        raise InvalidValueError("its list is empty")
    return [item for item in items if item]


def _convert_forbidden_string(source: PromptfooSource, text: str, variables: Json, location: str) -> Json:
    """Return `expect` for `not_contains`. A `text` that resembles a list or pattern stays literal, with a warning."""
    rendered = templates.render_string(text, variables)
    try:
        validate_phrases(Check("not_contains", rendered))
    except InvalidValueError:
        message = "as in promptfoo, this is one forbidden string, though it looks like a list or a pattern"
        source.report_difference(location, f"`{rendered}`: {message}")
        return [text]
    return text


def is_judged(assertion: Json) -> bool:
    assertion_type = str(assertion.get("type")).removeprefix("not-")
    return assertion_type in _RUBRIC_TYPES or assertion_type in _CRITERIA


def build_judge_graders(scope: AssertionScope, assertion: Json) -> list[Json]:
    if not scope.has_judge:
        raise InvalidValueError("its grading provider is not a supported model; specify one, and import again")
    assertion_type = assertion["type"].removeprefix("not-")
    value = scope.resolve_value(assertion.get("value"))
    if assertion_type == "g-eval":
        graders = [{"expect": _format_judge_value(item)} for item in to_list(value)]
    elif assertion_type in _RUBRIC_TYPES:
        graders = [{"expect": _format_judge_value(value)}]
    else:
        graders = [
            {"expect": _CRITERIA[assertion_type], **_build_judge_options(scope, assertion_type, assertion, value)}
        ]
    if not graders:
        raise InvalidValueError("it has no `value`")
    if assertion["type"].startswith("not-"):
        for grader in graders:
            grader["expect"] = f"The answer does NOT meet this criterion:\n{grader['expect']}"
    _report_judge_differences(scope, assertion_type, assertion)
    return [{"grader": "judge", **nunjucks.escape_template(grader)} for grader in graders]


def _format_judge_value(value: Json) -> str:
    if value is None or not str(value).strip():
        raise InvalidValueError("it has no `value`")
    return value.strip() if isinstance(value, str) else nunjucks.dump_json(value)


def _build_judge_options(scope: AssertionScope, assertion_type: str, assertion: Json, value: Json) -> Json:
    if assertion_type == "answer-relevance":
        return {}
    if assertion_type != "context-faithfulness":
        return {
            "reference": [_format_judge_value(item) for item in value]
            if isinstance(value, list)
            else _format_judge_value(value)
        }
    if "contextTransform" in assertion or not scope.variables.get("context"):
        raise InvalidValueError("its context must be the variable `context`")
    return {"context": scope.variables["context"]}


def _report_judge_differences(scope: AssertionScope, assertion_type: str, assertion: Json) -> None:
    source = scope.source
    source.report_difference(
        "judged cases", "the judge uses evalharness's prompt, so its verdicts may differ from promptfoo's"
    )
    if assertion_type in _SCORED_TYPES or "threshold" in assertion:
        message = f"`{assertion_type}` gets a verdict instead of a score and a `threshold`, which may be more lenient"
        source.report_difference(scope.location, message)
    for key in ("rubricPrompt", "factuality"):
        if key in assertion or key in scope.options:
            source.report_omission(scope.location, f"`{key}`: the judge has its own prompt, and may be more lenient")
