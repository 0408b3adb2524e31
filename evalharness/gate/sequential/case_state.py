"""One must-pass case's attempts and tests, while the sequential tests run."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from evalharness.gate.judge_verdicts import (
    DistinctVerdicts,
    count_distinct_verdicts,
    is_failed_by_judge,
    is_failed_by_program,
)
from evalharness.gate.plan import CasePlan
from evalharness.gate.policy import SEQUENTIAL
from evalharness.gate.sampler import Pair
from evalharness.gate.sequential.case_test import CaseTest, Criterion, State
from evalharness.gate.stats.effects import is_clearly_lower
from evalharness.model import Observation, Outcome, PassCounts, count_passes


@dataclass(slots=True)
class CaseState:
    plan: CasePlan
    screening: Sequence[Observation] = ()
    screening_pair: Pair | None = None  # the first screening attempt, with its call to base
    tests: list[CaseTest] = field(default_factory=list)
    pairs: list[Pair] = field(default_factory=list)  # after the screening stage
    base: PassCounts = PassCounts()  # in the valid ones of those pairs
    head: PassCounts = PassCounts()
    verdicts: DistinctVerdicts | None = None  # if the case is judged

    @property
    def history(self) -> PassCounts:
        return self.plan.history.pass_counts

    @property
    def head_total(self) -> PassCounts:
        return count_passes(self.screening).merge(self.head)

    @property
    def base_total(self) -> PassCounts:
        if self.screening_pair and self.screening_pair.base.outcome.is_valid:
            return self.base.add(self.screening_pair.base.passed)
        return self.base

    @property
    def base_estimate(self) -> PassCounts:
        """Base's attempts in this run, with its history if it had no pair after the screening stage."""
        return self.base_total if self.base.valid else self.history.merge(self.base_total)

    @property
    def open_tests(self) -> list[CaseTest]:
        return [test for test in self.tests if test.state is State.OPEN]

    def find_test(self, *states: State) -> CaseTest | None:
        return next((test for test in self.tests if test.state in states), None)

    def has_screening_outcome(self, *outcomes: Outcome) -> bool:
        return any(observation.outcome in outcomes for observation in self.screening)

    def select_tests(self, min_effect: float) -> list[CaseTest]:
        """Return the tests that the screening stage calls for: of the outputs, of the calls, both or neither."""
        was_confirmed = self.plan.was_confirmed
        is_judged = self.plan.is_judged
        if not was_confirmed and all(observation.passed for observation in self.screening):
            return []
        criteria = []
        if was_confirmed or not is_judged or any(map(is_failed_by_judge, self.screening)):
            criteria.append(Criterion.OUTPUT_PASSES)
        if is_judged and (was_confirmed or any(map(is_failed_by_program, self.screening))):
            criteria.append(Criterion.PROGRAMS_PASS)
        calls = Criterion.CALL_SUCCEEDS.count_successes(self.screening)
        if was_confirmed or self.has_screening_outcome(Outcome.ERROR) or calls.failed > calls.passed:
            criteria.append(Criterion.CALL_SUCCEEDS)

        # The screening call to base helps to select the suspect, so it joins the history and not the e-value.
        base_history = self.history.merge(self.base_total)
        tests = [
            CaseTest(
                criterion,
                history=PassCounts() if criterion is Criterion.CALL_SUCCEEDS else base_history,
                screening=criterion.count_successes(self.screening),
                min_effect=min_effect,
                was_confirmed=was_confirmed,
                is_judged=is_judged and criterion is Criterion.OUTPUT_PASSES,
            )
            for criterion in criteria
        ]
        return [test for test in tests if test.exceeds_screening_threshold]

    def is_improved(self, min_effect: float) -> bool:
        base, head = self._count_for_increase()
        return base.valid >= SEQUENTIAL.min_increase_attempts and is_clearly_lower(head, base, min_effect)

    def get_batch_size(self, min_effect: float) -> int:
        """Return the number of pairs to make next: for its open tests, or else to show an increase."""
        if self.tests:
            open_tests = [] if self.find_test(State.CONFIRMED) else self.open_tests
            return min((test.get_batch_size() for test in open_tests), default=0)
        base = self.base_estimate
        if not base.valid or base.rate > SEQUENTIAL.increase_rate:
            return 0
        head = self.head_total
        has_repeated_verdicts = self._count_for_increase()[1] != head
        if head.rate < 1 - SEQUENTIAL.increase_rate or has_repeated_verdicts or self.is_improved(min_effect):
            return 0
        return min(len(self.pairs) + 1, SEQUENTIAL.max_increase_pairs - len(self.pairs))

    def _count_for_increase(self) -> tuple[PassCounts, PassCounts]:
        """Return base's and head's counts. If the judge failed base, each verdict counts once."""
        if self.plan.is_judged:
            on_base = [pair.base for pair in (self.screening_pair, *self.pairs) if pair]
            if not on_base or any(map(is_failed_by_judge, on_base)):
                on_head = [*self.screening, *(pair.head for pair in self.pairs)]
                return count_distinct_verdicts(on_base), count_distinct_verdicts(on_head)
        return self.base_estimate, self.head_total
