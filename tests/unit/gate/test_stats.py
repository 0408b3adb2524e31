"""Known values and properties of the statistical tests, and the bound on their total alpha."""

import math
import statistics
from dataclasses import replace
from functools import reduce
from itertools import product
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalharness.gate.alpha import TestUnit as Unit
from evalharness.gate.alpha import allocate_alpha
from evalharness.gate.references.live_base import plan_case_screening
from evalharness.gate.simulation import build_random_executor
from evalharness.gate.stats.e_values import SuiteEValue, compute_case_e_value
from evalharness.gate.stats.effects import compute_t_test_p_value, is_clearly_lower
from evalharness.gate.stats.permutation import (
    compute_fisher_p_value,
    compute_p_value,
    draw_failure,
    flip_sign,
    shuffle_attempts,
)
from evalharness.model import (
    Moments,
    PassCounts,
)
from evalharness.model.evidence import ReferenceKind
from tests.support.scripted import (
    build_case,
    build_plan,
    run_scheduler,
)

RATES = st.floats(0, 1)


def generate_counts(max_valid):
    return st.integers(0, max_valid).flatmap(lambda valid: st.builds(PassCounts, st.integers(0, valid), st.just(valid)))


def compute_probability(rate, counts):
    return math.comb(counts.valid, counts.passed) * rate**counts.passed * (1 - rate) ** counts.failed


def test_known_values():
    assert PassCounts(3, 3).interval == pytest.approx((0.4385, 1), abs=1e-4)
    assert PassCounts(8, 10).interval == pytest.approx((0.4902, 0.9433), abs=1e-4)
    assert compute_fisher_p_value(PassCounts(3, 4), PassCounts(1, 4)) == pytest.approx(17 / 70)
    assert not is_clearly_lower(PassCounts(3, 3), PassCounts(0, 3), 0.2)
    assert is_clearly_lower(PassCounts(5, 5), PassCounts(0, 5), 0.2)


@pytest.mark.parametrize(("degrees", "t"), [(1, 12.706), (2, 4.303), (4, 2.776), (5, 2.571), (30, 2.042)])
def test_the_t_test_at_its_tabulated_critical_values(degrees, t):
    difference = t * math.sqrt(1 + 1 / (degrees + 1))
    assert compute_t_test_p_value(Moments(1, 0), Moments(degrees + 1, difference, degrees)) == pytest.approx(
        0.05, abs=1e-4
    )


@given(generate_counts(40), st.floats(0.01, 0.99))
def test_the_p_value_equals_the_binomial_tail(counts, failure_rate):
    p_value = compute_p_value(draw_failure(index < counts.failed, failure_rate) for index in range(counts.valid))
    tail = sum(
        compute_probability(1 - failure_rate, PassCounts(passed, counts.valid)) for passed in range(counts.passed + 1)
    )
    excess = counts.failed - failure_rate * counts.valid
    if abs(excess) > 1e-9:  # otherwise rounding decides which applies
        assert p_value == pytest.approx(tail if excess > 0 else 1)


def test_the_p_value_equals_fishers_exact_test():
    all_counts = [PassCounts(passed, valid) for valid in (0, 1, 3, 5, 10, 20, 30) for passed in range(valid + 1)]
    for reference, current in product(all_counts, repeat=2):
        pooled = reference.merge(current)
        tail_count = sum(
            math.comb(pooled.passed, passed) * math.comb(pooled.failed, current.valid - passed)
            for passed in range(current.passed + 1)
        )
        is_lower = current.passed * reference.valid < reference.passed * current.valid
        expected = tail_count / math.comb(pooled.valid, current.valid) if is_lower else 1
        assert compute_p_value([shuffle_attempts(reference, current)]) == pytest.approx(expected), (reference, current)


@given(st.lists(st.integers(-4, 4), max_size=8))
def test_the_p_value_equals_the_sign_flip_test(differences):
    sums = list(map(sum, product(*((value, -value) for value in differences))))
    tail = statistics.fmean(total <= sum(differences) for total in sums)
    assert compute_p_value(map(flip_sign, differences)) == pytest.approx(tail if sum(differences) < 0 else 1)


@given(generate_counts(500))
def test_an_interval_contains_its_rate(counts):
    low, high = counts.interval
    assert 0 <= low <= counts.rate <= high <= 1


@given(st.lists(st.floats(-1e6, 1e6), min_size=1, max_size=20))
def test_merged_moments_equal_those_of_all_values(values):
    moments = reduce(Moments.merge, (Moments(1, value) for value in values), Moments())
    expected = (len(values), statistics.mean(values), statistics.pvariance(values) * len(values))
    assert moments == pytest.approx(expected, abs=1e-3)


@given(RATES, RATES, generate_counts(30), generate_counts(3), st.integers(1, 6))
def test_the_expected_case_e_value_is_at_most_1_unless_head_is_worse(rate, other_rate, history, screening, pair_count):
    base_rate, head_rate = sorted([rate, other_rate])
    mean = 0
    for base, head in product([PassCounts(passed, pair_count) for passed in range(pair_count + 1)], repeat=2):
        probability = compute_probability(base_rate, base) * compute_probability(head_rate, head)
        mean += probability * compute_case_e_value(history, screening, base, head)
    assert mean <= 1 + 1e-9


@given(RATES, RATES, generate_counts(30), generate_counts(20), generate_counts(20))
def test_the_expected_suite_e_value_is_at_most_1_unless_head_is_worse(rate, other_rate, history, base, head):
    rates = sorted([rate, other_rate])
    mean = 0
    for passes in product([True, False], repeat=2):
        e_value = SuiteEValue()
        e_value.add_pair("a", history, base, head, passes)
        mean += e_value.value * math.prod(map(compute_probability, rates, map(PassCounts().add, passes)))
    assert mean <= 1 + 1e-9


@given(st.lists(st.tuples(RATES, RATES), min_size=1, max_size=12), st.none() | st.integers(36, 300), st.floats(0, 0.5))
def test_the_sequential_tests_stay_within_max_calls_and_false_alarm(rates, max_calls, discard_rate):
    base, head = ({str(index): rate for index, rate in enumerate(column)} for column in zip(*rates, strict=True))
    plan, rng = build_plan(list(map(build_case, base)), max_calls=max_calls), Random(0)
    run = run_scheduler(plan, build_random_executor(base, head, rng, discard_rate), rng)
    assert run.sampler.call_count <= plan_case_screening(plan).max_calls <= (max_calls or math.inf)
    assert run.total_alpha <= 0.01 + 1e-12


@given(
    false_alarm=st.floats(1e-4, 0.5),
    reference=st.sampled_from([ReferenceKind.LIVE_BASE, ReferenceKind.BASELINE, ReferenceKind.STORED_RUN]),
    shards=st.lists(st.tuples(st.integers(0, 40), st.integers(0, 10)), min_size=1, max_size=6),
    has_cases=st.booleans(),
    dataset_count=st.integers(0, 5),
    budgets=st.dictionaries(st.sampled_from(["tokens", "cost", "latency"]), st.just(2.0)),
)
def test_alpha_sums_to_at_most_false_alarm(false_alarm, reference, shards, has_cases, dataset_count, budgets):
    """Each item of `shards` is one shard's number of judged cases and of other cases."""
    plan = build_plan(false_alarm=false_alarm, budgets=budgets)
    plan = replace(plan, shard_count=len(shards), lane_has_cases=has_cases, lane_dataset_count=dataset_count)
    total = 0.0
    dataset_alphas = set()
    for judged_count, other_count in shards:
        cases = [build_case(is_judged=True)] * judged_count + [build_case()] * other_count
        alpha = allocate_alpha(plan, reference, cases if has_cases else ())
        assert min(alpha.values()) >= 0
        total += has_cases * (alpha[Unit.CASES] + alpha[Unit.SUITE] + alpha[Unit.JUDGED_CASES])
        total += len(budgets) * alpha[Unit.BUDGET]
        dataset_alphas.add(alpha[Unit.DATASET])
    (dataset_alpha,) = dataset_alphas  # a dataset is tested once, so all shards must agree on its alpha
    assert total + dataset_count * dataset_alpha <= false_alarm * (1 + 1e-12)
