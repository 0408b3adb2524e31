"""Strict graders: pure functions from an output and a contract to a grade."""

from dataclasses import replace

from evalharness.graders import (
    constraints,
    external,
    overlap,
    patterns,
    phrases,
    refusals,
    schema,
    tool_calls,
    values,
)
from evalharness.graders.grader import Grader, MismatchError
from evalharness.graders.parsed_output import (
    CallJudge,
    CallPython,
    ParsedOutput,
    compile_path,
    reject_judge_call,
    reject_python_call,
)
from evalharness.graders.patterns import compile_pattern
from evalharness.model import Contract, Grade, Json, Output, Trace
from evalharness.model.traces import NO_TOOL_RESULT, OUT_OF_STEPS
from evalharness.reasoning import strip_reasoning

GRADERS: dict[str, Grader] = {
    "exact": values.EXACT,
    "contains": values.CONTAINS,
    "one_of": values.ONE_OF,
    "not_contains": phrases.NOT_CONTAINS,
    "starts_with": phrases.STARTS_WITH,
    "regex": patterns.REGEX,
    "length": constraints.LENGTH,
    "xml": constraints.XML,
    "numeric": constraints.NUMERIC,
    "json_fields": constraints.JSON_FIELDS,
    "json_schema": schema.JSON_SCHEMA,
    "refusal": refusals.REFUSAL,
    "finish_reason": refusals.FINISH_REASON,
    "tool_call": tool_calls.TOOL_CALL,
    "token_f1": overlap.TOKEN_F1,
    "recall": overlap.RECALL,
    "python": external.PYTHON,
    "javascript": external.JAVASCRIPT,
    "judge": external.JUDGE,
}


__all__ = [
    "GRADERS",
    "MismatchError",
    "Scorecard",
    "compile_path",
    "compile_pattern",
    "extract_field",
    "grade_trace",
    "is_deterministic",
    "parse_output_json",
    "runs_user_code",
    "strip_reasoning",
]


def is_deterministic(contract: Contract) -> bool:
    """Return whether every check of `contract` is deterministic, so that equal outputs get equal grades."""
    return all(GRADERS[check.grader].deterministic for check in contract.checks)


def runs_user_code(contract: Contract) -> bool:
    """Return whether `contract` runs code from the repository, which a change may have edited."""
    return any(check.grader != "judge" and not GRADERS[check.grader].deterministic for check in contract.checks)


class Scorecard:
    """The checks of one output, run in two phases.

    Deterministic checks are fast, and their time limit needs the main thread. The others block on
    a subprocess or on the judge, so the runner runs them on worker threads. Judge calls cost money,
    so they run last, and only if no check has failed.
    """

    def __init__(
        self,
        trace: Trace,
        contract: Contract,
        call_python: CallPython = reject_python_call,
        call_judge: CallJudge = reject_judge_call,
    ) -> None:
        self._outputs: dict[int | None, ParsedOutput] = {None: ParsedOutput(trace, contract, call_python, call_judge)}
        for number, turn in enumerate(trace.turns or (trace,), 1):
            is_last = number == max(len(trace.turns), 1)
            checks = [check for check in contract.checks if check.turn_number in (number, None if is_last else number)]
            if trace.turns or any(check.turn_number for check in checks):
                turn_contract = replace(contract, checks=tuple(checks))
                self._outputs[number] = ParsedOutput(turn, turn_contract, call_python, call_judge)
        self._last_turn_number = len(self._outputs) - 1 or None
        self._checks = sorted(contract.checks, key=lambda check: check.grader == "judge")
        self._output_failure = self._find_output_failure()
        self._failures: dict[int, Grade] = {}  # by index in `_checks`

    def _find_output_failure(self) -> Grade | None:
        """Return the grade of the first output that fails regardless of its checks, or of a turn that is missing."""
        for number in range(1, self._last_turn_number + 1) if self._last_turn_number else (None,):
            parsed = self._outputs[number]
            failure = _find_agent_failure(parsed) or _find_output_failure(parsed)
            if failure:
                return _add_turn_prefix(Grade(0.0, *failure), number)
        for check in self._checks:
            if check.turn_number not in self._outputs:
                return _add_turn_prefix(Grade(0.0, "empty", "the conversation ended earlier"), check.turn_number)
        return None

    def run_checks(self, *, deterministic: bool) -> None:
        """Run the checks whose grader's `deterministic` flag equals the argument. Grader exceptions propagate."""
        if self._output_failure:
            return
        for index, check in enumerate(self._checks):
            grader = GRADERS[check.grader]
            if grader.deterministic != deterministic:
                continue
            if check.grader == "judge" and self._failures:
                return
            try:
                grader.grade(self._outputs[check.turn_number], check)
            except MismatchError as mismatch:
                self._failures[index] = Grade(mismatch.score, mismatch.failure_type, mismatch.reason)

    @property
    def grade(self) -> Grade:
        """The combined grade: the reason of the first failed check, and the minimum score of all checks."""
        if self._output_failure:
            return self._output_failure
        outputs = self._outputs.values()
        score = min([parsed.score for parsed in outputs] + [failure.score for failure in self._failures.values()])
        numeric_values = {
            f"turn {number}: {name}" if number else name: value
            for number, parsed in self._outputs.items()
            for name, value in parsed.numeric_values.items()
        }
        if not self._failures:
            pass_reason = next((parsed.pass_reason for parsed in outputs if parsed.pass_reason), "")
            return Grade(score, None, pass_reason, numeric_values)
        index = min(self._failures)
        turn_number = self._checks[index].turn_number
        _, failure_type, reason, _ = self._failures[index]
        if failure_type == "not_json" and refusals.is_refusal(self._outputs[turn_number]):
            failure_type, reason = "refusal", "the model refused"
        if self._checks[index].grader != "tool_call":  # without a turn, it grades the calls of all turns
            turn_number = turn_number or self._last_turn_number
        return _add_turn_prefix(Grade(score, failure_type, reason, numeric_values), turn_number)


def _add_turn_prefix(grade: Grade, turn_number: int | None) -> Grade:
    return grade._replace(reason=f"turn {turn_number}: {grade.reason}") if turn_number else grade


def grade_trace(trace: Trace, contract: Contract, call_python: CallPython = reject_python_call) -> Grade:
    """Grade `trace`, which must have an output, running both phases on the calling thread."""
    scorecard = Scorecard(trace, contract, call_python)
    scorecard.run_checks(deterministic=True)
    scorecard.run_checks(deterministic=False)
    return scorecard.grade


def extract_field(text: str, path: str) -> Json:
    """Return the value at JSONPath `path` in the JSON string `text`, or raise MismatchError."""
    return ParsedOutput(Trace(Output(text)), Contract(())).get_field(path)


def parse_output_json(text: str) -> Json:
    """Parse `text` as JSON, ignoring leading reasoning and a code fence, or raise MismatchError."""
    return ParsedOutput(Trace(Output(text)), Contract((), fenced_json=True, think_block=True)).json


def _find_agent_failure(parsed: ParsedOutput) -> tuple[str, str] | None:
    """Return the failure type and reason if an agent stopped without a final output."""
    finish_reason = parsed.output.finish_reason
    if finish_reason not in (OUT_OF_STEPS, NO_TOOL_RESULT):
        return None
    tool_names = ", ".join(dict.fromkeys(name for name, _ in parsed.output.tool_calls))
    if finish_reason == NO_TOOL_RESULT:
        return finish_reason, f"the model called {tool_names}, for which `tool_results` has no result"
    step_count = len(parsed.model_outputs)
    return (
        finish_reason,
        f"the model was still calling {tool_names} at step {step_count}, the last that `max_steps` allows",
    )


def _find_output_failure(parsed: ParsedOutput) -> tuple[str, str] | None:
    """Return the failure type and reason for a truncated, refused or empty output, unless a check expects it."""
    output = parsed.output
    expect_by_grader = {check.grader: check.expect for check in parsed.contract.checks}
    finish_reason = output.finish_reason
    if finish_reason not in (None, "stop") and expect_by_grader.get("finish_reason") == finish_reason:
        return None
    if finish_reason == "length":
        return "truncated", "cut off at the token limit"
    if finish_reason == "schema_enforcement_failed":
        return "wrong_value", "the provider found that the output does not match the output schema"
    if output.refused or finish_reason == "content_filter":
        if expect_by_grader.get("refusal"):
            return None
        if output.refused:
            return "refusal", "the model refused"
        return "content_filter", "blocked by a filter"
    if parsed.final_text:
        return None
    if output.tool_calls:
        if not expect_by_grader or expect_by_grader.keys() & {"tool_call", "python", "javascript", "judge"}:
            return None
        return "empty", "a tool call instead of a text output"
    if parsed.has_reasoning:
        return "empty", "a <think> block, and no output after it"
    return "empty", "the output is empty"
