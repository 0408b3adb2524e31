"""`run`, `record`, `compare`, and the commands that read the ledger."""

from xml.etree import ElementTree

import pytest

from tests.support.repo import Repo, build_cases
from tests.support.responders import break_cases, fail_every_third
from tests.support.server import build_completion, build_error


@pytest.fixture
def suite(repo, endpoint):
    repo.commit_suite(endpoint.url)
    return repo


@pytest.mark.parametrize(
    ("flags", "env", "code"),
    [
        ([], {}, 1),
        (["--threshold", "0.6"], {"THRESHOLD": "1"}, 0),
        ([], {"THRESHOLD": "0.6"}, 0),
        ([], {"THRESHOLD": "x"}, 2),
    ],
)
def test_run_compares_the_mean_score_with_a_threshold(suite, endpoint, flags, env, code):
    endpoint.respond = lambda request: "so wrong" if request.prompt == "a" else "ok"
    result = suite.run_cli("run", *flags, env=env)
    assert result.code == code
    assert code == 2 or ("so wrong" in result.out and len(endpoint.requests) == 3)


def test_an_outage_is_never_reported_as_a_low_score(suite, endpoint):
    endpoint.respond = lambda request: "ok" if request.prompt == "a" else build_error(500)
    assert suite.run_cli("run").code == 3


def test_run_needs_no_repository_and_no_config(tmp_path, endpoint):
    (tmp_path / "empty").mkdir()
    Repo(tmp_path).write("cases.jsonl", [{"id": "a", "prompt": "p", "grader": "exact", "expect": "ok"}])
    env = {"OPENAI_BASE_URL": endpoint.url, "LLM_MODEL": "m"}
    assert Repo(tmp_path / "empty").run_cli("run", "--cases", tmp_path / "cases.jsonl", env=env).code == 0


def test_every_attempt_is_stored_completely(suite, endpoint):
    endpoint.respond = lambda request: build_completion("o", "length", system_fingerprint="fp")
    suite.run_cli("run", "--case", "a")
    (row,) = suite.query_ledger("SELECT * FROM attempts")
    expected = {
        "status": "fail",
        "failure_class": "model",
        "kind": "truncated",
        "finish_reason": "length",
        "answer": "o",
    }
    expected |= {"reason": "cut off at the token limit", "tokens_in": 10, "tokens_out": 5, "fingerprint": "fp"}
    expected |= {"requested_model": "m1", "served_model": "served-1", "host": f"127.0.0.1:{endpoint.server_port}"}
    assert expected.items() <= row.items()
    assert row["prompt_hash"] and row["output_hash"] and '"choices"' in row["raw_response"] and row["latency_ms"] >= 0


def test_cost_is_reported_if_prices_are_configured(repo, endpoint):
    repo.commit_suite(endpoint.url, target={"prices": {"input": 100, "output": 1000}})
    assert "45 tokens · \\$0.0180" in repo.measure("run").markdown


def test_a_report_that_cannot_be_written_stops_the_run_before_any_call(suite, endpoint):
    assert (suite.run_cli("run", "--json", "prompt.txt/x.json").code, endpoint.requests) == (2, [])


def test_compare_tests_two_runs_without_calls(suite, endpoint):
    suite.run_cli("record", "--label", "before")
    flaky = fail_every_third("b")
    endpoint.respond = lambda request: "wrong" if request.prompt == "a" else flaky(request)
    suite.run_cli("record", "--label", "after")
    result = suite.measure("compare", "before", "after")
    assert (result.code, result.statuses) == (1, {"a": "regression", "b": "quarantined", "c": "pass"})
    assert (len(endpoint.requests), result.report["calls"]) == (30, 0)
    assert suite.measure("compare", "after", "before").statuses["a"] == "improved"
    assert "labels are before, after" in suite.run_cli("compare", "before", "typo").err


def test_compare_rejects_two_models_and_too_few_repeats(suite):
    suite.run_cli("record", "--label", "a", "--repeats", 3)
    suite.run_cli("record", "--label", "b", "--repeats", 3, "--model", "m2")
    assert suite.run_cli("compare", "a", "b").code == 2
    result = suite.measure("compare", "a", "b", "--allow-model-change")
    assert result.code == 3 and "too_few_repeats" in result.codes


def test_a_regression_and_a_quarantine_are_explained_from_the_ledger_alone(suite, endpoint, tmp_path):
    suite.write("prompt.txt", "bad")
    flaky = fail_every_third("b")
    endpoint.respond = lambda request: (
        build_completion("o", "length") if break_cases("a")(request) != "ok" else flaky(request)
    )
    suite.run_cli("check")
    reviewer = Repo(tmp_path / "elsewhere")
    reviewer.write("artifact/ledger.sqlite", suite.ledger.read_bytes())
    calls = len(endpoint.requests)

    def read_output(*arguments):
        return reviewer.run_cli(*arguments, "--ledger", "artifact").out

    show_output = read_output("show", "a")
    for expected in ("system: good", "system: bad", "x fail, finish length, hash", "Diagnosis: token limit"):
        assert expected in show_output
    assert "x pass" in read_output("show", "b") and "unstable" in read_output("show", "b")
    read_output("quarantine", "review", "b", "--decision", "unstable", "--note", "seen before", "--by", "dev")
    assert "unstable (dev): seen before" in read_output("quarantine") and "seen before" in read_output("show", "b")
    assert "regression" in read_output("history") and "quarantined" in read_output("history", "b")
    assert reviewer.run_cli("show", "zz", "--ledger", "artifact").code == 2
    assert len(endpoint.requests) == calls


def test_regrade_applies_the_current_graders_to_stored_outputs(suite, endpoint):
    endpoint.respond = lambda request: "OK"
    suite.run_cli("record", "--label", "old")
    a, b, c = build_cases("a", "b", "c")
    suite.write("evals/cases.jsonl", [a | {"ignore_case": True}, b, c])
    result = suite.measure("regrade", "old")
    assert result.statuses == {"a": "pass", "b": "failing", "c": "failing"} and len(endpoint.requests) == 15
    assert (result.get_case("a")["base"]["passed"], result.get_case("a")["head"]["passed"]) == (0, 5)


def test_junit_fails_only_what_fails_the_check(suite, endpoint):
    suite.write("prompt.txt", "bad")
    flaky = fail_every_third("b")
    endpoint.respond = lambda request: "]]>\x00<x>\ufffe" if break_cases("a")(request) != "ok" else flaky(request)
    suite.run_cli("check", "--junit", "junit.xml")
    root = ElementTree.parse(suite.path / "junit.xml").find("testsuite")
    assert {case.get("name"): [child.tag for child in case] for case in root} == {
        "a": ["failure"],
        "b": ["skipped"],
        "c": [],
    }
    assert (root.get("tests"), root.get("failures")) == ("3", "1") and "]]>" in root[0][0].text


def test_prune_keeps_baselines_reviews_and_labelled_runs(suite):
    for command in (
        ["nightly"],
        ["record", "--label", "keep"],
        ["run"],
        ["quarantine", "review", "a", "--note", "n", "--by", "x"],
    ):
        assert suite.run_cli(*command).code == 0
    suite.query_ledger("UPDATE runs SET started = '2020-01-01T00:00:00Z'")
    suite.run_cli("run")
    assert "Deleted 2 runs" in suite.run_cli("prune", "--older-than", 30).out
    assert suite.query_ledger("SELECT DISTINCT run_id FROM attempts") == [{"run_id": 2}, {"run_id": 4}]
    assert len(suite.query_ledger("SELECT * FROM reviews")) == 1
    assert set(suite.measure("nightly").statuses.values()) == {"pass"}


def test_a_pruned_output_is_erased_from_the_file(suite, endpoint):
    endpoint.respond = lambda request: "an answer to forget"
    suite.run_cli("run")
    suite.query_ledger("UPDATE runs SET started = '2020-01-01T00:00:00Z'")
    assert b"to forget" in suite.ledger.read_bytes()
    suite.run_cli("prune", "--older-than", 30)
    assert not any(b"to forget" in path.read_bytes() for path in suite.ledger.parent.iterdir())


@pytest.mark.parametrize(
    ("pragma", "message"),
    [("PRAGMA user_version = 99", "upgrade evalharness"), ("PRAGMA application_id = 1", "other program")],
)
def test_a_newer_or_foreign_ledger_is_rejected_unmodified(suite, pragma, message):
    suite.run_cli("run")
    suite.query_ledger(pragma)
    before = suite.ledger.read_bytes()
    result = suite.run_cli("run")
    assert result.code == 2 and message in result.err and suite.ledger.read_bytes() == before
