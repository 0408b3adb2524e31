"""Drift ends only in the ways that docs/nightly.md lists, and a baseline follows its case."""

import json

import pytest

from evalharness.baseline.stores import BRANCH
from tests.support.repo import build_cases
from tests.support.tickets import ROWS, TEAMS, TICKETS, build_numbered_rows, build_router

CARDS = build_numbered_rows(["cards"], range(20))
FEW_ROWS = ROWS[::4]


def commit_tickets(repo, endpoint, rows=ROWS):
    repo.write("data/tickets.jsonl", rows)
    repo.commit_suite(endpoint.url, [TICKETS])


def create_drift_in_cards(jobs, repo, endpoint):
    commit_tickets(repo, endpoint, FEW_ROWS)
    endpoint.respond = build_router()
    assert jobs.dispatch().code == 0
    endpoint.respond = lambda request: json.dumps({"team": request.prompt.split()[0].replace("cards", "x")})
    assert jobs.dispatch().code == 1


def test_drift_persists_across_a_rename_with_a_prompt_edit(jobs, repo, endpoint, github):
    assert jobs.dispatch().code == 0
    endpoint.respond = lambda request: "no" if request.prompt == "b" else "ok"
    assert jobs.dispatch().code == 1
    a, b, c = build_cases(*"abc")
    repo.write("prompt.txt", "an attempt to fix it")
    repo.write("evals/cases.jsonl", [a, b | {"id": "b2"}, c])
    repo.commit()
    nightly = jobs.dispatch()
    assert (nightly.code, nightly.report["drift_ended"], github.issues[0]["state"]) == (1, {}, "open")


@pytest.mark.slow
@pytest.mark.parametrize("is_application", [False, True])
def test_renumbered_cases_keep_their_baselines_when_their_requests_change(repo, endpoint, is_application):
    def build_numbered_cases(*prompts):
        return [case | {"id": f"c{number}"} for number, case in enumerate(build_cases(*prompts))]

    repo.commit_suite(endpoint.url, build_numbered_cases("easy", "hard"))
    endpoint.respond = lambda request: "no" if request.prompt == "hard" else "ok"
    if is_application:
        repo.write("app.py", "def f(prompt):\n    return 'no' if prompt == 'hard' else 'ok'\n")
        repo.write("evalharness.yml", {"target": {"kind": "function", "function": "app.py:f"}})
        repo.commit()
    assert repo.run_cli("nightly").code == 0
    repo.write("evals/cases.jsonl", build_numbered_cases("hard", "easy"))
    repo.write("prompt.txt", "reworded")
    repo.commit()
    nightly = repo.measure("nightly")
    # An application's failing case is repeated in fresh state.
    assert (nightly.verdict, nightly.report["calls"]) == ("pass", 15 if is_application else 10)


def test_a_new_case_does_not_take_the_baseline_of_an_unselected_case_with_the_same_input(repo, endpoint):
    case = {"id": "polite", "system": "polite", "prompt": "hello", "grader": "exact", "expect": "ok"}
    repo.commit_suite(endpoint.url, [case])
    endpoint.respond = lambda request: "ok" if request.system == "polite" else "no"
    assert repo.run_cli("nightly").code == 0
    repo.write("evals/cases.jsonl", [case, case | {"id": "curt", "system": "curt"}])
    assert repo.measure("nightly", "--case", "curt").statuses == {"curt": "new"}


def test_drift_persists_across_a_dataset_rename_with_a_prompt_edit(jobs, repo, endpoint):
    create_drift_in_cards(jobs, repo, endpoint)
    repo.write("prompt.txt", "an attempt to fix it")
    repo.write("evals/cases.jsonl", [TICKETS | {"dataset": "routing"}])
    repo.commit()
    nightly = jobs.dispatch()
    assert (nightly.code, nightly.report["drift_ended"]) == (1, {})


def test_rows_that_become_must_pass_cases_get_full_baselines(repo, endpoint):
    commit_tickets(repo, endpoint, ROWS[:4])
    endpoint.respond = build_router()
    assert repo.run_cli("nightly").code == 0
    repo.write("evals/cases.jsonl", [{key: value for key, value in TICKETS.items() if key != "dataset"}])
    nightly = repo.measure("nightly")
    assert (nightly.code, nightly.report["calls"]) == (0, 4 * 20)


def test_known_failure_ends_a_datasets_drift(jobs, repo, endpoint, github):
    create_drift_in_cards(jobs, repo, endpoint)
    repo.write("evals/cases.jsonl", [TICKETS | {"known_failure": "accepted"}])
    repo.commit()
    nightly = jobs.dispatch()
    assert (nightly.code, nightly.report["drift_ended"]) == (0, {"tickets": "marked as a known failure"})
    assert github.issues[0]["state"] == "closed"


@pytest.mark.slow
def test_editing_the_drifted_rows_is_not_a_recovery(jobs, repo, endpoint, github):
    create_drift_in_cards(jobs, repo, endpoint)
    edited = [row | {"text": row["text"] + "."} if row["team"] == "cards" else row for row in FEW_ROWS]
    repo.write("data/tickets.jsonl", edited)
    repo.commit()
    assert [jobs.dispatch().code for _ in range(2)] == [1, 1]
    endpoint.respond = build_router()
    nightly = jobs.dispatch()
    assert (nightly.code, nightly.report["drift_ended"]) == (0, {"tickets": "recovered"})


def test_a_groups_drift_persists_after_the_baseline_branch_is_deleted(jobs, repo, endpoint, github):
    commit_tickets(repo, endpoint)
    endpoint.respond = build_router(good=build_numbered_rows(TEAMS[1:], range(12)))
    assert jobs.dispatch().code == 0
    endpoint.respond = build_router(good=CARDS)
    assert jobs.dispatch().code == 1
    repo.run_git("branch", "-D", BRANCH)
    assert [jobs.dispatch().code for _ in range(2)] == [1, 1]
    assert github.issues[0]["state"] == "open"


@pytest.mark.slow
def test_a_cached_pass_is_not_reused_after_nightly_finds_drift(jobs, endpoint):
    assert jobs.dispatch().code == 0
    assert jobs.run_pull_request({"notes.txt": "0"}).outputs["verdict"] == "pass"
    endpoint.respond = lambda request: "no" if request.prompt == "b" else "ok"
    assert jobs.dispatch().code == 1
    assert jobs.run_pull_request({"notes.txt": "1"}).outputs["verdict"] == "drift"
