"""Deterministic runs of the gate, in which a script sets the outcome of every attempt."""

from collections import Counter
from functools import cached_property
from itertools import count
from random import Random
from typing import NamedTuple

from evalharness.gate.decide import decide_run
from evalharness.gate.plan import CasePlan, RunPlan
from evalharness.gate.references import live_base
from evalharness.gate.references.stored_run import StoredRun
from evalharness.gate.sampler import Sampler
from evalharness.gate.sequential.scheduler import Scheduler
from evalharness.model import BASE, Counts, GateSettings, Grade, Observation, Outcome, Phase
from evalharness.model.baselines import Baseline, BaselineEntry
from evalharness.model.config import ModelId
from evalharness.model.contracts import JUDGE_FAILURE
from evalharness.model.evidence import CaseEvidence, Command, Pairing, RunEvidence, SuiteEvidence

TODAY = "2000-01-01"
MODEL_ID = ModelId("model", "host")
# An uppercase letter gives a distinct output each time, and a lowercase letter repeats one output.
ATTEMPTS_BY_LETTER = {
    "p": (Outcome.PASS, Grade(1.0)),
    "q": (Outcome.PASS, Grade(1.0)),  # a second output that passes
    "f": (Outcome.FAIL, Grade(0.0, "wrong_value", "wrong")),
    "j": (Outcome.FAIL, Grade(0.0, JUDGE_FAILURE, "no")),
    "e": (Outcome.ERROR, Grade(0.0, "rejected", "rejected")),
    "u": (Outcome.NO_RESPONSE, Grade(0.0, "timeout", "timed out")),
    "l": (Outcome.DISCARDED, Grade(0.0, "rate_limit", "too many")),
    "r": (Outcome.CACHE_HIT, Grade(1.0)),
}


class ScriptedExecutor:
    """Each case's script is "BASE HEAD", with one letter for each attempt. The letters after `|`, or else all, repeat."""

    def __init__(self, scripts):
        self.batches = []
        self._scripts = scripts
        self._attempt_counts = Counter()
        self._output_numbers = count()

    def __call__(self, batch):
        self.batches.append(batch)
        return list(map(self._run_attempt, batch))

    def _run_attempt(self, spec):
        base, head = self._scripts[spec.case_id].split()
        prefix, _, cycle = (base if spec.variant == BASE else head).rpartition("|")
        index = self._attempt_counts[spec[:2]]
        self._attempt_counts[spec[:2]] += 1
        letter = prefix[index] if index < len(prefix) else cycle[(index - len(prefix)) % len(cycle)]
        outcome, grade = ATTEMPTS_BY_LETTER[letter.lower()]
        output_hash = str(next(self._output_numbers)) if letter.isupper() else letter
        return Observation(spec, outcome, grade=grade, output_hash=output_hash)


def build_sampler(scripts, max_calls=None):
    return Sampler(ScriptedExecutor(scripts), max_calls, Random(0))


def build_case(case_id="a", pairing=Pairing.CHANGED, *, history=(), known_failure=None, **fields):
    """Return a CasePlan with `fields`. `history` is the passed and valid attempts of previous runs."""
    return CasePlan(CaseEvidence(case_id, known_failure=known_failure), pairing, history=Counts(*history), **fields)


def build_baseline_entry(passed=20, valid=20, **fields):
    return BaselineEntry("contract", "request", Baseline(Counts(passed, valid), "1999-01-01", MODEL_ID), **fields)


def build_plan(cases=(), *, command=Command.CHECK, repeats=3, **settings):
    header = RunEvidence(command, MODEL_ID, date=TODAY)
    return RunPlan(header, cases, settings=GateSettings(**settings), repeats=repeats)


def get_code(unit):
    """Return the code of the diagnostic of a case, a dataset or a comparison, or None."""
    return unit.diagnostic.code if unit.diagnostic else None


def compare_stored_cases(before, after):
    """Return the result of one case, given its StoredCase in two runs."""
    plan = build_plan([build_case()], command=Command.COMPARE)
    return decide_run(StoredRun(plan, {"a": before}, {"a": after}).collect_evidence()).cases[0]


class SchedulerRun(NamedTuple):
    """The state of the sequential tests, which a result does not hold."""

    scheduler: Scheduler
    sampler: Sampler
    suite: SuiteEvidence

    @property
    def tests(self):
        return [test for case in self.scheduler.cases.values() for test in case.tests]

    @property
    def total_alpha(self):
        """The alpha of the cases' tests and the suite's."""
        return sum(1 / test.e_value_threshold for test in (*self.tests, self.scheduler.suite_test))


def run_scheduler(plan, execute_batch, rng=None):
    screening = live_base.plan_case_screening(plan)
    sampler = Sampler(execute_batch, screening.max_calls, rng or Random(0))
    scheduler = Scheduler(plan, screening, sampler)
    return SchedulerRun(scheduler, sampler, scheduler.run())


class ScriptedCheck:
    """A check against live base. Each positional argument is a case and its script."""

    def __init__(self, *scripted, **settings):
        self._scripts = {case.id: script for case, script in scripted}
        self.plan = build_plan([case for case, _ in scripted], **settings)
        executor = ScriptedExecutor(self._scripts)
        sampler = Sampler(executor, self.plan.settings.max_calls, Random(0))
        self.result = decide_run(live_base.collect_evidence(self.plan, sampler))
        # Pairs for the report's cost line belong to no test.
        self.batches = [batch for batch in executor.batches if batch[0].phase is not Phase.COST]
        self.call_count = sum(map(len, self.batches))

    @cached_property
    def scheduler_run(self):
        return run_scheduler(self.plan, ScriptedExecutor(self._scripts))

    def get_case(self, case_id="a"):
        return next(case for case in self.result.cases if case.id == case_id)
