"""Entering and leaving quarantine."""

from evalharness.gate.policy import ADVICE
from evalharness.model.counts import Counts, merge_counts
from evalharness.model.evidence import Quarantine


def update_quarantine(previous: Quarantine | None, head: Counts, today: str, *, is_flaky: bool) -> Quarantine | None:
    """Add a run's counts. A case enters when its attempts disagree, and leaves when enough in a row agree."""
    if previous is None and not is_flaky:
        return None
    previous = previous or Quarantine(today, 0, 0, {}, 0)
    if is_flaky:
        streak = 0
    elif head.passed:
        streak = max(previous.streak, 0) + head.valid
    else:
        streak = min(previous.streak, 0) - head.valid
    if abs(streak) >= ADVICE.quarantine_exit_streak:
        return None
    failure_types = merge_counts(previous.failure_types, head.failure_types)
    return Quarantine(previous.since, previous.passed + head.passed, previous.valid + head.valid, failure_types, streak)
