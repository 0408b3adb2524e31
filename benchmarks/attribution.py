"""The accuracy of attribution, on simulated cases whose true pass rates are known."""

import sys
from collections import Counter
from concurrent.futures import Executor, ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from random import Random
from statistics import fmean
from typing import NamedTuple

from benchmarks.environment import print_table
from benchmarks.scenarios import DEFAULT_PLAN
from evalharness.attribution.search import MAX_CALLS, Decrease, EditSearch, SearchResult
from evalharness.gate.plan import CasePlan
from evalharness.gate.references.live_base import plan_case_screening
from evalharness.gate.sampler import Sampler
from evalharness.gate.sequential.case_test import State
from evalharness.gate.sequential.scheduler import Scheduler
from evalharness.gate.simulation import build_random_executor
from evalharness.model.evidence import CaseEvidence

MAX_WRONG_RATE = 0.01
TARGET_CALLS = 60


class Scenario(NamedTuple):
    edit_count: int
    base: float
    head: float
    cause_count: int = 1  # the number of edits that cause the regression
    only_together: bool = False  # otherwise each breaks the case by itself
    min_accuracy: float = 0.0  # the target
    max_calls: int = MAX_CALLS  # a correct result that took more calls misses the target
    file_count: int = 1  # the edits are hunks, spread evenly over the files
    dependency_count: int = 0  # pairs of harmless hunks that do not load if only one is reverted


SCENARIOS = {
    "6 edits, 1 → 0": Scenario(6, 1, 0, min_accuracy=0.95, max_calls=TARGET_CALLS),
    "6 edits, 0.95 → 0": Scenario(6, 0.95, 0, min_accuracy=0.95, max_calls=TARGET_CALLS),
    "6 edits in 3 files, 0.95 → 0": Scenario(6, 0.95, 0, min_accuracy=0.95, max_calls=TARGET_CALLS, file_count=3),
    "30 edits in 10 files, 1 → 0": Scenario(30, 1, 0, min_accuracy=0.95, max_calls=120, file_count=10),
    "30 edits in 10 files, 0.95 → 0": Scenario(30, 0.95, 0, min_accuracy=0.95, max_calls=120, file_count=10),
    "30 edits in 10 files, 0.95 → 0.3": Scenario(30, 0.95, 0.3, file_count=10),
    "30 edits in 10 files, two dependencies, 0.95 → 0": Scenario(30, 0.95, 0, file_count=10, dependency_count=2),
    "6 edits, 1 → 0.3": Scenario(6, 1, 0.3, min_accuracy=0.85),
    "6 edits, 0.95 → 0.3": Scenario(6, 0.95, 0.3, min_accuracy=0.85),
    "6 edits, 0.8 → 0.3": Scenario(6, 0.8, 0.3),
    "2 edits, 0.95 → 0": Scenario(2, 0.95, 0),
    "6 edits, two break it each, 0.95 → 0": Scenario(6, 0.95, 0, cause_count=2),
    "6 edits, two break it only together, 0.95 → 0": Scenario(6, 0.95, 0, cause_count=2, only_together=True),
    "6 edits, three break it each, 0.95 → 0": Scenario(6, 0.95, 0, cause_count=3),
    "6 edits, none is to blame, 0.95 → 0.3": Scenario(6, 0.95, 0.3, cause_count=0),
}


def sample_confirmed_decrease(scenario: Scenario, rng: Random) -> Decrease:
    """Return the counts of a run in which the real gate confirmed the regression, as only those are searched."""
    plan = replace(DEFAULT_PLAN, cases=[CasePlan(CaseEvidence("case"))])
    screening = plan_case_screening(plan)
    execute_batch = build_random_executor({"case": scenario.base}, {"case": scenario.head}, rng)
    while True:
        scheduler = Scheduler(plan, screening, Sampler(execute_batch, screening.max_calls, rng))
        scheduler.run()
        case = scheduler.cases["case"]
        if case.find_test(State.CONFIRMED):
            return Decrease(["case"], case.base, case.head)


def run_search(scenario: Scenario, rng: Random) -> tuple[str, int, int]:
    """Return the outcome of one search, its call count and its batch count."""
    causes = frozenset(rng.sample(range(scenario.edit_count), scenario.cause_count))
    batches = []

    def get_pass_rate(reverted: frozenset[int]) -> float:
        restored = causes & reverted if scenario.only_together else causes and causes <= reverted
        return scenario.base if restored else scenario.head

    def run_trial(reverted: frozenset[int]) -> bool | None:
        if any((first in reverted) != (second in reverted) for first, second in dependencies):
            return None
        return rng.random() < get_pass_rate(reverted)

    def run_trials(trials):
        batches.append(len(trials))
        return [run_trial(trial.reverted) for trial in trials]

    edits = range(scenario.edit_count)
    dependencies = [rng.sample(sorted(set(edits) - causes), 2) for _ in range(scenario.dependency_count)]
    files = [frozenset(edits[index :: scenario.file_count]) for index in range(scenario.file_count)]
    levels = [files, [frozenset([edit]) for edit in edits]]
    result = EditSearch(MAX_CALLS, rng).find_cause(sample_confirmed_decrease(scenario, rng), levels, run_trials)
    if not isinstance(result, SearchResult):
        outcome = "none"
    elif result.cause.edits == causes:
        outcome = "right"
    else:
        # Either some of several causes are named, or only the file that contains the cause.
        outcome = "part" if all(group & causes for group in result.cause.groups) else "wrong"
    return outcome, sum(batches), len(batches)


def measure_scenario(scenario: Scenario, run_count: int) -> tuple[list[str], bool]:
    """Return the table row for `scenario`, and whether it meets its targets."""
    rng = Random(0)
    searches = [run_search(scenario, rng) for _ in range(run_count)]
    outcomes, calls, batches = zip(*searches, strict=True)
    counts = Counter(outcomes)
    correct_call_counts = [call_count for outcome, call_count, _ in searches if outcome == "right"]
    within_limit_count = sum(call_count <= scenario.max_calls for call_count in correct_call_counts)
    column_counts = [counts["right"], within_limit_count, counts["part"], counts["wrong"], counts["none"]]
    row = [
        *(f"{count / run_count:.1%}" for count in column_counts),
        f"{fmean(calls):.0f}",
        str(max(calls)),
        f"{fmean(batches):.1f}",
    ]
    return row, within_limit_count / run_count >= scenario.min_accuracy and counts[
        "wrong"
    ] / run_count <= MAX_WRONG_RATE


def print_tables(run_count: int, recorded: Path | None, pool: Executor) -> list[str]:
    """Print the table, and return the names of the missed targets. `recorded` is unused."""
    jobs = {name: pool.submit(measure_scenario, scenario, run_count) for name, scenario in SCENARIOS.items()}
    headers = ["Right", "within its call target", "Partial", "Wrong", "None", "Calls", "Max calls", "Batches"]
    print_table(["Attribution", *headers], [[name, *job.result()[0]] for name, job in jobs.items()])
    return [f"attribution: {name}" for name, job in jobs.items() if not job.result()[1]]


if __name__ == "__main__":
    with ProcessPoolExecutor() as processes:
        missed = print_tables(int(sys.argv[1]) if sys.argv[1:] else 2000, None, processes)
    sys.exit("\n".join(missed) or 0)
