"""Stored attempts against a previous run's counts, for `compare` and `regrade`. No further call can be made."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from evalharness.gate.alpha import TestUnit, allocate_alpha
from evalharness.gate.datasets import compare_rows
from evalharness.gate.judge_verdicts import deduplicate_against
from evalharness.gate.plan import CasePlan, DatasetPlan, RunPlan
from evalharness.gate.policy import DATASET
from evalharness.gate.references.evidence import build_case_evidence, build_row_evidence
from evalharness.gate.shifts import find_shifts
from evalharness.gate.stats.effects import is_clearly_lower
from evalharness.model import Counts, Observation, PassCounts
from evalharness.model.contracts import JUDGE_FAILURE
from evalharness.model.diagnostics import Code, Diagnostic
from evalharness.model.evidence import (
    CaseEvidence,
    Comparison,
    DatasetEvidence,
    Finding,
    Pairing,
    ReferenceKind,
    RunEvidence,
)

_STORED = ReferenceKind.STORED_RUN


class StoredCase(NamedTuple):
    """One run's attempts at one case."""

    counts: Counts
    is_complete: bool = True
    load_observations: Callable[[], Sequence[Observation]] = list  # needed only if the judge failed some
    diagnostic: Diagnostic | None = None


def can_show_decrease(before: Counts, after: Counts) -> bool:
    """Return whether so many attempts would show even a decrease from 100% to 0%."""
    return is_clearly_lower(PassCounts(before.valid, before.valid), PassCounts(0, after.valid), 0.0)


@dataclass(frozen=True)
class StoredRun:
    plan: RunPlan
    before: Mapping[str, StoredCase]
    after: Mapping[str, StoredCase]
    judges_differ: bool = False  # a decrease in what the judge failed may then be the judge's doing

    def collect_evidence(self) -> RunEvidence:
        cases = list(map(self._compare_case, self.plan.cases))
        shifts = find_shifts({case.id: (case.base, case.head) for case in cases if case.base})
        cases = [replace(case, shifts=shifts.get(case.id, ())) for case in cases]
        datasets = []
        for dataset in self.plan.datasets:
            rows = [self._compare_row(dataset, row) for row in dataset.rows]
            datasets.append(self._build_dataset(dataset, rows))
            cases += rows
        return replace(self.plan.header, cases=cases, datasets=datasets)

    def _compare_case(self, case: CasePlan) -> CaseEvidence:
        before = self.before.get(case.id)
        base = before.counts if before else None
        if case.pairing is Pairing.REMOVED:
            return replace(case.definition, base=base, comparison=Comparison(_STORED, Pairing.REMOVED))
        after = self.after[case.id]
        is_complete = after.is_complete and (before is None or before.is_complete)
        comparison = Comparison(_STORED, case.pairing, is_complete=is_complete, diagnostic=after.diagnostic)
        if before and is_complete:
            finding, diagnostic = self._test_case(before, after, case.pairing)
            if finding is Finding.DECREASE and case.is_contract_edited:
                diagnostic = Code.CONTRACT_EDITED(reason=after.counts.reason)
            comparison = comparison._replace(finding=finding, diagnostic=diagnostic)
        is_flaky = bool(base and base.pass_counts.is_mixed and case.pairing is not Pairing.SAME)
        return build_case_evidence(case, after.counts, comparison, self.plan.header.date, is_flaky=is_flaky, base=base)

    def _test_case(self, before: StoredCase, after: StoredCase, pairing: Pairing) -> tuple[Finding, Diagnostic | None]:
        min_effect = self.plan.settings.min_effect
        old = before.counts.pass_counts
        new = after.counts.pass_counts
        if is_clearly_lower(old, new, min_effect):
            if self.judges_differ and JUDGE_FAILURE in after.counts.failure_types:
                return Finding.UNRESOLVED, Code.JUDGES_DIFFER()
            if not _is_lower_by_distinct_verdicts(old, after, min_effect):
                return Finding.UNRESOLVED, Code.JUDGE_VERDICT_REPEATS()
            return Finding.DECREASE, None
        is_higher = pairing is Pairing.CHANGED and is_clearly_lower(new, old, min_effect)
        if is_higher and _is_lower_by_distinct_verdicts(new, before, min_effect):
            return Finding.INCREASE, None
        is_undetectable = new.rate < old.rate and not can_show_decrease(before.counts, after.counts)
        return Finding.UNRESOLVED if is_undetectable else Finding.NO_DECREASE, None

    def _compare_row(self, dataset: DatasetPlan, case: CasePlan) -> CaseEvidence:
        before = self.before.get(case.id)
        after = self.after[case.id]
        base = before.counts if before and before.counts.valid and not case.is_known_failure else None
        evidence = build_row_evidence(dataset, case, after.counts, base, base.mean_score if base else None)
        row = evidence.row
        assert row
        if row.base is not None and row.rate_change is not None:
            row = row._replace(difference=round(DATASET.difference_steps * row.rate_change))
        if row.base_score is not None and row.head_score is not None:
            row = row._replace(score_difference=row.head_score - row.base_score)
        if after.diagnostic:
            row = row._replace(is_complete=False)
        return replace(evidence, row=row, comparison=Comparison(_STORED, case.pairing, diagnostic=after.diagnostic))

    def _build_dataset(self, dataset: DatasetPlan, cases: Sequence[CaseEvidence]) -> DatasetEvidence:
        alpha = allocate_alpha(self.plan, _STORED, ())[TestUnit.DATASET]
        evidence = DatasetEvidence(
            dataset.name,
            Comparison(_STORED, Pairing.CHANGED),
            alpha,
            dataset.total_row_count,
            margin=self.plan.settings.margin,
        )
        rows = [case.row for case in cases if case.row]
        is_judge_involved = self.judges_differ and any(row.is_failed_by_judge for row in rows)
        if is_judge_involved and compare_rows(evidence, rows)[0].finding is Finding.DECREASE:
            comparison = evidence.comparison._replace(finding=Finding.UNRESOLVED, diagnostic=Code.JUDGES_DIFFER())
            return replace(evidence, comparison=comparison, alpha=None)
        return evidence


def _is_lower_by_distinct_verdicts(higher: PassCounts, lower: StoredCase, min_effect: float) -> bool:
    if JUDGE_FAILURE not in lower.counts.failure_types:
        return True
    return is_clearly_lower(*deduplicate_against(higher, lower.load_observations()), min_effect)
