"""Differences that fail no check: a numeric field's mean, or the mix of failure types."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import TypeAlias

from evalharness.gate.policy import ADVICE
from evalharness.gate.stats.effects import compute_t_test_p_value
from evalharness.gate.stats.permutation import compute_fisher_p_value
from evalharness.model import Counts, PassCounts
from evalharness.model.counts import format_failure_types

CountsByCase: TypeAlias = Mapping[str, tuple[Counts, Counts]]  # the reference's and head's


def find_shifts(counts: CountsByCase) -> dict[str, list[str]]:
    """Return the descriptions of the shifts, by case id."""
    shifts = defaultdict(list)
    for case_id, description in (*_find_value_shifts(counts), *_find_failure_type_shifts(counts)):
        shifts[case_id].append(description)
    return dict(shifts)


def _find_value_shifts(counts: CountsByCase) -> Iterator[tuple[str, str]]:
    fields = []
    for case_id, (reference, head) in counts.items():
        for name, new in head.values.items():
            old = reference.values.get(name)
            if old and min(old.size, new.size) >= ADVICE.shift_min_values:
                fields.append((case_id, name, old, new))
    for case_id, name, old, new in fields:
        is_equal = math.isclose(old.mean, new.mean, rel_tol=1e-4)
        if not is_equal and compute_t_test_p_value(old, new) <= ADVICE.value_shift_alpha / len(fields):
            yield case_id, f"{name} moved from {old.mean:.6g} to {new.mean:.6g} ({new.mean - old.mean:+.3g})"


def _find_failure_type_shifts(counts: CountsByCase) -> Iterator[tuple[str, str]]:
    candidates = []
    for case_id, (reference, head) in counts.items():
        failure_count = min(reference.valid - reference.passed, head.valid - head.passed)
        if failure_count >= ADVICE.shift_min_values and len({*reference.failure_types, *head.failure_types}) > 1:
            candidates.append((case_id, reference.failure_types, head.failure_types))
    for case_id, old, new in candidates:
        if _compute_mix_p_value(old, new) <= ADVICE.failure_type_shift_alpha / len(candidates):
            yield case_id, f"failures were {format_failure_types(old)}, and are now {format_failure_types(new)}"


def _compute_mix_p_value(old: Mapping[str, int], new: Mapping[str, int]) -> float:
    """Return the p-value that some failure type became a smaller fraction of the failures."""
    p_values = [
        compute_fisher_p_value(*(PassCounts(mix.get(name, 0), sum(mix.values())) for mix in (old, new)))
        for name in {*old, *new}
    ]
    return len(p_values) * min(p_values)
