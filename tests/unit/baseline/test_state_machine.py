"""The transitions of a baseline entry, and the merging of concurrent runs."""

from dataclasses import replace

import pytest

from evalharness.baseline.state_machine import (
    CaseRun,
    Transition,
    merge_concurrent_states,
    update_baseline,
    update_suite_decrease,
)
from evalharness.model import Counts, PassCounts
from evalharness.model.baselines import Baseline, BaselineState, JudgeBaseline
from evalharness.model.evidence import Command, Quarantine, Row
from evalharness.model.results import CaseResult, DatasetResult, RunResult, Status, SuiteDecrease, Verdict
from tests.support.scripted import MODEL_ID, TODAY, build_baseline_entry

PREVIOUS_DATE = "1999-12-01"
STABLE = build_baseline_entry()
BELOW = replace(STABLE, below_since=PREVIOUS_DATE)
DECREASED = replace(BELOW, is_decreased=True)
NEW_BASELINE = Baseline(Counts(10, 20), TODAY, MODEL_ID)
SUITE_DECREASE = SuiteDecrease(Verdict.DRIFT, PassCounts(40, 40), PassCounts(10, 20))


def build_result(cases=(), command=Command.NIGHTLY, **fields):
    return RunResult(command, MODEL_ID, verdict=Verdict.PASS, cases=cases, date=TODAY, **fields)


def build_run(entry, passed=5, new_baseline=None, **fields):
    """Return a run with 5 screening attempts, whose request differs from that of `entry`."""
    return CaseRun("contract", "edited", "input", PassCounts(passed, 5), entry, new_baseline, **fields)


def update_case(run, status, *, command=Command.NIGHTLY, suite_decrease=None, **case_fields):
    """Return the case's updated entry, and how its drift ended."""
    result = build_result([CaseResult("a", status=status, **case_fields)], command, suite_decrease=suite_decrease)
    state, transitions = update_baseline(BaselineState({"a": run.entry} if run.entry else {}), result, {"a": run})
    return state.entries.get("a"), transitions.get("a")


def update_rows(runs, status, **dataset_fields):
    cases = [CaseResult(row_id, row=Row("rows"), status=Status.PASS) for row_id in runs]
    result = build_result(cases, datasets=[DatasetResult("rows", status=status, **dataset_fields)])
    state, transitions = update_baseline(BaselineState(), result, runs)
    return state.entries, transitions


@pytest.mark.parametrize(
    ("entry", "passed", "status", "below_since", "is_decreased", "request_hash", "transition"),
    [
        (STABLE, 5, Status.PASS, None, False, "edited", None),
        (STABLE, 4, Status.QUARANTINED, TODAY, False, "request", None),
        (STABLE, 0, Status.SUSPECT, TODAY, False, "request", None),
        (STABLE, 0, Status.DRIFT, TODAY, True, "request", None),
        (STABLE, 0, Status.REGRESSION, TODAY, True, "request", None),
        (BELOW, 5, Status.PASS, None, False, "edited", None),
        (BELOW, 4, Status.QUARANTINED, PREVIOUS_DATE, False, "request", None),
        (BELOW, 0, Status.DRIFT, PREVIOUS_DATE, True, "request", None),
        (DECREASED, 0, Status.DRIFT, PREVIOUS_DATE, True, "request", None),
        (DECREASED, 5, Status.DRIFT, PREVIOUS_DATE, True, "request", None),
        (DECREASED, 5, Status.PASS, None, False, "edited", Transition.RECOVERED),
        (DECREASED, 4, Status.QUARANTINED, PREVIOUS_DATE, False, "request", Transition.RECOVERED),
    ],
)
def test_a_measured_run(entry, passed, status, below_since, is_decreased, request_hash, transition):
    expected = replace(
        entry.add_run(PassCounts(passed, 5), TODAY),
        below_since=below_since,
        is_decreased=is_decreased,
        request_hash=request_hash,
        input_hash="input",
    )
    assert update_case(build_run(entry, passed), status) == (expected, transition)


@pytest.mark.parametrize("entry", [STABLE, BELOW, DECREASED])
def test_an_unmeasured_run_records_an_outage_and_changes_no_state(entry):
    expected = replace(entry.add_run(PassCounts(), TODAY), input_hash="input")
    assert update_case(build_run(entry, 0), Status.INVALID) == (expected, None)


@pytest.mark.parametrize(
    ("entry", "command", "transition"),
    [
        (None, Command.NIGHTLY, None),
        (STABLE, Command.NIGHTLY, None),
        (BELOW, Command.ACCEPT, None),
        (DECREASED, Command.NIGHTLY, Transition.RECOVERED),
        (DECREASED, Command.ACCEPT, Transition.ACCEPTED),
    ],
)
def test_a_new_baseline_replaces_the_entry_in_any_state(entry, command, transition):
    expected = replace(STABLE, baseline=NEW_BASELINE, request_hash="edited", input_hash="input")
    run = build_run(entry, new_baseline=NEW_BASELINE)
    assert update_case(run, Status.NEW, command=command) == (expected, transition)


def test_a_case_without_a_new_baseline_stays_absent():
    assert update_case(build_run(None), Status.INVALID) == (None, None)


def test_accept_without_a_new_baseline_leaves_the_drift_open():
    entry, transition = update_case(build_run(DECREASED), Status.INVALID, command=Command.ACCEPT)
    assert (entry, transition) == (replace(DECREASED, input_hash="input"), None)


def test_a_known_failure_ends_the_drift_and_keeps_the_baseline():
    entry, transition = update_case(build_run(DECREASED, 0), Status.KNOWN_FAILURE, known_failure="reason")
    assert (entry, transition) == (replace(STABLE, input_hash="input"), Transition.MARKED)


def test_drift_with_a_lost_baseline_ends_on_accept():
    run = build_run(None, has_lost_drift=True)
    assert update_case(run, Status.DRIFT) == (None, None)
    _, transition = update_case(replace(run, new_baseline=NEW_BASELINE), Status.NEW, command=Command.ACCEPT)
    assert transition is Transition.ACCEPTED


def test_the_start_date_and_quarantine_come_from_the_result():
    assert update_case(build_run(BELOW, 0), Status.DRIFT, drift_since="1999-12-24")[0].below_since == "1999-12-24"
    quarantine = Quarantine(TODAY, 4, 5, {}, 0)
    assert update_case(build_run(STABLE, 4), Status.QUARANTINED, quarantine=quarantine)[0].quarantine == quarantine


def test_a_suite_decrease_keeps_the_previous_request_hash():
    assert update_case(build_run(STABLE), Status.PASS, suite_decrease=SUITE_DECREASE)[0].request_hash == "request"


def test_entries_of_cases_that_did_not_run_are_kept():
    state = BaselineState({"other": DECREASED})
    assert update_baseline(state, build_result(), {}) == (state, {})


@pytest.mark.parametrize(
    ("entry", "status", "expected", "transitions"),
    [
        (STABLE, Status.PASS, replace(STABLE, request_hash="edited"), {}),
        (STABLE, Status.DRIFT, DECREASED, {}),
        (STABLE, Status.REGRESSION, DECREASED, {}),
        (STABLE, Status.SUSPECT, STABLE, {}),
        (DECREASED, Status.SUSPECT, DECREASED, {}),
        (DECREASED, Status.INVALID, DECREASED, {}),
        (DECREASED, Status.PASS, replace(STABLE, request_hash="edited"), {"rows": Transition.RECOVERED}),
    ],
)
def test_every_row_stores_the_state_of_its_dataset(entry, status, expected, transitions):
    runs = {"a": build_run(entry), "b": build_run(entry, 0)}
    entries = dict.fromkeys(runs, replace(expected, input_hash="input", dataset="rows"))
    assert update_rows(runs, status, drift_since=PREVIOUS_DATE if status.is_decrease else None) == (
        entries,
        transitions,
    )


def test_the_drift_of_a_dataset_stays_open_while_any_row_has_it():
    runs = {"a": build_run(DECREASED, new_baseline=NEW_BASELINE), "b": build_run(DECREASED)}
    assert update_rows(runs, Status.SUSPECT)[1] == {}


@pytest.mark.parametrize(
    ("previous", "shard", "decrease", "expected"),
    [
        ({}, None, SUITE_DECREASE, {"all": TODAY}),
        ({"all": PREVIOUS_DATE}, None, replace(SUITE_DECREASE, since=PREVIOUS_DATE), {"all": PREVIOUS_DATE}),
        ({"all": PREVIOUS_DATE}, None, None, {}),
        ({"1/2": PREVIOUS_DATE, "2/2": PREVIOUS_DATE}, "1/2", None, {"2/2": PREVIOUS_DATE}),
        (
            {"all": PREVIOUS_DATE, "2/3": PREVIOUS_DATE},
            "1/2",
            SUITE_DECREASE,
            {"1/2": TODAY},
        ),  # the shard count changed
    ],
)
def test_suite_decreases_are_stored_by_shard(previous, shard, decrease, expected):
    state = update_suite_decrease(BaselineState({}, previous), build_result(shard=shard, suite_decrease=decrease))
    assert state.suite_decreases == expected


PASSING_RUN = (PassCounts(5, 5), TODAY)
FAILING_RUN = (PassCounts(0, 5), PREVIOUS_DATE)
REPLACED = replace(STABLE, baseline=NEW_BASELINE)
ACCEPTED = replace(STABLE, baseline=replace(NEW_BASELINE, accepted_by="owner"))


@pytest.mark.parametrize(
    ("loaded", "stored", "updated", "expected"),
    [
        (STABLE, STABLE, DECREASED, DECREASED),
        (STABLE, DECREASED, STABLE, DECREASED),  # this run did not change the entry
        (None, None, STABLE, STABLE),
        (None, REPLACED, STABLE, REPLACED),
        (None, REPLACED, ACCEPTED, ACCEPTED),
        (STABLE, REPLACED, DECREASED, REPLACED),
        (STABLE, REPLACED, ACCEPTED, ACCEPTED),
        (STABLE, DECREASED, REPLACED, REPLACED),
        (
            STABLE,
            BELOW.add_run(*FAILING_RUN),
            STABLE.add_run(*PASSING_RUN),
            STABLE.add_run(*FAILING_RUN).add_run(*PASSING_RUN),
        ),
        (
            STABLE,
            DECREASED.add_run(*FAILING_RUN),
            STABLE.add_run(*PASSING_RUN),
            DECREASED.add_run(*FAILING_RUN).add_run(*PASSING_RUN),
        ),
    ],
)
def test_concurrent_changes_to_one_entry(loaded, stored, updated, expected):
    states = (BaselineState({"a": entry} if entry else {}) for entry in (loaded, stored, updated))
    assert merge_concurrent_states(*states).entries == {"a": expected}


def test_concurrent_changes_to_different_shards_are_both_kept():
    loaded = BaselineState({"a": STABLE, "b": STABLE}, {"1/3": PREVIOUS_DATE, "2/3": PREVIOUS_DATE})
    stored = BaselineState({"a": STABLE, "b": DECREASED}, {"1/3": PREVIOUS_DATE}, JudgeBaseline("judge"))
    updated = BaselineState({"a": BELOW, "b": STABLE}, {"2/3": PREVIOUS_DATE, "3/3": TODAY})
    expected = BaselineState({"a": BELOW, "b": DECREASED}, {"3/3": TODAY}, stored.judge)
    assert merge_concurrent_states(loaded, stored, updated) == expected
