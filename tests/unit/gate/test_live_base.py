"""The rules of the sequential tests against live base, one for each row, so that none can change unnoticed."""

import math
from dataclasses import replace
from itertools import chain, product, repeat
from random import Random

import pytest

from evalharness.gate.budgets import check_budgets
from evalharness.gate.decide import decide_run
from evalharness.gate.references.evidence import is_measured
from evalharness.gate.references.live_base import collect_evidence, plan_case_screening
from evalharness.gate.sampler import Pair, Sampler
from evalharness.gate.sequential.case_state import CaseState
from evalharness.gate.sequential.case_test import CaseTest, Criterion, State
from evalharness.gate.sequential.scheduler import Scheduler
from evalharness.gate.sequential.screening import plan_screening
from evalharness.gate.sequential.suite_test import SuiteTest
from evalharness.gate.simulation import build_observation, build_random_executor
from evalharness.gate.stats.e_values import SuiteEValue, compute_case_e_value, compute_log_likelihood_ratio
from evalharness.gate.stats.effects import compute_min_detectable_points
from evalharness.model import (
    BASE,
    HEAD,
    AttemptSpec,
    Counts,
    Outcome,
    PassCounts,
    Phase,
)
from evalharness.model.diagnostics import Code
from evalharness.model.evidence import Finding, Pairing, Quarantine
from tests.support.scripted import (
    TODAY,
    ScriptedCheck,
    ScriptedExecutor,
    build_baseline_entry,
    build_case,
    build_plan,
    build_sampler,
)


@pytest.mark.parametrize(
    ("valid", "cache_hits", "repeats", "expected"),
    [(2, 0, 4, False), (3, 0, 4, True), (1, 0, 3, False), (2, 0, 3, True), (1, 1, 3, True), (1, 0, 2, False)],
)
def test_a_case_is_measured_if_more_than_half_of_its_repeats_are_valid(valid, cache_hits, repeats, expected):
    assert is_measured(Counts(valid, valid, cache_hits=cache_hits), repeats) == expected


@pytest.mark.parametrize(
    ("outcome", "output_passes", "call_succeeds"),
    [
        (Outcome.PASS, True, True),
        (Outcome.FAIL, False, True),
        (Outcome.ERROR, None, False),
        (Outcome.NO_RESPONSE, None, False),
        (Outcome.DISCARDED, None, None),
        (Outcome.CACHE_HIT, None, None),
    ],
)
def test_each_criterion_classifies_each_outcome(outcome, output_passes, call_succeeds):
    observation = build_observation(AttemptSpec("a"), outcome)
    assert [criterion.is_success(observation) for criterion in Criterion] == [
        output_passes,
        call_succeeds,
        output_passes,
    ]


def build_pair(base_outcome, head_outcome):
    return Pair(
        build_observation(AttemptSpec("a", BASE), base_outcome), build_observation(AttemptSpec("a"), head_outcome)
    )


def test_screening_attempts_do_not_count_toward_the_e_value():
    test = CaseTest(Criterion.OUTPUT_PASSES, PassCounts(30, 30), PassCounts(0, 100), 0.2, e_value_threshold=1 / 0.007)
    assert test.e_value == pytest.approx(1)
    states = []
    for _ in range(5):
        test.add_pair(build_pair(Outcome.PASS, Outcome.FAIL))
        test.update_state()
        states.append(test.state)
    # A pair multiplies the e-value by at most 4, so three pairs cannot reach 143, whatever the screening counts.
    assert states[:3] == [State.OPEN] * 3 and states[-1] is State.CONFIRMED


@pytest.mark.parametrize("false_alarm", [0.01, 0.0025])
def test_the_alphas_of_a_run_sum_to_false_alarm(false_alarm):
    check = ScriptedCheck(*((build_case(case_id), "f f") for case_id in "abcd"), false_alarm=false_alarm)
    assert check.scheduler_run.total_alpha == pytest.approx(false_alarm)


@pytest.mark.parametrize(("threshold", "finding"), [(1e3, Finding.DECREASE), (1e4, Finding.NO_DECREASE)])
def test_a_suite_decrease_is_confirmed_only_at_the_suite_threshold(monkeypatch, threshold, finding):
    plan = build_plan(list(map(build_case, "abcd")))
    screening = plan_case_screening(plan)
    scheduler = Scheduler(plan, screening, build_sampler(dict.fromkeys("abcd", "p p"), screening.max_calls))
    for name in ("value", "value_without_worst_case"):
        monkeypatch.setattr(SuiteEValue, name, 1e3)
    scheduler.suite_test.e_value_threshold = threshold
    assert scheduler.run().comparison.finding is finding


def test_the_order_of_variants_in_a_pair_is_random():
    executor = ScriptedExecutor({"a": "p p"})
    pairs = Sampler(executor, 1000, Random(0)).sample_pairs(["a"] * 200, Phase.CONFIRM)
    (batch,) = executor.batches
    first_variants = [spec.variant for spec in batch[::2]]
    assert 70 < first_variants.count(BASE) < 130 and first_variants[::2] != [first_variants[0]] * 100
    assert {(pair.base.spec.variant, pair.head.spec.variant) for pair in pairs} == {(BASE, HEAD)}
    assert [pair.base.spec.pair for pair in pairs] == [pair.head.spec.pair for pair in pairs] == [*range(1, 201)]


def build_cases(changed_count, same_count, **fields):
    cases = [build_case(f"changed {index}", **fields) for index in range(changed_count)]
    return cases + [build_case(f"same {index}", Pairing.SAME) for index in range(same_count)]


@pytest.mark.parametrize(
    ("cases", "repeats", "max_calls", "attempts", "calls_to_base"),
    [
        (build_cases(50, 0), 3, None, 3, 50),
        (build_cases(50, 0, history=PassCounts(1, 1)), 3, None, 3, 3),
        (build_cases(50, 0, history=PassCounts(1, 1), is_judged=True), 3, None, 3, 50),
        (build_cases(5, 45), 3, None, 11, 5),
        (build_cases(10, 40), 3, None, 7, 10),
        (build_cases(30, 20), 3, None, 3, 30),
        (build_cases(5, 45), 20, None, 20, 5),
        (build_cases(5, 45), 3, 150, 3, 0),
        (build_cases(5, 45), 3, 276, 3, 3),
        (build_cases(5, 45), 3, 300, 5, 5),
        (build_cases(5, 45, known_failure="reason"), 3, None, 3, 0),
        (build_cases(5, 45, pairing=Pairing.NEW), 3, None, 3, 0),
    ],
)
def test_screening_plan(cases, repeats, max_calls, attempts, calls_to_base):
    plan = plan_screening(cases, repeats, max_calls)
    assert (plan.repeats["changed 0"], len(plan.paired_ids)) == (attempts, calls_to_base)
    assert all(plan.repeats[case.id] == repeats for case in cases if case.pairing is Pairing.SAME)


def test_max_calls_equal_to_the_screening_repeats_is_enough_to_pass():
    result = ScriptedCheck(*((case, "p p") for case in build_cases(2, 8)), max_calls=30).result
    assert {(case.head.valid, case.status) for case in result.cases} == {(3, "pass")}
    assert result.verdict == "pass"


@pytest.mark.parametrize(
    ("others", "skipped_count", "repeats", "points"),
    [
        ([], 0, 3, 65),
        ([], 45, 11, 40),
        ([Pairing.SAME] * 2, 0, 5, 50),
        ([Pairing.SAME] * 2 + [Pairing.NEW], 0, 5, 50),
        ([Pairing.SAME] * 2 + [Pairing.UNPAIRED], 0, 3, 65),
    ],
)
def test_the_min_detectable_decrease_is_that_of_the_case_with_fewest_repeats(others, skipped_count, repeats, points):
    pairings = [*others, *[Pairing.SKIPPED] * skipped_count]
    cases = [build_case(), *(build_case(str(index), pairing) for index, pairing in enumerate(pairings))]
    result = ScriptedCheck(*((case, "p p") for case in cases)).result
    at_risk = [case for case in result.cases if case.comparison.pairing in (Pairing.CHANGED, Pairing.UNPAIRED)]
    assert (min(case.head.valid for case in at_risk), result.min_detectable_points) == (repeats, points)


def test_the_screening_pair_counts_for_the_suite_but_not_for_the_case():
    check = ScriptedCheck((build_case(), "p f"))
    first, second, *others = check.batches[0]
    assert {first.variant, second.variant} == {BASE, HEAD} and first.pair == second.pair == 1
    assert others == [AttemptSpec("a")] * 2
    pair_count = sum(map(len, check.batches[1:])) // 2
    assert check.scheduler_run.tests[0].base == PassCounts(pair_count, pair_count)
    suite = check.result.suite
    assert (suite.base, suite.head) == (PassCounts(pair_count + 1, pair_count + 1), PassCounts(0, pair_count + 1))


def test_screening_attempts_do_not_choose_the_alternative_of_the_screening_pair():
    expected = SuiteEValue()
    expected.add_pair("a", PassCounts(), PassCounts(), PassCounts(), (True, False))
    plan = build_plan([build_case()])
    scheduler = Scheduler(plan, plan_case_screening(plan), build_sampler({"a": "p f"}, max_calls=4))
    scheduler.run()
    assert scheduler.suite_test.e_value.value == expected.value


@pytest.mark.parametrize(
    ("history", "script", "status", "base", "calls"),
    [
        (PassCounts(), "p p", "pass", PassCounts(1, 1), 4),
        (PassCounts(), "l p", "pass", PassCounts(), 4),
        (PassCounts(), "p u|p", "pass", PassCounts(1, 1), 5),
        (PassCounts(), "f p", "improved", PassCounts(0, 4), 10),
        (PassCounts(), "f|p p", "pass", PassCounts(1, 2), 6),
        (PassCounts(), "f|l p", "pass", PassCounts(0, 1), 20),
        (PassCounts(), "f fpp", "quarantined", PassCounts(0, 1), 4),
        (PassCounts(0, 30), "f p", "improved", PassCounts(0, 31), 4),
        (PassCounts(0, 1), "f p", "improved", PassCounts(0, 4), 10),
        (PassCounts(29, 30), "p p", "pass", PassCounts(30, 31), 4),
    ],
)
def test_increases_and_the_base_estimate(history, script, status, base, calls):
    check = ScriptedCheck((build_case(history=history), script))
    case = check.get_case()
    assert (case.status, case.base_estimate or PassCounts(), check.call_count) == (status, base, calls)


def test_batch_sizes_double():
    check = ScriptedCheck((build_case(), "p fpp"), min_effect=0.5)
    assert [len(batch) // 2 for batch in check.batches[1:]] == [1, 3, 4, 8, 16, 28]
    assert check.get_case().status == "quarantined"


@pytest.mark.parametrize(
    ("script", "first_run", "rerun"),
    [
        ("p ppp|f", "pass", "regression"),
        ("p pppppppppp|fp", "pass", "regression"),
        ("p ppp|e", "pass", "regression"),
        ("p ppp|fpppppp", "pass", "suspect"),
        ("p p", "pass", "pass"),
        ("pf pf", "quarantined", "quarantined"),
    ],
)
def test_a_confirmed_regression_persists_in_a_rerun_until_cleared(script, first_run, rerun):
    checks = [ScriptedCheck((build_case(was_confirmed=was_confirmed), script)) for was_confirmed in (False, True)]
    assert [check.get_case().status for check in checks] == [first_run, rerun]


@pytest.mark.parametrize(
    ("script", "status", "diagnostic"),
    [
        ("p f", "regression", None),
        ("l e", "suspect", Code.BASE_UNMEASURED(error="too many")),
        ("l u", "invalid", None),
        ("p u", "regression", Code.HEAD_CALL_FAILS(error="timed out")),
        ("p e", "regression", Code.HEAD_CALL_FAILS(error="rejected")),
        ("u u", "invalid", None),
        ("e e", "invalid", None),
        ("p l", "invalid", None),
        ("l f", "suspect", Code.BASE_UNMEASURED(error="too many")),
        ("p fff|l", "suspect", Code.CALLS_DISCARDED()),
        ("p f|r", "suspect", Code.CACHED_OUTPUTS()),
    ],
)
def test_invalid_attempts(script, status, diagnostic):
    case = ScriptedCheck((build_case(), script)).get_case()
    assert (case.status, case.diagnostic) == (status, diagnostic)


def test_a_check_with_no_cases_makes_no_call():
    assert ScriptedCheck().batches == []


@pytest.mark.parametrize(
    ("repeats", "min_effect", "points"), [(1, 0.2, 95), (2, 0.2, 80), (6, 0.2, 50), (100, 0.2, 35), (11, 0.71, 75)]
)
def test_min_detectable_points(repeats, min_effect, points):
    assert compute_min_detectable_points(repeats, min_effect) == points


@pytest.mark.parametrize(
    ("screening", "base", "head", "odds", "state"),
    [
        (PassCounts(2, 3), PassCounts(4, 4), PassCounts(3, 4), 0.59, State.CLEARED),
        (PassCounts(2, 3), PassCounts(4, 4), PassCounts(3, 4), 0.61, State.OPEN),
        (PassCounts(2, 3), PassCounts(20, 20), PassCounts(19, 20), 2.9, State.CLEARED),
        (PassCounts(2, 3), PassCounts(20, 20), PassCounts(19, 20), 3.1, State.OPEN),
        (PassCounts(2, 3), PassCounts(3, 4), PassCounts(3, 4), 2.5, State.CLEARED),
        (PassCounts(2, 3), PassCounts(3, 4), PassCounts(3, 4), 2.7, State.OPEN),
        (PassCounts(5, 6), PassCounts(4, 4), PassCounts(3, 4), 0.29, State.CLEARED),
        (PassCounts(5, 6), PassCounts(4, 4), PassCounts(3, 4), 0.31, State.OPEN),
        (PassCounts(0, 3), PassCounts(1, 4), PassCounts(0, 4), 0.29, State.CLEARED),
        (PassCounts(0, 3), PassCounts(1, 4), PassCounts(0, 4), 0.31, State.OPEN),
        (PassCounts(1, 3), PassCounts(4, 4), PassCounts(1, 4), 0.59, State.CLEARED),
        (PassCounts(2, 3), PassCounts(), PassCounts(), 0.0, State.OPEN),
        (PassCounts(2, 3), PassCounts(60, 60), PassCounts(50, 60), 99.0, State.CLEARED),
    ],
)
def test_futility_thresholds(monkeypatch, screening, base, head, odds, state):
    monkeypatch.setattr(CaseTest, "odds", odds)
    test = CaseTest(Criterion.OUTPUT_PASSES, PassCounts(), screening, 0.2, base=base, head=head)
    test.update_state()
    assert test.state is state


@pytest.mark.parametrize(
    ("base", "head", "state", "batch_size"),
    [
        (PassCounts(40, 40), PassCounts(25, 40), State.OPEN, 20),
        (PassCounts(50, 60), PassCounts(34, 60), State.OPEN, 60),
        (PassCounts(96, 120), PassCounts(80, 120), State.CLEARED, None),
        (PassCounts(150, 180), PassCounts(102, 180), State.CLEARED, None),
    ],
)
def test_a_clear_but_unconfirmed_decrease_is_tested_for_up_to_180_pairs(monkeypatch, base, head, state, batch_size):
    monkeypatch.setattr(CaseTest, "odds", 0.0)
    test = CaseTest(Criterion.OUTPUT_PASSES, PassCounts(), PassCounts(0, 3), 0.2, base=base, head=head)
    test.update_state()
    assert (test.state, batch_size and test.get_batch_size()) == (state, batch_size)


def test_a_likely_decrease_gets_the_smallest_batch_that_could_confirm_it():
    check = ScriptedCheck((build_case(history=PassCounts(30, 30)), "p f"))
    assert list(map(len, check.batches)) == [4, 8]
    assert [{spec.phase for spec in batch} for batch in check.batches] == [{Phase.SCREEN}, {Phase.CONFIRM}]
    assert check.get_case().e_value >= check.get_case().e_value_threshold == pytest.approx(1 / 0.007)


@pytest.mark.parametrize(("invalid_pair_count", "state"), [(6, State.OPEN), (7, State.STALLED)])
def test_a_test_stalls_after_six_more_invalid_pairs_than_valid_ones(invalid_pair_count, state):
    test = CaseTest(
        Criterion.OUTPUT_PASSES, PassCounts(), PassCounts(0, 3), 0.2, base=PassCounts(1, 1), head=PassCounts(0, 1)
    )
    for _ in range(invalid_pair_count):
        test.add_pair(build_pair(Outcome.PASS, Outcome.DISCARDED))
    test.update_state()
    assert test.state is state


def test_the_worst_screening_result_gets_the_largest_alpha_and_the_first_calls():
    check = ScriptedCheck((build_case("flaky"), "p fpp"), (build_case("broken"), "p f"))
    flaky, broken = check.scheduler_run.tests
    assert broken.e_value_threshold < flaky.e_value_threshold and check.batches[1][0].case_id == "broken"


def test_a_confirmed_regression_lowers_the_call_limit_for_the_other_suspects():
    check = ScriptedCheck(*((build_case(str(index), history=PassCounts(30, 30)), "p f") for index in range(90)))
    assert check.call_count == 273 + 32 * 2 * 8 and check.scheduler_run.sampler.remaining_calls < 2
    sampler = ScriptedCheck((build_case(), "p f")).scheduler_run.sampler
    assert sampler.call_limit == 4 + 240 and sampler.remaining_calls >= 2


@pytest.mark.parametrize(
    ("cases", "max_calls", "expected"),
    [
        (build_cases(0, 2), None, 12),
        (build_cases(1, 0, baseline_entry=build_baseline_entry()), None, 8 + 2 * 374 + 60),
        (build_cases(2, 0), None, 2 * 23 + 1440),
        (build_cases(2, 0), 10_000, 16 + 2 * (748 + 40)),
        (build_cases(50, 0), None, 50 * 23 + 1440),
        (build_cases(50, 0), 151, 151),
    ],
)
def test_the_call_limit_of_a_run(cases, max_calls, expected):
    assert plan_screening(cases, 3, max_calls).max_calls == expected


@pytest.mark.parametrize(
    ("scripts", "finding"),
    [
        (["p fpppppp"] * 30, Finding.DECREASE),
        (["p f|p"] * 10, Finding.NO_DECREASE),
        (["ppppp|l f|p"] * 10, Finding.UNRESOLVED),
        (["p fp"] + ["p p"] * 5, Finding.NO_DECREASE),  # the decrease is in one case
        (["p fp"], Finding.NO_DECREASE),
    ],
)
def test_a_small_decrease_in_many_cases(scripts, finding):
    check = ScriptedCheck(*((build_case(str(index)), script) for index, script in enumerate(scripts)), min_effect=0.9)
    assert check.result.suite.comparison.finding is finding


def test_the_likelihood_ratio_of_an_alternative():
    ratio = math.exp(compute_log_likelihood_ratio(0.9, 0.5, PassCounts(2, 3), PassCounts(1, 3)))
    assert ratio == pytest.approx((0.9**2 * 0.1 * 0.5**3) / (0.7**3 * 0.3**3))


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.8, 0.95])
def test_the_expected_e_value_of_a_pair_is_at_most_1_if_nothing_changed(rate):
    case_mean = suite_mean = 0
    for passes in product([True, False], repeat=2):
        probability = math.prod(rate if passed else 1 - rate for passed in passes)
        base, head = map(PassCounts().add, passes)
        case_mean += probability * compute_case_e_value(PassCounts(), PassCounts(1, 3), base, head)
        suite = SuiteEValue()
        suite.add_pair("a", PassCounts(), PassCounts(), PassCounts(), passes)
        suite_mean += probability * suite.value
    assert 0.4 < case_mean <= 1 and 0.8 < suite_mean <= 1


@pytest.mark.parametrize(
    ("pairing", "script", "has_baseline", "status"),
    [
        (Pairing.CHANGED, "p f", False, "regression"),
        (Pairing.CHANGED, "l f", False, "suspect"),
        (Pairing.CHANGED, "p l", False, "invalid"),
        (Pairing.CHANGED, "p|f f", False, "quarantined"),
        (Pairing.SAME, "p f", False, "quarantined"),
        (Pairing.NEW, "p f", False, "new"),
        (Pairing.UNPAIRED, "p fpp", False, "suspect"),
        (Pairing.UNPAIRED, "p epp", False, "suspect"),
        (Pairing.UNPAIRED, "p fpp", True, "quarantined"),
    ],
)
def test_a_case_stays_in_quarantine_unless_a_decrease_is_confirmed(pairing, script, has_baseline, status):
    entry = build_baseline_entry(13, 20) if has_baseline else None
    plan = build_case("a", pairing, quarantine=Quarantine("then", 1, 2, {}, 0), baseline_entry=entry)
    case = ScriptedCheck((plan, script)).get_case()
    assert case.status == status
    assert case.quarantine is None if status == "regression" else case.quarantine.since == "then"


def test_a_case_that_passes_only_on_base_and_only_sometimes_is_flaky():
    assert ScriptedCheck((build_case(), "p|f f")).get_case().quarantine.since == TODAY


def test_an_unmeasured_case_is_invalid_and_stays_in_quarantine():
    quarantine = Quarantine("then", 1, 2, {}, 0)
    case = ScriptedCheck((build_case("a", Pairing.SAME, quarantine=quarantine), "p p|l")).get_case()
    assert (case.head.pass_counts, case.status, case.quarantine) == (PassCounts(1, 1), "invalid", quarantine)


def test_a_suspect_does_not_pass_if_max_calls_prevents_its_confirmation():
    check = ScriptedCheck((build_case(), "p fpp"), max_calls=3)
    assert (check.get_case().status, check.get_case().diagnostic) == ("suspect", None)
    assert Code.CALLS_EXHAUSTED(limit=3) in check.result.diagnostics


def test_the_configured_repeats_apply_if_no_case_can_regress():
    same = (build_case("a", Pairing.SAME), "p p")
    result = ScriptedCheck(same, repeats=4).result
    assert (result.cases[0].head.valid, result.diagnostics) == (4, [Code.NO_REQUEST_CHANGED()])
    result = ScriptedCheck(same, (build_case("b", Pairing.NEW), "p p"), repeats=4).result
    assert result.min_detectable_points == compute_min_detectable_points(4, 0.2)


def test_the_suite_e_value_can_omit_the_worst_case():
    e_value = SuiteEValue()
    e_value.add_pair("a", PassCounts(), PassCounts(), PassCounts(), (True, False))
    assert e_value.value > 1.2 and e_value.value_without_worst_case == pytest.approx(1)


@pytest.mark.parametrize(
    ("e_value", "updates_counts", "sizes"),
    [(1.9, False, []), (2.1, False, [10, 20, 32, 32, 32, 32, 32, 10]), (2.1, True, [10, 20])],
)
def test_suite_batches_with_a_constant_e_value_and_passing_pairs(monkeypatch, e_value, updates_counts, sizes):
    monkeypatch.setattr(SuiteEValue, "value", e_value)
    cases = [CaseState(build_case(str(index), history=PassCounts(30 if index else 3, 30))) for index in range(10)]
    batches = []

    def sample_pairs(batch):
        batches.append([case.plan.id for case in batch])
        for case in batch if updates_counts else ():
            case.base = case.base.add(True)
            case.head = case.head.add(True)
        return [build_pair(Outcome.PASS, Outcome.PASS)] * len(batch)

    assert SuiteTest(cases, 0.003).run(sample_pairs, Random(0)) is Finding.NO_DECREASE
    assert list(map(len, batches)) == sizes
    assert sum(batch.count("0") for batch in batches) <= 5  # the case that rarely passes is rarely drawn


def rerun_confirmed_suite(head_rate, seed):
    """Return the verdict of a re-run of 30 cases, whose decrease as a suite a previous check confirmed."""
    plan = build_plan([build_case(f"c{index}") for index in range(30)])
    plan = replace(plan, header=replace(plan.header, was_confirmed=True))
    rng = Random(seed)
    base, head = (dict.fromkeys((case.id for case in plan.cases), rate) for rate in (0.98, head_rate))
    return decide_run(collect_evidence(plan, Sampler(build_random_executor(base, head, rng), None, rng))).verdict


@pytest.mark.parametrize(("head_rate", "expected"), [(0.85, "regression"), (0.98, "pass")])
def test_only_evidence_clears_a_confirmed_suite_decrease(head_rate, expected):
    assert {rerun_confirmed_suite(head_rate, seed) for seed in range(5)} == {expected}


@pytest.mark.parametrize(("was_confirmed", "excess_names"), [(False, []), (True, ["latency"])])
def test_a_lucky_screening_does_not_clear_a_confirmed_budget(was_confirmed, excess_names):
    head_seconds = chain([1.0] * 10, repeat(4.0))

    def execute_batch(batch):
        seconds = [1.0 if spec.variant == BASE else next(head_seconds) for spec in batch]
        return [build_observation(s, Outcome.PASS)._replace(seconds=n) for s, n in zip(batch, seconds, strict=True)]

    sampler = Sampler(execute_batch, None, Random(0))
    excesses, _ = check_budgets({"latency": 2}, ["a"], 0.002, sampler, was_confirmed=was_confirmed)
    assert [excess.name for excess in excesses] == excess_names
