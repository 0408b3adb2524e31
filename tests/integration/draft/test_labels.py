"""`draft` on records with a label: the case expects the label, even if the model's output differs."""

import json

import pytest

from tests.integration.draft.test_draft import TOOLS, build_call, read_drafted_cases
from tests.support.server import build_completion

LABELS = {"charged twice": "billing", "parcel is late": "shipping"}


def build_tool_call(name, **arguments):
    call = {"id": "1", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return build_completion(None, "tool_calls", {"tool_calls": [call]})


@pytest.fixture
def draft(repo, endpoint):
    def run(log, *arguments):
        repo.write("log.jsonl", log)
        return repo.run_cli("draft", "log.jsonl", "--base-url", endpoint.url, "--model", "m1", *arguments)

    return run


def list_pass_counts(repo):
    return [case["head"]["passed"] for case in repo.measure("run", "--repeats", "1").report["cases"]]


@pytest.mark.parametrize("row_count", [1, 2])
@pytest.mark.parametrize(
    "build_output",
    [str, lambda team: json.dumps({"route": {"team": team}, "urgent": False}), build_tool_call],
    ids=["text", "json", "tool"],
)
def test_a_failure_expects_its_label(repo, endpoint, draft, build_output, row_count):
    endpoint.respond = lambda request: build_output("shipping")
    rows = [{"input": text, "output": "shipping", "label": label} for text, label in LABELS.items()]
    assert draft(rows[:row_count]).code == 0
    assert "shipping" not in json.dumps(read_drafted_cases(repo)[0]["graders"])
    assert list_pass_counts(repo) == [0, 1][:row_count]
    endpoint.respond = lambda request: build_output(LABELS[request.prompt])
    assert list_pass_counts(repo) == [1] * row_count


def test_a_logged_call_takes_its_label_from_a_named_column(repo, endpoint, draft):
    endpoint.respond = lambda request: build_tool_call("look_up", team="shipping")
    log = [
        build_call(text, tools=TOOLS) | {"response": None, "review": {"fix": label}} for text, label in LABELS.items()
    ]
    assert draft(log, "--label-column", "absent").code == 2 and endpoint.requests == []
    assert draft(log, "--label-column", "review.fix").code == 0
    assert read_drafted_cases(repo)[0]["graders"][0]["expect"] == [
        {"name": "look_up", "arguments": {"team": "billing"}}
    ]


@pytest.mark.parametrize("label", ["billing", "ann@example.org", {"team": "ann@example.org"}])
def test_an_ambiguous_or_personal_label_gives_no_case(endpoint, draft, label):
    endpoint.respond = lambda request: json.dumps({"team": "shipping", "tone": "calm"})
    result = draft([{"input": "charged twice", "expected": label}])
    assert result.code == 3 and "ann@" not in result.out


def test_a_category_that_no_output_matches_is_metadata(repo, endpoint, draft):
    endpoint.respond = lambda request: "Paris"
    assert draft([{"question": "Capital of France?", "category": "geography"}]).code == 0
    assert read_drafted_cases(repo)[0]["graders"] == [{"grader": "exact", "expect": "Paris"}]
