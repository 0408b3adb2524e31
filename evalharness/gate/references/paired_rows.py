"""Sampling a dataset's rows on both variants, until `decide_run` has enough of them.

A decrease is only ever tested on live pairs of all the rows in a prefix of the sampling order. Stored results and
the stopping rules can lead to a pass, or to more pairs, and so they do not bear on the false positive bound.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

from evalharness.gate.datasets import compare_rows, compute_row_p_values, has_fractional_scores
from evalharness.gate.judge_verdicts import is_failed_by_judge
from evalharness.gate.plan import StoredResult
from evalharness.gate.policy import ALPHA, DATASET, STOPPING
from evalharness.gate.references.early_stopping import (
    is_margin_excluded,
    list_sample_sizes,
    list_undecided_groups,
    order_rows,
)
from evalharness.gate.sampler import Pair, Sampler
from evalharness.gate.stats.permutation import compute_p_value, flip_sign
from evalharness.model import Observation, Outcome, Phase, count_passes
from evalharness.model.evidence import DatasetEvidence, Finding, ReferenceKind, Row

UNINFORMATIVE_OUTCOMES = (Outcome.DISCARDED, Outcome.CACHE_HIT)


class SampledRows(NamedTuple):
    rows: Mapping[str, Row]  # by id; without those that a stopping rule skipped
    first_attempts: Mapping[str, Observation]  # on head
    alpha: float | None  # of the stage at which sampling ended; None if it ended with no test


def is_informative(pair: Pair) -> bool:
    """An error on one variant alone is its failure."""
    if pair.base.outcome in UNINFORMATIVE_OUTCOMES or pair.head.outcome in UNINFORMATIVE_OUTCOMES:
        return False
    return pair.base.outcome.is_valid or pair.head.outcome.is_valid


def count_validation_rows(row_count: int) -> int:
    count = round(STOPPING.validation_fraction * row_count)
    return min(STOPPING.max_validation_rows, max(STOPPING.min_validation_rows, count))


class RowSampler:
    """Samples one dataset. `dataset.alpha` is its whole alpha, which this divides among the stages."""

    def __init__(
        self, dataset: DatasetEvidence, rows: Mapping[str, Row], stored: Mapping[str, StoredResult], sampler: Sampler
    ) -> None:
        self._dataset = dataset
        self._definitions = rows
        self._sampler = sampler
        # A shard cannot see the whole dataset, and a lucky sample must not clear a confirmed regression.
        self._can_pass_early = not (dataset.is_partial or dataset.comparison.was_confirmed)
        self._stored = dict(stored) if self._can_pass_early and dataset.margin else {}
        self._rows: dict[str, Row] = {}
        self._pairs: dict[str, list[Pair]] = {}  # the informative ones
        self._first_attempts: dict[str, Observation] = {}

    def sample_rows(self, seed: str) -> SampledRows:
        """A row whose contract was edited gets one pair, and is not compared."""
        compared = {key: row for key, row in self._definitions.items() if not row.is_contract_edited}
        alpha = self._sample_compared_rows(order_rows(compared, seed))
        self._sample_pairs([key for key in self._definitions if key not in compared])
        return SampledRows(self._rows, self._first_attempts, alpha)

    def _sample_compared_rows(self, order: Sequence[str]) -> float | None:
        dataset = self._dataset
        assert dataset.alpha is not None
        sizes = list_sample_sizes(len(order), 0 if dataset.is_partial else dataset.margin)
        group_sizes = Counter(group for key in order if (group := self._definitions[key].group) is not None)
        interim_alpha = dataset.alpha * ALPHA.interim_stages / max(1, len(sizes) - 1)
        self._validate_stored_results(order[: sizes[0]])

        undecided_groups: set[str] | None = None  # None until the margin is excluded for the whole dataset
        for size in sizes:
            is_last = size == len(order)
            prefix = order[:size]
            self._screen(
                key for key in prefix if undecided_groups is None or self._definitions[key].group in undecided_groups
            )
            is_live_prefix = not self._stored and len(self._rows) == size
            if is_last and is_live_prefix:
                break
            finding = self._test_rows(STOPPING.live_screening_p if is_last else interim_alpha)
            if not is_live_prefix and (finding is Finding.DECREASE or (is_last and finding is Finding.UNRESOLVED)):
                self._discard_stored_results()
                self._screen(prefix)
                undecided_groups = None
                if is_last:
                    break
                finding = self._test_rows(interim_alpha)
            if finding is Finding.DECREASE:
                return interim_alpha
            if is_last:
                return None

            rows = list(self._rows.values())
            if finding is not Finding.NO_DECREASE or not self._can_pass_early:
                undecided_groups = None
            elif undecided_groups is not None or is_margin_excluded(rows, len(order), dataset.margin):
                undecided_groups = list_undecided_groups(rows, group_sizes)
                if not undecided_groups:
                    return None
        return self._confirm_decrease(dataset.alpha)

    def _test_rows(self, alpha: float) -> Finding:
        """Return DECREASE or UNRESOLVED as `decide_run` would, and NO_DECREASE if it would pass the rows so far."""
        comparison, _ = compare_rows(replace(self._dataset, alpha=alpha), list(self._rows.values()))
        if comparison.finding in (Finding.DECREASE, Finding.UNRESOLVED):
            return comparison.finding
        return Finding.NO_DECREASE if comparison.is_complete else Finding.NOT_TESTED

    def _screen(self, row_ids: Iterable[str]) -> None:
        """Run each of `row_ids` that has not run: on head alone if it has a stored result, and otherwise in a pair."""
        pending_ids = [key for key in row_ids if key not in self._rows]
        on_head = self._sampler.sample_head({key: 1 for key in pending_ids if key in self._stored})
        for key, observations in on_head.items():
            if head := next((item for item in observations if item.outcome.is_valid), None):
                self._first_attempts[key] = head
                self._rows[key] = _compare_with_stored(self._definitions[key], head, self._stored[key])
        self._sample_pairs([key for key in pending_ids if key not in self._rows])

        rows = list(self._rows.values()) if self._stored else []
        if any(row.is_base_stored and row.base_score is None for row in rows) and has_fractional_scores(rows):
            screened_ids = list(self._rows)
            self._discard_stored_results()  # they have no scores
            self._screen(screened_ids)

    def _sample_pairs(self, row_ids: Sequence[str]) -> None:
        """Make one pair for each row, and a second if the first was uninformative."""
        pending_ids = row_ids
        for _ in range(2):
            for pair in self._sampler.sample_pairs(pending_ids, Phase.SCREEN):
                if pair.head.outcome is Outcome.CACHE_HIT:  # a copy of the attempt against its stored result
                    pair = pair._replace(head=self._first_attempts.get(pair.case_id, pair.head))
                if is_informative(pair):
                    self._pairs[pair.case_id] = [pair]
                    self._first_attempts[pair.case_id] = pair.head
            pending_ids = [key for key in pending_ids if key not in self._pairs]
        for key in row_ids:
            self._rows[key] = _compare_pairs(self._definitions[key], self._pairs.get(key, ()))

    def _validate_stored_results(self, first_ids: Sequence[str]) -> None:
        """Run some rows on base, and discard all stored results if those differ from theirs in either direction."""
        stored_ids = [key for key in first_ids if key in self._stored]
        row_ids = self._sampler.rng.sample(
            stored_ids, min(len(stored_ids), count_validation_rows(len(self._definitions)))
        )
        self._sample_pairs(row_ids)

        differences = []
        for key in row_ids:
            if key in self._pairs:
                base, stored = self._pairs[key][0].base, self._stored[key]
                differences.append(base.passed - stored.rate if stored.score is None else base.score - stored.score)
        steps = [round(DATASET.difference_steps * difference) for difference in differences]
        p_value = min(compute_p_value(flip_sign(sign * step) for step in steps) for sign in (1, -1))
        if not differences or p_value <= STOPPING.validation_p:
            self._discard_stored_results()

    def _discard_stored_results(self) -> None:
        self._stored = {}
        self._rows = {key: row for key, row in self._rows.items() if not row.is_base_stored}

    def _confirm_decrease(self, alpha: float) -> float:
        """Repeat rows, if that could confirm or clear a decrease. Return the alpha of the last stage."""
        screening_alpha = alpha * ALPHA.screening_stage
        p_value = compute_row_p_values(list(self._rows.values()), ReferenceKind.LIVE_BASE).minimum
        if self._can_pass_early and not screening_alpha < p_value <= DATASET.screening_p:
            return screening_alpha

        # The selection treats both variants alike, so each row's difference stays symmetric if neither is worse.
        first_pairs = [pairs[0] for pairs in self._pairs.values()]
        selected = [pair for pair in first_pairs if not pair.base.score == pair.head.score == 1]
        row_ids = [pair.case_id for pair in sorted(selected, key=lambda pair: pair.base.score == pair.head.score)]
        probe_ids, other_ids = row_ids[: DATASET.variation_probe_rows], row_ids[DATASET.variation_probe_rows :]
        self._repeat_rows(probe_ids)
        if not all(map(self._is_deterministic, probe_ids)):
            # One equal repeat does not show that a row is deterministic, once other rows are known to vary.
            self._repeat_rows(other_ids + row_ids * (DATASET.confirmation_attempts - 1))
            for key in row_ids:
                self._rows[key] = _compare_pairs(self._definitions[key], self._pairs[key], is_selected=True)
        return DATASET.screening_p if self._dataset.comparison.was_confirmed else alpha * ALPHA.confirmation_stage

    def _repeat_rows(self, row_ids: Sequence[str]) -> None:
        for pair in filter(is_informative, self._sampler.sample_pairs(row_ids, Phase.CONFIRM)):
            self._pairs[pair.case_id].append(pair)

    def _is_deterministic(self, row_id: str) -> bool:
        """Return whether the row was repeated, and each variant gave the same output and outcome again."""
        pairs = self._pairs[row_id]
        return len(pairs) > 1 and len({tuple((item.output_hash, item.outcome) for item in pair) for pair in pairs}) == 1


def _compare_pairs(row: Row, pairs: Sequence[Pair], *, is_selected: bool = False) -> Row:
    if not pairs:
        return row._replace(is_complete=False, is_contract_edited=False)
    base, head = pairs[0]
    rate_change = difference = float(head.passed - base.passed)
    score_difference = head.score - base.score
    if len(pairs) > 1:
        rate_change = count_passes(pair.head for pair in pairs).rate - count_passes(pair.base for pair in pairs).rate
        difference = fmean(pair.head.passed - pair.base.passed for pair in pairs)
        score_difference = fmean(pair.head.score - pair.base.score for pair in pairs)
    is_compared = not row.is_contract_edited
    return row._replace(
        base=float(base.passed) if is_compared else None,
        head=float(head.passed),
        base_score=base.score if is_compared else None,
        head_score=head.score,
        difference=round(DATASET.difference_steps * difference) if is_compared else None,
        score_difference=score_difference if is_compared else None,
        rate_change=rate_change,
        is_unconfirmed=is_selected and len(pairs) == 1,
        is_failed_by_judge=any(is_failed_by_judge(pair.head) for pair in pairs),
    )


def _compare_with_stored(row: Row, head: Observation, stored: StoredResult) -> Row:
    return row._replace(
        base=stored.rate,
        head=float(head.passed),
        base_score=stored.score,
        head_score=head.score,
        difference=round(DATASET.difference_steps * (head.passed - stored.rate)),
        score_difference=None if stored.score is None else head.score - stored.score,
        rate_change=head.passed - stored.rate,
        is_failed_by_judge=is_failed_by_judge(head),
        is_base_stored=True,
    )
