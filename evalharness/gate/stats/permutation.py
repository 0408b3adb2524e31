"""One exact, one-sided, stratified permutation test that head is worse.

A stratum is an observed integer with its distribution under the null hypothesis. With the strata below, the test
is the sign-flip test, Fisher's exact test, the exact Cochran-Mantel-Haenszel test or the binomial test.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from statistics import NormalDist
from typing import NamedTuple, TypeAlias

from evalharness.model import PassCounts

Distribution: TypeAlias = tuple[tuple[int, float], ...]  # each value with its probability
_NEGLIGIBLE_PROBABILITY = 1e-15
_MAX_TAIL_RATIO = 3.18  # of a sum of random signs to the normal distribution (Bentkus and Dzindzalieva, 2015)


class Stratum(NamedTuple):
    observed: int
    distribution: Distribution


@lru_cache(maxsize=1024)
def flip_sign(difference: int) -> Stratum:
    """Return the stratum of a paired `difference`, head minus base. Swapping the variants only flips its sign."""
    return Stratum(difference, ((-abs(difference), 0.5), (abs(difference), 0.5)) if difference else ((0, 1.0),))


@lru_cache(maxsize=4096)
def shuffle_attempts(reference: PassCounts, current: PassCounts) -> Stratum:
    """Return the stratum of `current.passed`. If nothing changed, any of the attempts could be the current ones."""
    pooled = reference.merge(current)
    draw_count = math.comb(pooled.valid, current.valid)
    probabilities = {
        passed: math.comb(pooled.passed, passed) * math.comb(pooled.failed, current.valid - passed) / draw_count
        for passed in range(current.valid + 1)
    }
    return Stratum(current.passed, _drop_negligible(probabilities))


def draw_failure(is_failed: bool, failure_rate: float) -> Stratum:
    """Return the stratum of one trial that fails with probability `failure_rate`."""
    return Stratum(-is_failed, ((-1, failure_rate), (0, 1 - failure_rate)))


def compute_p_value(strata: Iterable[Stratum]) -> float:
    """Return the probability of a sum at most the observed one, or 1 if that is no lower than its expectation."""
    observed = 0
    distributions = Counter[Distribution]()
    for stratum, count in Counter(strata).items():
        if len(stratum.distribution) > 1:
            observed += count * stratum.observed
            distributions[stratum.distribution] += count
    expected = sum(count * value * chance for terms, count in distributions.items() for value, chance in terms)
    if observed >= expected - 1e-9:
        return 1.0
    total: Distribution = ((0, 1.0),)
    for distribution, count in distributions.items():
        total = _convolve(total, _convolve_copies(distribution, count))
    return sum(probability for value, probability in total if value <= observed)


def bound_sign_flip_p_value(differences: Sequence[float]) -> float:
    """Return an upper bound on the sign-flip test's p-value for real `differences`, whatever their sizes."""
    norm = math.hypot(*differences)
    return min(1.0, _MAX_TAIL_RATIO * NormalDist().cdf(sum(differences) / norm)) if norm else 1.0


@lru_cache(maxsize=4096)
def compute_fisher_p_value(reference: PassCounts, current: PassCounts) -> float:
    """Return the p-value that `current` has a lower pass rate than `reference`."""
    return compute_p_value([shuffle_attempts(reference, current)])


@lru_cache(maxsize=4096)
def _convolve_copies(distribution: Distribution, count: int) -> Distribution:
    """Return the distribution of the sum of `count` copies. Halving lets the cache do most of the work."""
    if count == 1:
        return distribution
    return _convolve(_convolve_copies(distribution, count // 2), _convolve_copies(distribution, count - count // 2))


def _convolve(first: Distribution, second: Distribution) -> Distribution:
    probabilities: defaultdict[int, float] = defaultdict(float)
    for value, probability in first:
        for other_value, other_probability in second:
            probabilities[value + other_value] += probability * other_probability
    return _drop_negligible(probabilities)


def _drop_negligible(probabilities: Mapping[int, float]) -> Distribution:
    return tuple(item for item in probabilities.items() if item[1] > _NEGLIGIBLE_PROBABILITY)
