"""E-values for two proportions (Turner, Ly and Grünwald, arXiv 2106.02693).

An alternative is a pass rate for base and a lower one for head. While head is no worse than base, its likelihood
ratio has an expectation of at most 1, so by Ville's inequality it ever reaches 1/alpha with probability at most
alpha. That holds for any alternative that is chosen before its pair is seen, and for any mixture of them.
"""

import math
from collections import defaultdict
from functools import lru_cache

from evalharness.gate.stats import prior
from evalharness.model import PassCounts

_MAX_LOG = 600.0  # exp() overflows a little above 700


def compute_log_likelihood_ratio(base_rate: float, head_rate: float, base: PassCounts, head: PassCounts) -> float:
    """Compare these two pass rates with their mean on both variants."""
    mean_rate = (base_rate + head_rate) / 2
    total = 0.0
    for rate, counts in ((base_rate, base), (head_rate, head)):
        total += counts.passed * math.log(rate / mean_rate) + counts.failed * math.log((1 - rate) / (1 - mean_rate))
    return total


@lru_cache(maxsize=65536)
def compute_case_e_value(history: PassCounts, screening: PassCounts, base: PassCounts, head: PassCounts) -> float:
    """Return the e-value of one case's confirmation pairs. `history` and `screening` only set the weights."""
    total_weight = 0.0
    total = 0.0
    for base_rate, head_rate, prior_weight in prior.list_alternatives(history):
        weight = prior_weight * prior.compute_likelihood(head_rate, screening)
        total_weight += weight
        total += weight * math.exp(compute_log_likelihood_ratio(base_rate, head_rate, base, head))
    return total / total_weight


class SuiteEValue:
    """The e-value for a small decrease in many cases.

    Each pair's alternative comes from what is known of its case, so a stable case's rare failure counts for much,
    and a flaky case's for little.
    """

    def __init__(self) -> None:
        self._log_ratios: defaultdict[str, list[float]] = defaultdict(lambda: [0.0] * len(prior.SUITE_RATIOS))

    def add_pair(
        self, case_id: str, history: PassCounts, base: PassCounts, head: PassCounts, passes: tuple[bool, bool]
    ) -> None:
        """Count whether base and head passed. `base` and `head` are the case's counts before this pair."""
        log_ratios = self._log_ratios[case_id]
        for index, increment in enumerate(_compute_increments(history, base, head, passes)):
            log_ratios[index] += increment

    @property
    def value(self) -> float:
        return self._compute_mixture(omit_worst_case=False)

    @property
    def value_without_worst_case(self) -> float:
        return self._compute_mixture(omit_worst_case=True)

    def _compute_mixture(self, *, omit_worst_case: bool) -> float:
        total = 0.0
        for index, weight in enumerate(prior.SUITE_RATIOS.values()):
            log_ratios = [0.0, *(case[index] for case in self._log_ratios.values())]
            omitted = max(log_ratios) if omit_worst_case else 0.0
            total += weight * math.exp(min(_MAX_LOG, sum(log_ratios) - omitted))
        return total


@lru_cache(maxsize=65536)
def _compute_increments(
    history: PassCounts, base: PassCounts, head: PassCounts, passes: tuple[bool, bool]
) -> tuple[float, ...]:
    base_attempt, head_attempt = (PassCounts().add(passed) for passed in passes)
    increments = []
    for ratio in prior.SUITE_RATIOS:
        rate = prior.estimate_base_rate(history, base, head, ratio)
        increments.append(compute_log_likelihood_ratio(rate, rate * ratio, base_attempt, head_attempt))
    return tuple(increments)
