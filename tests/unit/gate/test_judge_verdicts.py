"""A judge's verdict on one output counts once, against live base, a stored baseline and a stored run."""

import pytest

from evalharness.gate.alpha import TestUnit as Unit
from evalharness.gate.decide import decide_run
from evalharness.gate.judge_verdicts import deduplicate_against
from evalharness.gate.references.stored_baseline import StoredBaseline
from evalharness.gate.references.stored_run import StoredCase
from evalharness.model import AttemptSpec, Counts, Grade, Observation, Outcome, PassCounts, aggregate_observations
from evalharness.model.diagnostics import Code
from evalharness.model.evidence import Command, Finding, Pairing
from tests.support.scripted import (
    ScriptedCheck,
    build_baseline_entry,
    build_case,
    build_plan,
    build_sampler,
    compare_stored_cases,
    get_code,
)

# A finding with the code of its diagnostic.
DECREASE = (Finding.DECREASE, None)
NO_DECREASE = (Finding.NO_DECREASE, None)
INCREASE = (Finding.INCREASE, None)
REPEATED = (Finding.UNRESOLVED, Code.JUDGE_VERDICT_REPEATS)


def expand_scripts(case_counts):
    """Return the scripts by case id, given the number of cases for each script."""
    return {f"{script} {index}": script for script, count in case_counts.items() for index in range(count)}


def check_judged_cases(case_counts):
    scripts = expand_scripts(case_counts)
    return ScriptedCheck(
        *((build_case(case_id, is_judged=True, history=PassCounts(9, 9)), scripts[case_id]) for case_id in scripts)
    )


@pytest.mark.parametrize(
    ("script", "status"),
    [
        ("p j", "suspect"),
        ("P j", "suspect"),
        ("p J", "suspect"),
        ("P J", "regression"),
        ("P JP", "regression"),
        ("P JJj", "regression"),
        ("P Jjj", "suspect"),
        ("p f", "regression"),
        ("p fp", "regression"),
        ("p fj", "regression"),
        ("p e", "regression"),
        ("j f", "failing"),
        ("j j", "failing"),
        ("p q", "pass"),
        ("j p", "pass"),
        ("J p", "pass"),
        ("J P", "improved"),
        ("f p", "improved"),
    ],
)
def test_one_judged_case(script, status):
    case = ScriptedCheck((build_case(is_judged=True), script)).get_case()
    assert case.status == status
    assert (get_code(case) is Code.JUDGE_VERDICT_REPEATS) == (status == "suspect")
    assert status != "suspect" or case.e_value < case.e_value_threshold


@pytest.mark.parametrize(("script", "max_calls"), [("p j", 20), ("j p", 4)])
def test_repeated_outputs_stop_the_sampling_early(script, max_calls):
    assert ScriptedCheck((build_case(is_judged=True), script)).call_count <= max_calls


def test_neither_history_nor_a_previous_run_makes_a_verdict_count_twice():
    assert ScriptedCheck((build_case(is_judged=True, was_confirmed=True), "p j")).get_case().status == "suspect"
    without_base_call = ScriptedCheck((build_case(is_judged=True, history=PassCounts(0, 30)), "j p"), max_calls=3)
    assert without_base_call.get_case().status == "pass"


@pytest.mark.parametrize(
    ("scripts", "is_decrease"),
    [
        ({"p j": 7, "p p": 13}, True),
        ({"p j": 6}, True),
        ({"p j": 2, "p p": 18}, False),
        ({"p j": 6, "j j": 6}, False),  # base fails half of the cases too
        ({"p j": 5, "j p": 2, "p p": 13}, False),  # the fixed case is not a suspect, but it counts
        ({"p j": 10, "j p": 1, "p p": 9}, True),
        ({"p j": 10, "j p": 10}, False),
        ({"p j": 7, "j j": 13}, True),
        ({"p j": 9, "p q": 11}, False),  # a judge's errors explain 9 failures in 20 rewordings
        ({"p j": 10, "p q": 10}, True),
        ({"p j": 2, "l|p j": 2, "p p": 13}, False),
    ],
)
def test_judged_cases_are_tested_together_in_both_directions(scripts, is_decrease):
    check = check_judged_cases(scripts)
    comparison = check.result.suite.comparison
    assert (comparison.finding is Finding.DECREASE) == is_decrease
    assert (get_code(comparison) is Code.JUDGED_CASES_DECREASED) == is_decrease
    assert check.get_case("p j 0").status == "suspect"


def test_the_counts_of_a_joint_decrease_are_from_one_pair_of_every_case():
    suite = check_judged_cases({"p j": 10, "j p": 1, "p p": 9}).result.suite
    assert (suite.base, suite.head) == (PassCounts(19, 20), PassCounts(10, 20))


def test_the_suite_counts_a_verdict_once_and_a_program_failure_every_time():
    suite = check_judged_cases({"p j": 1}).result.suite
    assert (suite.base, suite.head) == (PassCounts(5, 5), PassCounts(4, 5))
    assert check_judged_cases({"p f": 1}).result.suite.head.passed == 0
    assert check_judged_cases({"P J": 1}).result.suite.head.passed == 0


@pytest.mark.parametrize(
    ("judged_count", "other_count", "alpha"), [(20, 0, 0.008), (10, 10, 0.004), (6, 0, 0.008), (2, 1, 0)]
)
def test_the_joint_test_takes_its_alpha_from_false_alarm(judged_count, other_count, alpha):
    cases = [build_case(str(index), is_judged=index < judged_count) for index in range(judged_count + other_count)]
    run = ScriptedCheck(*((case, "p j") for case in cases)).scheduler_run
    assert run.scheduler.alpha[Unit.JUDGED_CASES] == pytest.approx(alpha)
    assert alpha + run.total_alpha == pytest.approx(0.01)


def run_nightly(case_counts, *, is_judged=True, was_confirmed=False):
    """Return the findings on the cases and on the suite. Each baseline is 20 attempts by base's script."""
    scripts = expand_scripts(case_counts)
    cases = []
    for case_id, script in scripts.items():
        entry = build_baseline_entry(20 if script[0] in "pP" else 0, is_decreased=was_confirmed)
        cases.append(build_case(case_id, Pairing.SAME, is_judged=is_judged, baseline_entry=entry))
    plan = build_plan(cases, command=Command.NIGHTLY, repeats=5)
    result = decide_run(StoredBaseline(plan, build_sampler(scripts), is_writable=True).collect_evidence())
    *findings, suite_finding = [
        (unit.comparison.finding, get_code(unit.comparison)) for unit in (*result.cases, result.suite)
    ]
    return findings, suite_finding


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("p j", REPEATED),
        ("p JJ|j", REPEATED),
        ("p JJJJJJJ|j", REPEATED),  # three outputs, which a baseline of one output must not outweigh
        ("P J", DECREASE),
        ("p f", DECREASE),
        ("p fp", DECREASE),
        ("P Jppppppppp", NO_DECREASE),
        ("j p", NO_DECREASE),
        ("J P", INCREASE),
    ],
)
def test_one_judged_case_against_its_baseline(script, expected):
    assert run_nightly({script: 1})[0] == [expected]


def test_a_confirmed_decrease_persists_while_its_output_repeats():
    assert run_nightly({"p j": 1}, was_confirmed=True)[0] == [DECREASE]


@pytest.mark.parametrize(
    ("scripts", "expected"),
    [
        ({"p j": 10, "p p": 10}, DECREASE),
        ({"p j": 9, "p p": 11}, REPEATED),
        ({"p j": 7, "j j": 13}, DECREASE),
        ({"p j": 10, "j p": 10}, REPEATED),
    ],
)
def test_judged_cases_are_tested_together_against_their_baselines(scripts, expected):
    findings, _ = run_nightly(scripts)
    assert (findings[0], findings[-1]) == (expected, NO_DECREASE)


@pytest.mark.parametrize(
    ("script", "is_judged", "expected"),
    [("p jpppp", False, DECREASE), ("P jPPPP", True, NO_DECREASE), ("P JPPPP", True, DECREASE)],
)
def test_the_suite_against_its_baselines(script, is_judged, expected):
    assert run_nightly({script: 4}, is_judged=is_judged) == ([NO_DECREASE] * 4, expected)


def build_failures(failure_type, copy_count, attempt_count=30):
    """Return failed attempts, of which `copy_count` have the same output and the others a distinct one."""
    hashes = ["copy"] * copy_count + list(map(str, range(attempt_count - copy_count)))
    grade = Grade(0.0, failure_type, "reason")
    return [Observation(AttemptSpec("a"), Outcome.FAIL, grade=grade, output_hash=output_hash) for output_hash in hashes]


def build_stored_case(observations):
    return StoredCase(aggregate_observations(observations), load_observations=lambda: observations)


@pytest.mark.parametrize(
    ("failure_type", "copy_count", "worse", "better"),
    [("judge", 30, "suspect", "pass"), ("judge", 1, "regression", "improved"), ("empty", 30, "regression", "improved")],
)
def test_two_stored_runs(failure_type, copy_count, worse, better):
    passing = StoredCase(Counts(30, 30))
    failing = build_stored_case(build_failures(failure_type, copy_count))
    assert compare_stored_cases(passing, failing).status == worse
    assert compare_stored_cases(failing, passing).status == better


@pytest.mark.parametrize(
    ("copy_count", "status", "code"), [(27, "regression", None), (28, "suspect", Code.JUDGE_VERDICT_REPEATS)]
)
def test_a_regression_between_stored_runs_needs_four_distinct_outputs(copy_count, status, code):
    case = compare_stored_cases(StoredCase(Counts(30, 30)), build_stored_case(build_failures("judge", copy_count)))
    assert (case.status, get_code(case)) == (status, code)


@pytest.mark.parametrize(("distinct_count", "expected"), [(4, PassCounts(3, 4)), (30, PassCounts(15, 20))])
def test_stored_counts_are_scaled_down_and_never_up(distinct_count, expected):
    observations = build_failures("judge", 2, distinct_count + 1)
    assert deduplicate_against(PassCounts(15, 20), observations) == (expected, PassCounts(0, distinct_count))
