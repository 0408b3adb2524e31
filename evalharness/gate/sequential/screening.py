"""The calls of the screening stage, and the limit on all calls for must-pass cases."""

from collections.abc import Sequence
from typing import NamedTuple

from evalharness.gate.plan import CasePlan
from evalharness.gate.policy import BASELINE, BUDGET, CALLS, SEQUENTIAL
from evalharness.gate.sequential.suite_test import get_max_suite_pairs
from evalharness.model.evidence import Pairing

_NOT_RUN = (Pairing.SKIPPED, Pairing.REMOVED)


class ScreeningPlan(NamedTuple):
    repeats: dict[str, int]  # attempts on head, for each case that runs
    paired_ids: set[str]  # the cases whose first attempt is paired with one on base
    max_calls: int  # for screening and confirmation together


def plan_screening(cases: Sequence[CasePlan], repeats: int, max_calls: int | None) -> ScreeningPlan:
    """Give every case `repeats` attempts, and a changed case more where calls can be spared.

    A changed case that is judged, or has no history, gets one call to base. An unchanged case needs none, and gives
    that call to the changed cases as a repeat.
    """
    running = [case for case in cases if case.pairing not in _NOT_RUN]
    tested = [case for case in running if case.is_paired]
    skipped_count = sum(case.pairing is Pairing.SKIPPED for case in cases)
    unchanged_count = skipped_count + sum(case.pairing is Pairing.SAME for case in running)
    spare_calls = len(running) + skipped_count
    if max_calls:
        # Confirmation has priority, so screening takes at most half of the surplus.
        surplus = max_calls - len(running) * repeats - 2 * SEQUENTIAL.max_pairs
        spare_calls = min(spare_calls, max(0, surplus // 2))

    needing_base = [case for case in tested if case.is_judged or not case.history.valid]
    needing_base.sort(key=lambda case: not case.is_judged)
    if not needing_base:
        # The report's cost line needs a few pairs, and here they add no latency.
        needing_base = tested[:: max(1, len(tested) // BUDGET.display_pairs)][: BUDGET.display_pairs]
    paired_ids = {case.id for case in needing_base[:spare_calls]}

    case_repeats = {case.id: repeats for case in running}
    extra_repeats = min(unchanged_count, spare_calls - len(paired_ids)) // max(1, len(tested))
    for case in tested:
        case_repeats[case.id] = max(repeats, min(SEQUENTIAL.max_screening_repeats, repeats + extra_repeats))

    # Each of these attempts may be retried once, or is a pair.
    attempt_count = sum(case_repeats.values()) + len(paired_ids) + get_max_suite_pairs(len(tested))
    attempt_count += len(tested) * (SEQUENTIAL.max_total_pairs + SEQUENTIAL.max_increase_pairs)
    attempt_count += BASELINE.case_confirmation_attempts * sum(case.baseline_entry is not None for case in running)
    limit = max_calls or len(running) * (repeats + CALLS.per_case) + CALLS.per_run
    return ScreeningPlan(case_repeats, paired_ids, min(limit, 2 * attempt_count))
