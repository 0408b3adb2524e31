"""The order in which a dataset's rows are sampled, and when a sample is enough for a pass."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from random import Random

from evalharness.gate.datasets import group_rows, has_fractional_scores, list_rate_differences, list_score_differences
from evalharness.gate.policy import DATASET, STOPPING
from evalharness.model.evidence import Row


def order_rows(rows: Mapping[str, Row], seed: str) -> list[str]:
    """Return the ids in random order, such that every prefix has each group in proportion to its size."""
    rng = Random(seed)
    ids_by_group = defaultdict(list)
    for row_id, row in rows.items():
        ids_by_group[row.group].append(row_id)
    positions = {}
    for row_ids in ids_by_group.values():
        rng.shuffle(row_ids)
        offset = rng.random()
        positions.update({row_id: (index + offset) / len(row_ids) for index, row_id in enumerate(row_ids)})
    return sorted(positions, key=positions.__getitem__)


def list_sample_sizes(row_count: int, margin: float) -> list[int]:
    """Return the numbers of rows after which the dataset is tested. The last is `row_count`."""
    sizes = []
    size = float(STOPPING.first_sample_rows)
    while margin and size < STOPPING.max_interim_fraction * row_count:
        sizes.append(round(size))
        size *= STOPPING.growth_factor
    return [*sizes, row_count]


def is_decrease_excluded(differences: Sequence[float], row_count: int, margin: float) -> bool:
    """Return whether `differences`, sampled from `row_count` rows, exclude a mean decrease of `margin`."""
    if not differences:
        return False
    sample_size = len(differences)
    mean_square = sum(difference**2 for difference in differences) / sample_size
    return sum(differences) / sample_size - _compute_error_bound(mean_square, sample_size, row_count, margin) > -margin


def _compute_error_bound(mean_square: float, sample_size: int, row_count: int, margin: float) -> float:
    """The variance is that of a decrease of `margin`, so that a small sample with no difference excludes nothing."""
    variance = max(mean_square, margin) - margin**2
    return STOPPING.standard_errors * math.sqrt(variance / sample_size * (1 - sample_size / row_count))


def is_margin_excluded(rows: Sequence[Row], row_count: int, margin: float) -> bool:
    """Return whether the sample `rows` excludes a decrease of `margin`, in the pass rate and in the mean score."""
    if has_fractional_scores(rows) and not is_decrease_excluded(list_score_differences(rows), row_count, margin):
        return False
    return is_decrease_excluded(list_rate_differences(rows), row_count, margin)


def list_undecided_groups(rows: Sequence[Row], group_sizes: Mapping[str, int]) -> set[str]:
    """Return the groups whose collapse the sample `rows` does not exclude."""
    sampled = group_rows(rows)
    return {
        name
        for name, size in group_sizes.items()
        if size >= DATASET.min_collapsed_group_rows
        and len(sampled[name]) < size
        and not is_decrease_excluded(list_rate_differences(sampled[name]), size, STOPPING.group_margin)
    }


def estimate_sample_size(row_count: int, group_count: int, margin: float, differing_fraction: float) -> int:
    """Return the rows that a neutral change needs, if it fixes or breaks `differing_fraction` of them."""
    for size in list_sample_sizes(row_count, margin)[:-1]:
        group_error = _compute_error_bound(differing_fraction, size, row_count, STOPPING.group_margin)
        # The sample's mean is itself up to a standard error below zero.
        noise = math.sqrt(differing_fraction / size * (1 - size / row_count))
        is_dataset_decided = noise + _compute_error_bound(differing_fraction, size, row_count, margin) < margin
        if is_dataset_decided and group_error * math.sqrt(group_count) < STOPPING.group_margin:
            return size
    return row_count
