"""The one way to make attempts. It owns the run's call budget, and keeps every observation."""

import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count, cycle, islice
from random import Random
from typing import NamedTuple, TypeAlias

from evalharness.model import BASE, HEAD, AttemptSpec, Counts, Observation, Outcome, Phase, aggregate_observations

# Makes a batch of attempts, and returns their observations in the same order once all have ended.
BatchExecutor: TypeAlias = Callable[[Sequence[AttemptSpec]], Sequence[Observation]]
_RETRIED_OUTCOMES = (Outcome.DISCARDED, Outcome.NO_RESPONSE)
_VARIANT_ORDERS = ((BASE, HEAD), (HEAD, BASE))


class Pair(NamedTuple):
    """One attempt by each variant at one case, started together."""

    base: Observation
    head: Observation

    @property
    def case_id(self) -> str:
        return self.head.spec.case_id

    @property
    def is_valid(self) -> bool:
        return self.base.outcome.is_valid and self.head.outcome.is_valid


class Sampler:
    def __init__(self, execute_batch: BatchExecutor, max_calls: int | None, rng: Random) -> None:
        self.rng = rng
        self.call_count = 0
        self.call_limit = max_calls or sys.maxsize
        self._execute_batch = execute_batch
        self._pair_numbers = count(1)
        self._observations: defaultdict[tuple[str, str], list[Observation]] = defaultdict(list)

    @property
    def remaining_calls(self) -> int:
        return max(0, self.call_limit - self.call_count)

    @contextmanager
    def limit_calls(self, max_calls: int) -> Iterator[None]:
        """Allow at most `max_calls` more calls inside the block, which may reduce `call_limit` further."""
        outer_limit = self.call_limit
        self.call_limit = min(outer_limit, self.call_count + max_calls)
        try:
            yield
        finally:
            self.call_limit = outer_limit

    def sample_batch(self, batch: Sequence[AttemptSpec]) -> Sequence[Observation]:
        """Make as many of the attempts as the call budget allows."""
        batch = batch[: self.remaining_calls]
        self.call_count += len(batch)
        observations = self._execute_batch(batch) if batch else []
        for observation in observations:
            if observation.grade:  # otherwise no call was made
                self._observations[observation.spec[:2]].append(observation)
        return observations

    def sample_head(self, repeats: Mapping[str, int], phase: Phase = Phase.SCREEN) -> dict[str, list[Observation]]:
        """Run each case `repeats[case_id]` times on head."""
        return self._retry_and_group(self.sample_batch(_interleave(repeats, phase)), repeats)

    def sample_screening(
        self, repeats: Mapping[str, int], paired_ids: Collection[str]
    ) -> tuple[dict[str, list[Observation]], list[Pair]]:
        """Do as `sample_head`, but pair the first attempt at each of `paired_ids` with one on base."""
        batch = []
        pending_ids = set(paired_ids)
        for spec in _interleave(repeats, Phase.SCREEN):
            if spec.case_id in pending_ids:
                pending_ids.remove(spec.case_id)
                batch += self._build_pair(spec.case_id, Phase.SCREEN)
            else:
                batch.append(spec)
        observations = self.sample_batch(batch)
        on_head = [observation for observation in observations if observation.spec.variant == HEAD]
        in_pairs = [observation for observation in observations if observation.spec.pair]
        return self._retry_and_group(on_head, repeats), _group_pairs(in_pairs)

    def sample_whole_cases(self, case_ids: Sequence[str], repeats: int, phase: Phase) -> dict[str, list[Observation]]:
        """Run on head as many cases as can have all `repeats`. Case by case, so an aborted run leaves whole cases."""
        affordable_ids = case_ids[: self.remaining_calls // repeats]
        batch = [AttemptSpec(case_id, HEAD, phase) for case_id in affordable_ids for _ in range(repeats)]
        return self._retry_and_group(self.sample_batch(batch), affordable_ids)

    def sample_pairs(self, case_ids: Sequence[str], phase: Phase) -> list[Pair]:
        """Make one pair for each of `case_ids`, as far as the call budget allows."""
        batch = []
        for case_id in case_ids[: self.remaining_calls // 2]:
            batch += self._build_pair(case_id, phase)
        return _group_pairs(self.sample_batch(batch))

    def sample_spread_pairs(self, case_ids: Sequence[str], pair_count: int, phase: Phase) -> list[Pair]:
        """Make `pair_count` pairs, spread evenly over `case_ids` at random."""
        if pair_count <= 0:
            return []
        shuffled_ids = self.rng.sample(case_ids, min(pair_count, len(case_ids)))
        return self.sample_pairs(list(islice(cycle(shuffled_ids), pair_count)), phase)

    def _build_pair(self, case_id: str, phase: Phase) -> list[AttemptSpec]:
        """Randomize the order, so that no periodic behaviour of the provider favours one variant."""
        number = next(self._pair_numbers)
        return [AttemptSpec(case_id, variant, phase, number) for variant in self.rng.choice(_VARIANT_ORDERS)]

    def _retry_and_group(
        self, observations: Sequence[Observation], case_ids: Collection[str]
    ) -> dict[str, list[Observation]]:
        """Repeat once each attempt that got no response, and group all of them by case."""
        retries = [item.spec._replace(pair=None) for item in observations if item.outcome in _RETRIED_OUTCOMES]
        by_case: dict[str, list[Observation]] = {case_id: [] for case_id in case_ids}
        for observation in (*observations, *self.sample_batch(retries)):
            by_case[observation.spec.case_id].append(observation)
        return by_case

    def get_observations(self, case_id: str, variant: str = HEAD, phase: Phase | None = None) -> list[Observation]:
        observations = self._observations.get((case_id, variant), [])
        return [item for item in observations if item.spec.phase is phase] if phase else observations

    def get_counts(self, case_id: str, variant: str = HEAD, phase: Phase | None = None) -> Counts:
        return aggregate_observations(self.get_observations(case_id, variant, phase))

    def list_observations(self, variant: str | None = None) -> list[Observation]:
        """Return the observations of all cases, for one variant or for all."""
        return [item for key, items in self._observations.items() if variant in (None, key[1]) for item in items]

    def list_pairs(self, case_id: str) -> list[Pair]:
        heads = {observation.spec.pair: observation for observation in self.get_observations(case_id)}
        bases = self.get_observations(case_id, BASE)
        return [Pair(base, heads[base.spec.pair]) for base in bases if base.spec.pair in heads]

    def list_valid_pairs(self) -> list[Pair]:
        case_ids = [case_id for case_id, variant in self._observations if variant == BASE]
        return [pair for case_id in case_ids for pair in self.list_pairs(case_id) if pair.is_valid]


def _interleave(repeats: Mapping[str, int], phase: Phase) -> list[AttemptSpec]:
    """Order the attempts by round, so that a short outage costs many cases one attempt and none all of theirs."""
    batch = []
    for round_index in range(max(repeats.values(), default=0)):
        batch += [AttemptSpec(case_id, HEAD, phase) for case_id in repeats if round_index < repeats[case_id]]
    return batch


def _group_pairs(observations: Sequence[Observation]) -> list[Pair]:
    adjacent = zip(observations[::2], observations[1::2], strict=True)
    return [Pair(first, second) if first.spec.variant == BASE else Pair(second, first) for first, second in adjacent]
