"""Targets of `make calibrate`, and tables whose rows meet or miss them."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from typing import NamedTuple

from benchmarks.environment import print_table


class Target(NamedTuple):
    """A bound on a fraction of runs."""

    bound: float
    is_minimum: bool

    def is_met(self, rate: float) -> bool:
        return rate >= self.bound if self.is_minimum else rate <= self.bound

    def __str__(self) -> str:
        return f"{'≥' if self.is_minimum else '≤'} {self.bound * 100:g}%"


def require_at_least(bound: float) -> Target:
    return Target(bound, is_minimum=True)


def require_at_most(bound: float) -> Target:
    return Target(bound, is_minimum=False)


FALSE_POSITIVE_TARGET = require_at_most(0.01)


class TableRow(NamedTuple):
    cells: list[str]  # the first is the row's name
    meets_target: bool


def measure_table(
    measure_row: Callable[[str, int], TableRow],
    names: Iterable[str],
    headers: Sequence[str],
    run_count: int,
    pool: Executor,
) -> list[str]:
    """Measure and print a row for each of `names`, and return the names of those that miss their targets."""
    names = list(names)
    rows = list(pool.map(measure_row, names, [run_count] * len(names)))
    print_table(headers, [row.cells for row in rows])
    return [row.cells[0] for row in rows if not row.meets_target]
