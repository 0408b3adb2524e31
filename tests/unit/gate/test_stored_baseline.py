"""The rules for baselines, quarantine, shifts and stored runs, one for each row."""

import math

import pytest

from evalharness.gate.alpha import TestUnit as Unit
from evalharness.gate.alpha import allocate_alpha
from evalharness.gate.quarantine import update_quarantine
from evalharness.gate.references import baseline_tests
from evalharness.gate.references.baseline_tests import ScreenedCase
from evalharness.gate.references.stored_run import StoredCase
from evalharness.gate.shifts import find_shifts
from evalharness.model import (
    Counts,
    Moments,
    PassCounts,
    Phase,
)
from evalharness.model.evidence import Finding, Quarantine, ReferenceKind
from tests.support.scripted import (
    build_case,
    build_plan,
    build_sampler,
    compare_stored_cases,
    get_code,
)

ALL_PASS = PassCounts(20, 20)


def build_script(passed, failed):
    """Return a script of confirmation attempts. Any further attempts are discarded."""
    return f"p {'p' * passed}{'f' * failed}|l"


def allocate_baseline_alpha(cases, **settings):
    plans = [build_case(case.id, is_judged=case.is_judged) for case in cases]
    return allocate_alpha(build_plan(**settings), ReferenceKind.BASELINE, plans)


def compare_cases(cases, sampler, *, test_increase=False, false_alarm=0.01, min_effect=0.2):
    """Return the findings by case id."""
    allocation = allocate_baseline_alpha(cases, false_alarm=false_alarm)
    comparisons = baseline_tests.compare_cases(cases, allocation, min_effect, sampler, test_increase=test_increase)
    assert not any(map(get_code, comparisons.values()))
    return {case_id: comparison.finding for case_id, comparison in comparisons.items()}


@pytest.mark.parametrize(
    ("baseline", "screening", "was_confirmed", "script", "finding", "calls"),
    [
        (ALL_PASS, PassCounts(5, 5), False, "p f", Finding.NO_DECREASE, 0),
        (ALL_PASS, PassCounts(4, 5), False, "p p", Finding.NO_DECREASE, 30),
        (PassCounts(16, 20), PassCounts(4, 5), False, "p f", Finding.NO_DECREASE, 0),
        (PassCounts(8, 20), PassCounts(0, 1), False, "p f", Finding.DECREASE, 30),
        (PassCounts(7, 20), PassCounts(0, 1), False, "p f", Finding.NO_DECREASE, 0),
        (ALL_PASS, PassCounts(0, 5), False, build_script(21, 9), Finding.DECREASE, 30),  # p = 0.0057
        (ALL_PASS, PassCounts(0, 5), False, build_script(22, 8), Finding.NO_DECREASE, 30),  # p = 0.011
        (ALL_PASS, PassCounts(0, 5), False, build_script(23, 0), Finding.NO_DECREASE, 37),
        (ALL_PASS, PassCounts(0, 5), False, build_script(22, 0), Finding.UNRESOLVED, 38),
        (ALL_PASS, PassCounts(5, 5), True, build_script(22, 0), Finding.DECREASE, 38),
        (ALL_PASS, PassCounts(5, 5), True, build_script(26, 4), Finding.DECREASE, 30),
        (ALL_PASS, PassCounts(5, 5), True, build_script(27, 3), Finding.NO_DECREASE, 30),
        (PassCounts(10, 20), PassCounts(5, 5), False, "p p", Finding.INCREASE, 30),
        (PassCounts(10, 20), PassCounts(5, 5), False, "p pf", Finding.NO_DECREASE, 30),
        (PassCounts(10, 20), PassCounts(5, 5), True, "p p", Finding.NO_DECREASE, 30),
        (PassCounts(10, 20), PassCounts(4, 5), False, "p p", Finding.NO_DECREASE, 0),
        (PassCounts(10, 20), PassCounts(), False, "p p", Finding.NO_DECREASE, 0),
        (PassCounts(19, 20), PassCounts(5, 5), False, "p p", Finding.NO_DECREASE, 0),
    ],
)
def test_one_case_against_its_baseline(baseline, screening, was_confirmed, script, finding, calls):
    sampler = build_sampler({"a": script})
    findings = compare_cases([ScreenedCase("a", baseline, screening, was_confirmed)], sampler, test_increase=True)
    assert (findings, sampler.call_count) == ({"a": finding}, calls)


@pytest.mark.parametrize(
    ("other_count", "settings", "finding"),
    [
        (1, {}, Finding.NO_DECREASE),
        (1, {"false_alarm": 0.02}, Finding.DECREASE),
        (0, {"min_effect": 0.31}, Finding.NO_DECREASE),
        (0, {"min_effect": 0.3}, Finding.DECREASE),
    ],
)
def test_alpha_is_divided_among_the_cases_and_min_effect_applies(other_count, settings, finding):
    cases = [
        ScreenedCase("a", ALL_PASS, PassCounts(0, 5)),
        *[ScreenedCase("b", ALL_PASS, PassCounts(5, 5))] * other_count,
    ]
    assert compare_cases(cases, build_sampler({"a": build_script(21, 9)}), **settings)["a"] is finding


@pytest.mark.parametrize(
    ("case_count", "is_judged", "failed", "finding"),
    [(1, False, 8, Finding.NO_DECREASE), (20, False, 13, Finding.DECREASE), (20, True, 13, Finding.NO_DECREASE)],
)
def test_the_alpha_of_a_case_excludes_that_of_the_other_tests(case_count, is_judged, failed, finding):
    """With 20 cases alpha is 0.00035, or 0.00005 if all are judged, and 13 failures have p = 0.00034."""
    stable = [
        ScreenedCase(str(index), ALL_PASS, PassCounts(5, 5), is_judged=is_judged) for index in range(1, case_count)
    ]
    sampler = build_sampler({"a": build_script(30 - failed, failed)})
    cases = [ScreenedCase("a", ALL_PASS, PassCounts(0, 5), is_judged=is_judged), *stable]
    assert compare_cases(cases, sampler)["a"] is finding
    assert {observation.spec.phase for observation in sampler.list_observations()} == {Phase.CONFIRM}


def test_the_worst_case_is_retested_first_and_no_case_partially():
    cases = [ScreenedCase("a", ALL_PASS, PassCounts(3, 5)), ScreenedCase("b", PassCounts(16, 20), PassCounts(0, 5))]
    sampler = build_sampler({"a": "p f", "b": "p f"}, max_calls=59)
    assert compare_cases(cases, sampler) == {"a": Finding.UNRESOLVED, "b": Finding.DECREASE}
    assert sampler.call_count == 30


@pytest.mark.parametrize(
    ("scripts", "screening", "was_confirmed", "finding"),
    [
        ([build_script(6, 4)] * 2, PassCounts(3, 5), False, Finding.DECREASE),
        ([build_script(7, 3), build_script(8, 2)], PassCounts(3, 5), False, Finding.NO_DECREASE),
        ([build_script(8, 2)] * 4, PassCounts(3, 5), False, Finding.DECREASE),
        ([build_script(8, 2)] * 3, PassCounts(3, 5), False, Finding.NO_DECREASE),  # a score of 3.085, and it takes 3.09
        (
            [build_script(8, 2), build_script(8, 2), build_script(9, 1), build_script(9, 1)],
            PassCounts(5, 5),
            True,
            Finding.DECREASE,
        ),
        (
            [build_script(10, 0), build_script(0, 10)],
            PassCounts(3, 5),
            False,
            Finding.NO_DECREASE,
        ),  # the decrease is in one case
        ([build_script(0, 10), build_script(10, 0)], PassCounts(3, 5), False, Finding.NO_DECREASE),
        ([build_script(0, 10)] * 2, PassCounts(5, 5), False, Finding.NO_DECREASE),
        ([build_script(7, 0)] * 2, PassCounts(3, 5), False, Finding.UNRESOLVED),
        ([build_script(7, 0)] * 2, PassCounts(5, 5), True, Finding.DECREASE),
        ([build_script(8, 0)] * 2, PassCounts(5, 5), True, Finding.NO_DECREASE),
        ([build_script(0, 0)], PassCounts(0, 5), True, Finding.NO_DECREASE),
    ],
)
def test_the_suite_against_its_baselines(scripts, screening, was_confirmed, finding):
    by_id = {str(index): script for index, script in enumerate(scripts)}
    cases = [ScreenedCase(case_id, ALL_PASS, screening) for case_id in by_id]
    alpha = allocate_baseline_alpha(cases)[Unit.SUITE]
    comparison, _ = baseline_tests.compare_suite(cases, alpha, build_sampler(by_id), was_confirmed=was_confirmed)
    assert comparison.finding is finding


def test_the_suite_p_value_of_known_counts():
    # All 6 failures of the first case are among its 10 current attempts. The other cases have nothing to compare.
    counts = [
        (PassCounts(10, 10), PassCounts(4, 10)),
        (PassCounts(), PassCounts(0, 1)),
        (PassCounts(1, 1), PassCounts()),
    ]
    assert baseline_tests.compute_suite_p_value(counts) == pytest.approx(math.comb(10, 6) / math.comb(20, 6))
    assert baseline_tests.compute_suite_p_value([(PassCounts(5, 5), PassCounts(5, 5))]) == 1


@pytest.mark.parametrize(
    ("streak", "head", "new_streak"),
    [
        (5, PassCounts(2, 3), 0),
        (5, PassCounts(3, 3), 8),
        (-5, PassCounts(3, 3), 3),
        (5, PassCounts(0, 3), -3),
        (-5, PassCounts(0, 3), -8),
        (16, PassCounts(3, 3), 19),
        (17, PassCounts(3, 3), None),
        (-17, PassCounts(0, 3), None),
    ],
)
def test_a_case_leaves_quarantine_after_20_equal_outcomes(streak, head, new_streak):
    previous = Quarantine("then", 4, 6, {"empty": 2}, streak)
    updated = update_quarantine(previous, Counts(*head, failure_types={"empty": 1}), "today", is_flaky=head.is_mixed)
    expected = Quarantine("then", 4 + head.passed, 9, {"empty": 3}, new_streak)
    assert updated == (None if new_streak is None else expected)


def test_a_case_enters_quarantine_when_its_attempts_disagree():
    assert update_quarantine(None, Counts(2, 3), "today", is_flaky=True) == Quarantine("today", 2, 3, {}, 0)


@pytest.mark.parametrize(
    ("before", "after", "status"),
    [
        ((5, 5), (0, 5), "regression"),
        ((0, 5), (5, 5), "improved"),
        ((3, 3), (0, 3), "suspect"),
        ((3, 3), (3, 3), "pass"),
        ((0, 3), (0, 3), "failing"),
        ((4, 4), (3, 4), "quarantined"),
        ((5, 5), (4, 5), "quarantined"),
        ((4, 5), (5, 5), "quarantined"),
        ((100, 100), (80, 100), "regression"),
        ((100, 100), (81, 100), "quarantined"),
    ],
)
def test_two_stored_runs(before, after, status):
    assert compare_stored_cases(StoredCase(Counts(*before)), StoredCase(Counts(*after))).status == status


def build_values(size, mean, squares=0.0):
    return Counts(size, size, values={"p": Moments(size, mean, squares)})


def build_failures(**failure_types):
    return Counts(0, sum(failure_types.values()), failure_types=failure_types)


@pytest.mark.parametrize(
    ("reference", "head", "case_count", "shift"),
    [
        (build_values(3, 1.0), build_values(3, 1.5), 1, "p moved from 1 to 1.5 (+0.5)"),
        (build_values(2, 1.0), build_values(3, 1.5), 1, None),
        (build_values(3, 1.0), build_values(3, 1.00001), 1, None),
        (build_values(3, 0.0, 2), build_values(3, 4.0, 2), 1, "p moved from 0 to 4 (+4)"),  # p = 0.008
        (build_values(3, 0.0, 2), build_values(3, 4.0, 2), 2, None),
        (build_values(3, 0.0, 2), build_values(3, 3.7, 2), 1, None),  # p = 0.0106
        (build_failures(cut_off=4), build_failures(empty=4), 1, "failures were 4 cut off, and are now 4 empty"),
        (build_failures(cut_off=4), build_failures(empty=4), 2, None),
        (build_failures(cut_off=3), build_failures(empty=3), 1, None),
        (build_failures(cut_off=2), build_failures(empty=40), 1, None),
        (
            build_failures(cut_off=3),
            build_failures(cut_off=1, empty=40),
            1,
            "failures were 3 cut off, and are now 40 empty, 1 cut off",
        ),
    ],
)
def test_shifts(reference, head, case_count, shift):
    shifts = find_shifts(dict.fromkeys(map(str, range(case_count)), (reference, head)))
    assert shifts == ({"0": [shift]} if shift else {})
