"""Head against stored baselines, for `nightly`. It also samples the new baselines, for `accept` too."""

import math
from collections.abc import Sequence
from dataclasses import replace

from evalharness.gate.alpha import TestUnit, allocate_alpha
from evalharness.gate.datasets import compare_rows
from evalharness.gate.plan import CasePlan, DatasetPlan, RunPlan
from evalharness.gate.policy import BASELINE
from evalharness.gate.references import baseline_tests
from evalharness.gate.references.baseline_tests import ScreenedCase
from evalharness.gate.references.evidence import (
    build_baseline_row_evidence,
    build_case_evidence,
    build_row_evidence,
    has_enough_valid_attempts,
    is_measured,
)
from evalharness.gate.sampler import Sampler
from evalharness.gate.shifts import find_shifts
from evalharness.gate.stats.effects import compute_min_detectable_points
from evalharness.model import PassCounts, Phase, count_passes
from evalharness.model.diagnostics import Code, Diagnostic
from evalharness.model.evidence import (
    CaseEvidence,
    Comparison,
    DatasetEvidence,
    Finding,
    Pairing,
    ReferenceKind,
    RunEvidence,
    SuiteEvidence,
)
from evalharness.model.pass_counts import DailyCounts

_BASELINE = ReferenceKind.BASELINE
_LOST_DRIFT = Comparison(_BASELINE, finding=Finding.DECREASE, is_attributable=False, diagnostic=Code.BASELINE_LOST())


class StoredBaseline:
    """In its plan, a case's pairing is CHANGED if its request differs from its baseline's."""

    def __init__(self, plan: RunPlan, sampler: Sampler, *, is_writable: bool) -> None:
        self.new_baseline_ids: set[str] = set()  # the cases with enough attempts in Phase.BASELINE
        self._plan = plan
        self._today = plan.header.date
        self._sampler = sampler
        self._is_writable = is_writable
        self._diagnostics: list[Diagnostic] = list(plan.header.diagnostics)

    def collect_evidence(self) -> RunEvidence:
        """Compare each case and dataset with its baseline, and sample one for those that are new or improved."""
        evidence = self._compare_cases()
        cases = list(evidence.cases)
        datasets = []
        for dataset in self._plan.datasets:
            dataset_evidence, rows = self._compare_dataset(dataset)
            datasets.append(dataset_evidence)
            cases += rows
        return replace(evidence, cases=cases, datasets=datasets, diagnostics=self._diagnostics)

    def collect_new_baselines(self) -> RunEvidence:
        """Sample a new baseline for every case and row, and compare nothing."""
        plan = self._plan
        self._sample_baselines(plan.cases, BASELINE.case_attempts)
        cases = [self._build_new_baseline(case, Comparison(_BASELINE, Pairing.NEW)) for case in plan.cases]
        datasets = []
        for dataset in plan.datasets:
            self._sample_baselines(dataset.rows, BASELINE.row_attempts)
            cases += [build_row_evidence(dataset, row, self._sampler.get_counts(row.id)) for row in dataset.rows]
            datasets.append(DatasetEvidence(dataset.name, Comparison(pairing=Pairing.NEW), None, len(dataset.rows)))
        return replace(plan.header, cases=cases, datasets=datasets, diagnostics=self._diagnostics)

    def _sample_baselines(self, cases: Sequence[CasePlan], attempt_count: int) -> None:
        """Make fresh attempts. Previous ones are not used, as those that showed an increase were selected for it."""
        if cases and not self._is_writable:
            self._diagnostics.append(Code.BASELINE_READ_ONLY())
            return
        sampled = self._sampler.sample_whole_cases([case.id for case in cases], attempt_count, Phase.BASELINE)
        complete_ids = [
            key for key, items in sampled.items() if has_enough_valid_attempts(count_passes(items), attempt_count)
        ]
        self.new_baseline_ids.update(complete_ids)
        was_aborted = any(item.grade is None for items in sampled.values() for item in items)
        if len(sampled) < len(cases):
            self._diagnostics.append(Code.BASELINE_CALLS_EXHAUSTED(attempt_count=attempt_count))
        elif was_aborted and 0 < len(complete_ids) < len(cases):
            self._diagnostics.append(Code.BASELINES_INCOMPLETE(count=len(complete_ids), case_count=len(cases)))

    def _build_new_baseline(self, case: CasePlan, comparison: Comparison) -> CaseEvidence:
        head = self._sampler.get_counts(case.id, phase=Phase.BASELINE)
        if case.id not in self.new_baseline_ids:
            diagnostic = Code.BASELINE_CACHED() if head.cache_hits else None
            comparison = comparison._replace(is_complete=False, diagnostic=diagnostic)
        base = case.baseline_entry.baseline.counts if case.baseline_entry else None
        return build_case_evidence(replace(case, quarantine=None), head, comparison, self._today, base=base)

    def _compare_cases(self) -> RunEvidence:
        plan = self._plan
        sampler = self._sampler
        # While the suite's drift is open and its baselines are lost, new ones would hold the drifted outputs.
        is_suite_lost = bool(plan.suite_drift_since and plan.cases) and not any(
            case.baseline_entry for case in plan.cases
        )
        tested = [case for case in plan.cases if _has_usable_baseline(case) and not case.is_known_failure]
        untested = [case for case in plan.cases if case.is_known_failure or case.lost_drift_since or is_suite_lost]
        sampler.sample_head({case.id: plan.repeats for case in (*tested, *untested)})

        screened = [ScreenedCase.from_plan(case, sampler) for case in tested]
        allocation = allocate_alpha(plan, _BASELINE, tested)
        comparisons = baseline_tests.compare_cases(
            screened, allocation, plan.settings.min_effect, sampler, test_increase=self._is_writable
        )
        stable = [case for case in screened if comparisons[case.id].finding is Finding.NO_DECREASE]
        if is_suite_lost:
            suite = SuiteEvidence(_LOST_DRIFT._replace(drift_since=plan.suite_drift_since))
        else:
            suite = self._compare_suite(stable, allocation[TestUnit.SUITE])

        cases = {case.id: self._build_untested(case) for case in untested}
        for case, screening in zip(tested, screened, strict=True):
            cases[case.id] = self._build_tested(case, screening, comparisons[case.id])
        shifts = find_shifts({case.id: (case.base, case.head) for case in cases.values() if case.base})
        for case_id, descriptions in shifts.items():
            cases[case_id] = replace(cases[case_id], shifts=descriptions)

        improved = [case for case in tested if cases[case.id].comparison.finding is Finding.INCREASE]
        new = [case for case in plan.cases if case.id not in cases]
        self._sample_baselines(improved + new, BASELINE.case_attempts)
        for case in improved:
            if case.id in self.new_baseline_ids:
                cases[case.id] = self._build_new_baseline(case, cases[case.id].comparison)
        for case in new:
            cases[case.id] = self._build_new_baseline(case, Comparison(_BASELINE, Pairing.NEW))

        points = max(
            BASELINE.min_detectable_points, compute_min_detectable_points(plan.repeats, plan.settings.min_effect)
        )
        return replace(
            plan.header,
            cases=[cases[case.id] for case in plan.cases],
            suite=suite,
            min_detectable_points=points if any(case.screening.valid for case in screened) else None,
        )

    def _compare_suite(self, stable: Sequence[ScreenedCase], alpha: float) -> SuiteEvidence:
        since = self._plan.suite_drift_since
        comparison, head = baseline_tests.compare_suite(stable, alpha, self._sampler, was_confirmed=bool(since))
        edited_ids = {case.id for case in self._plan.cases if case.pairing is Pairing.CHANGED}
        is_edited = any(case.id in edited_ids for case in stable)
        comparison = comparison._replace(is_attributable=is_edited, drift_since=since or self._today)
        return SuiteEvidence(comparison, PassCounts.merge_all(case.baseline for case in stable), head)

    def _build_untested(self, case: CasePlan) -> CaseEvidence:
        head = self._sampler.get_counts(case.id)
        comparison = Comparison(_BASELINE, is_complete=is_measured(head, self._plan.repeats))
        if case.lost_drift_since:
            comparison = _LOST_DRIFT._replace(drift_since=case.lost_drift_since)
        base = case.baseline_entry.baseline.counts if case.baseline_entry else None
        return build_case_evidence(case, head, comparison, self._today, base=base)

    def _build_tested(self, case: CasePlan, screened: ScreenedCase, comparison: Comparison) -> CaseEvidence:
        entry = case.baseline_entry
        assert entry
        head = self._sampler.get_counts(case.id)
        is_complete = is_measured(head, self._plan.repeats)
        daily_counts = entry.add_run(screened.screening if is_complete else PassCounts(), self._today).daily_counts
        if not is_complete:
            comparison = Comparison(_BASELINE, is_complete=False)
        elif comparison.finding is Finding.DECREASE:
            start = (
                None if entry.is_decreased else estimate_start_date(daily_counts, screened.baseline, head.pass_counts)
            )
            comparison = comparison._replace(drift_since=start or entry.below_since or self._today)
        comparison = comparison._replace(pairing=case.pairing, is_attributable=case.pairing is Pairing.CHANGED)
        base = entry.baseline.counts
        return build_case_evidence(case, head, comparison, self._today, base=base, daily_counts=daily_counts)

    def _compare_dataset(self, dataset: DatasetPlan) -> tuple[DatasetEvidence, list[CaseEvidence]]:
        sampler = self._sampler
        tested = [row for row in dataset.rows if row.baseline_entry and not row.is_known_failure]
        new = [row for row in dataset.rows if not row.baseline_entry and not row.is_known_failure]
        edited = [row for row in tested if row.pairing is Pairing.CHANGED]
        # While drift is open, a new baseline could hold drifted outputs, so new rows are only screened.
        has_open_drift = bool(dataset.drift_since) or dataset.has_lost_drift
        new_ids = {row.id for row in new}
        sampler.sample_head({row.id: 1 for row in dataset.rows if has_open_drift or row.id not in new_ids})

        screened = [ScreenedCase.from_plan(row, sampler) for row in tested]
        alpha = allocate_alpha(self._plan, _BASELINE, ())[TestUnit.DATASET]
        margin = self._plan.settings.margin
        retests, alpha, comparison = baseline_tests.retest_rows(screened, dataset.groups, alpha, sampler)
        comparison = comparison._replace(
            pairing=Pairing.NEW if new and not tested else Pairing.SAME,
            is_attributable=bool(edited),
            drift_since=dataset.drift_since or self._today,
        )
        if dataset.has_lost_drift and new:
            comparison = _LOST_DRIFT
        if not has_open_drift:
            self._sample_baselines(new, BASELINE.row_attempts)

        cases = [build_baseline_row_evidence(dataset, row, sampler, retests.get(row.id)) for row in dataset.rows]
        evidence = DatasetEvidence(dataset.name, comparison, alpha, dataset.total_row_count, margin=margin)

        outcome, _ = compare_rows(evidence, [case.row for case in cases if case.row])
        is_cleared = outcome.is_complete and outcome.finding not in (Finding.DECREASE, Finding.UNRESOLVED)
        if has_open_drift and outcome.is_complete and outcome.finding is not Finding.DECREASE:
            if comparison.finding is not Finding.UNRESOLVED and self._are_below_baselines(new, screened):
                persisting = _LOST_DRIFT._replace(
                    diagnostic=Code.NEW_ROWS_BELOW_BASELINE(), drift_since=dataset.drift_since
                )
                return replace(evidence, comparison=persisting), cases
            self._sample_baselines(new if is_cleared else (), BASELINE.row_attempts)
        if outcome.finding is Finding.INCREASE:
            # Otherwise a return to the previous prompt's accuracy would go undetected.
            self._sample_baselines(edited, BASELINE.row_attempts)
        return evidence, cases

    def _are_below_baselines(self, new: Sequence[CasePlan], screened: Sequence[ScreenedCase]) -> bool:
        """Return whether the `new` rows are clearly below the others' baselines. They may be drifted rows, edited."""
        current = PassCounts.merge_all(self._sampler.get_counts(row.id).pass_counts for row in new)
        baseline = PassCounts.merge_all(row.baseline for row in screened)
        return current.interval[1] < baseline.rate - self._plan.settings.min_effect / 2


def _has_usable_baseline(case: CasePlan) -> bool:
    """The baseline of a former row has too few attempts to confirm a decrease in a must-pass case."""
    entry = case.baseline_entry
    if entry is None:
        return False
    return entry.is_decreased or has_enough_valid_attempts(entry.baseline.counts.pass_counts, BASELINE.case_attempts)


def estimate_start_date(days: Sequence[DailyCounts], baseline: PassCounts, current: PassCounts) -> str | None:
    """Return the likeliest date of the decrease from `baseline` to `current`; None if that run has no date.

    One failure in five is much likelier for a stable case than for one that never passes, so it is not the start.
    """
    max_log_ratio = -math.inf
    start_date = days[-1].date
    log_ratio = 0.0
    for day in reversed(days):
        log_ratio += _compute_log_likelihood(day, current) - _compute_log_likelihood(day, baseline)
        if day.valid and log_ratio > max_log_ratio:
            max_log_ratio = log_ratio
            start_date = day.date
    return start_date


def _compute_log_likelihood(day: DailyCounts, counts: PassCounts) -> float:
    rate = (counts.passed + 1) / (counts.valid + 2)  # never 0 or 1
    return day.passed * math.log(rate) + day.pass_counts.failed * math.log(1 - rate)
