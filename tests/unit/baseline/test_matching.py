"""Which stored entry a renamed case gets."""

from evalharness.baseline.matching import match_ids
from evalharness.model import Case, Contract, Counts, ModelId
from evalharness.model.baselines import Baseline, BaselineEntry, BaselineState
from evalharness.targets import PreparedCase


def build_entry(contract_hash="X", date="2027-01-01"):
    return BaselineEntry(contract_hash, "request", Baseline(Counts(20, 20), date, ModelId("m1", "")))


def build_cases(**contract_hashes):
    return {
        case_id: PreparedCase(Case(case_id, [], Contract(())), None, {}, "request", contract_hash)
        for case_id, contract_hash in contract_hashes.items()
    }


def match(entries, cases, suite_cases=None):
    suite = {case_id: prepared.case for case_id, prepared in (cases | (suite_cases or {})).items()}
    return match_ids(BaselineState(entries), cases, suite)


def test_renamed_cases_with_one_request_keep_the_entries_of_their_contracts():
    entries = {"a": build_entry("X"), "b": build_entry("Y")}
    assert match(entries, build_cases(a2="X", b2="Y")) == {"a": "a2", "b": "b2"}


def test_a_renamed_case_gets_the_newest_entry():
    entries = {"a": build_entry(date="2027-01-05"), "z": build_entry(date="2027-01-01")}
    assert match(entries, build_cases(m="X")) == {"a": "m"}


def test_a_new_case_does_not_take_the_entry_of_a_case_outside_the_run():
    assert match({"b": build_entry()}, build_cases(new="X"), build_cases(b="X")) == {}
