"""The statuses and the verdict that `decide_run` derives from evidence."""

import json
from dataclasses import replace
from random import Random

import pytest

from evalharness.gate.decide import decide_case, decide_run
from evalharness.gate.plan import CasePlan, DatasetPlan
from evalharness.gate.references import live_base, no_reference
from evalharness.gate.references.stored_baseline import StoredBaseline
from evalharness.gate.references.stored_run import StoredCase, StoredRun
from evalharness.model import BASE, Counts, Phase
from evalharness.model.diagnostics import Code
from evalharness.model.evidence import (
    CaseEvidence,
    Command,
    Comparison,
    Finding,
    Pairing,
    Quarantine,
    ReferenceKind,
    Row,
    RunEvidence,
    SuiteEvidence,
)
from evalharness.model.results import Status, SuiteDecrease, Verdict
from evalharness.serialization.results import deserialize_run, serialize_case, serialize_summary
from tests.support.scripted import MODEL_ID, build_baseline_entry, build_case, build_plan, build_sampler

REGRESSION = Comparison(finding=Finding.DECREASE)
DRIFT = REGRESSION._replace(is_attributable=False)
FIELDS_BY_STATUS = {
    "regression": {"comparison": REGRESSION},
    "drift": {"comparison": DRIFT},
    "suspect": {"comparison": Comparison(finding=Finding.UNRESOLVED)},
    "invalid": {"comparison": Comparison(is_complete=False)},
    "improved": {"comparison": Comparison(finding=Finding.INCREASE)},
    "new": {"comparison": Comparison(ReferenceKind.LIVE_BASE, Pairing.NEW)},
    "removed": {"comparison": Comparison(pairing=Pairing.REMOVED)},
    "failing": {"head": Counts(0, 1)},
    "quarantined": {"quarantine": Quarantine("then", 1, 2, {}, 0)},
    "known_failure": {"known_failure": "reason"},
    "pass": {},
}


def build_evidence(status):
    return replace(CaseEvidence(status, Counts(1, 1)), **FIELDS_BY_STATUS[status])


@pytest.mark.parametrize(
    ("statuses", "suite", "is_blocked", "verdict"),
    [
        ("drift regression invalid", Comparison(), True, "regression"),
        ("drift", REGRESSION, False, "regression"),
        ("regression", DRIFT, False, "regression"),
        ("drift suspect", Comparison(), True, "drift"),
        ("pass", DRIFT, False, "drift"),
        ("pass suspect", Comparison(), False, "inconclusive"),
        ("pass invalid", Comparison(), False, "inconclusive"),
        ("pass", Comparison(), True, "inconclusive"),
        ("", Comparison(), False, "inconclusive"),
        ("pass failing quarantined known_failure improved new removed", Comparison(), False, "pass"),
    ],
)
def test_the_precedence_of_verdicts(statuses, suite, is_blocked, verdict):
    cases = list(map(build_evidence, statuses.split()))
    diagnostics = [Code.RUN_ABORTED(reason="deadline")] if is_blocked else []
    result = decide_run(
        RunEvidence(Command.CHECK, MODEL_ID, cases, suite=SuiteEvidence(suite), diagnostics=diagnostics)
    )
    assert ([case.status for case in result.cases], result.verdict) == (statuses.split(), verdict)


@pytest.mark.parametrize(
    ("head", "code"),
    [
        (Counts(3, 3), Code.KNOWN_FAILURE_PASSES),
        (Counts(2, 3), Code.KNOWN_FAILURE),
        (Counts(2, 2, 1), Code.KNOWN_FAILURE),
        (Counts(), Code.KNOWN_FAILURE),
    ],
)
def test_a_known_failure_reports_when_it_passes_again(head, code):
    case = decide_case(CaseEvidence("a", head, known_failure="why"))
    assert (case.status, case.diagnostic) == ("known_failure", code(reason="why"))


@pytest.mark.parametrize(
    ("status", "passed", "is_blocking"), [("new", 0, True), ("new", 1, False), ("failing", 0, False)]
)
def test_only_a_new_case_that_never_passes_blocks_a_pass(status, passed, is_blocking):
    result = decide_run(RunEvidence(Command.CHECK, MODEL_ID, [replace(build_evidence(status), head=Counts(passed, 3))]))
    assert result.cases[0].status == status
    assert (bool(result.failing_new_cases), result.verdict) == (is_blocking, "inconclusive" if is_blocking else "pass")


def test_every_diagnostic_code_has_a_unique_key():
    # `__members__` includes aliases, which iteration would hide.
    assert len({code.key for code in Code.__members__.values()}) == len(Code.__members__)


SCRIPTS = ["p f", "p fp", "f p", "f f", "p j", "P J", "p e", "p l", "l f", "p f|r", "pf fp"]
PAIRINGS = [Pairing.CHANGED] * 4 + [Pairing.SAME, Pairing.NEW, Pairing.UNPAIRED]


def draw_case(case_id, rng, dataset=None):
    row = Row(dataset, rng.choice("xy")) if dataset else None
    return CasePlan(
        CaseEvidence(case_id, row=row, known_failure="reason" if rng.random() < 0.1 else None),
        rng.choice(PAIRINGS),
        is_judged=rng.random() < 0.3,
        quarantine=Quarantine("1999-06-01", 1, 2, {}, 0) if not row and rng.random() < 0.2 else None,
        baseline_entry=build_baseline_entry(is_decreased=rng.random() < 0.05) if rng.random() < 0.7 else None,
    )


def collect_random_evidence(command, rng):
    """Run up to 5 random cases and 2 random datasets against the reference of `command`."""
    cases = [draw_case(f"case {index}", rng) for index in range(rng.randrange(6))]
    if rng.random() < 0.2:
        cases += [build_case(f"stable {index}") for index in range(20)]
    datasets = []
    for name in ["first", "second"][: rng.randrange(3)]:
        rows = [draw_case(f"{name} {index}", rng, name) for index in range(rng.choice([3, 25]))]
        datasets.append(DatasetPlan(name, rows, len(rows), regression_key=name))
    plan = replace(build_plan(cases, command=command), datasets=datasets, lane_dataset_count=len(datasets))
    case_ids = [case.id for case in cases] + [row.id for dataset in datasets for row in dataset.rows]
    scripts = ["p p", *rng.sample(SCRIPTS, rng.randrange(3))]
    sampler = build_sampler({case_id: rng.choice(scripts) for case_id in case_ids})

    if command is Command.CHECK:
        return live_base.collect_evidence(plan, sampler)
    if command is Command.NIGHTLY:
        return StoredBaseline(plan, sampler, is_writable=True).collect_evidence()
    if command is Command.RUN:
        return no_reference.collect_evidence(plan, sampler)
    sampler.sample_pairs(case_ids * 5, Phase.SCREEN)
    before = {case_id: StoredCase(sampler.get_counts(case_id, BASE)) for case_id in case_ids}
    after = {case_id: StoredCase(sampler.get_counts(case_id)) for case_id in case_ids}
    return StoredRun(plan, before, after).collect_evidence()


@pytest.fixture(scope="module", params=[Command.CHECK, Command.NIGHTLY, Command.COMPARE, Command.RUN])
def results(request):
    rng = Random(request.param.value)
    results = [decide_run(collect_random_evidence(request.param, rng)) for _ in range(40)]
    expected_verdicts = {Verdict.PASS, Verdict.INCONCLUSIVE}
    if request.param is not Command.RUN:
        expected_verdicts.add(Verdict.REGRESSION)
    assert {result.verdict for result in results} >= expected_verdicts
    return results


def test_decide_run_is_idempotent(results):
    for result in results:
        assert decide_run(result) == result


def test_decide_run_ignores_the_statuses_of_a_previous_result(results):
    rng = Random(0)

    def replace_status(unit):
        return replace(
            unit, status=rng.choice(list(Status)), diagnostic=Code.STORED_DETAIL(text="stale"), drift_since="then"
        )

    for result in results:
        stale = replace(
            result,
            verdict=rng.choice(list(Verdict)),
            cases=list(map(replace_status, result.cases)),
            datasets=list(map(replace_status, result.datasets)),
            suite_decrease=SuiteDecrease(Verdict.REGRESSION, result.suite.base, result.suite.head),
        )
        assert decide_run(stale) == result


def test_a_serialized_result_gives_the_same_verdict_and_statuses(results):
    def list_statuses(result):
        return [(unit.status, unit.diagnostic) for unit in (*result.cases, *result.datasets)]

    for result in results:
        text = json.dumps([serialize_summary(result), list(map(serialize_case, result.cases))])
        restored = decide_run(deserialize_run(*json.loads(text)))
        assert (restored.verdict, restored.suite_decrease) == (result.verdict, result.suite_decrease)
        assert (list_statuses(restored), restored.diagnostics) == (list_statuses(result), result.diagnostics)
