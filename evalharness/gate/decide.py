"""From evidence to statuses and a verdict. No other module assigns either."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields, replace
from functools import cache
from typing import Any

from evalharness.gate import datasets
from evalharness.gate.policy import ADVICE, DATASET
from evalharness.model.diagnostics import Code, Diagnostic, Severity
from evalharness.model.evidence import (
    CaseEvidence,
    Command,
    Comparison,
    DatasetEvidence,
    Finding,
    Pairing,
    ReferenceKind,
    Row,
    RunEvidence,
    SuiteEvidence,
)
from evalharness.model.results import (
    CaseResult,
    DatasetResult,
    InconclusiveReason,
    RunResult,
    Status,
    SuiteDecrease,
    Verdict,
)

# `decide_run` adds these, so it discards any that a shard's report carries.
_DERIVED_CODES = (
    Code.SUITE_UNRESOLVED,
    Code.REGRESSION_PERSISTS,
    Code.MIN_DETECTABLE_DECREASE,
    Code.NO_REQUEST_CHANGED,
    Code.STORED_LIMIT,
    Code.MANY_FIXED_AND_BROKEN,
    Code.MANY_FAIL_ON_BASE,
)
_VERDICTS = {
    Status.REGRESSION: Verdict.REGRESSION,
    Status.DRIFT: Verdict.DRIFT,
}
_NOT_RUN = {Pairing.SKIPPED: Status.UNCHANGED, Pairing.REMOVED: Status.REMOVED}


def decide_run(evidence: RunEvidence) -> RunResult:
    """Return the status of every case and dataset, and the run's verdict. It is a pure function."""
    cases = list(map(decide_case, evidence.cases))
    must_pass = [case for case in cases if case.row is None]
    rows = group_by_dataset(evidence.cases)
    dataset_results = [decide_dataset(dataset, rows[dataset.name]) for dataset in evidence.datasets]
    suite_decrease = _decide_suite(evidence.suite)

    diagnostics = [diagnostic for diagnostic in evidence.diagnostics if diagnostic.code not in _DERIVED_CODES]
    diagnostics += _derive_diagnostics(evidence, must_pass)

    verdicts = {_VERDICTS.get(status) for status in _list_statuses(must_pass, dataset_results)}
    verdicts.add(suite_decrease.verdict if suite_decrease else None)
    if evidence.over_budget or _is_under_threshold(cases, evidence.threshold):
        verdicts.add(Verdict.REGRESSION)
    reason = _find_inconclusive_reason(evidence, must_pass, dataset_results, diagnostics)
    if reason:
        verdicts.add(Verdict.INCONCLUSIVE)
    if reason and evidence.was_confirmed and Verdict.REGRESSION not in verdicts:
        verdicts.add(Verdict.REGRESSION)
        diagnostics.append(Code.REGRESSION_PERSISTS())
    verdict = next((verdict for verdict in Verdict if verdict in verdicts), Verdict.PASS)

    decided: dict[str, Any] = {
        "cases": cases,
        "datasets": dataset_results,
        "diagnostics": list(dict.fromkeys(diagnostics)),
        "regression_keys": _update_regression_keys(evidence, dataset_results),
    }
    return RunResult(
        **_get_fields(evidence, RunEvidence) | decided,
        verdict=verdict,
        inconclusive_reason=reason if verdict is Verdict.INCONCLUSIVE else None,
        suite_decrease=suite_decrease,
    )


def _find_inconclusive_reason(
    evidence: RunEvidence,
    must_pass: Sequence[CaseResult],
    dataset_results: Sequence[DatasetResult],
    diagnostics: Sequence[Diagnostic],
) -> InconclusiveReason | None:
    """Return why the run cannot pass, apart from a confirmed decrease."""
    severities = {diagnostic.code.severity for diagnostic in diagnostics}
    units: list[CaseResult | DatasetResult] = [*must_pass, *dataset_results]
    is_suspect = any(case.status is Status.SUSPECT and case.comparison.is_complete for case in must_pass)
    is_suspect |= any(dataset.status is Status.SUSPECT and dataset.is_complete for dataset in dataset_results)
    if is_suspect or Severity.SUSPECT in severities or any(map(_is_added_and_failing, must_pass)):
        return InconclusiveReason.SUSPECT
    is_incomplete = any(unit.status in (Status.SUSPECT, Status.INVALID) for unit in units)
    if is_incomplete or Severity.BLOCKING in severities or _is_unmeasured(evidence, must_pass):
        return InconclusiveReason.UNMEASURED
    return None


def _update_regression_keys(evidence: RunEvidence, dataset_results: Sequence[DatasetResult]) -> list[str]:
    """Return the keys of the confirmed regressions that no measurement has cleared."""
    confirmed_keys: list[str] = []
    cleared_keys = set(evidence.cleared_keys)
    for dataset in dataset_results:
        if dataset.status is Status.REGRESSION:
            confirmed_keys += dataset.regression_keys
        elif not dataset.is_partial:
            cleared_keys.update(dataset.regression_keys)
    return [key for key in dict.fromkeys([*confirmed_keys, *evidence.regression_keys]) if key not in cleared_keys]


def group_by_dataset(cases: Iterable[CaseEvidence]) -> defaultdict[str, list[CaseEvidence]]:
    rows = defaultdict(list)
    for case in cases:
        if case.row:
            rows[case.row.dataset].append(case)
    return rows


def get_status(comparison: Comparison) -> Status | None:
    """Return the status that a test gives a case, a dataset or the suite; None if it found nothing to report."""
    if comparison.finding is Finding.DECREASE:
        return Status.REGRESSION if comparison.is_attributable else Status.DRIFT
    if _does_regression_persist(comparison):
        return Status.REGRESSION
    if comparison.finding is Finding.UNRESOLVED:
        return Status.SUSPECT
    if not comparison.is_complete:
        return Status.INVALID
    if comparison.pairing is Pairing.NEW:
        return Status.NEW
    if comparison.finding is Finding.INCREASE:
        return Status.IMPROVED
    return Status.DRIFT if comparison.known_drift else _NOT_RUN.get(comparison.pairing)


def _does_regression_persist(comparison: Comparison) -> bool:
    """Return whether a previous check's regression was neither confirmed again nor cleared."""
    is_open = comparison.finding is Finding.UNRESOLVED or not comparison.is_complete
    return comparison.was_confirmed and is_open and comparison.finding is not Finding.DECREASE


def _get_diagnostic(comparison: Comparison) -> Diagnostic | None:
    return Code.REGRESSION_PERSISTS() if _does_regression_persist(comparison) else comparison.diagnostic


def decide_case(case: CaseEvidence) -> CaseResult:
    comparison = case.comparison
    head = case.head
    diagnostic = _get_diagnostic(comparison)
    if case.known_failure:
        status = Status.KNOWN_FAILURE
        always_passes = head.passed and head.passed == head.valid and not head.invalid
        diagnostic = (Code.KNOWN_FAILURE_PASSES if always_passes else Code.KNOWN_FAILURE)(reason=case.known_failure)
    elif case.row:
        status = _get_row_status(case.row, head.pass_counts.rate)
    elif tested_status := get_status(comparison):
        status = tested_status
    elif case.quarantine:
        status = Status.QUARANTINED
    else:
        status = Status.PASS if head.passed else Status.FAILING

    # Quarantine describes a case whose pass rate is steady, so a confirmed change ends it.
    if status.is_decrease or status in (Status.IMPROVED, Status.KNOWN_FAILURE):
        case = replace(case, quarantine=None)
    return CaseResult(
        **_get_fields(case, CaseEvidence),
        status=status,
        diagnostic=diagnostic or (comparison.known_drift if status is Status.DRIFT else None),
        drift_since=comparison.drift_since if status.is_decrease else None,
    )


def _get_row_status(row: Row, head_rate: float) -> Status:
    if not row.is_complete:
        return Status.INVALID
    if direction := datasets.get_direction(row):
        return Status.IMPROVED if direction > 0 else Status.BROKEN
    return Status.PASS if head_rate >= DATASET.large_change else Status.FAILING


def decide_dataset(dataset: DatasetEvidence, cases: Sequence[CaseEvidence]) -> DatasetResult:
    """Return the dataset's status and metrics. `cases` are its rows."""
    rows = [case.row for case in cases if case.row]
    errors = (counts.error for case in cases for counts in (case.head, case.base) if counts and counts.error)
    comparison, decreased_groups = datasets.compare_rows(dataset, rows, next(errors, ""))
    status = get_status(comparison) or Status.PASS

    diagnostic = _get_diagnostic(comparison)
    if status is Status.DRIFT and comparison.finding is not Finding.DECREASE:
        diagnostic = comparison.known_drift
    elif dataset.is_partial and status is Status.PASS:
        diagnostic = Code.PARTIAL_DATASET()
    elif status is Status.PASS:
        diagnostic = diagnostic or datasets.describe_excluded_decrease(dataset, rows)
    directions = [datasets.get_direction(row) for row in rows if not row.is_contract_edited]
    base, head = datasets.compute_accuracies(rows)
    base_score, head_score = datasets.compute_mean_scores(rows)
    confusions = datasets.count_confusions(rows)
    return DatasetResult(
        **_get_fields(dataset, DatasetEvidence),
        is_complete=comparison.is_complete,
        status=status,
        diagnostic=diagnostic,
        drift_since=comparison.drift_since if status.is_decrease else None,
        base=base,
        head=head,
        interval=datasets.compute_interval(rows),
        base_score=base_score,
        head_score=head_score,
        rows=len(rows) + dataset.skipped_row_count,
        sampled_rows=len(rows),
        stored_rows=sum(row.is_base_stored for row in rows),
        compared=sum(row.base is not None for row in rows),
        unmeasured=sum(not row.is_complete for row in rows),
        fixed=directions.count(1),
        broken=directions.count(-1),
        groups=datasets.summarize_groups(rows, decreased_groups),
        labels=datasets.score_labels(confusions),
        confusions=confusions,
    )


def _decide_suite(suite: SuiteEvidence) -> SuiteDecrease | None:
    status = get_status(suite.comparison)
    if status is None or not status.is_decrease:
        return None
    return SuiteDecrease(_VERDICTS[status], suite.base, suite.head, suite.comparison.drift_since)


def _list_statuses(must_pass: Sequence[CaseResult], dataset_results: Sequence[DatasetResult]) -> list[Status]:
    return [case.status for case in must_pass] + [dataset.status for dataset in dataset_results]


def _is_unmeasured(evidence: RunEvidence, must_pass: Sequence[CaseResult]) -> bool:
    """Return whether no attempt was valid. A run may make none only if it skipped every case, or is an empty shard."""
    executed = [case for case in must_pass if case.comparison.pairing not in _NOT_RUN]
    if executed:
        return not any(case.head.valid for case in executed)
    return not (evidence.datasets or evidence.shard or any(case.status is Status.UNCHANGED for case in must_pass))


def _is_added_and_failing(case: CaseResult) -> bool:
    """A new case that never passes is no regression, but the change that adds it does not pass.

    Against a baseline, `new` means only that the case has no baseline yet.
    """
    is_added = case.comparison.reference in (ReferenceKind.LIVE_BASE, ReferenceKind.STORED_RUN)
    return case.status is Status.NEW and is_added and not case.head.passed


def _is_under_threshold(cases: Sequence[CaseResult], threshold: float | None) -> bool:
    """An unmeasured case counts as 1, so that an outage is never reported as a low score."""
    if threshold is None:
        return False
    scores = [1.0 if case.status is Status.INVALID else case.score or 0.0 for case in cases if not case.known_failure]
    return bool(scores) and round(sum(scores) / len(scores), 9) < threshold


def _derive_diagnostics(evidence: RunEvidence, must_pass: Sequence[CaseResult]) -> Iterator[Diagnostic]:
    suite = evidence.suite.comparison
    if suite.finding is Finding.UNRESOLVED:
        yield Code.SUITE_UNRESOLVED()
    elif suite.diagnostic:
        yield suite.diagnostic

    pairings = {unit.comparison.pairing for units in (must_pass, evidence.datasets) for unit in units}
    is_whole_check = evidence.command is Command.CHECK and Code.SHARD_MISSING not in (
        diagnostic.code for diagnostic in evidence.diagnostics
    )
    if evidence.min_detectable_points:
        yield Code.MIN_DETECTABLE_DECREASE(points=evidence.min_detectable_points)
    elif is_whole_check and pairings <= {Pairing.SAME, *_NOT_RUN}:
        yield Code.NO_REQUEST_CHANGED()
    yield from _suggest_dataset([case for case in must_pass if case.base_estimate])


def _suggest_dataset(compared: Sequence[CaseResult]) -> Iterator[Diagnostic]:
    """Detect must-pass cases that behave like a sample of traffic, in which any edit breaks a few."""
    if len(compared) < ADVICE.dataset_min_cases:
        return
    statuses = [case.status for case in compared]
    fixed_count = statuses.count(Status.IMPROVED)
    broken_count = statuses.count(Status.REGRESSION)
    failing_count = sum(not case.base_estimate.passed for case in compared if case.base_estimate)
    if fixed_count > broken_count > 0:
        yield Code.MANY_FIXED_AND_BROKEN(fixed_count=fixed_count, broken_count=broken_count, file=compared[0].file)
    elif failing_count >= ADVICE.dataset_failing_cases * len(compared):
        yield Code.MANY_FAIL_ON_BASE(failing_count=failing_count, case_count=len(compared), file=compared[0].file)


def _get_fields(evidence: object, evidence_type: type) -> dict[str, Any]:
    """Return the fields that `evidence_type` declares, so that nothing is copied from a previous result."""
    return {name: getattr(evidence, name) for name in _list_field_names(evidence_type)}


@cache
def _list_field_names(evidence_type: type) -> list[str]:
    return [field.name for field in fields(evidence_type)]
