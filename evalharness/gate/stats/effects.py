"""Effect sizes and intervals. They describe a difference, and do not bear on the false positive bound."""

import math
from collections.abc import Sequence

from evalharness.model import Moments, PassCounts
from evalharness.model.pass_counts import Z_95


def is_decrease_at_least(reference: PassCounts, current: PassCounts, min_effect: float) -> bool:
    return round(reference.rate - current.rate, 9) >= min_effect


def is_clearly_lower(reference: PassCounts, current: PassCounts, min_effect: float) -> bool:
    """Return whether the pass rate decreased by `min_effect`, and the two intervals do not overlap."""
    return is_decrease_at_least(reference, current, min_effect) and current.interval[1] < reference.interval[0]


def is_still_low(reference: PassCounts, current: PassCounts, min_effect: float) -> bool:
    """Return whether a confirmed decrease persists. With a stricter rule, it would come and go by chance."""
    return reference.rate - current.rate > min_effect / 2


def compute_difference_interval(differences: Sequence[float]) -> tuple[float, float]:
    """Return the 95% interval of the mean of paired `differences`, with two pseudo-rows (Agresti and Min)."""
    size = len(differences) + 2
    mean = sum(differences) / size
    mean_square = (sum(difference**2 for difference in differences) + 1) / size
    half_width = Z_95 * math.sqrt((mean_square - mean**2) / size)
    return max(-1.0, mean - half_width), min(1.0, mean + half_width)


def compute_mean_interval(values: Sequence[float]) -> tuple[float, float]:
    """Return the 95% interval of the mean, with the variance taken about zero, so that few values never exclude it."""
    half_width = Z_95 * math.hypot(*values) / len(values)
    mean = sum(values) / len(values)
    return mean - half_width, mean + half_width


def compute_min_detectable_points(repeats: int, min_effect: float) -> int:
    """Return the smallest decrease in a stable case that is confirmed nine times in ten, in percentage points.

    The formula is fitted to simulations, and `make calibrate` checks it. The limit on pairs sets its floor.
    """
    decrease = max(min(0.3 + 1 / repeats, 0.95), 0.35, min_effect)
    return 5 * math.ceil(round(decrease * 20, 6))


def compute_t_test_p_value(before: Moments, after: Moments) -> float:
    """Return the two-sided p-value of Student's t-test. For integer degrees of freedom it is a finite series."""
    spread = math.sqrt((before.squares + after.squares) * (1 / before.size + 1 / after.size))
    angle = math.atan2(abs(before.mean - after.mean), spread)
    degrees = before.size + after.size - 2
    is_odd = degrees % 2
    term = math.cos(angle) ** is_odd
    series = 0.0
    for power in range(is_odd, degrees - 1, 2):
        series += term
        term *= math.cos(angle) ** 2 * (power + 1) / (power + 2)
    central = math.sin(angle) * series
    return max(0.0, 1 - ((angle + central) * 2 / math.pi if is_odd else central))
