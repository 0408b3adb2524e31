"""Suites with known pass rates, changes to those rates, and simulated runs of the gate's own code on them."""

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import NamedTuple

from evalharness.gate.alpha import TestUnit, allocate_alpha
from evalharness.gate.decide import decide_run
from evalharness.gate.merge import merge_evidence
from evalharness.gate.plan import CasePlan, RunPlan
from evalharness.gate.policy import BASELINE
from evalharness.gate.references import baseline_tests, live_base
from evalharness.gate.references.baseline_tests import ScreenedCase
from evalharness.gate.sampler import BatchExecutor, Sampler
from evalharness.gate.simulation import build_observation, build_random_executor
from evalharness.gate.stats.effects import is_clearly_lower
from evalharness.gate.stats.permutation import compute_fisher_p_value
from evalharness.model import HEAD, AttemptSpec, Counts, Observation, Outcome, PassCounts, Phase, count_passes
from evalharness.model.config import DEFAULT_REPEATS, ModelId
from evalharness.model.evidence import CaseEvidence, Command, Finding, Pairing, ReferenceKind, RunEvidence
from evalharness.model.results import Status, Verdict
from evalharness.runner.executor import DEFAULT_CONCURRENCY
from evalharness.runner.rate_limiter import INITIAL_CONCURRENCY

STABLE_RATE = 0.995
DEFAULT_PLAN = RunPlan(RunEvidence(Command.CHECK, ModelId("simulated", "")), repeats=DEFAULT_REPEATS["smoke"])
# The calls that each rule makes for one case.
SIMPLE_RULES = {"Any failure, x3": 3, "Mean < 0.9, x3": 3, "Wilson, 5 v 5": 5, "Fisher + Bonferroni, 15 v 15": 30}

Rates = list[float]
Suite = Callable[[Random], Rates]
Change = Callable[[Rates], tuple[Rates, Rates]]  # returns base's and head's rates


def build_suite(case_count: int = 50, stable_fraction: float = 0.7, slightly_flaky_fraction: float = 0.2) -> Suite:
    """Return, by default, the reference suite: 35 stable cases, 10 at 0.85 to 0.98, and 5 at 0.4 to 0.8."""

    def draw_rates(rng: Random) -> Rates:
        rates = [STABLE_RATE] * round(case_count * stable_fraction)
        rates += [rng.uniform(0.85, 0.98) for _ in range(round(case_count * slightly_flaky_fraction))]
        return rates + [rng.uniform(0.4, 0.8) for _ in range(case_count - len(rates))]

    return draw_rates


def list_coin_flip_rates(rng: Random) -> Rates:
    return [0.5] * 50


def keep_rates(rates: Rates) -> tuple[Rates, Rates]:
    return rates, rates


def degrade_both_variants(rates: Rates) -> tuple[Rates, Rates]:
    return keep_rates([rate * 0.9 for rate in rates])


def degrade_head(rates: Rates) -> tuple[Rates, Rates]:
    return rates, [rate * 0.9 for rate in rates]


def fix_first_case(rates: Rates) -> tuple[Rates, Rates]:
    return [0.0, *rates[1:]], [1.0, *rates[1:]]


def build_decrease(head_rate: float, case_count: int = 1, base_rate: float = STABLE_RATE) -> Change:
    """Return a change to the first `case_count` cases, or to the last if `base_rate` is that of a flaky case."""
    base, head = [base_rate] * case_count, [head_rate] * case_count
    if base_rate == STABLE_RATE:
        return lambda rates: (base + rates[case_count:], head + rates[case_count:])
    return lambda rates: (rates[:-case_count] + base, rates[:-case_count] + head)


def assign_ids(values: Sequence) -> dict:
    return {str(index): value for index, value in enumerate(values)}


def _draw_counts(rate: float, attempt_count: int, rng: Random) -> PassCounts:
    return PassCounts(sum(rng.random() < rate for _ in range(attempt_count)), attempt_count)


class Outage(NamedTuple):
    """The outcome of the calls that get no response, and their fraction for each variant."""

    outcome: Outcome
    base_fraction: float
    head_fraction: float

    def wrap_executor(self, execute_batch: BatchExecutor, rng: Random) -> BatchExecutor:
        def inject_error(observation: Observation) -> Observation:
            fraction = self.head_fraction if observation.spec.variant == HEAD else self.base_fraction
            return build_observation(observation.spec, self.outcome) if rng.random() < fraction else observation

        return lambda batch: list(map(inject_error, execute_batch(batch)))


def add_noisy_grader(execute_batch: BatchExecutor, pass_rate: float, rng: Random) -> BatchExecutor:
    """Make all correct outputs identical. A grader that is not a judge passes them with probability `pass_rate`."""

    def regrade_output(observation: Observation) -> Observation:
        if not observation.passed:
            return observation._replace(output_hash="wrong")
        outcome = Outcome.PASS if rng.random() < pass_rate else Outcome.FAIL
        return build_observation(observation.spec, outcome)._replace(output_hash="correct")

    return lambda batch: list(map(regrade_output, execute_batch(batch)))


class LatencyCounter:
    """An executor that counts wall time in call latencies, under the rate limiter's concurrency limits."""

    def __init__(self, execute_batch: BatchExecutor) -> None:
        self.latency_count = 0
        self._execute_batch = execute_batch

    def __call__(self, batch: Sequence[AttemptSpec]) -> Sequence[Observation]:
        call_count = len(batch)
        if not self.latency_count:
            self.latency_count = 1
            call_count = max(0, call_count - INITIAL_CONCURRENCY)
        self.latency_count += math.ceil(call_count / DEFAULT_CONCURRENCY)
        return self._execute_batch(batch)


class CheckSummary(NamedTuple):
    verdict: Verdict
    call_count: int
    latency_count: int
    improved_ids: list[str]


def run_check(plan: RunPlan, execute_batch: BatchExecutor, rng: Random) -> CheckSummary:
    """Run `plan.cases` against live base, in `plan.shard_count` concurrent shards."""
    counters = [LatencyCounter(execute_batch) for _ in range(plan.shard_count)]
    samplers = [Sampler(counter, None, rng) for counter in counters]
    shards = [
        live_base.collect_evidence(replace(plan, cases=plan.cases[index :: plan.shard_count]), sampler)
        for index, sampler in enumerate(samplers)
    ]
    result = decide_run(merge_evidence(shards) if len(shards) > 1 else shards[0])
    return CheckSummary(
        verdict=result.verdict,
        call_count=sum(sampler.call_count for sampler in samplers),
        latency_count=max(counter.latency_count for counter in counters),
        improved_ids=[case.id for case in result.filter_cases(Status.IMPROVED)],
    )


@dataclass(frozen=True)
class CheckStatistics:
    checks: Sequence[CheckSummary]

    def compute_rate(self, predicate: Callable[[CheckSummary], bool]) -> float:
        return statistics.fmean(map(predicate, self.checks))

    @property
    def regression_rate(self) -> float:
        return self.compute_rate(lambda check: check.verdict is Verdict.REGRESSION)

    @property
    def inconclusive_rate(self) -> float:
        return self.compute_rate(lambda check: check.verdict is Verdict.INCONCLUSIVE)

    @property
    def mean_calls(self) -> float:
        return statistics.fmean(check.call_count for check in self.checks)

    @property
    def mean_latencies(self) -> float:
        return statistics.fmean(check.latency_count for check in self.checks)


@dataclass(frozen=True)
class Scenario:
    suite: Suite
    change: Change
    discard_rate: float = 0.0
    history_attempts: int = 0  # for each case
    shard_count: int = 1
    repeats: int = DEFAULT_PLAN.repeats
    changed_count: int | None = None  # of requests: the first case's, and others at random; None means all
    was_confirmed: bool = False  # a previous run confirmed a regression in the first case
    outage: Outage | None = None
    grader_pass_rate: float | None = None

    def simulate_check(self, rng: Random) -> CheckSummary:
        base, head = map(assign_ids, self.change(self.suite(rng)))
        cases = [CasePlan(CaseEvidence(case_id)) for case_id in base]
        if self.history_attempts:
            histories = [Counts(*_draw_counts(rate, self.history_attempts, rng)) for rate in base.values()]
            cases = [replace(case, history=history) for case, history in zip(cases, histories, strict=True)]
        cases[0] = replace(cases[0], was_confirmed=self.was_confirmed)
        if self.changed_count:
            for index in rng.sample(range(1, len(cases)), len(cases) - self.changed_count):
                cases[index] = replace(cases[index], pairing=Pairing.SAME)
        rng.shuffle(cases)

        execute_batch = build_random_executor(base, head, rng, self.discard_rate)
        if self.grader_pass_rate:
            execute_batch = add_noisy_grader(execute_batch, self.grader_pass_rate, rng)
        if self.outage:
            execute_batch = self.outage.wrap_executor(execute_batch, rng)
        plan = replace(DEFAULT_PLAN, cases=cases, repeats=self.repeats, shard_count=self.shard_count)
        return run_check(plan, execute_batch, rng)

    def simulate_checks(self, run_count: int, seed: str) -> CheckStatistics:
        rng = Random(seed)
        return CheckStatistics([self.simulate_check(rng) for _ in range(run_count)])

    def simulate_simple_rules(self, run_count: int, seed: str) -> list[float]:
        """Return the fraction of runs that each of SIMPLE_RULES fails."""
        rng = Random(seed)
        failures = []
        for _ in range(run_count):
            rates = list(zip(*self.change(self.suite(rng)), strict=True))
            total = PassCounts.merge_all(_draw_counts(head, 3, rng) for _, head in rates)
            fails_wilson = any(
                is_clearly_lower(_draw_counts(base, 5, rng), _draw_counts(head, 5, rng), 0.2) for base, head in rates
            )
            min_p_value = min(
                compute_fisher_p_value(_draw_counts(base, 15, rng), _draw_counts(head, 15, rng)) for base, head in rates
            )
            failures.append((total.failed > 0, total.rate < 0.9, fails_wilson, min_p_value <= 0.01 / len(rates)))
        return list(map(statistics.fmean, zip(*failures, strict=True)))


def sample_counts(case_ids: Sequence[str], attempt_count: int, phase: Phase, sampler: Sampler) -> dict[str, PassCounts]:
    sampled = sampler.sample_whole_cases(case_ids, attempt_count, phase)
    return {case_id: count_passes(observations) for case_id, observations in sampled.items()}


class NightlyLane:
    """The baselines of must-pass cases over consecutive nightly runs."""

    def __init__(self, baselines: Mapping[str, PassCounts], *, is_judged: bool = False) -> None:
        self._baselines = dict(baselines)
        self._is_judged = is_judged
        cases = [CasePlan(CaseEvidence(case_id), is_judged=is_judged) for case_id in baselines]
        self._alpha = allocate_alpha(DEFAULT_PLAN, ReferenceKind.BASELINE, cases)

    def detect_decrease(self, sampler: Sampler) -> bool:
        """Return whether one run confirms a decrease in a case or the suite. Improved cases get new baselines."""
        screening = sampler.sample_head(dict.fromkeys(self._baselines, DEFAULT_REPEATS["nightly"]))
        cases = [
            ScreenedCase(case_id, baseline, count_passes(screening[case_id]), is_judged=self._is_judged)
            for case_id, baseline in self._baselines.items()
        ]
        min_effect = DEFAULT_PLAN.settings.min_effect
        comparisons = baseline_tests.compare_cases(cases, self._alpha, min_effect, sampler, test_increase=True)
        stable = [case for case in cases if comparisons[case.id].finding is Finding.NO_DECREASE]
        suite, _ = baseline_tests.compare_suite(stable, self._alpha[TestUnit.SUITE], sampler, was_confirmed=False)
        improved_ids = [case.id for case in cases if comparisons[case.id].finding is Finding.INCREASE]
        self._baselines |= sample_counts(improved_ids, BASELINE.case_attempts, Phase.BASELINE, sampler)
        return any(comparison.finding is Finding.DECREASE for comparison in (suite, *comparisons.values()))


def find_first_failing_day(get_rates: Callable[[Rates, int], Rates], day_count: int, rng: Random) -> int | None:
    """Create baselines of the reference suite, and return the first day whose nightly run confirms a decrease."""
    initial_rates = build_suite()(rng)
    lane = NightlyLane(assign_ids([_draw_counts(rate, BASELINE.case_attempts, rng) for rate in initial_rates]))
    for day in range(1, day_count + 1):
        rates = assign_ids(get_rates(initial_rates, day))
        if lane.detect_decrease(Sampler(build_random_executor(rates, rates, rng), None, rng)):
            return day
    return None
