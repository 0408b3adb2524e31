"""The sampling order, the stopping rule, and the bound on the p-value of real differences."""

from collections import Counter
from random import Random

from hypothesis import given
from hypothesis import strategies as st

from evalharness.gate.references.early_stopping import is_decrease_excluded, list_sample_sizes, order_rows
from evalharness.gate.stats.permutation import bound_sign_flip_p_value, compute_p_value, flip_sign
from evalharness.model.evidence import Row


@given(st.lists(st.integers(-20, 20), max_size=25))
def test_the_bound_is_never_below_the_exact_p_value(differences):
    assert bound_sign_flip_p_value(differences) >= compute_p_value(map(flip_sign, differences)) - 1e-9


@given(st.lists(st.integers(0, 4), min_size=1, max_size=120), st.text(max_size=4))
def test_every_prefix_has_each_group_in_proportion(groups, seed):
    rows = {str(index): Row("d", str(group)) for index, group in enumerate(groups)}
    order = order_rows(rows, seed)
    assert sorted(order) == sorted(rows) and order == order_rows(rows, seed)
    size = len(order) // 2
    counts = Counter(rows[key].group for key in order[:size])
    for group, total in Counter(map(str, groups)).items():
        assert abs(counts[group] - total * size / len(order)) <= 1 + 5 * total / len(order)


def test_a_decrease_of_the_margin_is_seldom_excluded_by_any_sample():
    rng = Random(0)
    differences = [-1.0] * 130 + [1.0] * 100 + [0.0] * 770
    excluded_count = 0
    for _ in range(400):
        rng.shuffle(differences)
        sizes = list_sample_sizes(1000, 0.03)[:-1]
        excluded_count += any(is_decrease_excluded(differences[:size], 1000, 0.03) for size in sizes)
    assert excluded_count <= 0.08 * 400


def test_a_small_sample_with_no_difference_excludes_nothing():
    assert [is_decrease_excluded([0.0] * size, 5000, 0.03) for size in (100, 200)] == [False, True]
