"""A rough prior over pass rates, which chooses the alternatives of the e-values and when to stop.

It does not bear on the false positive bound. A suite that is unlike the prior only costs calls or detection.
"""

from functools import lru_cache
from typing import NamedTuple

from evalharness.model import PassCounts

# The weight of each pass rate.
BASE_RATES = {0.995: 0.58, 0.95: 0.13, 0.87: 0.09, 0.72: 0.08, 0.55: 0.05, 0.35: 0.03, 0.15: 0.02, 0.01: 0.02}
# The weight of each ratio of head's pass rate to base's: for one broken case, and for a decrease in every case.
CASE_RATIOS = {0.01: 0.3, 0.3: 0.25, 0.52: 0.3, 0.7: 0.15}
SUITE_RATIOS = {0.92: 0.5, 0.85: 0.35, 0.7: 0.15}
SMALL_DECREASE_RATIO = max(SUITE_RATIOS)
MIN_DECREASE = 0.2
STALE_HISTORY_PROBABILITY = 0.05


class Alternative(NamedTuple):
    base_rate: float
    head_rate: float
    weight: float


def compute_likelihood(rate: float, counts: PassCounts) -> float:
    return rate**counts.passed * (1 - rate) ** counts.failed


@lru_cache(maxsize=4096)
def list_base_rates(history: PassCounts) -> tuple[tuple[float, float], ...]:
    """Return each pass rate that base may have, with its probability given `history`."""
    total = sum(weight * compute_likelihood(rate, history) for rate, weight in BASE_RATES.items())
    rates = []
    for rate, weight in BASE_RATES.items():
        fit = compute_likelihood(rate, history) / total
        rates.append((rate, weight * (STALE_HISTORY_PROBABILITY + (1 - STALE_HISTORY_PROBABILITY) * fit)))
    return tuple(rates)


@lru_cache(maxsize=4096)
def list_alternatives(history: PassCounts) -> tuple[Alternative, ...]:
    """Return each way in which a case with this `history` may have broken."""
    return tuple(
        Alternative(rate, rate * ratio, weight * ratio_weight)
        for rate, weight in list_base_rates(history)
        for ratio, ratio_weight in CASE_RATIOS.items()
        if rate * (1 - ratio) >= MIN_DECREASE
    )


@lru_cache(maxsize=65536)
def compute_decrease_odds(history: PassCounts, base: PassCounts, head: PassCounts) -> float:
    """Return the Bayes factor of a decrease over one pass rate that both variants share."""
    decreased = 0.0
    for base_rate, head_rate, weight in list_alternatives(history):
        decreased += weight * compute_likelihood(base_rate, base) * compute_likelihood(head_rate, head)
    return decreased / sum(_weigh_base_rates(history, base, head, ratio=1.0).values())


@lru_cache(maxsize=65536)
def compute_small_decrease_odds(history: PassCounts, base: PassCounts, head: PassCounts) -> float:
    """Return the same Bayes factor for the slight decrease that the suite-wide test looks for."""
    decreased = sum(_weigh_base_rates(history, base, head, SMALL_DECREASE_RATIO).values())
    return decreased / sum(_weigh_base_rates(history, base, head, ratio=1.0).values())


@lru_cache(maxsize=65536)
def estimate_base_rate(history: PassCounts, base: PassCounts, head: PassCounts, ratio: float) -> float:
    """Return the posterior mean of base's pass rate, if head's is `ratio` times it."""
    weights = _weigh_base_rates(history, base, head, ratio)
    return sum(rate * weight for rate, weight in weights.items()) / sum(weights.values())


def _weigh_base_rates(history: PassCounts, base: PassCounts, head: PassCounts, ratio: float) -> dict[float, float]:
    return {
        rate: weight * compute_likelihood(rate, base) * compute_likelihood(rate * ratio, head)
        for rate, weight in list_base_rates(history)
    }
