"""A model output as graders read it: with reasoning stripped, and parsed as JSON at most once."""

import re
from collections.abc import Callable
from functools import cache, cached_property
from typing import TYPE_CHECKING

from evalharness import strict_json
from evalharness.errors import InvalidValueError
from evalharness.graders.grader import MismatchError
from evalharness.model import Check, Contract, Json, Trace
from evalharness.model.contracts import JudgeVerdict
from evalharness.reasoning import strip_reasoning

if TYPE_CHECKING:
    from jsonpath import JSONPath

_FENCE = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)
_SIMPLE_KEY = re.compile(r"[^$.\[]+")

# Calls the function of a `python` or `javascript` check on the output, and returns its result.
CallPython = Callable[[Check], Json]
# Returns the judge's verdict on a text, for the criterion of a `judge` check.
CallJudge = Callable[[Check, str], JudgeVerdict]

_TAG_MENTION = re.compile(r"<\\?/?think|think(ing)?>", re.IGNORECASE)


def reject_python_call(check: Check) -> Json:
    raise RuntimeError("`call_python` was not provided, so python graders cannot run")


def reject_judge_call(check: Check, text: str) -> JudgeVerdict:
    raise RuntimeError("no judge is configured, so judge graders cannot run")


class ParsedOutput:
    """One output, shared by the checks of its contract, which record their scores and measurements on it."""

    def __init__(
        self,
        trace: Trace,
        contract: Contract,
        call_python: CallPython = reject_python_call,
        call_judge: CallJudge = reject_judge_call,
    ) -> None:
        assert trace.output
        self.output = trace.output
        self.model_outputs = trace.model_outputs
        self.contract = contract
        self.call_python = call_python
        self.call_judge = call_judge
        self.full_text = self.output.text.strip()
        self.final_text = strip_reasoning(self.full_text)
        self.score = 1.0  # if every check passes
        self.pass_reason = ""  # the judge's reason for a pass
        self.numeric_values: dict[str, float] = {}

    @property
    def has_reasoning(self) -> bool:
        return len(self.final_text) < len(self.full_text)

    def _require_no_reasoning(self) -> None:
        if self.has_reasoning and not self.contract.think_block:
            reason = "a <think> block comes before the output; `format: think_block` accepts one"
            raise MismatchError("think_block", reason)

    @cached_property
    def json(self) -> Json:
        """The output parsed as JSON. Only the wrappers that the contract's `format` allows are stripped."""
        self._require_no_reasoning()
        text = self.final_text
        fenced = _FENCE.fullmatch(text)
        if fenced and self.contract.fenced_json:
            text = fenced[1]
        try:
            return strict_json.loads(text)
        except ValueError as error:
            if text.startswith("```") or "```json" in text:
                detail = "" if _FENCE.fullmatch(text) else ", with text around it"
                raise MismatchError("fenced_json", f"JSON inside a code fence{detail}") from None
            raise MismatchError("not_json", f"not JSON: {strict_json.explain_error(error)}") from None

    def get_field(self, path: str) -> Json:
        """Return the value at `path`: a top-level key, or a JSONPath such as `items[0].price`."""
        root = self.json
        if isinstance(root, dict) and path in root:
            return root[path]
        query = compile_path(path)
        # jsonpath would parse a string `root` as a JSON document.
        if query and isinstance(root, dict | list):
            matches = query.findall(root)
            if matches:
                return matches[0]
        detail = "" if isinstance(root, dict) else f" from {strict_json.describe_value(root)}"
        raise MismatchError("missing_field", f"{path}: missing{detail}")

    def get_value(self, check: Check) -> Json:
        """Return the JSON value that `check` grades: its `field`, or else the whole output."""
        if "field" in check.options:
            return self.get_field(check.options["field"])
        return self.json

    def get_text(self, check: Check, *, forbid_reasoning: bool = False) -> str:
        """Return the string that `check` grades: its `field`, or else the output after any reasoning.

        `forbid_reasoning` is for checks that model a parser, which would fail on a leading <think> block.
        """
        if "field" in check.options:
            path = check.options["field"]
            value = self.get_field(path)
            if not isinstance(value, str):
                description = strict_json.describe_value(value)
                raise MismatchError("wrong_type", f"{path}: expected str, got {description}")
            return value
        if self.has_reasoning and _has_think_tag(str(check.expect)):
            return self.full_text
        if forbid_reasoning:
            self._require_no_reasoning()
        return self.final_text


@cache
def compile_path(path: str) -> "JSONPath | None":
    """Compile `path` as a JSONPath. Return None for a simple key, so that most suites never import jsonpath."""
    if _SIMPLE_KEY.fullmatch(path):
        return None
    import jsonpath

    if path.startswith("$"):
        absolute_path = path
    elif path.startswith("["):
        absolute_path = f"${path}"
    else:
        absolute_path = f"$.{path}"
    try:
        query = jsonpath.compile(absolute_path)
    except jsonpath.JSONPathError as error:
        raise InvalidValueError(f"`{path}` is not a JSONPath: {error.args[0]}") from None
    if not isinstance(query, jsonpath.JSONPath) or not query.singular_query():
        raise InvalidValueError(f"`{path}` can match several values; name one, or use `json_schema`")
    return query


def _has_think_tag(expectation: str) -> bool:
    """Return whether `expectation` refers to the tag itself, as `not_contains: <think>` does."""
    return bool(_TAG_MENTION.search(expectation))
