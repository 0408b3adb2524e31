"""The division of a run's false positive rate among its tests. A union bound over them gives `false-alarm`."""

from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import TypeAlias

from evalharness.gate.plan import CasePlan, RunPlan
from evalharness.gate.policy import ALPHA, JUDGE
from evalharness.model.evidence import ReferenceKind


class TestUnit(Enum):
    CASES = auto()  # divided among the single must-pass cases
    SUITE = auto()  # all must-pass cases together
    JUDGED_CASES = auto()  # the judged must-pass cases together
    DATASET = auto()  # each dataset
    BUDGET = auto()  # each budget


Allocation: TypeAlias = Mapping[TestUnit, float]


def allocate_alpha(plan: RunPlan, reference: ReferenceKind, tested_cases: Sequence[CasePlan]) -> Allocation:
    """Return each unit's alpha. Summed over all datasets, budgets and shards, it is at most `false_alarm`.

    Each shard tests its own cases and budgets. A dataset is tested once, after the shards are merged.
    """
    settings = plan.settings
    budgets_alpha = settings.false_alarm * ALPHA.budgets if settings.budgets else 0.0
    kind_alpha = (settings.false_alarm - budgets_alpha) / (2 if plan.lane_has_cases and plan.lane_dataset_count else 1)
    must_pass_alpha = kind_alpha / plan.shard_count
    dataset_alpha = kind_alpha / max(1, plan.lane_dataset_count)

    judged_count = sum(case.is_judged for case in tested_cases)
    judged_alpha = must_pass_alpha * ALPHA.judged_cases * judged_count / max(1, len(tested_cases))
    if JUDGE.error_rate**judged_count >= judged_alpha:
        judged_alpha = 0.0  # even the failure of every judged case would not be significant

    remaining_alpha = must_pass_alpha - judged_alpha
    if reference is ReferenceKind.BASELINE:
        suite_alpha = must_pass_alpha * ALPHA.baseline_suite
        cases_alpha = min(must_pass_alpha * ALPHA.single_cases, remaining_alpha - suite_alpha)
        dataset_alpha *= ALPHA.baseline_dataset
    else:
        cases_alpha = remaining_alpha * ALPHA.single_cases
        suite_alpha = remaining_alpha - cases_alpha
    return {
        TestUnit.CASES: cases_alpha,
        TestUnit.SUITE: suite_alpha,
        TestUnit.JUDGED_CASES: judged_alpha,
        TestUnit.DATASET: dataset_alpha,
        TestUnit.BUDGET: budgets_alpha / plan.shard_count / max(1, len(settings.budgets)),
    }
