"""Testing a dataset's rows together, since some always fail and any edit moves a few in each direction."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from evalharness.gate.judge_verdicts import compute_judge_error_p_value
from evalharness.gate.policy import ALPHA, DATASET, JUDGE
from evalharness.gate.stats.effects import compute_difference_interval, compute_mean_interval
from evalharness.gate.stats.permutation import (
    Stratum,
    bound_sign_flip_p_value,
    compute_p_value,
    flip_sign,
    shuffle_attempts,
)
from evalharness.model.diagnostics import Code, Diagnostic
from evalharness.model.evidence import Comparison, DatasetEvidence, Finding, ReferenceKind, Row
from evalharness.model.results import Confusion, GroupResult, LabelScore


class PValues(NamedTuple):
    """Each is divided by its fraction of alpha, so that all are compared with the dataset's one alpha."""

    overall: float
    by_group: Mapping[str, float]
    score: float = math.inf

    @property
    def minimum(self) -> float:
        return min([self.overall, self.score, *self.by_group.values()])


def compute_p_values(strata: Iterable[tuple[str | None, Stratum]]) -> PValues:
    """Test all rows and each group, so that an increase elsewhere cannot hide one group's decrease."""
    all_strata = []
    by_group = defaultdict(list)
    for group, stratum in strata:
        all_strata.append(stratum)
        if group is not None:
            by_group[group].append(stratum)
    tested = {
        name: rows for name, rows in by_group.items() if DATASET.min_tested_group_rows <= len(rows) < len(all_strata)
    }
    if not tested:
        return PValues(compute_p_value(all_strata), {})
    group_fraction = ALPHA.groups / len(tested)
    return PValues(
        compute_p_value(all_strata) / (1 - ALPHA.groups),
        {name: compute_p_value(rows) / group_fraction for name, rows in tested.items()},
    )


def compute_row_p_values(rows: Sequence[Row], reference: ReferenceKind, margin: float = 0.0) -> PValues:
    """Test the pass rates, and the mean score if it is fractional and decreased by `margin` or more."""
    if reference is ReferenceKind.BASELINE:
        rates = compute_p_values((row.group, shuffle_attempts(*row.retest)) for row in rows if row.retest)
    else:
        rates = compute_p_values((row.group, flip_sign(row.difference)) for row in rows if row.difference is not None)
    differences = [row.score_difference for row in rows if row.score_difference is not None]
    if not differences or not has_fractional_scores(rows):
        return rates
    rates_fraction = 1 - ALPHA.scores
    return PValues(
        rates.overall / rates_fraction,
        {name: p_value / rates_fraction for name, p_value in rates.by_group.items()},
        bound_sign_flip_p_value(differences) / ALPHA.scores if round(fmean(differences), 9) <= -margin else math.inf,
    )


def has_fractional_scores(rows: Iterable[Row]) -> bool:
    """Return whether any row's score says more than its pass rate."""
    return any(row.head_score not in (None, row.head) or row.base_score not in (None, row.base) for row in rows)


def list_rate_differences(rows: Iterable[Row]) -> list[float]:
    return [row.head - row.base for row in rows if row.base is not None and row.head is not None]


def list_score_differences(rows: Iterable[Row]) -> list[float]:
    return [row.head_score - row.base_score for row in rows if not (row.base_score is None or row.head_score is None)]


def get_direction(row: Row) -> int:
    """Return -1 if the row is broken, 1 if it is fixed, and otherwise 0."""
    if row.rate_change is None or abs(row.rate_change) < DATASET.large_change:
        return 0
    return 1 if row.rate_change > 0 else -1


def compute_interval(rows: Iterable[Row]) -> tuple[float, float] | None:
    differences = list_rate_differences(rows)
    return compute_difference_interval(differences) if differences else None


def compute_score_interval(rows: Sequence[Row]) -> tuple[float, float] | None:
    differences = list_score_differences(rows) if has_fractional_scores(rows) else []
    return compute_mean_interval(differences) if differences else None


def compute_mean_scores(rows: Sequence[Row]) -> tuple[float | None, float | None]:
    """Return base's and head's mean score, on the compared rows if there are any; None unless they are fractional."""
    if not has_fractional_scores(rows):
        return None, None
    compared = [row for row in rows if row.base_score is not None]
    base = compute_accuracy(row.base_score for row in compared)
    return base, compute_accuracy(row.head_score for row in compared or rows)


def describe_excluded_decrease(dataset: DatasetEvidence, rows: Sequence[Row]) -> Diagnostic | None:
    """Return what a pass rules out."""
    lower_bounds = [interval[0] for interval in (compute_interval(rows), compute_score_interval(rows)) if interval]
    if not lower_bounds:
        return None
    decrease = dataset.margin if dataset.skipped_row_count else max(0.0, -min(lower_bounds))
    if decrease >= DATASET.large_change:
        return Code.TOO_FEW_ROWS()
    # Unlike the interval, the stopping rule says nothing of inputs that the dataset lacks.
    scope = f" in its own {len(rows) + dataset.skipped_row_count:,} rows" if dataset.skipped_row_count else ""
    return Code.DECREASE_EXCLUDED(points=math.ceil(round(1000 * decrease, 6)) / 10, scope=scope)


def compare_rows(dataset: DatasetEvidence, rows: Sequence[Row], error: str = "") -> tuple[Comparison, set[str]]:
    """Return the dataset's comparison, and the groups with a confirmed decrease. `error` is why rows are unmeasured.

    These rules are the same for every command and every reference.
    """
    comparison = dataset.comparison
    if dataset.is_partial:
        return comparison, set()

    if dataset.alpha is not None:
        p_values = compute_row_p_values(rows, comparison.reference, dataset.margin)
        if p_values.minimum <= dataset.alpha:
            groups = {name for name, p_value in p_values.by_group.items() if p_value <= dataset.alpha}
            if p_values.score <= dataset.alpha < p_values.overall:
                base, head = compute_mean_scores(rows)
                diagnostic = Code.SCORE_DECREASED(base=base, head=head)
                return comparison._replace(finding=Finding.DECREASE, diagnostic=diagnostic), groups
            if _is_explained_by_judge_errors(rows, comparison.reference, dataset.alpha):
                return comparison._replace(finding=Finding.UNRESOLVED, diagnostic=Code.JUDGE_ERRORS_EXPLAIN()), groups
            return comparison._replace(finding=Finding.DECREASE, diagnostic=None), groups
    if comparison.finding is Finding.DECREASE:
        return comparison, set()

    if unmeasured := _find_unmeasured(rows, error):
        return comparison._replace(finding=Finding.NOT_TESTED, is_complete=False, diagnostic=unmeasured), set()
    if incomplete := _find_incomplete_confirmation(rows):
        return comparison._replace(finding=Finding.UNRESOLVED, is_complete=False, diagnostic=incomplete), set()
    if comparison.reference is not ReferenceKind.NONE and (suspicion := _find_suspicion(rows, dataset)):
        return comparison._replace(finding=Finding.UNRESOLVED, diagnostic=suspicion), set()
    interval = compute_interval(rows)
    if comparison.finding is not Finding.UNRESOLVED and interval and interval[0] > 0:
        return comparison._replace(finding=Finding.INCREASE), set()
    return comparison, set()


def group_rows(rows: Iterable[Row]) -> defaultdict[str, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        if row.group is not None:
            groups[row.group].append(row)
    return groups


def _count_broken(rows: Iterable[Row]) -> int:
    return sum(get_direction(row) < 0 for row in rows)


def _is_explained_by_judge_errors(rows: Sequence[Row], reference: ReferenceKind, alpha: float) -> bool:
    """A team may have kept only the rows that the judge passed. Those can only break, whatever the edit."""
    compared = [row for row in rows if row.base is not None]
    if (compute_accuracy(row.base for row in compared) or 0.0) < JUDGE.curated_accuracy:
        return False
    if compute_row_p_values([row for row in compared if not row.is_failed_by_judge], reference).minimum <= alpha:
        return False
    subsets = [compared, *group_rows(compared).values()]
    return all(
        compute_judge_error_p_value(_count_broken(subset), len(subset)) > alpha / len(subsets) for subset in subsets
    )


def _find_unmeasured(rows: Sequence[Row], error: str) -> Diagnostic | None:
    count = sum(not row.is_complete for row in rows)
    if count > DATASET.max_unmeasured * len(rows):
        return Code.ROWS_UNMEASURED(count=count, row_count=len(rows), error=error or "no call was made")
    # Files are often sorted by label, so a short outage can take a whole group.
    for name, members in group_rows(rows if count else ()).items():
        count = sum(not row.is_complete for row in members)
        if count >= DATASET.min_collapsed_group_rows and 2 * count > len(members):
            return Code.GROUP_UNMEASURED(count=count, row_count=len(members), group=name)
    return None


def _find_suspicion(rows: Sequence[Row], dataset: DatasetEvidence) -> Diagnostic | None:
    """Return why a dataset without a confirmed decrease still cannot pass, if it cannot."""
    return (
        _find_collapse(rows)
        or _find_interval_below_zero(rows, dataset)
        or _find_failing_contract_edits(rows)
        or _find_failing_new_rows(rows, dataset.total_row_count)
    )


def _find_interval_below_zero(rows: Sequence[Row], dataset: DatasetEvidence) -> Diagnostic | None:
    """A score may decrease by less than the margin."""
    if dataset.comparison.reference is ReferenceKind.BASELINE:
        # Fresh attempts at every row, if there are any, are a larger sample than the one that selected the dataset.
        rows = [
            row._replace(head=row.retest[1].rate, base=row.retest[0].rate)
            if row.retest and row.base is not None
            else row
            for row in rows
        ]
    intervals = (("pass rate", compute_interval(rows), 0.0), ("score", compute_score_interval(rows), dataset.margin))
    for metric, interval, margin in intervals:
        if interval and interval[1] < 0 and interval[0] < -margin:
            return Code.INTERVAL_BELOW_ZERO(metric=metric, low=100 * interval[0], high=100 * interval[1])
    return None


def _find_incomplete_confirmation(rows: Sequence[Row]) -> Diagnostic | None:
    unconfirmed_count = sum(row.is_unconfirmed for row in rows)
    if not unconfirmed_count:
        return None
    selected_count = sum(row.difference is not None and not row.base_score == row.head_score == 1 for row in rows)
    if unconfirmed_count <= DATASET.max_unmeasured * selected_count:
        return None
    if compute_row_p_values(rows, ReferenceKind.LIVE_BASE).minimum > DATASET.screening_p:
        return None
    return Code.CONFIRMATION_INCOMPLETE(count=selected_count - unconfirmed_count, row_count=selected_count)


def _find_collapse(rows: Sequence[Row]) -> Diagnostic | None:
    """A few rows can never rule out chance, however large their decrease."""
    compared = [row for row in rows if row.rate_change is not None]
    for name, members in [(None, compared), *group_rows(compared).items()]:
        directions = list(map(get_direction, members))
        count = directions.count(-1)
        min_count = DATASET.min_collapsed_rows if name is None else DATASET.min_collapsed_group_rows
        if count < min_count or -sum(directions) < DATASET.large_change * len(members):
            continue
        if any(row.is_contract_edited for row in members):
            return Code.EDITED_CONTRACTS_FAIL(count=count)
        if name is None:
            return Code.DATASET_COLLAPSED(count=count, row_count=len(members))
        return Code.GROUP_COLLAPSED(count=count, row_count=len(members), group=name)
    return None


def _find_failing_contract_edits(rows: Sequence[Row]) -> Diagnostic | None:
    """A stricter contract may correctly fail more rows, so this is never a regression. But it may hide one."""
    edited = [row for row in rows if row.is_contract_edited]
    changes = [row.rate_change for row in edited if row.rate_change is not None]
    is_below_zero = changes and compute_difference_interval(changes)[1] < 0
    return Code.EDITED_CONTRACTS_FAIL(count=_count_broken(edited)) if is_below_zero else None


def _find_failing_new_rows(rows: Sequence[Row], total_row_count: int) -> Diagnostic | None:
    rates = [row.head for row in rows if (row.is_new or row.rate_change is None) and row.head is not None]
    are_many = len(rates) >= max(1, min(DATASET.min_failing_new_rows, total_row_count))
    return Code.NEW_ROWS_FAIL() if are_many and not any(rates) else None


def compute_accuracy(rates: Iterable[float | None]) -> float | None:
    known_rates = [rate for rate in rates if rate is not None]
    return fmean(known_rates) if known_rates else None


def compute_accuracies(rows: Sequence[Row]) -> tuple[float | None, float | None]:
    """Return base's and head's accuracy, on the compared rows if there are any."""
    compared = [row for row in rows if row.base is not None]
    return compute_accuracy(row.base for row in compared), compute_accuracy(row.head for row in compared or rows)


def summarize_groups(rows: Iterable[Row], decreased_groups: Collection[str]) -> list[GroupResult]:
    """Return each group's accuracies: confirmed decreases first, then in order of their difference."""
    groups = []
    for name, members in group_rows(row for row in rows if row.head is not None).items():
        base, head = compute_accuracies(members)
        groups.append(GroupResult(name, len(members), base, head or 0.0, name in decreased_groups))
    return sorted(groups, key=lambda group: (not group.is_decreased, group.head - (group.base or 0.0), group.name))


def count_confusions(rows: Iterable[Row]) -> list[Confusion]:
    counts = Counter(
        (row.label, row.predicted_label) for row in rows if row.label and row.predicted_label and row.head is not None
    )
    return [Confusion(expected, predicted, count) for (expected, predicted), count in counts.most_common()]


def score_labels(confusions: Sequence[Confusion]) -> list[LabelScore]:
    expected = Counter[str]()
    predicted = Counter[str]()
    correct = Counter[str]()
    for confusion in confusions:
        expected[confusion.expected] += confusion.rows
        predicted[confusion.predicted] += confusion.rows
        if confusion.expected == confusion.predicted:
            correct[confusion.expected] += confusion.rows
    scores = []
    for name in sorted(expected):
        precision = correct[name] / predicted[name] if predicted[name] else None
        f1 = 2 * correct[name] / (expected[name] + predicted[name])
        scores.append(LabelScore(name, expected[name], precision, correct[name] / expected[name], f1))
    return scores
