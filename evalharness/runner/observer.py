"""Conversion of a trace and its grades to an observation."""

import sys
from collections import Counter
from typing import NamedTuple

from evalharness.model import (
    BASE,
    AttemptSpec,
    CallError,
    ErrorCategory,
    FailureClass,
    Grade,
    Observation,
    Outcome,
    Output,
    Trace,
    hash_text,
)
from evalharness.model.contracts import JUDGE_ERROR
from evalharness.model.traces import EMBEDDING
from evalharness.runner.grading import GRADER_ERROR, Grading
from evalharness.runner.redaction import redact_reason, redact_trace
from evalharness.runner.usage import compute_usage
from evalharness.runner.variant import Variant
from evalharness.secrets.redaction import Redactor
from evalharness.targets import PreparedCase, Target

MAX_SAMPLE_LENGTH = 16_000
MAX_LONG_SAMPLE_LENGTH = 250_000  # two long outputs may differ anywhere, so a few cases keep them whole
MAX_LONG_SAMPLE_CASES = 10
MAX_FAILING_SAMPLES = 4
MAX_BASE_EXAMPLES = 3  # the request diff omits what varies between them
MAX_PASSING_SAMPLES = 2  # lower, since passing outputs that differ in wording must leave room for failing ones
MAX_RECENT_HASHES = 40  # per request; a cache returns a recent response
CALLS_UNSEEN = "calls_unseen"
_CALLS_UNSEEN_GRADE = Grade(0.0, CALLS_UNSEEN, "no model call was seen, so `tool_call` cannot tell what was called")
_PERFECT_GRADE = Grade(1.0)


class Grades(NamedTuple):
    current: Grade
    under_base_contract: Grade | None = None  # set if the change edits the contract


class ObservedAttempt(NamedTuple):
    """An observation, with the fields that only the ledger stores."""

    observation: Observation
    trace: Trace  # redacted
    was_redacted: bool = False  # whether redaction changed the output


class Observer:
    """Builds a run's observations, and retains a bounded number of output samples per case."""

    def __init__(self, grading: Grading, redactor: Redactor) -> None:
        self._grading = grading
        self._redactor = redactor
        self._cache_hit_detector = CacheHitDetector()
        self._samples: dict[tuple[str, str, bool], list[str]] = {}
        self._long_sample_case_ids: set[str] = set()
        self._example_counts = Counter[tuple[str, str, Outcome]]()

    def observe_error(self, spec: AttemptSpec, variant: Variant, trace: Trace) -> ObservedAttempt:
        """Build the observation of an attempt that produced no output."""
        error = trace.result
        assert isinstance(error, CallError)
        if error.category is ErrorCategory.BROKEN:
            outcome = Outcome.ERROR
        elif error.error_type in variant.attributable_errors:
            outcome = Outcome.NO_RESPONSE
        else:
            outcome = Outcome.DISCARDED
        redacted_trace = redact_trace(trace, self._redactor)
        grade = Grade(0.0, error.error_type, redact_reason(error.error_type, error.reason, self._redactor))
        target = variant.cases[spec.case_id].target
        usage = compute_usage(trace, target.settings, target.model_id)
        failure_class = FailureClass.INFRASTRUCTURE
        example = self._select_example(spec, outcome, redacted_trace)
        observation = Observation(
            spec,
            outcome,
            failure_class,
            grade,
            trace.seconds,
            trace.retries,
            usage,
            example_trace=example,
            model_calls=_count_model_calls(trace, target),
            other_hosts=redacted_trace.traffic.other_hosts,
        )
        return ObservedAttempt(observation, redacted_trace)

    def observe_output(self, spec: AttemptSpec, variant: Variant, trace: Trace, grades: Grades) -> ObservedAttempt:
        """Build the observation of a graded attempt. `grades` are of the original output; all else is redacted."""
        prepared = variant.cases[spec.case_id]
        redacted_trace = redact_trace(trace, self._redactor)
        assert trace.output and redacted_trace.output
        output_hash = sys.intern(hash_text(trace.display_text))
        if _depends_on_unobserved_calls(grades.current, trace, prepared):
            grades = Grades(_CALLS_UNSEEN_GRADE)
        outcome, failure_class = _classify_grades(grades)
        if self._cache_hit_detector.is_cache_hit(prepared, trace.output, output_hash) or trace.is_cached_externally:
            outcome = Outcome.CACHE_HIT
            failure_class = FailureClass.INFRASTRUCTURE

        was_redacted = _has_different_texts(trace, redacted_trace)
        grade = grades.current
        if was_redacted:
            grade = self._regrade_redacted(grade, redacted_trace, spec, variant)
        if grade.reason:
            reason = redact_reason(grade.failure_type or "passed", grade.reason, self._redactor)
            grade = grade._replace(reason=reason)
        if grade == _PERFECT_GRADE:
            grade = _PERFECT_GRADE  # sharing one instance saves memory
        sample = self._select_sample(spec, redacted_trace.display_text, grade) if outcome.is_valid else None
        base_grade = grades.under_base_contract
        passed_base_contract = base_grade.passed if base_grade and base_grade.failure_type != JUDGE_ERROR else None
        observation = Observation(
            spec,
            outcome,
            failure_class,
            grade,
            trace.seconds,
            trace.retries,
            compute_usage(trace, prepared.target.settings, prepared.target.model_id),
            _format_served_model(redacted_trace),
            output_hash,
            sample,
            passed_base_contract,
            self._select_example(spec, outcome, redacted_trace),
            _count_model_calls(trace, prepared.target),
            other_hosts=redacted_trace.traffic.other_hosts,
            may_have_called_model=trace.may_have_called_model,
        )
        return ObservedAttempt(observation, redacted_trace, was_redacted)

    def _regrade_redacted(self, grade: Grade, redacted_trace: Trace, spec: AttemptSpec, variant: Variant) -> Grade:
        """Return `grade` with its reason recomputed from `redacted_trace`.

        A reason quotes fragments of the output, which a redaction pattern may not match out of context.
        """
        if grade.passed:
            return Grade(grade.score)
        if grade.failure_type == CALLS_UNSEEN:
            return grade
        if grade.failure_type == "judge":
            return grade._replace(reason="the judge failed it; its reason is omitted, as it may quote a redacted part")
        if grade.failure_type == JUDGE_ERROR:
            return grade._replace(
                reason="the judge gave no verdict; the cause is omitted, as it may quote a redacted part"
            )
        partial_grade = self._grading.begin_grade(redacted_trace, variant.cases[spec.case_id].case, variant)
        redacted_grade = partial_grade if isinstance(partial_grade, Grade) else partial_grade.grade
        if redacted_grade.failure_type == grade.failure_type:
            return Grade(grade.score, grade.failure_type, redacted_grade.reason)
        description = str(grade.failure_type).replace("_", " ")
        return Grade(grade.score, grade.failure_type, f"{description}, in a redacted part")

    def _select_example(self, spec: AttemptSpec, outcome: Outcome, redacted_trace: Trace) -> Trace | None:
        """Return the steps and log for reports, if this is among the case's first attempts with `outcome`."""
        key = (spec.case_id, spec.variant, outcome)
        max_count = MAX_BASE_EXAMPLES if spec.variant == BASE else 1
        if not (redacted_trace.steps or redacted_trace.log) or self._example_counts[key] >= max_count:
            return None
        self._example_counts[key] += 1
        return redacted_trace._replace(raw="")

    def _truncate_sample(self, case_id: str, text: str) -> str:
        """Remove the middle of a `text` above the limit, which is the same for all outputs of `case_id`."""
        if len(text) > MAX_SAMPLE_LENGTH and len(self._long_sample_case_ids) < MAX_LONG_SAMPLE_CASES:
            self._long_sample_case_ids.add(case_id)
        max_length = MAX_LONG_SAMPLE_LENGTH if case_id in self._long_sample_case_ids else MAX_SAMPLE_LENGTH
        return text if len(text) <= max_length else f"{text[: max_length // 2 - 1]}…{text[-max_length // 2 :]}"

    def _select_sample(self, spec: AttemptSpec, display_text: str, grade: Grade) -> str | None:
        """Return the truncated `display_text` if it is among the first few distinct outputs, which bounds memory."""
        text = self._truncate_sample(spec.case_id, display_text)
        samples = self._samples.setdefault((spec.case_id, spec.variant, grade.passed), [])
        if text in samples:
            return samples[samples.index(text)]
        if len(samples) == (MAX_PASSING_SAMPLES if grade.passed else MAX_FAILING_SAMPLES):
            return None
        samples.append(text)
        return text


def _classify_grades(grades: Grades) -> tuple[Outcome, FailureClass | None]:
    """Return the attempt's outcome and failure class."""
    if grades.current.passed:
        return Outcome.PASS, None
    if grades.current.failure_type in (JUDGE_ERROR, CALLS_UNSEEN):
        return Outcome.DISCARDED, FailureClass.GRADER
    if grades.current.failure_type != GRADER_ERROR:
        return Outcome.FAIL, FailureClass.MODEL
    # If an edited grader raises and base's does not, the grader is broken and the output is unmeasured.
    base_grade = grades.under_base_contract or grades.current
    if base_grade.failure_type == GRADER_ERROR:
        return Outcome.ERROR, FailureClass.GRADER
    return Outcome.DISCARDED, FailureClass.GRADER


def _depends_on_unobserved_calls(grade: Grade, trace: Trace, prepared: PreparedCase) -> bool:
    """Return whether `grade` rests on a `tool_call` check of calls that were neither recorded nor reported."""
    if prepared.target.is_model or trace.has_model_call:
        return False
    if not grade.passed and grade.failure_type != "missing_tool_call":
        return False
    return any(check.grader == "tool_call" for check in prepared.case.contract.checks)


def _count_model_calls(trace: Trace, target: Target) -> int:
    """Return the attempt's number of model calls. A single call to a model target has no steps."""
    if target.is_application:
        return len(trace.steps)
    return len(trace.steps) or 1


def _has_different_texts(trace: Trace, other: Trace) -> bool:
    """Return whether the two traces differ in a text that graders read."""
    if (trace.result is not other.result or trace.turns) and trace.display_text != other.display_text:
        return True
    return [step.output.tool_calls for step in trace.steps] != [step.output.tool_calls for step in other.steps]


def _format_served_model(trace: Trace) -> str:
    outputs = trace.model_outputs
    last_output = next((output for output in reversed(outputs) if output.finish_reason != EMBEDDING), outputs[-1])
    return sys.intern(" ".join(filter(None, (last_output.served_model, last_output.fingerprint))))


class CacheHitDetector:
    """Distinguishes a cached response from a fresh one, so that one sample is not counted twice."""

    def __init__(self) -> None:
        self._recent_hashes: dict[int, tuple[int, ...]] = {}
        self._hosts_reporting_tokens: set[str] = set()

    def is_cache_hit(self, prepared: PreparedCase, output: Output, output_hash: str) -> bool:
        """Record `output`, and return whether it was counted before. Equal text or an equal id alone is no proof."""
        request_key = hash((prepared.case.id, prepared.request_hash))
        text_hash = hash(output_hash)
        reply_hash = hash((text_hash, output.identity))
        recent = self._recent_hashes.get(request_key, ())
        others = [value for value in recent if value not in (text_hash, reply_hash)]
        self._recent_hashes[request_key] = (*others, text_hash, reply_hash)[-MAX_RECENT_HASHES:]
        is_cached = self._is_cached(output, prepared.target.model_id.host)
        return (is_cached and text_hash in recent) or (output.identity is not None and reply_hash in recent)

    def _is_cached(self, output: Output, host: str) -> bool:
        """Return whether a header reports a cache hit, or a `host` that otherwise reports tokens reports zero."""
        if output.tokens_in or output.tokens_out:
            self._hosts_reporting_tokens.add(host)
        has_zero_tokens = output.tokens_in == 0 and output.tokens_out == 0
        return output.from_cache or (has_zero_tokens and host in self._hosts_reporting_tokens)
