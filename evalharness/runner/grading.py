"""Grading of outputs, with grader errors kept distinct from model failures."""

from evalharness import graders
from evalharness.graders.parsed_output import reject_judge_call
from evalharness.model import Case, Check, Grade, Json, Trace
from evalharness.model.contracts import JUDGE_ERROR, JudgeVerdict
from evalharness.runner.code_graders import CodeGraders
from evalharness.runner.judge import Judge, JudgeError
from evalharness.runner.judge.prompt import collect_tool_use
from evalharness.runner.variant import Variant
from evalharness.targets.conversation import build_turn_case
from evalharness.time_limit import limit_time

GRADER_ERROR = "grader_error"
CHECK_TIMEOUT_SECONDS = 1.5
CODE_GRADER_TIMEOUT_SECONDS = 10.0
MAX_CACHED_GRADES = 5_000
MAX_CACHED_REASON_LENGTH = 1000


def _build_error_grade(error: Exception) -> Grade:
    return Grade(0.0, GRADER_ERROR, f"the grader failed: {str(error) or type(error).__name__}")


def finish_grade(partial_grade: Grade | graders.Scorecard) -> Grade:
    """Run the checks that block on a subprocess or the judge, and return the grade. Safe on any thread."""
    if isinstance(partial_grade, Grade):
        return partial_grade
    try:
        partial_grade.run_checks(deterministic=False)
    except JudgeError as error:
        return Grade(0.0, JUDGE_ERROR, f"the judge failed: {error}")
    except Exception as error:
        return _build_error_grade(error)
    return partial_grade.grade


class Grading:
    def __init__(self, judge: Judge | None = None) -> None:
        self._judge = judge
        self._code_graders: dict[Variant, CodeGraders] = {}
        self._grade_cache: dict[tuple[str, int], Grade] = {}

    def begin_grade(self, trace: Trace, case: Case, variant: Variant) -> Grade | graders.Scorecard:
        """Run the deterministic checks, and return a grade or a scorecard for `finish_grade`.

        Deterministic grades are cached by output, since repeats often produce the same one. Code graders
        are not cached, or one random result would count many times. The judge has a separate cache.
        """
        if not graders.is_deterministic(case.contract):
            return self._run_deterministic_checks(trace, case, variant)
        key = (case.contract.digest, _hash_graded_fields(trace))
        if key in self._grade_cache:
            return self._grade_cache[key]
        partial_grade = self._run_deterministic_checks(trace, case, variant)
        grade = partial_grade if isinstance(partial_grade, Grade) else partial_grade.grade
        if len(grade.reason) < MAX_CACHED_REASON_LENGTH and len(self._grade_cache) < MAX_CACHED_GRADES:
            self._grade_cache[key] = grade
        return grade

    def _run_deterministic_checks(self, trace: Trace, case: Case, variant: Variant) -> Grade | graders.Scorecard:
        if variant not in self._code_graders:
            self._code_graders[variant] = CodeGraders(variant.get_graders_env, CODE_GRADER_TIMEOUT_SECONDS)
        code_graders = self._code_graders[variant]

        def call_code_grader(check: Check) -> Json:
            return code_graders.call_grader(*_select_turn(trace, case, check), check)

        def call_judge(check: Check, text: str) -> JudgeVerdict:
            if self._judge is None:
                return reject_judge_call(check, text)
            turn_trace, turn_case = _select_turn(trace, case, check)
            return self._judge.get_verdict(turn_case.messages, check, text, collect_tool_use(turn_trace))

        try:
            with limit_time(CHECK_TIMEOUT_SECONDS):
                scorecard = graders.Scorecard(trace, case.contract, call_code_grader, call_judge)
                scorecard.run_checks(deterministic=True)
        except Exception as error:
            return _build_error_grade(error)
        return scorecard

    def close(self) -> None:
        for code_graders in self._code_graders.values():
            code_graders.close()


def _select_turn(trace: Trace, case: Case, check: Check) -> tuple[Trace, Case]:
    """Return the part of `trace` that `check` grades, and `case` with the messages that led to it."""
    if not case.turn_count or not trace.turns:
        return trace, case
    number = check.turn_number
    turn_case = build_turn_case(case, trace.turns[: (number or len(trace.turns)) - 1])
    return trace.turns[number - 1] if number else trace, turn_case


def _hash_graded_fields(trace: Trace) -> int:
    """Hash every field of `trace` that a grader can read."""
    output = trace.output
    assert output
    step_tool_calls = tuple(step.output.tool_calls for step in trace.steps)
    turn_hashes = tuple(map(_hash_graded_fields, trace.turns))
    return hash((output.text, output.finish_reason, output.refused, output.tool_calls, step_tool_calls, turn_hashes))
