"""Tests against stored baselines. What exceeds the screening threshold is confirmed on fresh attempts alone."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from evalharness.gate.alpha import Allocation, TestUnit
from evalharness.gate.datasets import compute_p_values
from evalharness.gate.judge_verdicts import deduplicate_against, is_joint_decrease
from evalharness.gate.plan import CasePlan
from evalharness.gate.policy import BASELINE, DATASET
from evalharness.gate.references.evidence import has_enough_valid_attempts
from evalharness.gate.sampler import Sampler
from evalharness.gate.stats.effects import is_decrease_at_least, is_still_low
from evalharness.gate.stats.permutation import (
    bound_sign_flip_p_value,
    compute_fisher_p_value,
    compute_p_value,
    shuffle_attempts,
)
from evalharness.model import PassCounts, Phase, count_passes
from evalharness.model.diagnostics import Code
from evalharness.model.evidence import Comparison, Finding, ReferenceKind

CountsPair: TypeAlias = tuple[PassCounts, PassCounts]  # the baseline's and this run's
_NO_DECREASE = Comparison(ReferenceKind.BASELINE, finding=Finding.NO_DECREASE)
_REPEATED_VERDICT = _NO_DECREASE._replace(finding=Finding.UNRESOLVED, diagnostic=Code.JUDGE_VERDICT_REPEATS())


class ScreenedCase(NamedTuple):
    id: str
    baseline: PassCounts
    screening: PassCounts
    was_confirmed: bool = False
    is_judged: bool = False
    score_difference: float | None = None  # screening minus baseline, if a score says more than the pass rate

    @classmethod
    def from_plan(cls, case: CasePlan, sampler: Sampler) -> "ScreenedCase":
        entry = case.baseline_entry
        assert entry
        baseline = entry.baseline
        observations = sampler.get_observations(case.id, phase=Phase.SCREEN)
        screening = count_passes(observations)
        screened = cls(case.id, baseline.counts.pass_counts, screening, entry.is_decreased, case.is_judged)
        if baseline.mean_score is None or not screening.valid:
            return screened
        score = sum(item.score for item in observations) / screening.valid
        is_fractional = (score, baseline.mean_score) != (screening.rate, screened.baseline.rate)
        return screened._replace(score_difference=score - baseline.mean_score if is_fractional else None)


class Retest(NamedTuple):
    """A case's confirmation attempts beside its baseline. A difference must show in both countings."""

    all_attempts: CountsPair
    distinct_verdicts: CountsPair  # the same, unless the case is judged


def _conclude(*, is_decrease: bool, is_complete: bool, was_confirmed: bool) -> Comparison:
    """Return the result of a confirmation stage. A confirmed decrease persists until a complete one clears it."""
    if is_decrease or (was_confirmed and not is_complete):
        return _NO_DECREASE._replace(finding=Finding.DECREASE)
    return _NO_DECREASE if is_complete else _NO_DECREASE._replace(finding=Finding.UNRESOLVED, is_complete=False)


def _retest(cases: Sequence[ScreenedCase], repeats: int, phase: Phase, sampler: Sampler) -> dict[str, Retest]:
    observations_by_id = sampler.sample_whole_cases([case.id for case in cases], repeats, phase)
    retests = {}
    for case in cases:
        observations = observations_by_id.get(case.id, [])
        all_attempts = (case.baseline, count_passes(observations))
        distinct = deduplicate_against(case.baseline, observations) if case.is_judged else all_attempts
        retests[case.id] = Retest(all_attempts, distinct)
    return retests


def compare_cases(
    cases: Sequence[ScreenedCase], allocation: Allocation, min_effect: float, sampler: Sampler, *, test_increase: bool
) -> dict[str, Comparison]:
    """Return each must-pass case's comparison. Those that their baseline does not explain are retested, worst first."""
    alpha = allocation[TestUnit.CASES] / max(1, len(cases))

    def is_lower(reference: PassCounts, current: PassCounts) -> bool:
        is_large = current.valid > 0 and is_decrease_at_least(reference, current, min_effect)
        return is_large and compute_fisher_p_value(reference, current) <= alpha

    suspects = [case for case in cases if case.was_confirmed or _exceeds_screening_threshold(case)]
    suspects.sort(key=lambda case: case.screening.rate - case.baseline.rate)
    maybe_fixed = [case for case in cases if test_increase and _may_have_increased(case, alpha)]
    retests = _retest([*suspects, *maybe_fixed], BASELINE.case_confirmation_attempts, Phase.CONFIRM, sampler)

    comparisons = {case.id: _NO_DECREASE for case in cases}
    for case in maybe_fixed:
        if all(is_lower(current, baseline) for baseline, current in retests[case.id]):
            comparisons[case.id] = _NO_DECREASE._replace(finding=Finding.INCREASE)
    for case in suspects:
        (baseline, current), distinct_verdicts = retests[case.id]
        if is_lower(baseline, current) and not case.was_confirmed and not is_lower(*distinct_verdicts):
            comparisons[case.id] = _REPEATED_VERDICT
            continue
        persists = case.was_confirmed and is_still_low(baseline, current, min_effect)
        comparisons[case.id] = _conclude(
            is_decrease=persists or is_lower(baseline, current),
            is_complete=has_enough_valid_attempts(current, BASELINE.case_confirmation_attempts),
            was_confirmed=case.was_confirmed,
        )

    judged = [case for case in cases if case.is_judged]
    broken_ids = [case.id for case in judged if comparisons[case.id] is _REPEATED_VERDICT]
    if is_joint_decrease(
        broken_count=len(broken_ids),
        fixed_count=sum(case.screening.rate - case.baseline.rate >= BASELINE.large_change for case in judged),
        at_risk_count=sum(case.baseline.passed > 0 for case in judged),
        base_counts=PassCounts.merge_all(case.baseline for case in judged),
        alpha=allocation[TestUnit.JUDGED_CASES],
    ):
        comparisons |= dict.fromkeys(broken_ids, _NO_DECREASE._replace(finding=Finding.DECREASE))
    return comparisons


def _exceeds_screening_threshold(case: ScreenedCase) -> bool:
    if not case.screening.failed:
        return False
    never_passes = not case.screening.passed and case.baseline.rate >= BASELINE.large_change
    return never_passes or compute_fisher_p_value(case.baseline, case.screening) <= BASELINE.case_screening_p


def _may_have_increased(case: ScreenedCase, alpha: float) -> bool:
    if case.was_confirmed or case.screening.failed or not case.screening.valid:
        return False
    all_passes = PassCounts(BASELINE.case_confirmation_attempts, BASELINE.case_confirmation_attempts)
    return compute_fisher_p_value(all_passes, case.baseline) <= alpha


def compute_suite_p_value(counts: Iterable[CountsPair], *, omit_worst_case: bool = False) -> float:
    """Return the p-value of a decrease over all cases. One case alone is for its own test, with `min-effect`."""
    worst_first = sorted(counts, key=lambda pair: pair[1].rate - pair[0].rate)
    return compute_p_value(shuffle_attempts(*pair) for pair in worst_first[omit_worst_case:])


def compare_suite(
    cases: Sequence[ScreenedCase], alpha: float, sampler: Sampler, *, was_confirmed: bool
) -> tuple[Comparison, PassCounts]:
    """Test the `cases` without a decrease of their own together. Also return their confirmation attempts."""
    screening_p = compute_suite_p_value((case.baseline, case.screening) for case in cases)
    if len(cases) < 2 or not (was_confirmed or screening_p <= BASELINE.suite_screening_p):
        return _NO_DECREASE, PassCounts()

    retests = _retest(cases, BASELINE.suite_confirmation_attempts, Phase.SUITE, sampler).values()
    total = PassCounts.merge_all(retest.all_attempts[1] for retest in retests)
    is_decrease = all(
        compute_suite_p_value(counts) <= (BASELINE.suite_screening_p if was_confirmed else alpha)
        and compute_suite_p_value(counts, omit_worst_case=True) <= BASELINE.suite_screening_p
        for counts in zip(*retests, strict=True)
    )
    is_complete = has_enough_valid_attempts(total, BASELINE.suite_confirmation_attempts * len(cases))
    return _conclude(is_decrease=is_decrease, is_complete=is_complete, was_confirmed=was_confirmed), total


class RowRetests(NamedTuple):
    counts: Mapping[str, CountsPair]  # by row id; empty if the screening stage cleared the dataset
    alpha: float
    comparison: Comparison


def retest_rows(
    rows: Sequence[ScreenedCase], groups: Mapping[str, str | None], alpha: float, sampler: Sampler
) -> RowRetests:
    """Sample the confirmation stage of a dataset, if it needs one. `decide_run` tests the counts."""
    comparison = Comparison(ReferenceKind.BASELINE)
    if any(row.was_confirmed for row in rows):
        alpha = DATASET.screening_p
    else:
        p_values = compute_p_values((groups[row.id], shuffle_attempts(row.baseline, row.screening)) for row in rows)
        score_p = bound_sign_flip_p_value([row.score_difference or 0.0 for row in rows])
        if min(p_values.minimum, score_p) > BASELINE.dataset_screening_p:
            return RowRetests({}, alpha, comparison)

    retests = _retest(rows, DATASET.confirmation_attempts, Phase.CONFIRM, sampler)
    counts = {row_id: retest.distinct_verdicts for row_id, retest in retests.items() if retest.all_attempts[1].valid}
    if len(rows) - len(counts) > DATASET.max_unmeasured * len(rows):
        diagnostic = Code.CONFIRMATION_INCOMPLETE(count=len(counts), row_count=len(rows))
        comparison = comparison._replace(finding=Finding.UNRESOLVED, is_complete=False, diagnostic=diagnostic)
    return RowRetests(counts, alpha, comparison)
