"""New and replaced rows and cases also run with base's prompt."""

import pytest

from tests.support.repo import build_cases

CASE = {"dataset": "d", "rows": "rows.jsonl", "system_file": "prompt.txt", "grader": "exact", "expect": "ok"}
PROMPT = {"prompt": "{{ text }}"}


def write_rows(repo, name, numbers, **columns):
    repo.write("rows.jsonl", [{"text": f"{name} {number}", **columns} for number in numbers])


def fail_edited_requests(request):
    return "wrong" if "bad" in request.system + request.prompt and int(request.prompt.split()[-1]) % 5 < 2 else "ok"


@pytest.mark.parametrize("kept_count", [0, 6])
@pytest.mark.parametrize(
    ("system", "case_edit", "verdict"),
    [
        ("good", {}, "pass"),
        ("reworded", {}, "pass"),
        ("bad", {}, "regression"),
        ("good", {"prompt": "bad: {{ text }}"}, "regression"),
        ("good", {"vars": {"tone": "bad"}}, "regression"),
    ],
)
def test_replaced_rows_do_not_hide_an_edit_to_their_prompt(repo, endpoint, kept_count, system, case_edit, verdict):
    case = CASE | {"prompt": "{{ tone }} {{ text }}", "vars": {"tone": "calm"}}
    write_rows(repo, "old", range(40))
    repo.commit_suite(endpoint.url, [case])
    repo.write("rows.jsonl", [{"text": f"{'old' if index < kept_count else 'new'} {index}"} for index in range(40)])
    repo.write("evals/cases.jsonl", [case | case_edit])
    repo.write("prompt.txt", system)
    endpoint.respond = fail_edited_requests
    assert repo.measure("check").verdict == verdict


def test_new_rows_that_base_cannot_render_do_not_pass_if_they_fail(repo, endpoint):
    write_rows(repo, "old", range(10))
    repo.commit_suite(endpoint.url, [CASE | PROMPT])
    repo.write("rows.jsonl", [{"question": f"new {number}"} for number in range(10)])
    repo.write("evals/cases.jsonl", [CASE | {"prompt": "bad: {{ question }}"}])
    endpoint.respond = fail_edited_requests
    result = repo.measure("check")
    assert (result.verdict, "rows_not_comparable" in result.codes) == ("inconclusive", True)


def test_a_column_that_changes_no_message_passes(repo, endpoint):
    write_rows(repo, "row", range(100))
    repo.commit_suite(endpoint.url, [CASE | {"prompt": "Hello. {{ text }}"}])
    write_rows(repo, "row", range(100), greeting="Hello.")
    repo.write("evals/cases.jsonl", [CASE | {"prompt": "{{ greeting }} {{ text }}"}])
    endpoint.respond = lambda request: "wrong" if request.prompt.endswith("0") else "ok"
    assert repo.measure("check").verdict == "pass"


@pytest.mark.parametrize(("output", "status"), [("ok", "new"), ("wrong", "regression")])
def test_a_new_case_is_compared_with_the_prompt_of_base(repo, endpoint, output, status):
    repo.commit_suite(endpoint.url, ["a"])
    repo.write("evals/cases.jsonl", build_cases("a", "added"))
    repo.write("prompt.txt", "edited")
    endpoint.respond = lambda request: output if (request.system, request.prompt) == ("edited", "added") else "ok"
    assert repo.measure("check").statuses == {"a": "pass", "added": status}
