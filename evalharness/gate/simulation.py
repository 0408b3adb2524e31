"""The gate against cases whose true pass rates are known."""

from collections.abc import Mapping, Sequence
from random import Random
from typing import TypeAlias

from evalharness.gate.plan import CasePlan, RunPlan
from evalharness.gate.references.live_base import plan_case_screening
from evalharness.gate.sampler import BatchExecutor, Sampler
from evalharness.gate.sequential.scheduler import Scheduler
from evalharness.gate.stats.prior import list_base_rates
from evalharness.model import BASE, HEAD, AttemptSpec, Grade, Observation, Outcome

PassRates: TypeAlias = Mapping[str, float]  # by case id
MAX_SIMULATED_RUNS = 200
MAX_SIMULATED_CASES = 2_000  # in all runs; each takes about 0.1 ms
_GRADES = {Outcome.PASS: Grade(1.0), Outcome.FAIL: Grade(0.0, "wrong_value", "wrong")}
_NO_RESPONSE = Grade(0.0, "server", "no response")


def build_observation(spec: AttemptSpec, outcome: Outcome) -> Observation:
    return Observation(spec, outcome, None, _GRADES.get(outcome, _NO_RESPONSE))


def build_random_executor(base: PassRates, head: PassRates, rng: Random, discard_rate: float = 0.0) -> BatchExecutor:
    """Return an executor whose attempts are Bernoulli trials. A fraction `discard_rate` gets no response."""
    rates = {BASE: base, HEAD: head}

    def simulate_attempt(spec: AttemptSpec) -> Observation:
        if discard_rate and rng.random() < discard_rate:
            return build_observation(spec, Outcome.DISCARDED)
        passed = rng.random() < rates[spec.variant][spec.case_id]
        return build_observation(spec, Outcome.PASS if passed else Outcome.FAIL)

    def execute_batch(batch: Sequence[AttemptSpec]) -> list[Observation]:
        return list(map(simulate_attempt, batch))

    return execute_batch


def estimate_case_calls(plan: RunPlan) -> int:
    """Return the must-pass cases' mean calls if nothing got worse, with pass rates drawn from their histories."""
    rng = Random(0)
    screening = plan_case_screening(plan)
    run_count = max(1, min(MAX_SIMULATED_RUNS, MAX_SIMULATED_CASES // max(1, len(plan.cases))))
    call_count = 0
    for _ in range(run_count):
        rates = {case.id: _draw_pass_rate(case, rng) for case in plan.cases}
        sampler = Sampler(build_random_executor(rates, rates, rng), screening.max_calls, rng)
        Scheduler(plan, screening, sampler).run()
        call_count += sampler.call_count
    return round(call_count / run_count)


def _draw_pass_rate(case: CasePlan, rng: Random) -> float:
    rates, weights = zip(*list_base_rates(case.history.pass_counts), strict=True)
    return float(rng.choices(rates, weights)[0])
