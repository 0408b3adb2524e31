"""The sequential test of one suspect, from the screening stage that selected it to its end."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto

from evalharness.gate.judge_verdicts import is_failed_by_judge
from evalharness.gate.policy import SEQUENTIAL
from evalharness.gate.sampler import Pair
from evalharness.gate.stats.e_values import compute_case_e_value
from evalharness.gate.stats.effects import is_clearly_lower, is_still_low
from evalharness.gate.stats.prior import compute_decrease_odds
from evalharness.model import HEAD, Observation, Outcome, PassCounts

_OUTPUT_PASSED = {Outcome.PASS: True, Outcome.FAIL: False}
_CALL_SUCCEEDED = {Outcome.PASS: True, Outcome.FAIL: True, Outcome.ERROR: False, Outcome.NO_RESPONSE: False}


class Criterion(Enum):
    """What a test counts as a success."""

    OUTPUT_PASSES = auto()
    CALL_SUCCEEDS = auto()  # there is an output, and it can be graded
    PROGRAMS_PASS = auto()  # in a judged case: the judge's verdicts do not count against head

    def is_success(self, observation: Observation) -> bool | None:
        """Return None if the attempt says nothing about this criterion."""
        if self is Criterion.CALL_SUCCEEDS:
            return _CALL_SUCCEEDED.get(observation.outcome)
        if self is Criterion.PROGRAMS_PASS and observation.spec.variant == HEAD and is_failed_by_judge(observation):
            return True
        return _OUTPUT_PASSED.get(observation.outcome)

    def count_successes(self, observations: Iterable[Observation]) -> PassCounts:
        successes = [self.is_success(observation) for observation in observations]
        return PassCounts(successes.count(True), len(successes) - successes.count(None))


class State(Enum):
    OPEN = auto()
    CONFIRMED = auto()
    CLEARED = auto()
    STALLED = auto()  # most of its pairs are invalid
    REPEATED = auto()  # the decrease rests on a judge's verdicts on a few repeating outputs
    STILL_LOW = auto()  # a previous run confirmed it, and this one neither confirmed nor cleared it


@dataclass(slots=True)
class CaseTest:
    criterion: Criterion
    history: PassCounts
    screening: PassCounts
    min_effect: float
    e_value_threshold: float = math.inf
    was_confirmed: bool = False
    is_judged: bool = False
    base: PassCounts = PassCounts()  # in the confirmation pairs
    head: PassCounts = PassCounts()
    distinct_base: PassCounts = PassCounts()  # in those that repeat no verdict of the judge
    distinct_head: PassCounts = PassCounts()
    invalid_pair_count: int = 0
    state: State = State.OPEN

    @property
    def odds(self) -> float:
        """The odds of a decrease, from all attempts. They direct the calls, and never confirm."""
        return compute_decrease_odds(self.history, self.base, self.screening.merge(self.head))

    @property
    def e_value(self) -> float:
        """From the confirmation pairs alone. A repeated verdict of the judge adds nothing."""
        e_value = compute_case_e_value(self.history, self.screening, self.base, self.head)
        if not self.is_judged:
            return e_value
        return min(e_value, compute_case_e_value(self.history, self.screening, self.distinct_base, self.distinct_head))

    @property
    def exceeds_screening_threshold(self) -> bool:
        """Whether screening failed in a way that history does not explain. No history explains a total failure."""
        if self.was_confirmed:
            return True
        return self.screening.failed > 0 and (self.screening.passed == 0 or self.odds >= self._futility_odds)

    def get_batch_size(self) -> int:
        """Return the number of pairs to make next. Batches double, since each takes the latency of one call."""
        pair_count = self.base.valid + self.invalid_pair_count
        size = max(SEQUENTIAL.second_batch_pairs, pair_count) if pair_count else 1
        if self.was_confirmed or self.odds >= SEQUENTIAL.likely_odds:
            while size < SEQUENTIAL.max_decisive_batch_pairs and not self._could_confirm_in(size):
                size += 1
        return min(size, self._max_pairs - self.base.valid, SEQUENTIAL.max_total_pairs - pair_count)

    def add_pair(self, pair: Pair, *, is_distinct: bool = True) -> None:
        base_success = self.criterion.is_success(pair.base)
        head_success = self.criterion.is_success(pair.head)
        if base_success is None or head_success is None:
            self.invalid_pair_count += 1
            return
        self.base = self.base.add(base_success)
        self.head = self.head.add(head_success)
        if self.is_judged and is_distinct:
            self.distinct_base = self.distinct_base.add(base_success)
            self.distinct_head = self.distinct_head.add(head_success)

    def update_state(self) -> None:
        """Apply the stopping rules. It is called only after whole batches, so the order of responses is irrelevant."""
        is_at_limit = self.base.valid >= self._max_pairs
        if self._is_confirmed_by(self.base, self.head):
            if not self.is_judged or self._is_confirmed_by(self.distinct_base, self.distinct_head):
                self.state = State.CONFIRMED
                return
            if is_at_limit or 2 * self.distinct_base.valid < self.base.valid:
                self.state = State.REPEATED
                return
        if self.base.valid and self._is_futile and not self._is_clearly_lower:
            self.state = State.CLEARED
        elif is_at_limit:
            persists = self.was_confirmed and is_still_low(self.base, self.head, self.min_effect)
            self.state = State.STILL_LOW if persists else State.CLEARED
        elif self.invalid_pair_count >= SEQUENTIAL.extra_invalid_pairs + self.base.valid:
            self.state = State.STALLED

    @property
    def _is_clearly_lower(self) -> bool:
        """Ending the test in this state makes the run inconclusive, so it goes on to `max_extended_pairs`."""
        return is_clearly_lower(self.base, self.head, self.min_effect)

    @property
    def _max_pairs(self) -> int:
        is_extended = self.base.valid >= SEQUENTIAL.max_pairs and self._is_clearly_lower
        return SEQUENTIAL.max_extended_pairs if is_extended else SEQUENTIAL.max_pairs

    @property
    def _is_futile(self) -> bool:
        if self.was_confirmed:
            return self.odds < SEQUENTIAL.futility_odds_if_confirmed
        if not self.screening.passed + self.head.passed:
            return self.odds < SEQUENTIAL.futility_odds_without_pass
        return self.odds < self._futility_odds

    @property
    def _futility_odds(self) -> float:
        """They increase with the pairs. A longer screening stage looks for smaller decreases, so it lowers them."""
        odds = max(SEQUENTIAL.futility_odds, SEQUENTIAL.futility_odds_per_pair * self.base.valid)
        odds *= SEQUENTIAL.usual_repeats / max(SEQUENTIAL.usual_repeats, self.screening.valid)
        return odds + SEQUENTIAL.futility_odds_per_base_failure * self.base.failed

    def _could_confirm_in(self, pair_count: int) -> bool:
        base = self.base.merge(PassCounts(pair_count, pair_count))
        return self._is_confirmed_by(base, self.head.merge(PassCounts(0, pair_count)))

    def _is_confirmed_by(self, base: PassCounts, head: PassCounts) -> bool:
        e_value = compute_case_e_value(self.history, self.screening, base, head)
        return e_value >= self.e_value_threshold and is_clearly_lower(base, head, self.min_effect)
