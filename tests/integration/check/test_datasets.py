"""Datasets: rows that are tested together."""

from xml.etree import ElementTree

import pytest

from evalharness.baseline.stores import BRANCH
from tests.support.repo import build_cases
from tests.support.server import build_error
from tests.support.tickets import ROWS, TEAMS, TICKETS, build_numbered_rows, build_router

DATASET_SUGGESTIONS = {"many_fixed_and_broken", "many_fail_on_base"}
HARD_ROWS = build_numbered_rows(TEAMS, range(5))


@pytest.fixture
def tickets(repo, endpoint):
    repo.write("data/tickets.jsonl", ROWS)
    repo.commit_suite(endpoint.url, [TICKETS])
    repo.write("prompt.txt", "edited")
    return repo


def get_dataset(result):
    (dataset,) = result.report["datasets"]
    return dataset


def test_an_improvement_that_breaks_a_few_rows_passes_and_is_reported(tickets, endpoint):
    endpoint.respond = build_router(good=HARD_ROWS, edited={"cards 0", "cards 19", "refunds 19"})
    result = tickets.measure("check", "--junit", "junit.xml")
    metrics = {key: get_dataset(result)[key] for key in ("name", "status", "base", "head", "fixed", "broken")}
    assert metrics == {"name": "tickets", "status": "improved", "base": 0.75, "head": 0.95, "fixed": 14, "broken": 2}
    assert (result.code, result.report["calls"]) == (0, 120)
    assert "**tickets**: 75.0% → 95.0% (+20.0, interval +7.2 to +31.5), 14 fixed, 2 broken" in result.markdown
    assert "| Status |" not in result.markdown and result.markdown.count('expected "') == 2
    scores = {
        label["name"]: (label["precision"], label["recall"], label["f1"]) for label in get_dataset(result)["labels"]
    }
    assert scores["cards"] == (1, 0.9, pytest.approx(36 / 38)) and scores["topups"][:2] == (20 / 23, 1)
    assert "| `cards` | `topups` | 2 |" in result.markdown
    assert [case.get("name") for case in ElementTree.parse(tickets.path / "junit.xml").iter("testcase")] == ["tickets"]


def test_a_collapsed_group_is_a_regression_even_if_other_groups_improve_more(tickets, endpoint):
    endpoint.respond = build_router(
        good=build_numbered_rows(TEAMS[1:], range(12)), edited=build_numbered_rows(["cards"], range(20))
    )
    result = tickets.measure("check")
    assert (result.code, get_dataset(result)["head"] > get_dataset(result)["base"]) == (1, True)
    assert "`cards` 100% → 0%" in result.markdown.splitlines()[0] and "edited" in result.markdown


def test_show_and_history_take_the_name_of_a_dataset(tickets, endpoint):
    endpoint.respond = build_router(edited=build_numbered_rows(["cards"], range(20)))
    tickets.measure("check")
    endpoint.respond = build_router()
    tickets.measure("run")
    shown = tickets.run_cli("show", "tickets", "--run", 1).out
    assert shown.startswith("tickets: regression in run 1") and "Broken row" in shown and "data/tickets.jsonl:" in shown
    check_line, run_line = tickets.run_cli("history", "tickets").out.splitlines()[-2:]
    assert "100.0% → 66.7%" in check_line and "100.0% on 60 rows" in run_line
    assert "no case or dataset `ticket`" in tickets.run_cli("show", "ticket").err


def test_unchanged_rows_are_not_run(tickets, endpoint):
    tickets.write("prompt.txt", "good")
    result = tickets.measure("check")
    assert (result.code, get_dataset(result)["status"], endpoint.requests) == (0, "unchanged", [])


def test_relabelled_rows_are_scored_and_not_compared(tickets, endpoint):
    tickets.write(
        "data/tickets.jsonl", [{"text": "cards new", "team": "cards"}, ROWS[0] | {"team": "refunds"}, *ROWS[1:]]
    )
    endpoint.respond = build_router()
    dataset = get_dataset(tickets.measure("check"))
    assert (dataset["status"], dataset["rows"], dataset["compared"], dataset["head"], dataset["broken"]) == (
        "pass",
        61,
        60,
        1,
        0,
    )


@pytest.mark.parametrize("prompt", ["good", "edited"])
def test_a_contract_that_no_row_satisfies_is_inconclusive(tickets, endpoint, prompt):
    tickets.write("prompt.txt", prompt)
    tickets.write("evals/cases.jsonl", [TICKETS | {"expect": {"queue": "{{ team }}"}}])
    endpoint.respond = build_router()
    assert tickets.measure("check").verdict == "inconclusive"


@pytest.mark.parametrize(("failing", "verdict"), [({"edited"}, "regression"), ({"good", "edited"}, "inconclusive")])
def test_rejected_calls_are_a_regression_only_if_base_succeeds(tickets, endpoint, failing, verdict):
    endpoint.respond = lambda request: build_error(400) if request.system in failing else build_router()(request)
    assert tickets.measure("check").verdict == verdict


def test_a_confirmed_dataset_regression_persists_across_reruns(tickets, endpoint):
    endpoint.respond = build_router(edited=build_numbered_rows(TEAMS, range(4)))
    assert tickets.run_cli("check").code == 1
    endpoint.respond = build_router(
        edited=build_numbered_rows(TEAMS, range(2))
    )  # too few to confirm, and too many to clear
    assert tickets.run_cli("check").code == 1
    assert tickets.run_cli("check", "--ledger", "fresh.sqlite").code == 3


def test_merge_detects_a_decrease_that_no_single_shard_does(tickets, endpoint, tmp_path):
    endpoint.respond = build_router(edited=build_numbered_rows(TEAMS, range(3)))
    for number in range(1, 5):
        report = tmp_path / f"shards/{number}/report.json"
        assert tickets.run_cli("check", "--shard", f"{number}/4", "--json", report).code == 0
    merged = tickets.measure("merge", tmp_path / "shards")
    assert (merged.code, get_dataset(merged)["rows"], get_dataset(merged)["broken"]) == (1, 60, 9)


def test_max_calls_limits_cases_and_rows_together(tickets, endpoint):
    tickets.write("evals/more.jsonl", build_cases("a"))
    endpoint.respond = build_router(edited=build_numbered_rows(TEAMS, range(2)))
    assert tickets.run_cli("check", "--max-calls", 122).code == 2
    result = tickets.measure("check", "--max-calls", 125)
    assert (result.code, get_dataset(result)["status"]) == (3, "suspect") and len(endpoint.requests) <= 125


def test_run_scores_a_dataset_and_compare_tests_it(tickets, endpoint):
    endpoint.respond = build_router(edited={"cards 0"})
    result = tickets.measure("run")
    assert result.code == 0 and "tickets: 98.3% on 60 rows" in result.out
    tickets.run_cli("record", "--label", "before", "--repeats", 1)
    endpoint.respond = build_router(edited=HARD_ROWS)
    tickets.run_cli("record", "--label", "after", "--repeats", 1)
    assert get_dataset(tickets.measure("compare", "before", "after"))["status"] == "regression"
    assert get_dataset(tickets.measure("compare", "after", "before"))["status"] == "improved"


@pytest.mark.slow
def test_nightly_compares_a_whole_dataset_with_its_baseline(jobs, repo, endpoint, github):
    repo.write("data/tickets.jsonl", ROWS)
    repo.commit_suite(endpoint.url, [TICKETS])
    endpoint.respond = build_router(good=HARD_ROWS)
    assert [jobs.run("schedule").report["calls"] for _ in range(2)] == [180, 60]
    endpoint.respond = build_router(good=HARD_ROWS - {"cards 0"} | {"cards 19"})
    assert jobs.run("schedule").code == 0
    endpoint.respond = build_router(good=HARD_ROWS | build_numbered_rows(["cards"], range(20)))
    assert get_dataset(jobs.run("schedule"))["status"] == "drift" and "`cards` 75% → 0%" in github.issues[0]["body"]
    unrelated = jobs.run_pull_request({"notes.txt": "x"})
    assert (unrelated.code, unrelated.outputs["verdict"], unrelated.report["calls"]) == (0, "drift", 0)
    repo.run_git("branch", "-D", BRANCH)
    assert (jobs.run("schedule").code, github.issues[0]["state"]) == (1, "open")
    assert (jobs.dispatch(accept="tickets", reason="fine").code, github.issues[0]["state"]) == (0, "closed")
    assert jobs.run("schedule").code == 0


def test_a_dataset_is_suggested_for_cases_that_behave_like_one(repo, endpoint):
    repo.commit_suite(endpoint.url, [f"c{number}" for number in range(20)])
    repo.write("prompt.txt", "edited")
    endpoint.respond = lambda request: "wrong" if request.prompt < "c13" else "ok"
    assert repo.measure("check").codes & DATASET_SUGGESTIONS
    endpoint.respond = lambda request: "ok"
    assert not repo.measure("check", "--ledger", "fresh.sqlite").codes & DATASET_SUGGESTIONS


def prepare_edit(repo, endpoint, rows):
    repo.write("data/tickets.jsonl", rows)
    repo.commit_suite(endpoint.url, [TICKETS])
    repo.write("prompt.txt", "edited")


def run_sharded_check(repo, tmp_path):
    for number in range(1, 5):
        repo.run_cli("check", "--shard", f"{number}/4", "--json", tmp_path / f"shards/{number}/report.json")
    return repo.measure("merge", tmp_path / "shards")


@pytest.mark.parametrize("max_responses", [120, 100], ids=["confirmation stage", "screening stage"])
def test_credit_exhausted_during_the_run_is_inconclusive(repo, endpoint, max_responses):
    prepare_edit(repo, endpoint, [*ROWS[:54], *({"text": f"late {n}", "team": "late"} for n in range(6))])
    working = build_router(edited=build_numbered_rows(TEAMS, range(2)))
    endpoint.respond = lambda request: working(request) if len(endpoint.requests) <= max_responses else build_error(402)
    result = repo.measure("check", "--concurrency", 1)
    assert (result.code, result.report["inconclusive_reason"]) == (3, "unmeasured")


@pytest.mark.slow
@pytest.mark.parametrize("is_sharded", [False, True])
@pytest.mark.parametrize("size", ["six rows", "a group of ten in ten"])
def test_a_collapse_of_too_few_rows_to_confirm_is_inconclusive(repo, endpoint, tmp_path, size, is_sharded):
    teams = ["t0"] if size == "six rows" else [f"t{number}" for number in range(10)]
    prepare_edit(
        repo, endpoint, [{"text": f"{team} {n}", "team": team} for team in teams for n in range(10 if teams[1:] else 6)]
    )
    endpoint.respond = build_router(
        good=build_numbered_rows(teams[1:6], range(2)), edited=build_numbered_rows(["t0"], range(10))
    )
    result = run_sharded_check(repo, tmp_path) if is_sharded else repo.measure("check")
    assert result.code == 3 and ("dataset_collapsed" if size == "six rows" else "group_collapsed") in result.codes


@pytest.mark.parametrize(("uses_new_label", "code"), [(False, 3), (True, 0)])
def test_a_renamed_label_passes_only_if_the_model_outputs_it(tickets, endpoint, uses_new_label, code):
    tickets.write("data/tickets.jsonl", [row | {"team": row["team"].replace("cards", "plastic")} for row in ROWS])
    endpoint.respond = lambda request: build_router()(request).replace(
        "cards", "plastic" if uses_new_label and request.system == "edited" else "cards"
    )
    result = tickets.measure("check")
    assert (result.code, get_dataset(result)["compared"], get_dataset(result)["broken"]) == (code, 40, 0)
    assert result.report["costs"]["cases"] == 60


def test_an_edited_contract_that_fails_a_quarter_of_the_rows_is_reported(tickets, endpoint):
    tickets.write("prompt.txt", "good")
    tickets.write("data/tickets.jsonl", [row | {"team": "other"} if row["text"] in HARD_ROWS else row for row in ROWS])
    endpoint.respond = build_router()
    assert "edited_contracts_fail" in tickets.measure("check").codes


def test_new_rows_that_all_fail_are_inconclusive_with_or_without_shards(tickets, endpoint, tmp_path):
    tickets.write("data/tickets.jsonl", [*ROWS, *({"text": f"cards x{n}", "team": "other"} for n in range(12))])
    endpoint.respond = build_router()
    assert tickets.run_cli("check").code == run_sharded_check(tickets, tmp_path).code == 3


def test_rows_rejected_only_on_head_are_broken(tickets, endpoint):
    rejected = build_numbered_rows(TEAMS, [7])
    endpoint.respond = lambda request: (
        build_error(400) if request.system == "edited" and request.prompt in rejected else build_router()(request)
    )
    dataset = get_dataset(tickets.measure("check"))
    assert (dataset["head"], dataset["broken"], dataset["unmeasured"]) == (0.95, 3, 0)


def test_a_regression_confirmed_by_merge_has_a_key_for_every_shard(tickets, endpoint, tmp_path):
    endpoint.respond = build_router(edited=build_numbered_rows(TEAMS, range(3)))
    assert len(run_sharded_check(tickets, tmp_path).report["confirmed"]) == 4


def test_known_drift_does_not_hide_that_nothing_was_measured(tickets, endpoint):
    tickets.write("prompt.txt", "good")
    for respond in (build_router(), build_router(good=HARD_ROWS)):
        endpoint.respond = respond
        tickets.run_cli("nightly")
    tickets.write("prompt.txt", "edited")
    endpoint.respond = lambda request: build_error(401)
    assert tickets.measure("check").verdict == "inconclusive"


def test_removing_known_failure_from_a_failing_case_is_inconclusive(repo, endpoint):
    repo.commit_suite(endpoint.url, [build_cases("a")[0] | {"known_failure": "We accept it."}])
    repo.write("evals/cases.jsonl", build_cases("a"))
    endpoint.respond = lambda request: "wrong"
    assert repo.measure("check").verdict == "inconclusive"


def test_a_dry_run_prints_one_line_for_a_dataset(tickets):
    result = tickets.measure("check", "--dry-run")
    assert "tickets: 60 rows  its request changed" in result.out and "tickets-" not in result.out
    assert len(result.report["changed"]) == 60
