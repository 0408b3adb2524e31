"""The public result types. They copy a few fields of `RunResult`, so that its layout stays private."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from evalharness.commands.exit_status import get_exit_status
from evalharness.model import results as internal
from evalharness.model.results import RunResult, Status, Verdict
from evalharness.report import descriptions, diffs, metrics, terminal
from evalharness.report.causes import build_shared_cause, list_dataset_causes
from evalharness.report.headline import build_headline
from evalharness.report.wording import format_fraction, join_nonempty

MAX_DETAILED_ROWS = 5


@dataclass(frozen=True, slots=True, kw_only=True)
class CaseResult:
    """A must-pass case. A pass rate or an output is None if that variant has no valid attempt."""

    status: Status
    reason: str  # why it failed or was not measured; may be empty
    base_pass_rate: float | None
    head_pass_rate: float | None
    base_output: str | None  # a passing output, if there is one
    head_output: str | None  # a failing output, if there is one
    details: str = field(repr=False)  # the outputs and the cause as text; empty if no attempt on head failed


@dataclass(frozen=True, slots=True, kw_only=True)
class DatasetResult:
    """A dataset. An accuracy is None if that variant was not measured."""

    status: Status
    reason: str
    base_accuracy: float | None
    head_accuracy: float | None
    details: str = field(repr=False)  # some broken rows and the cause as text; empty unless it is a regression


@dataclass(frozen=True, slots=True, kw_only=True)
class Result:
    """The result of `check` or `run`. It is truthy only if the verdict is a pass. All text in it is redacted."""

    verdict: Verdict
    summary: str  # the headline, and why the run is incomplete if it is
    exit_status: int  # what the command line would exit with
    score: float | None
    calls: int
    cases: Mapping[str, CaseResult] = field(repr=False)  # by id
    datasets: Mapping[str, DatasetResult] = field(repr=False)  # by name
    report: str = field(repr=False)  # what the command line would print

    def __bool__(self) -> bool:
        return self.verdict is Verdict.PASS


def convert_result(result: RunResult) -> Result:
    return Result(
        verdict=result.verdict,
        summary="\n".join([build_headline(result), *descriptions.list_blocking_messages(result)]),
        exit_status=get_exit_status(result.verdict, {*result.failing_verdicts, Verdict.INCONCLUSIVE}),
        score=result.score,
        calls=result.spend.calls,
        cases={case.id: _convert_case(result, case) for case in result.must_pass},
        datasets={dataset.name: _convert_dataset(result, dataset) for dataset in result.datasets},
        report=terminal.render(result),
    )


def _convert_case(result: RunResult, case: internal.CaseResult) -> CaseResult:
    base_sample = case.base and (case.base.success or case.base.failure)
    head_sample = case.head.failure or case.head.success
    reason = descriptions.describe_outcome(case)
    if case.status is Status.SUSPECT and not case.note:
        reason = join_nonempty(". ", [reason, descriptions.describe_evidence(case)])
    return CaseResult(
        status=case.status,
        reason=reason,
        base_pass_rate=case.base.pass_counts.rate if case.base and case.base.valid else None,
        head_pass_rate=case.head.pass_counts.rate if case.head.valid else None,
        base_output=base_sample.text if base_sample else None,
        head_output=head_sample.text if head_sample else None,
        details=_format_case_details(result, case) if case.head.failure or case.head.error else "",
    )


def _format_case_details(result: RunResult, case: internal.CaseResult) -> str:
    variants = {"base": case.base, "head": case.head}
    fractions = [f"{format_fraction(counts.pass_counts)} on {name}" for name, counts in variants.items() if counts]
    command = descriptions.build_reproduce_command(result, case)
    lines = [
        f"Passed {' and '.join(fractions)}.",
        diffs.format_expected_and_actual(case),
        descriptions.describe_evidence(case),
        terminal.format_cause(build_shared_cause([case])) if case.edits else "",
        f"$ {command}" if command else "",
    ]
    return join_nonempty("\n", lines)


def _convert_dataset(result: RunResult, dataset: internal.DatasetResult) -> DatasetResult:
    sections = []
    if dataset.status is Status.REGRESSION:
        broken_rows = [row for row in result.get_rows(dataset.name) if row.status is Status.BROKEN]
        for row in broken_rows[:MAX_DETAILED_ROWS]:
            title = f"{row.id} ({descriptions.format_location(row)})"
            sections.append(terminal.format_section(title, diffs.format_expected_and_actual(row)))
        sections += map(terminal.format_cause, list_dataset_causes(result, dataset))
    return DatasetResult(
        status=dataset.status,
        reason=metrics.describe_dataset(dataset),
        base_accuracy=dataset.base,
        head_accuracy=dataset.head,
        details="\n".join(sections),
    )
