"""Attribution of a regression to an edit, in a check against a scripted model."""

import json
import sys
from contextlib import closing
from dataclasses import replace
from random import Random

import pytest

from evalharness.attribution import trials
from evalharness.attribution.search import Decrease, EditSearch, SearchFailure
from evalharness.commands.check import run_check
from evalharness.commands.previous_run import PreviousRun
from evalharness.git.repository import Git
from evalharness.git.trees import CommitTree
from evalharness.model import PassCounts
from evalharness.model.results import Status
from evalharness.project import Project
from evalharness.project.keys import Overrides
from evalharness.project.options import Options
from evalharness.project.variants import BaseRef
from evalharness.report.causes import list_causes
from evalharness.sandbox.sandbox import Sandbox
from evalharness.serialization.results import deserialize_run
from tests.support.repo import MINIMAL_ENV, build_cases
from tests.support.server import build_error

RULES = "".join(f"Rule {number} is kind.\n" for number in range(1, 7))
EDITED = RULES.replace("kind", "harsh")


def fail_if(is_broken):
    return lambda request: "wrong" if is_broken(request) else "ok"


def detect_edits(*numbers):
    return lambda request: [f"Rule {number} is harsh" in request.system for number in numbers]


@pytest.fixture
def six_edits(repo, endpoint):
    repo.commit_suite(endpoint.url, ["a", "b"])
    repo.write("prompt.txt", RULES)
    repo.commit()
    repo.write("prompt.txt", EDITED)
    return repo


def build_location(file, line):
    return {"file": file, "line": line}


def list_locations(edits):
    return [(edit["file"], edit["line"]) for edit in edits]


def count_search_attempts(repo):
    return len(repo.query_ledger("SELECT * FROM attempts WHERE phase = 'culprit'"))


def test_cases_with_one_cause_share_a_search_that_does_not_change_their_counts(six_edits, endpoint):
    endpoint.respond = fail_if(lambda request: all(detect_edits(4)(request)))
    result = six_edits.measure("check")
    case = result.get_case("a")
    assert case["culprit"] == result.get_case("b")["culprit"] == build_location("prompt.txt", 4)
    assert (case["search"]["cases"], case["search"]["after"]) == (["a", "b"], [12, 12])
    assert list_locations(case["edits"]) == [("prompt.txt", line) for line in range(1, 7)]
    assert "- Rule 4 is kind.\n+ Rule 4 is harsh." in case["cause"]
    gate_call_count = sum(case[variant]["valid"] for case in result.report["cases"] for variant in ("base", "head"))
    assert result.report["calls"] == len(endpoint.requests) == gate_call_count + count_search_attempts(six_edits)
    assert 0 < count_search_attempts(six_edits) <= 60


def test_cases_with_different_causes_are_attributed_separately(six_edits, endpoint):
    endpoint.respond = fail_if(lambda request: all(detect_edits(2 if request.prompt == "a" else 6)(request)))
    result = six_edits.measure("check")
    assert [result.get_case(case_id)["culprit"]["line"] for case_id in "ab"] == [2, 6]


@pytest.mark.slow
@pytest.mark.parametrize(("combine", "expected_note"), [(all, "either one is enough"), (any, "one is not enough")])
def test_two_interacting_edits_are_reported_without_a_single_cause(six_edits, endpoint, combine, expected_note):
    endpoint.respond = fail_if(lambda request: combine(detect_edits(2, 5)(request)))
    case = six_edits.measure("check").get_case("a")
    assert case["culprit"] is None and expected_note in case["search"]["note"]
    assert list_locations(case["search"]["edits"]) == [("prompt.txt", 2), ("prompt.txt", 5)]


def test_the_whole_hunk_is_attributed_if_every_line_breaks_the_case(six_edits, endpoint):
    endpoint.respond = fail_if(lambda request: "harsh" in request.system)
    result = six_edits.measure("check", "--case", "a")
    (edit,) = result.get_case("a")["search"]["edits"]
    assert (result.verdict, edit["part"], edit["line"]) == ("regression", "edited lines", 1)


def test_the_search_stays_within_max_calls(six_edits, endpoint):
    six_edits.configure(endpoint.url, gate={"max-calls": 30})
    endpoint.respond = fail_if(lambda request: all(detect_edits(4)(request)))
    result = six_edits.measure("check", "--case", "a")
    assert result.verdict == "regression" and len(endpoint.requests) <= 30
    assert count_search_attempts(six_edits) <= 16  # enough to confirm the hunk, and not to bisect it


def test_a_single_edit_in_a_long_paragraph_is_attributed_without_calls(repo, endpoint):
    repo.commit_suite(endpoint.url, ["a", "b"])
    repo.write("prompt.txt", "Hello.\n\n" + "Some words here. " * 40 + "Count in cents.\n")
    repo.commit()
    repo.write("prompt.txt", "Hello.\n\n" + "Some words here. " * 40 + "Count in dollars.\n")
    endpoint.respond = fail_if(lambda request: "dollars" in request.system)
    case = repo.measure("check").get_case("b")
    assert (case["culprit"], case["search"]["cases"], count_search_attempts(repo)) == (
        build_location("prompt.txt", 3),
        ["a", "b"],
        0,
    )
    assert "Count in cents.\n+ …" in case["cause"] and len(case["cause"]) < 150


@pytest.mark.parametrize("head_output", ["ok", "wrong"])
def test_an_edited_contract_is_not_attributed_to_the_prompt(repo, endpoint, head_output):
    repo.commit_suite(endpoint.url, ["a"])
    repo.write("prompt.txt", "fine")
    repo.write("evals/cases.jsonl", [build_cases("a")[0] | {"expect": "OK!"}])
    endpoint.respond = lambda request: head_output if request.system == "fine" else "ok"
    case = repo.measure("check").get_case("a")
    assert (case["status"], case["culprit"]) == ("regression", None) and "contract" in case["search"]["note"]


@pytest.mark.parametrize(
    ("target", "respond", "line"),
    [
        ({"model": "m2"}, fail_if(lambda request: request.body["model"] == "m2"), 3),
        (
            {"params": {"top_k": 3}},
            lambda request: build_error(400, "bad top_k") if "top_k" in request.body else "ok",
            4,  # `params:` is invalid without its one entry, so the two lines are reverted together
        ),
    ],
)
def test_the_model_or_a_parameter_can_be_the_cause(six_edits, endpoint, target, respond, line):
    six_edits.configure(endpoint.url, target)
    endpoint.respond = respond
    assert six_edits.measure("check").get_case("a")["culprit"] == build_location("evalharness.yml", line)


def test_reverting_a_host_change_sends_each_host_only_its_key(six_edits, endpoint, other_endpoint):
    six_edits.configure(other_endpoint.url, {"api-key-env": "NEW_KEY"})
    other_endpoint.respond = lambda _: "wrong"
    result = six_edits.measure("check", env={"OPENAI_API_KEY": "the-old-key", "NEW_KEY": "the-new-key"})
    assert result.get_case("a")["culprit"] == build_location("evalharness.yml", 2)
    assert {request.headers["Authorization"] for request in other_endpoint.requests} == {"Bearer the-new-key"}
    assert {request.headers["Authorization"] for request in endpoint.requests} == {"Bearer the-old-key"}


def test_a_regressed_group_is_attributed_to_an_included_template(repo, endpoint):
    rows = [{"text": f"Row {number}. It has two sentences.", "team": "xy"[number % 2]} for number in range(40)]
    repo.write("rows.jsonl", rows)
    repo.write("part.j2", "{# a comment #}\nRead it.\n")
    case = {"dataset": "d", "rows": "rows.jsonl", "group": "{{ team }}", "prompt_file": "main.j2"}
    repo.write("main.j2", "Be kind.\n{% include 'part.j2' %}\nBe brief.\n{{ text }} {{ team }}")
    repo.commit_suite(endpoint.url, [case | {"grader": "exact", "expect": "ok"}])
    repo.write("main.j2", "Be nice.\n{% include 'part.j2' %}\nBe short.\n{{ text }} {{ team }}")
    repo.write("part.j2", "{# a comment #}\nRead it.\nAgain: {{ text }}\n")
    endpoint.respond = fail_if(lambda request: "Again" in request.prompt and request.prompt.endswith("x"))
    (dataset,) = repo.measure("check").report["datasets"]
    assert (dataset["status"], dataset["culprit"]) == ("regression", build_location("part.j2", 3))
    assert list_locations(dataset["edits"]) == [("main.j2", 1), ("part.j2", 3), ("main.j2", 3)]


def test_a_reworded_prompt_shows_both_versions_and_the_omitted_count(six_edits, endpoint):
    six_edits.write("prompt.txt", "".join(f"Line {number} is new.\n" for number in range(45)))
    endpoint.respond = fail_if(lambda request: "Line 40 " in request.system)
    case = six_edits.measure("check", "--case", "a").get_case("a")
    assert "- Rule 1 is kind.\n+ Line 1 is new." in case["cause"]
    assert "34 more edits" in case["cause"] and case["culprit"] == build_location("prompt.txt", 41)


def test_the_second_of_two_equal_edits_has_the_correct_line(repo, endpoint):
    repo.commit_suite(endpoint.url, ["a"])
    repo.write("prompt.txt", "Say so.\nNext.\nSay so.\n")
    repo.commit()
    repo.write("prompt.txt", "Say no.\nNext.\nSay no.\n")
    endpoint.respond = fail_if(lambda request: request.system.strip().endswith("no."))
    assert repo.measure("check").get_case("a")["culprit"] == build_location("prompt.txt", 3)


def test_a_cached_result_updates_the_line_of_its_edit(repo, endpoint):
    repo.write("p.j2", "Be good.")
    repo.commit_suite(endpoint.url, [build_cases("a")[0] | {"system_file": "p.j2"}])
    repo.write("p.j2", "Be bad.")
    endpoint.respond = fail_if(lambda request: request.system == "Be bad.")
    previous_report = repo.measure("check").report
    repo.write("p.j2", "{# a comment -#}\nBe bad.")
    project = Project.load(Options(repo.path, Overrides({})))
    with closing(CommitTree(Git(repo.path, repo.path.parent, MINIMAL_ENV), previous_report["base_name"])) as base:
        run_result = run_check(
            project,
            BaseRef(base),
            previous=PreviousRun(result=deserialize_run(previous_report, previous_report["cases"])),
        )
    assert (
        previous_report["cases"][0]["culprit"]["line"],
        run_result.cases[0].attribution.line,
        run_result.spend.calls,
    ) == (
        1,
        2,
        0,
    )


def test_a_suite_that_stores_only_hashes_gets_the_line_and_no_text(six_edits, endpoint):
    six_edits.configure(endpoint.url, store="hashes")
    endpoint.respond = fail_if(lambda request: all(detect_edits(4)(request)))
    result = six_edits.measure("check", "--case", "a")
    assert result.get_case("a")["culprit"] == build_location("prompt.txt", 4) and "harsh" not in json.dumps(
        result.report
    )


def test_a_suite_that_stores_only_hashes_names_no_tool(repo, endpoint):
    def write_case(description):
        schema = {"type": "object", "properties": {"secret_key": {"description": description}}}
        tools = [{"type": "function", "function": {"name": "secret_tool", "parameters": schema}}]
        repo.write("evals/a.jsonl", [{"id": "a", "prompt": "a", "tools": tools, "grader": "exact", "expect": "ok"}])

    repo.configure(endpoint.url, store="hashes")
    write_case("good")
    repo.commit()
    write_case("harsh")
    endpoint.respond = lambda request: "wrong" if "harsh" in json.dumps(request.body) else "ok"
    result = repo.measure("check")
    assert result.get_case("a")["edits"][0]["part"] == "tool"
    assert "secret_" not in json.dumps(result.report) and b"secret_" not in repo.ledger.read_bytes()


APP_TARGET = {"kind": "function", "function": "app.py:ask", "interpreter": [sys.executable]}
APP = """import json, os, urllib.request

SYSTEM = (
    "You are a clerk.\\n"
    "Count in cents.\\n"
)

def ask(prompt):
    body = {"model": "m", "messages": [{"role": "system", "content": SYSTEM}, {"role": "user", "content": prompt}]}
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    sent = urllib.request.Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
    return json.load(urllib.request.urlopen(sent))["choices"][0]["message"]["content"]
"""


@pytest.fixture
def application(repo, endpoint):
    """Return a function that checks the working tree and returns its one case."""
    repo.write("evalharness.yml", {"target": APP_TARGET})
    repo.write("evals/cases.jsonl", [{"id": "a", "prompt": "a", "grader": "exact", "expect": "ok"}])
    repo.write("app.py", APP)
    return lambda: repo.measure("check", env={"OPENAI_BASE_URL": endpoint.url}).get_case("a")


@pytest.mark.slow
def test_files_that_the_program_never_reads_cost_no_calls(repo, endpoint, application):
    repo.write("unused.py", "x = 1\n")
    repo.commit()
    repo.write("unused.py", "x = 2\n")
    repo.write("app.py", APP.replace("cents", "dollars"))
    endpoint.respond = fail_if(lambda request: "dollars" in request.system)
    assert (application()["culprit"], count_search_attempts(repo)) == (build_location("app.py", 5), 0)


@pytest.mark.slow
def test_a_header_is_attributed_and_not_a_corrected_typo(repo, endpoint, application):
    repo.commit()
    repo.write(
        "app.py", APP.replace("a clerk", "the clerk").replace('{"Content-Type"', '{"Route": "b", "Content-Type"')
    )
    endpoint.respond = fail_if(lambda request: "Route" in request.headers)
    assert application()["culprit"] == build_location("app.py", 11)


@pytest.mark.slow
def test_the_action_annotates_the_line_of_an_application(jobs, repo, endpoint, application):
    repo.commit()
    endpoint.respond = fail_if(lambda request: "dollars" in request.system)
    source = APP.replace("clerk", "teller").replace("cents", "dollars")
    step = jobs.run_pull_request({"app.py": source}, env={"OPENAI_BASE_URL": endpoint.url})
    assert step.code == 1 and "::error file=app.py,line=5," in step.log and "`app.py:5`" in step.summary


@pytest.mark.slow
def test_one_of_five_files_is_attributed_although_two_depend_on_each_other(repo, endpoint, application, monkeypatch):
    sandboxes = []
    monkeypatch.setattr(
        trials, "Sandbox", lambda *arguments, parent: sandboxes.append(Sandbox(*arguments, parent)) or sandboxes[-1]
    )
    repo.write("app.py", "import one, two, three, four\n" + APP.replace('["content"]', '["content"][: four.size]'))
    for name in ("one", "three", "four"):
        repo.write(f"{name}.py", "# settings\nsize = 800\n")
    repo.write("two.py", "from one import size\n")
    repo.commit()
    repo.write("app.py", (repo.path / "app.py").read_text().replace("clerk", "teller"))
    repo.write("one.py", "# settings\nlength = 800\n")
    repo.write("two.py", "from one import length\n")
    repo.write("three.py", "# settings\nsize = 1\n")
    repo.write("four.py", "# settings\nsize = 1\n")
    assert application()["culprit"] == build_location("four.py", 2)
    assert 0 < len(sandboxes) <= trials.MAX_BUILDS and not any(item._storage.path.exists() for item in sandboxes)


@pytest.mark.slow
def test_a_subset_whose_setup_fails_is_unresolved(repo, endpoint, application):
    check_versions = "assert open('a.txt').read() == open('b.txt').read()"
    repo.write("evalharness.yml", {"target": APP_TARGET | {"setup": [sys.executable, "-c", check_versions]}})
    for name in ("a.txt", "b.txt"):
        repo.write(name, "1")
    repo.commit()
    for name in ("a.txt", "b.txt"):
        repo.write(name, "2")
    repo.write("app.py", APP.replace("cents", "dollars"))
    endpoint.respond = fail_if(lambda request: "dollars" in request.system)
    assert application()["culprit"] == build_location("app.py", 5)


@pytest.mark.slow
@pytest.mark.parametrize("broken_path", ["app.py", "system.txt"])
def test_setup_runs_again_only_for_a_subset_that_it_reads(repo, endpoint, application, tmp_path, broken_path):
    setup = ["sh", "-c", f"cp system.txt built.txt && cat built.txt >>{tmp_path}/log"]
    repo.write("evalharness.yml", {"target": APP_TARGET | {"setup": setup}})
    source = APP.replace('"content": SYSTEM', '"content": SYSTEM + open("built.txt").read()')
    repo.write("app.py", source)
    repo.write("system.txt", "Use cents.\n")
    repo.commit()
    repo.write(
        "app.py", source.replace("clerk", "teller").replace("cents", "dollars" if broken_path == "app.py" else "cents")
    )
    if broken_path == "system.txt":
        repo.write("system.txt", "Use dollars.\n")
    endpoint.respond = fail_if(lambda request: "dollars" in request.system)
    assert application()["culprit"] == build_location(broken_path, 5 if broken_path == "app.py" else 1)
    assert count_search_attempts(repo) > 0
    inputs = (tmp_path / "log").read_text().splitlines()
    assert (
        len(inputs) == 2 if broken_path == "app.py" else inputs.count("Use dollars.") == 1 < inputs.count("Use cents.")
    )


@pytest.mark.slow
def test_an_edit_that_breaks_the_import_is_attributed(repo, endpoint, application):
    repo.commit()
    repo.write("app.py", APP.replace("clerk", "teller") + "import no_such_module\n")
    assert application()["culprit"] == build_location("app.py", 13)


@pytest.mark.slow
def test_a_clock_in_the_prompt_is_not_displayed_as_an_edit(repo, endpoint, application):
    source = APP.replace('"content": SYSTEM', '"content": SYSTEM + str(__import__("time").time_ns())')
    repo.write("app.py", source)
    repo.commit()
    repo.write("app.py", source.replace("cents", "dollars"))
    endpoint.respond = fail_if(lambda request: "dollars" in request.system)
    assert application()["cause"] == "@@ system prompt @@\n- Count in cents.\n+ Count in dollars."


def test_edits_to_other_cases_cost_no_calls(repo, endpoint):
    repo.commit_suite(endpoint.url, ["a", "b"])
    repo.write("evals/cases.jsonl", [*build_cases("a"), build_cases("b")[0] | {"prompt": "B"}, *build_cases("new")])
    repo.write("prompt.txt", "bad")
    endpoint.respond = fail_if(lambda request: request.system == "bad")
    result = repo.measure("check", "--case", "a", "--case", "new")
    assert result.get_case("a")["culprit"] == result.get_case("new")["culprit"] == build_location("prompt.txt", 1)
    assert count_search_attempts(repo) == 0


def test_a_reference_to_a_renamed_prompt_file_can_be_reverted(repo, endpoint):
    repo.write("old/p.txt", "good")
    repo.commit_suite(endpoint.url, [build_cases("a")[0] | {"system_file": "old/p.txt"}])
    repo.run_git("rm", "old/p.txt")
    repo.write("new.txt", "bad")
    repo.write("evals/cases.jsonl", [build_cases("a")[0] | {"system_file": "new.txt"}])
    endpoint.respond = fail_if(lambda request: request.system != "good")
    case = repo.measure("check").get_case("a")
    assert case["culprit"] == build_location("evals/cases.jsonl", 1)


def test_a_model_that_is_not_in_the_diff_is_attributed_without_a_file(six_edits, endpoint):
    endpoint.respond = fail_if(lambda request: request.body["model"] == "m2")
    (edit,) = six_edits.measure("check", "--case", "a", "--head-model", "m2").get_case("a")["search"]["edits"]
    assert (edit["part"], edit["file"]) == ("model", None)


def test_a_regression_that_only_persists_is_not_searched(six_edits, endpoint):
    endpoint.respond = fail_if(lambda request: all(detect_edits(4)(request)))
    report = six_edits.measure("check").report
    previous = PreviousRun(deserialize_run(report, report["cases"]).regression_keys)
    attempt_count = count_search_attempts(six_edits)
    endpoint.respond = lambda _: build_error(401, "invalid key")
    with closing(CommitTree(Git(six_edits.path, six_edits.path.parent, MINIMAL_ENV), report["base_name"])) as base:
        result = run_check(Project.load(Options(six_edits.path, Overrides({}))), BaseRef(base), previous=previous)
    assert [(case.status, case.attribution) for case in result.cases] == [(Status.REGRESSION, None)] * 2
    assert count_search_attempts(six_edits) == attempt_count


def test_a_search_with_no_resolved_trial_stops_after_two_batches():
    search = EditSearch(100, Random(0))
    decrease = Decrease(["a"], PassCounts(8, 8), PassCounts(0, 8))
    outcome = search.find_cause(decrease, [[frozenset([edit]) for edit in range(6)]], lambda batch: [None] * len(batch))
    assert (outcome, search.remaining_calls) == (SearchFailure.NO_RESPONSE, 68)


def test_no_batch_starts_after_the_time_limit(six_edits, endpoint, monkeypatch):
    monkeypatch.setattr(trials, "MAX_SECONDS", 1e-9)
    endpoint.respond = fail_if(lambda request: all(detect_edits(4)(request)))
    case = six_edits.measure("check", "--case", "a").get_case("a")
    assert (case["status"], case["search"]["finding"], count_search_attempts(six_edits)) == ("regression", "none", 0)


def test_the_request_edit_that_a_cause_explains_is_not_repeated(six_edits, endpoint):
    six_edits.write("prompt.txt", RULES.replace("2 is kind", "2 is harsh").replace("5 is kind", "5 is brief"))
    endpoint.respond = fail_if(lambda request: "harsh" in request.system)
    report = six_edits.measure("check", "--case", "a").report
    (cause,) = list_causes(deserialize_run(report, report["cases"]))
    assert [[edit.list_changes()[-1].text for edit in edits] for edits in cause[1:3]] == [["harsh"], ["brief"]]


def test_a_suspects_edits_are_not_repeated_beside_the_attributed_edit(six_edits, endpoint):
    endpoint.respond = fail_if(lambda request: all(detect_edits(3)(request)) and request.prompt == "a")
    report = six_edits.measure("check").report
    run_result = deserialize_run(report, report["cases"])
    (broken,) = [case for case in run_result.cases if case.attribution]
    suspect = replace(broken, id="c", status=Status.SUSPECT, attribution=None)
    assert list_causes(replace(run_result, cases=[broken, suspect])) == list_causes(run_result)
    assert [cause.title for cause in list_causes(replace(run_result, cases=[suspect]))] == ["What changed for `c`:"]
