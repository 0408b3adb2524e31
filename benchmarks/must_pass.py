"""Error rates, calls and wall time of the gate on must-pass cases, in checks and in nightly runs."""

import statistics
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import NamedTuple

from benchmarks.scenarios import (
    SIMPLE_RULES,
    Outage,
    Rates,
    Scenario,
    build_decrease,
    build_suite,
    degrade_both_variants,
    degrade_head,
    find_first_failing_day,
    fix_first_case,
    keep_rates,
    list_coin_flip_rates,
)
from benchmarks.targets import FALSE_POSITIVE_TARGET, TableRow, Target, measure_table, require_at_least, require_at_most
from evalharness.gate.stats.effects import compute_min_detectable_points
from evalharness.model import GateSettings, Outcome

INCONCLUSIVE_TARGET = require_at_most(0.02)
MAX_CALLS = 270
MAX_LATENCIES = 10
# The name of a scenario is also its random seed, so rewording it changes the measured rates.
REFERENCE = {
    "nothing got worse": (keep_rates, FALSE_POSITIVE_TARGET),
    "provider is 10% worse today, on both sides": (degrade_both_variants, FALSE_POSITIVE_TARGET),
    "one steady case falls to 0": (build_decrease(0), require_at_least(0.995)),
    "one steady case falls to 0.3": (build_decrease(0.3), require_at_least(0.95)),
    "one steady case falls to 0.5": (build_decrease(0.5), require_at_least(0.8)),
    "one flaky case falls from 0.7 to 0": (build_decrease(0, base_rate=0.7), require_at_least(0.95)),
    "every case falls by a tenth": (degrade_head, require_at_least(0.75)),
}
UNCHANGED = Scenario(build_suite(), keep_rates)
STABLE_SUITE = Scenario(build_suite(50, 1, 0), keep_rates)


class CostTarget(NamedTuple):
    scenario: Scenario
    target: Target
    max_calls: int | None = None


COSTS = {
    "all 50 requests changed, nothing got worse": CostTarget(UNCHANGED, FALSE_POSITIVE_TARGET, MAX_CALLS),
    "the same, with history": CostTarget(replace(UNCHANGED, history_attempts=30), FALSE_POSITIVE_TARGET, 200),
    "all 50 changed, one falls to 0": CostTarget(Scenario(build_suite(), build_decrease(0)), require_at_least(0.995)),
    "all 50 changed, one falls to 0.5": CostTarget(Scenario(build_suite(), build_decrease(0.5)), require_at_least(0.8)),
    "the same, re-run after it was confirmed": CostTarget(
        Scenario(build_suite(), build_decrease(0.5), was_confirmed=True), require_at_least(0.99)
    ),
    "re-run after it was confirmed and mended": CostTarget(
        replace(UNCHANGED, was_confirmed=True), FALSE_POSITIVE_TARGET
    ),
    "5 of 50 changed, nothing got worse": CostTarget(replace(UNCHANGED, changed_count=5), FALSE_POSITIVE_TARGET, 210),
    "5 of 50 changed, one falls to 0.5": CostTarget(
        Scenario(build_suite(), build_decrease(0.5), changed_count=5), require_at_least(0.95)
    ),
    "5 of 50 changed, one falls to 0.7": CostTarget(
        Scenario(build_suite(), build_decrease(0.7), changed_count=5), require_at_least(0.7)
    ),
}
INCREASES = {
    "a case goes from 0 to 1, with no history: it is shown as improved": (fix_first_case, require_at_least(0.95)),
    "nothing changes: some case is shown as improved": (keep_rates, require_at_most(0.02)),
}


def _build_outage(outcome: Outcome, base_fraction: float, head_fraction: float) -> Scenario:
    return replace(UNCHANGED, outage=Outage(outcome, base_fraction, head_fraction))


FAULTS = {
    "a grader passes the same answer 80% of the time": (
        replace(STABLE_SUITE, grader_pass_rate=0.8),
        FALSE_POSITIVE_TARGET,
    ),
    "the same, and one case falls to 0": (
        replace(STABLE_SUITE, grader_pass_rate=0.8, change=build_decrease(0)),
        require_at_least(0.95),
    ),
    "every call times out, on head only": (_build_outage(Outcome.NO_RESPONSE, 0, 1), require_at_least(0.99)),
    "half of the calls time out, on head only": (_build_outage(Outcome.NO_RESPONSE, 0, 0.5), require_at_least(0.95)),
    "half of the calls time out, on both sides": (_build_outage(Outcome.NO_RESPONSE, 0.5, 0.5), FALSE_POSITIVE_TARGET),
    "a tenth of the calls time out, on both sides": (
        _build_outage(Outcome.NO_RESPONSE, 0.1, 0.1),
        FALSE_POSITIVE_TARGET,
    ),
    "every call is rate-limited, on head only": (_build_outage(Outcome.DISCARDED, 0, 1), FALSE_POSITIVE_TARGET),
    "half of the calls are rate-limited, on head only": (
        _build_outage(Outcome.DISCARDED, 0, 0.5),
        FALSE_POSITIVE_TARGET,
    ),
}
SCREENING_REPEATS = (3, 5, 8, 11)
DETECTION_TARGET = require_at_least(0.9)
# Each scenario with its fraction of the run count.
OTHER_SUITES = {
    "10 cases": (Scenario(build_suite(10), keep_rates), 1),
    "25 cases": (Scenario(build_suite(25), keep_rates), 1),
    "150 cases": (Scenario(build_suite(150), keep_rates), 1),
    "500 cases": (Scenario(build_suite(500), keep_rates), 1),
    "5,000 cases": (Scenario(build_suite(5000), keep_rates), 0.1),
    "50, all steady": (STABLE_SUITE, 1),
    "50, mostly flaky": (Scenario(build_suite(50, 0.2, 0.2), keep_rates), 1),
    "50, all coin flips": (Scenario(list_coin_flip_rates, keep_rates), 1),
    "reference, a tenth of calls lost": (replace(UNCHANGED, discard_rate=0.1), 1),
    "reference, with history": (replace(UNCHANGED, history_attempts=30), 1),
    "reference, in 4 shards": (replace(UNCHANGED, shard_count=4), 1),
}
DECREASES = {
    "One to 0": build_decrease(0),
    "One to 0.3": build_decrease(0.3),
    "One to 0.5": build_decrease(0.5),
    "Three to 0.5": build_decrease(0.5, 3),
    "All by a tenth": degrade_head,
}
NIGHTLY: dict[str, tuple[Callable[[Rates, int], Rates], int, Target]] = {
    "nothing changes, in 30 nights": (lambda rates, _: rates, 30, require_at_most(0.02)),
    "one case falls to 0.3, first night": (lambda rates, _: build_decrease(0.3)(rates)[1], 1, require_at_least(0.95)),
    "every case falls by a tenth, first night": (lambda rates, _: degrade_head(rates)[1], 1, require_at_least(0.95)),
    "one case falls to 0.5, in 3 nights": (lambda rates, _: build_decrease(0.5)(rates)[1], 3, require_at_least(0.85)),
    "one case loses 2 points a night, in 40 nights": (
        lambda rates, day: build_decrease(1 - 0.02 * day)(rates)[1],
        40,
        require_at_least(0.99),
    ),
}


def measure_reference(name: str, run_count: int) -> TableRow:
    change, target = REFERENCE[name]
    scenario = Scenario(build_suite(), change)
    checks = scenario.simulate_checks(run_count, name)
    is_conclusive = change is not keep_rates or INCONCLUSIVE_TARGET.is_met(checks.inconclusive_rate)
    rates = [f"{rate:.1%}" for rate in (*scenario.simulate_simple_rules(run_count, name), checks.regression_rate)]
    cells = [name, *rates, str(target), f"{checks.mean_calls:.0f}"]
    return TableRow(cells, target.is_met(checks.regression_rate) and is_conclusive)


def measure_cost(name: str, run_count: int) -> TableRow:
    scenario, target, max_calls = COSTS[name]
    checks = scenario.simulate_checks(run_count, name)
    fast_rate = checks.compute_rate(lambda check: check.latency_count <= MAX_LATENCIES)
    calls = [f"{checks.mean_calls:.0f}", f"≤ {max_calls}" if max_calls else ""]
    latencies = [f"{checks.mean_latencies:.1f}", f"{fast_rate:.1%}"]
    cells = [name, f"{checks.regression_rate:.1%}", str(target), *calls, *latencies]
    is_within_limits = checks.mean_latencies <= MAX_LATENCIES and (max_calls is None or checks.mean_calls <= max_calls)
    return TableRow(cells, target.is_met(checks.regression_rate) and is_within_limits)


def measure_increase(name: str, run_count: int) -> TableRow:
    change, target = INCREASES[name]
    checks = Scenario(build_suite(), change).simulate_checks(run_count, name)
    rate = checks.compute_rate(
        lambda check: bool(check.improved_ids) if change is keep_rates else "0" in check.improved_ids
    )
    return TableRow([name, f"{rate:.1%}", str(target)], target.is_met(rate))


def measure_fault(name: str, run_count: int) -> TableRow:
    scenario, target = FAULTS[name]
    checks = scenario.simulate_checks(run_count, name)
    rate = checks.regression_rate
    cells = [name, f"{rate:.1%}", str(target), f"{checks.inconclusive_rate:.1%}", f"{checks.mean_calls:,.0f}"]
    return TableRow(cells, target.is_met(rate))


def measure_min_detectable_decrease(repeats: str, run_count: int) -> TableRow:
    points = compute_min_detectable_points(int(repeats), GateSettings().min_effect)
    scenario = Scenario(build_suite(), build_decrease(1 - points / 100), repeats=int(repeats))
    rate = scenario.simulate_checks(run_count, repeats).regression_rate
    cells = [f"{repeats} repeats", f"{points} points", f"{rate:.1%}", str(DETECTION_TARGET)]
    return TableRow(cells, DETECTION_TARGET.is_met(rate))


def measure_other_suite(name: str, run_count: int) -> TableRow:
    scenario, run_fraction = OTHER_SUITES[name]
    run_count = max(1, round(run_count * run_fraction))
    checks = scenario.simulate_checks(run_count, name)
    cells = [name, f"{checks.regression_rate:.2%}", f"{checks.inconclusive_rate:.1%}", f"{checks.mean_calls:,.0f}"]
    for decrease in DECREASES.values():
        rate = replace(scenario, change=decrease).simulate_checks(max(1, run_count // 4), name).regression_rate
        cells.append(f"{rate:.0%}")
    # Discarded calls leave cases unmeasured, for which `inconclusive` is the correct verdict.
    is_conclusive = scenario.discard_rate > 0 or INCONCLUSIVE_TARGET.is_met(checks.inconclusive_rate)
    return TableRow(cells, FALSE_POSITIVE_TARGET.is_met(checks.regression_rate) and is_conclusive)


def list_first_failing_days(name: str, run_count: int) -> list[int]:
    """Simulate `NIGHTLY[name]`, and return one day for each simulation that confirmed a decrease."""
    get_rates, day_count, _ = NIGHTLY[name]
    rng = Random(name)
    return [day for _ in range(run_count) if (day := find_first_failing_day(get_rates, day_count, rng))]


def measure_nightly(name: str, run_count: int) -> TableRow:
    *_, target = NIGHTLY[name]
    days = list_first_failing_days(name, run_count)
    rate = len(days) / run_count
    median = f"{statistics.median(days):g}" if days and target.is_minimum else ""
    return TableRow([name, f"{rate:.1%}", str(target), median], target.is_met(rate))


def print_tables(run_count: int, recorded: Path | None, pool: Executor) -> list[str]:
    """Print the tables, and return the names of the rows that miss their targets. `recorded` is unused."""
    rules = [f"{name} ({calls * 50:,} calls)" for name, calls in SIMPLE_RULES.items()]
    latencies = [f"Mean latencies (≤ {MAX_LATENCIES})", f"Runs within {MAX_LATENCIES}"]
    tables = (
        (measure_reference, REFERENCE, ["Scenario", *rules, "evalharness", "Target", "Its mean calls"]),
        (measure_cost, COSTS, ["Calls and time", "Fails", "Target", "Mean calls", "Target", *latencies]),
        (measure_increase, INCREASES, ["Increases", "Runs", "Target"]),
        (measure_fault, FAULTS, ["Graders and call errors", "Fails", "Target", "Inconclusive", "Mean calls"]),
        (
            measure_min_detectable_decrease,
            map(str, SCREENING_REPEATS),
            ["Screening", "Minimum detectable decrease", "Detected", "Target"],
        ),
        (measure_other_suite, OTHER_SUITES, ["Suite", "False positives", "Inconclusive", "Mean calls", *DECREASES]),
        (measure_nightly, NIGHTLY, ["Nightly runs", "Fails", "Target", "Median day"]),
    )
    missed = []
    for measure_row, names, headers in tables:
        missed += measure_table(measure_row, names, headers, run_count, pool)
    return missed
