"""Building evidence from counts, in the same way for every reference."""

from dataclasses import replace
from typing import Any

from evalharness.gate.plan import CasePlan, DatasetPlan
from evalharness.gate.policy import BASELINE
from evalharness.gate.quarantine import update_quarantine
from evalharness.gate.sampler import Sampler
from evalharness.model import Counts, PassCounts, Phase
from evalharness.model.contracts import JUDGE_FAILURE
from evalharness.model.evidence import CaseEvidence, Comparison, Finding


def is_measured(head: Counts, repeats: int) -> bool:
    """Return whether more than half of `repeats` attempts gave an output that could be graded."""
    return 2 * (head.valid + head.cache_hits) > repeats


def has_enough_valid_attempts(counts: PassCounts, requested_count: int) -> bool:
    return counts.valid >= BASELINE.min_valid * requested_count


def build_case_evidence(
    case: CasePlan, head: Counts, comparison: Comparison, today: str, *, is_flaky: bool = False, **fields: Any
) -> CaseEvidence:
    """Return a must-pass case's evidence, with this run added to its quarantine. `fields` are CaseEvidence's.

    `is_flaky` says that the reference's attempts show flakiness, even if head's do not.
    """
    quarantine = case.quarantine
    if comparison.is_complete and (quarantine or comparison.finding is not Finding.UNRESOLVED):
        quarantine = update_quarantine(quarantine, head, today, is_flaky=is_flaky or head.pass_counts.is_mixed)
    return replace(case.definition, head=head, comparison=comparison, quarantine=quarantine, **fields)


def build_baseline_row_evidence(
    dataset: DatasetPlan, case: CasePlan, sampler: Sampler, retest: tuple[PassCounts, PassCounts] | None
) -> CaseEvidence:
    """Return the evidence of a row against its baseline, if it has one. `retest` is its confirmation stage."""
    head = sampler.get_counts(case.id)
    if case.baseline_entry is None or case.is_known_failure:
        return build_row_evidence(dataset, case, head)
    baseline = case.baseline_entry.baseline
    score = sampler.get_counts(case.id, phase=Phase.CONFIRM).mean_score if retest else None
    difference = None if score is None or baseline.mean_score is None else score - baseline.mean_score
    return build_row_evidence(
        dataset, case, head, baseline.counts, baseline.mean_score, retest=retest, score_difference=difference
    )


def build_row_evidence(
    dataset: DatasetPlan,
    case: CasePlan,
    head: Counts,
    base: Counts | None = None,
    base_score: float | None = None,
    **row_fields: Any,
) -> CaseEvidence:
    """Return the evidence of a row that was not run in pairs. `base` are the stored counts of its reference."""
    assert case.definition.row
    is_scored = head.valid > 0 and not case.is_known_failure
    base_rate = base.pass_counts.rate if base and base.valid and is_scored else None
    row = case.definition.row._replace(
        predicted_label=dataset.predict_label(case.id, head),
        base=None if case.is_contract_edited else base_rate,
        head=head.pass_counts.rate if is_scored else None,
        base_score=None if case.is_contract_edited or base_rate is None else base_score,
        head_score=head.mean_score if is_scored else None,
        rate_change=None if base_rate is None else head.pass_counts.rate - base_rate,
        is_complete=case.is_known_failure or (head.valid > 0 and (base is None or base.valid > 0)),
        is_contract_edited=case.is_contract_edited and base_rate is not None,
        is_failed_by_judge=JUDGE_FAILURE in head.failure_types,
        **row_fields,
    )
    return replace(case.definition, head=head, base=base, row=row)
