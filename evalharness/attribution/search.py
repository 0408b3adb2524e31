"""Attribution of a regression: bisect by running head with edits reverted, then confirm on fresh samples.

The search narrows from files to hunks to lines. Bisection only proposes a hypothesis. An edit is reported if fresh
attempts with and without it differ significantly.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from enum import Enum, auto
from itertools import combinations, cycle, islice, product
from random import Random
from typing import NamedTuple, TypeAlias

from evalharness.gate.stats.permutation import compute_fisher_p_value
from evalharness.model import PassCounts

EditIndexes: TypeAlias = frozenset[int]

MAX_CALLS = 300  # for all the searches of one check
MAX_EDITS = 150  # the files, hunks or lines among which one level bisects
BISECTION_BATCHES = 4  # per level
MAX_EMPTY_BATCHES = 2  # consecutive batches without a resolved trial
ATTEMPTS_PER_SET = 2
MIN_POSTERIOR = 0.98  # to stop bisecting
MIN_PAIR_POSTERIOR = 0.995  # to report two edits, since confirmation does not show that both are needed
CONFIRMATION_BATCHES = 3
FRESH_ATTEMPTS = 8  # per variant in each confirmation batch
OTHER_CASE_ATTEMPTS = 4
ALPHA = 0.01
NO_EDITS: EditIndexes = frozenset()

# Prior probabilities of the number of edits that cause the regression.
ONE_EDIT_PRIOR = 0.75
TWO_EDITS_PRIOR = 0.1  # for each value of `requires_all_reverted`
NO_EDIT_PRIOR = 0.05
MAX_ASSUMED_RATE = 0.93  # so that one outlier never eliminates a hypothesis
MAX_HYPOTHESES = 200  # the most probable ones, which the next batch discriminates between
CANDIDATES_PER_SET = 16  # random sets of edits drawn for each set that is run


class Hypothesis(NamedTuple):
    """The edits that cause a regression. Empty `edits` means that no revert restores the case."""

    edits: EditIndexes
    requires_all_reverted: bool = False  # each breaks the case by itself; otherwise they do so only together

    def is_restored_by(self, reverted: EditIndexes) -> bool:
        return self.edits <= reverted if self.requires_all_reverted else not self.edits.isdisjoint(reverted)


class Posterior:
    """The probability of each hypothesis with zero, one or two edits."""

    def __init__(self, edit_count: int, base: PassCounts, head: PassCounts) -> None:
        self._edit_count = edit_count
        self._resolved_splits: set[tuple[int, int]] = set()
        self._unresolved_splits: list[set[tuple[int, int]]] = []
        self._restored_rate = min(MAX_ASSUMED_RATE, (base.passed + 0.5) / (base.valid + 1))
        self._broken_rate = max(1 - MAX_ASSUMED_RATE, (head.passed + 0.5) / (head.valid + 1))
        self._weights = {Hypothesis(frozenset()): NO_EDIT_PRIOR}
        for edit in range(edit_count):
            self._weights[Hypothesis(frozenset([edit]))] = ONE_EDIT_PRIOR / edit_count
        for pair in combinations(range(edit_count), 2):
            prior = TWO_EDITS_PRIOR / math.comb(edit_count, 2)
            for requires_all_reverted in (False, True):
                self._weights[Hypothesis(frozenset(pair), requires_all_reverted)] = prior

    def update_weights(self, reverted: EditIndexes, counts: PassCounts) -> None:
        """Without a valid attempt, `reverted` is unresolved, which only affects the choice of later sets."""
        if not counts.valid:
            self._unresolved_splits.append(self._list_splits(reverted))
            return
        self._resolved_splits |= self._list_splits(reverted)
        restored_likelihood = _compute_likelihood(counts, self._restored_rate)
        likelihood_ratio = restored_likelihood / _compute_likelihood(counts, self._broken_rate)
        for hypothesis in self._weights:
            if hypothesis.is_restored_by(reverted):
                self._weights[hypothesis] *= likelihood_ratio

    def get_best_hypothesis(self) -> tuple[Hypothesis, float]:
        """Return the most probable hypothesis and its probability."""
        best = max(self._weights, key=self._weights.__getitem__)
        return best, self._weights[best] / sum(self._weights.values())

    def rank_single_edits(self) -> list[int]:
        return sorted(range(self._edit_count), key=lambda edit: -self._weights[Hypothesis(frozenset([edit]))])

    def list_plausible_edits(self) -> set[int]:
        """Return the edits of the most probable hypotheses, up to a total probability of `MIN_POSTERIOR`."""
        edits: set[int] = set()
        remaining_weight = MIN_POSTERIOR * sum(self._weights.values())
        for hypothesis in sorted(self._weights, key=self._weights.__getitem__, reverse=True):
            if remaining_weight > 0:
                edits |= hypothesis.edits
                remaining_weight -= self._weights[hypothesis]
        return edits

    def _list_splits(self, reverted: EditIndexes) -> set[tuple[int, int]]:
        """Return each pair of a reverted and a kept edit. If one depends on the other, the set does not load."""
        return set(product(reverted, set(range(self._edit_count)) - reverted))

    def _estimate_load_probability(self, reverted: EditIndexes, suspects: Sequence[set[tuple[int, int]]]) -> float:
        """Assume that each of `suspects` contains one dependency."""
        splits = self._list_splits(reverted) if suspects else set()
        return math.prod(1 - len(pairs & splits) / len(pairs) for pairs in suspects)

    def choose_revert_sets(self, count: int, rng: Random) -> list[EditIndexes]:
        """Return `count` sets of edits for one batch. Each bisects the hypothesis groups that earlier sets leave."""
        hypotheses = sorted(self._weights, key=self._weights.__getitem__, reverse=True)[:MAX_HYPOTHESES]
        total = sum(self._weights.values())
        # The square root ensures that the best hypothesis is still tested against the alternatives.
        sizes = {hypothesis: math.sqrt(self._weights[hypothesis] / total) for hypothesis in hypotheses}
        groups = [hypotheses]
        chosen: list[EditIndexes] = []
        first_gain = 0.0
        suspects = list(filter(None, (splits - self._resolved_splits for splits in self._unresolved_splits)))
        for _ in range(count):
            candidates = [self._draw_edit_set(rng) for _ in range(CANDIDATES_PER_SET)]
            gains = [_score_split(groups, sizes, reverted) for reverted in candidates]
            if max(gains) < first_gain / 20:  # the groups are nearly exhausted, so restart
                groups = [hypotheses]
                gains = [_score_split(groups, sizes, reverted) for reverted in candidates]
            first_gain = first_gain or max(gains)
            gains = [
                gain * self._estimate_load_probability(reverted, suspects)
                for gain, reverted in zip(gains, candidates, strict=True)
            ]
            chosen.append(candidates[gains.index(max(gains))])
            groups = _split_groups(groups, chosen[-1])
        return chosen

    def _draw_edit_set(self, rng: Random) -> EditIndexes:
        return frozenset(rng.sample(range(self._edit_count), rng.randint(1, self._edit_count)))


def _compute_likelihood(counts: PassCounts, rate: float) -> float:
    return rate**counts.passed * (1 - rate) ** counts.failed


def _score_split(groups: Sequence[list[Hypothesis]], sizes: dict[Hypothesis, float], reverted: EditIndexes) -> float:
    """Return how evenly reverting the edits in `reverted` splits each of `groups`."""
    gain = 0.0
    for group in groups:
        halves = [0.0, 0.0]
        for hypothesis in group:
            halves[hypothesis.is_restored_by(reverted)] += sizes[hypothesis]
        gain += halves[0] * halves[1]
    return gain


def _split_groups(groups: Sequence[list[Hypothesis]], reverted: EditIndexes) -> list[list[Hypothesis]]:
    halves = []
    for group in groups:
        halves.append([hypothesis for hypothesis in group if hypothesis.is_restored_by(reverted)])
        halves.append([hypothesis for hypothesis in group if not hypothesis.is_restored_by(reverted)])
    return [half for half in halves if len(half) > 1]


class Trial(NamedTuple):
    case_id: str
    reverted: EditIndexes


# Runs one batch of trials and returns whether each passed, or None if it is unresolved.
TrialRunner: TypeAlias = Callable[[Sequence[Trial]], Sequence[bool | None]]


class Decrease(NamedTuple):
    """The gate's pass counts for one case, or for several that are searched together."""

    case_ids: Sequence[str]
    base: PassCounts
    head: PassCounts


class SearchFailure(Enum):
    """The reason that no edit is reported."""

    OUT_OF_CALLS = auto()
    OUT_OF_TIME = auto()
    NO_RESPONSE = auto()
    NOT_RESTORED = auto()


class Candidate(NamedTuple):
    """A hypothesis, with each of its files, hunks or lines as a group of edits."""

    groups: tuple[EditIndexes, ...]
    requires_all_reverted: bool | None = None  # None if the groups could not be run separately

    @property
    def edits(self) -> EditIndexes:
        return NO_EDITS.union(*self.groups)


class SearchResult(NamedTuple):
    cause: Candidate
    before: PassCounts  # head
    after: PassCounts  # head with the edits reverted


class EditSearch:
    """The searches of one check, which share a call limit."""

    def __init__(self, limit: int, rng: Random, can_bisect: Callable[[], bool] = lambda: True) -> None:
        """`can_bisect` returns whether the limits on time and sandbox builds allow another batch."""
        self.remaining_calls = min(limit, MAX_CALLS)
        self._rng = rng
        self._can_bisect = can_bisect

    def find_cause(
        self, decrease: Decrease, levels: Sequence[Sequence[EditIndexes]], run_trials: TrialRunner
    ) -> SearchResult | SearchFailure:
        """Return the smallest confirmed cause. Each group in a level is a subset of a group in the level before."""
        history: dict[EditIndexes, PassCounts] = {}
        candidates: list[Candidate] = []  # the most specific one last
        plausible = NO_EDITS.union(*levels[0])
        failure = SearchFailure.NOT_RESTORED
        previous_count = 0
        for level in levels:
            groups = [group for group in level if group <= plausible]
            if not 0 < len(groups) <= MAX_EDITS:
                break
            posterior = Posterior(len(groups), decrease.base, decrease.head)
            for reverted, counts in history.items():
                indexes = frozenset(index for index, group in enumerate(groups) if group <= reverted)
                posterior.update_weights(indexes, counts)
            if len(groups) > max(1, previous_count):
                interruption = self._bisect_groups(decrease, groups, posterior, history, run_trials)
                if interruption:
                    failure = interruption
                    break
            candidates += _list_candidates(groups, posterior, history)
            selected = posterior.list_plausible_edits() if len(groups) > 1 else {0}
            plausible = NO_EDITS.union(*(groups[index] for index in selected))
            previous_count = len(selected)

        for candidate in {candidate.edits: candidate for candidate in reversed(candidates)}.values():
            if candidate.edits in history and not history[candidate.edits].valid:
                continue
            outcome = self._confirm_hypothesis(decrease, candidate, run_trials)
            if isinstance(outcome, SearchResult) or outcome is SearchFailure.OUT_OF_CALLS:
                return outcome
            if failure is SearchFailure.NOT_RESTORED:
                failure = outcome
        return failure

    def _bisect_groups(
        self,
        decrease: Decrease,
        groups: Sequence[EditIndexes],
        posterior: Posterior,
        history: dict[EditIndexes, PassCounts],
        run_trials: TrialRunner,
    ) -> SearchFailure | None:
        """Update `posterior` and `history`. Return the reason if no trial was resolved."""
        case_ids = cycle(decrease.case_ids)
        sets_per_batch = 2 * math.ceil(math.log2(len(groups))) + 2
        has_evidence = False
        failure = SearchFailure.NO_RESPONSE
        for batch_index in range(BISECTION_BATCHES):
            max_set_count = (self.remaining_calls - 2 * FRESH_ATTEMPTS) // ATTEMPTS_PER_SET
            if max_set_count < sets_per_batch // 2 or not self._can_bisect():
                failure = SearchFailure.OUT_OF_CALLS if self._can_bisect() else SearchFailure.OUT_OF_TIME
                break
            if batch_index >= MAX_EMPTY_BATCHES and not has_evidence:
                break
            indexes_by_set = {}
            trials = []
            for indexes in posterior.choose_revert_sets(min(sets_per_batch, max_set_count), self._rng):
                reverted = NO_EDITS.union(*(groups[index] for index in indexes))
                indexes_by_set[reverted] = indexes
                trials += [Trial(case_id, reverted) for case_id in islice(case_ids, ATTEMPTS_PER_SET)]
            counts_by_trial = self._run_batch(trials, run_trials)
            has_evidence |= bool(counts_by_trial)
            for reverted, indexes in indexes_by_set.items():
                counts = PassCounts.merge_all(
                    [counts for trial, counts in counts_by_trial.items() if trial.reverted == reverted]
                )
                history[reverted] = history.get(reverted, PassCounts()).merge(counts)
                posterior.update_weights(indexes, counts)
            best, probability = posterior.get_best_hypothesis()
            if probability >= (MIN_PAIR_POSTERIOR if len(best.edits) > 1 else MIN_POSTERIOR):
                break
        return None if has_evidence else failure

    def _confirm_hypothesis(
        self, decrease: Decrease, hypothesis: Candidate, run_trials: TrialRunner
    ) -> SearchResult | SearchFailure:
        """Test `hypothesis`. Both variants run the same cases in one batch, so outages and hard cases affect both."""
        case_ids = cycle(decrease.case_ids)
        before = PassCounts()
        after = PassCounts()
        for _ in range(CONFIRMATION_BATCHES):
            if self.remaining_calls < 2 * FRESH_ATTEMPTS:
                return SearchFailure.OUT_OF_CALLS
            trials = []
            for case_id in islice(case_ids, FRESH_ATTEMPTS):
                trials += self._rng.sample([Trial(case_id, NO_EDITS), Trial(case_id, hypothesis.edits)], 2)
            for trial, counts in self._run_batch(trials, run_trials).items():
                if trial.reverted:
                    after = after.merge(counts)
                else:
                    before = before.merge(counts)
            if not before.valid or not after.valid:
                return SearchFailure.NO_RESPONSE
            if _is_restored(decrease.base, before, after):
                return SearchResult(hypothesis, before, after)
            if after.rate <= before.rate:
                break
        return SearchFailure.NOT_RESTORED

    def find_restored_cases(
        self, decreases: Mapping[str, Decrease], reverted: EditIndexes, run_trials: TrialRunner
    ) -> dict[str, PassCounts]:
        """Return the other cases that reverting the same edits restores, with their pass counts after the revert."""
        totals = dict.fromkeys(decreases, PassCounts())
        restored = {}
        undecided = list(decreases)
        for _ in range(CONFIRMATION_BATCHES):
            undecided = undecided[: self.remaining_calls // OTHER_CASE_ATTEMPTS]
            trials = [Trial(case_id, reverted) for case_id in undecided] * OTHER_CASE_ATTEMPTS
            for trial, counts in self._run_batch(trials, run_trials).items():
                decrease = decreases[trial.case_id]
                totals[trial.case_id] = totals[trial.case_id].merge(counts)
                if _is_restored(decrease.base, decrease.head, totals[trial.case_id]):
                    restored[trial.case_id] = totals[trial.case_id]
            undecided = [
                case_id
                for case_id in undecided
                if case_id not in restored and totals[case_id].rate > decreases[case_id].head.rate
            ]
        return restored

    def _run_batch(self, trials: Sequence[Trial], run_trials: TrialRunner) -> dict[Trial, PassCounts]:
        self.remaining_calls -= len(trials)
        counts_by_trial: dict[Trial, PassCounts] = {}
        for trial, passed in zip(trials, run_trials(trials) if trials else (), strict=True):
            if passed is not None:
                counts_by_trial[trial] = counts_by_trial.get(trial, PassCounts()).add(passed)
        return counts_by_trial


def _list_candidates(
    groups: Sequence[EditIndexes], posterior: Posterior, history: Mapping[EditIndexes, PassCounts]
) -> list[Candidate]:
    """Return the hypotheses of one level that are worth confirming, the preferred one last."""
    if len(groups) == 1:
        return [Candidate((groups[0],))]
    best, probability = posterior.get_best_hypothesis()
    if not best.edits:
        return []
    if len(best.edits) > 1 and probability >= MIN_PAIR_POSTERIOR:
        return [Candidate(tuple(groups[index] for index in sorted(best.edits)), best.requires_all_reverted)]
    first, second, *_ = posterior.rank_single_edits()
    candidates = [Candidate((groups[first],))]
    resolved = [reverted for reverted, counts in history.items() if counts.valid]
    if len(resolved) < len(history) and all(
        (groups[first] <= edits) == (groups[second] <= edits) for edits in resolved
    ):
        candidates.insert(0, Candidate(tuple(groups[index] for index in sorted((first, second)))))
    return candidates


def _is_restored(base: PassCounts, before: PassCounts, after: PassCounts) -> bool:
    """Return whether `after` is significantly above `before`, and more than halfway from it to `base`.

    Significance alone is insufficient, because any edit flips a few borderline outputs.
    """
    return after.rate > (base.rate + before.rate) / 2 and compute_fisher_p_value(after, before) <= ALPHA
