"""Running counts that add up: passes out of attempts, and a numeric field's mean and spread."""

import math
from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple

Z_95 = 1.959963984540054


class PassCounts(NamedTuple):
    passed: int = 0
    valid: int = 0

    @property
    def failed(self) -> int:
        return self.valid - self.passed

    @property
    def rate(self) -> float:
        return self.passed / self.valid if self.valid else 0.0

    @property
    def is_mixed(self) -> bool:
        return 0 < self.passed < self.valid

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% Wilson score interval of the pass rate."""
        if not self.valid:
            return 0.0, 1.0
        z_squared = Z_95**2
        center = self.passed + z_squared / 2
        half_width = Z_95 * math.sqrt(self.passed * self.failed / self.valid + z_squared / 4)
        low = (center - half_width) / (self.valid + z_squared) if self.passed else 0.0
        high = (center + half_width) / (self.valid + z_squared) if self.failed else 1.0
        return low, high

    def merge(self, other: "PassCounts") -> "PassCounts":
        return PassCounts(self.passed + other.passed, self.valid + other.valid)

    @classmethod
    def merge_all(cls, counts: Iterable["PassCounts"]) -> "PassCounts":
        return reduce(cls.merge, counts, cls())

    def add(self, passed: bool) -> "PassCounts":
        return PassCounts(self.passed + passed, self.valid + 1)


class Moments(NamedTuple):
    """The summary of a numeric field's values."""

    size: int = 0
    mean: float = 0.0
    squares: float = 0.0  # the sum of squared distances from the mean

    def merge(self, other: "Moments") -> "Moments":
        size = self.size + other.size
        difference = other.mean - self.mean
        weight = other.size / size
        return Moments(
            size, self.mean + difference * weight, self.squares + other.squares + difference**2 * self.size * weight
        )


class DailyCounts(NamedTuple):
    """The screening counts of one day's nightly runs. With no valid attempt, the day was an outage."""

    passed: int
    valid: int
    date: str | None = None  # None in format 1

    @property
    def pass_counts(self) -> PassCounts:
        return PassCounts(self.passed, self.valid)
