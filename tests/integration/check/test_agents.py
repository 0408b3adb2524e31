"""The agent loop over `tool_results`, and the grading of its tool calls."""

import json
from itertools import permutations, product

import pytest

from evalharness.graders import grade_trace
from evalharness.model import Check, Contract, Output, Step, TargetSettings, Trace
from evalharness.targets import KINDS
from tests.support.loading import build_single_case_files, load_cases, load_single_problem
from tests.support.provider import (
    build_chat_response,
    build_messages_response,
    build_provider,
    build_responses_response,
)
from tests.support.server import build_error

TOOLS = [{"type": "function", "function": {"name": name}} for name in ("look_up", "refund", "delete_account")]
CASE = {
    "id": "refund",
    "system_file": "prompt.txt",
    "prompt": "Refund order A-12.",
    "tools": TOOLS,
    "tool_results": {"look_up": {"status": "delivered", "cents": 450}, "refund": "money sent"},
    "graders": [
        {"grader": "tool_call", "expect": ["look_up", {"name": "refund", "arguments": {"cents": 450}}], "only": True},
        {"grader": "tool_call", "expect": "delete_account", "match": "none"},
        {"grader": "contains", "expect": "refunded"},
    ],
}
PROTOCOLS = ["openai", "azure", "openai-responses", "anthropic"]


def respond_carefully(request):
    if "money sent" in request:
        return "It is refunded."
    return ("refund", {"cents": 450}) if "delivered" in request else ("look_up", {"order": "A-12"})


def build_agent(repo, endpoint, decide, kind="openai", **keys):
    repo.commit_suite(endpoint.url, [CASE | keys], target={"kind": kind, "params": {"max_tokens": 50}})
    endpoint.respond = build_provider(decide)


def grade_steps(steps, expect, **options):
    """Grade `steps`, where "a b+c" means a call to a, then parallel calls to b and c."""
    outputs = [Output("", "tool_calls", tool_calls=tuple((name, '{"n": 1}') for name in step.split("+"))) for step in steps.split()]  # fmt: skip
    last = Output("done", "stop")
    trace = Trace(last, tuple(Step({}, item) for item in [*outputs, last]))
    return grade_trace(trace, Contract((Check("tool_call", expect, options),)))


@pytest.mark.parametrize(
    ("steps", "expect", "options", "failure_type"),
    [
        ("a b", "a", {}, None),
        ("a x b", ["a", "b"], {}, None),
        ("b a", ["a", "b"], {}, "wrong_tool_order"),
        ("b a b", ["a", "b"], {}, None),
        ("b+a", ["a", "b"], {}, None),
        ("a+c b", ["a", "b", "c"], {}, "wrong_tool_order"),
        ("b a", ["a", "b"], {"any_order": True}, None),
        ("a", ["a", "a"], {}, "missing_tool_call"),
        ("a x b", ["a", "b"], {"only": True}, "extra_tool_call"),
        ("a b b", ["a", "b"], {"only": True}, "extra_tool_call"),
        ("b a", ["a", "b"], {"only": True, "any_order": True}, None),
        ("a x b", ["x", "y"], {"match": "none"}, "forbidden_tool_call"),
        ("", [], {"only": True}, None),
        ("a", [], {"only": True}, "extra_tool_call"),
        ("", "x", {"match": "none"}, None),
        ("x", {"name": "x", "arguments": {"n": 2}}, {"match": "none"}, None),
        ("x", {"name": "x", "arguments": {"n": 1}}, {"match": "none"}, "forbidden_tool_call"),
        ("b b", ["a", "b"], {"match": "any", "only": True}, None),
        ("b x", ["a", "b"], {"match": "any", "only": True}, "extra_tool_call"),
        ("x", ["a", "b"], {"match": "any"}, "missing_tool_call"),
    ],
)
def test_tool_call_grader_checks_every_step(steps, expect, options, failure_type):
    assert grade_steps(steps, expect, **options).failure_type == failure_type


def test_order_passes_if_some_permutation_within_steps_matches():
    for steps in product(["a", "b", "a+b", "b+c", "a+a"], repeat=3):
        orders = ["".join(map("".join, item)) for item in product(*(permutations(s.split("+")) for s in steps))]
        for expected_order in ("aba", "cab", "baa", "abc"):
            is_possible = any(all(name in rest for name in expected_order) for rest in map(iter, orders))
            assert grade_steps(" ".join(steps), list(expected_order)).passed == is_possible


@pytest.mark.parametrize("kind", PROTOCOLS)
def test_agent_loop_sends_tool_results_until_the_final_output(repo, endpoint, kind):
    build_agent(repo, endpoint, respond_carefully, kind)
    assert repo.measure("run").report["score"] == 1
    assert len(endpoint.requests) == 3
    assert not {"tool_results", "max_steps"} & endpoint.requests[0].body.keys()
    (row,) = repo.query_ledger("SELECT steps, tokens_in FROM attempts")
    assert (len(json.loads(row["steps"])), row["tokens_in"]) == (3, 30)


def test_next_request_echoes_provider_specific_fields(repo, endpoint):
    def get_second_request(kind, first_response, build_response, **keys):
        build_agent(repo, endpoint, respond_carefully, kind, **keys)
        endpoint.requests.clear()
        endpoint.respond = lambda request: (
            first_response if len(endpoint.requests) == 1 else build_response("refunded")[0]
        )
        repo.run_cli("run")
        return endpoint.requests[1].body

    result = '{"status": "delivered", "cents": 450}'
    response = build_messages_response(("look_up", {}))[0]
    blocks = [{"type": "thinking", "thinking": "Hm.", "signature": "s"}, *response["content"]]
    blocks.append({"type": "tool_use", "id": "toolu_2", "name": "refund", "input": {}})
    request_body = get_second_request(
        "anthropic", response | {"content": [*blocks, {"type": "text", "text": ""}]}, build_messages_response
    )
    results = [{"type": "tool_result", "tool_use_id": "toolu_1", "content": result}]
    results.append({"type": "tool_result", "tool_use_id": "toolu_2", "content": "money sent"})
    assert request_body["messages"][1:] == [
        {"role": "assistant", "content": blocks},
        {"role": "user", "content": results},
    ]

    response = build_responses_response(("look_up", {}))[0]
    call = response["output"][0]
    response["output"] = [{"type": "reasoning", "id": "rs_1", "summary": []}, call | {"id": "fc_1"}]
    output = {"type": "function_call_output", "call_id": "call_1", "output": result}
    assert get_second_request("openai-responses", response, build_responses_response)["input"][2:] == [
        *response["output"],
        output,
    ]
    assert get_second_request("openai-responses", response, build_responses_response, params={"store": False})["input"][
        2:
    ] == [
        call,
        output,
    ]

    response = build_chat_response(("look_up", {}))[0]
    message = response["choices"][0]["message"]
    message["reasoning_content"] = "Hm."
    message["tool_calls"][0]["extra_content"] = {"google": {"thought_signature": "s"}}
    request_body = get_second_request("openai", response, build_chat_response)
    assert request_body["messages"][2:] == [message, {"role": "tool", "tool_call_id": "call_1", "content": result}]


@pytest.mark.parametrize(
    ("decide", "calls", "reason"),
    [
        (lambda request: ("look_up", {}), 4, "still calling look_up at step 4"),
        (lambda request: ("delete_account", {}), 1, "called delete_account, for which `tool_results` has no result"),
    ],
)
def test_agent_without_a_final_output_is_a_model_failure(repo, endpoint, decide, calls, reason):
    build_agent(repo, endpoint, decide, max_steps=4)
    assert repo.run_cli("run").code == 1
    (row,) = repo.query_ledger("SELECT failure_class, reason FROM attempts")
    assert (row["failure_class"], len(endpoint.requests)) == ("model", calls) and reason in row["reason"]


def test_outage_at_a_later_step_is_an_infrastructure_failure(repo, endpoint):
    build_agent(
        repo, endpoint, lambda request: build_error(401) if "delivered" in request else respond_carefully(request)
    )
    assert repo.run_cli("run").code == 3
    assert repo.query_ledger("SELECT failure_class, tokens_in FROM attempts") == [{"failure_class": "infrastructure", "tokens_in": 10}]  # fmt: skip


def test_a_prompt_that_makes_the_agent_skip_a_step_is_a_regression(repo, endpoint):
    def decide(request):
        return (
            ("refund", {"cents": 450}) if "hasty" in request and "money" not in request else respond_carefully(request)
        )

    build_agent(repo, endpoint, decide)
    repo.write("prompt.txt", "hasty")
    result = repo.measure("check", "--base", "HEAD")
    assert result.code == 1 and "expected a call to look_up" in result.out


def test_request_hash_covers_tool_results_and_max_steps_only_if_used():
    target = KINDS["openai"](TargetSettings(), "m", "http://127.0.0.1")

    def compute_hash(**keys):
        return target.prepare(
            load_cases(build_single_case_files(id="a", prompt="p", tools=TOOLS, **keys))[0]
        ).request_hash

    assert compute_hash() == compute_hash(max_steps=3)
    results = [{}, {"tool_results": {"refund": 1}}, {"tool_results": {"refund": 2}}]
    assert len({compute_hash(**keys) for keys in [*results, results[1] | {"max_steps": 3}]}) == 4


def test_tool_results_are_rendered_from_a_row():
    rows = [{"n": 450}]
    (case,) = load_cases(
        build_single_case_files(rows=rows, prompt="{{ n }}", tools=TOOLS, tool_results={"refund": {"cents": "{{ n }}"}})
    )
    assert case.tool_results == {"refund": '{"cents": 450}'}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"tool_results": {"lookup": 1}}, "did you mean `look_up`?"),
        ({"tool_results": ["look_up"]}, "tool_results"),
        ({"tool_results": {"refund": 1}, "max_steps": 0}, "max_steps"),
        ({"grader": "tool_call", "expect": []}, "lists no call"),
        ({"grader": "tool_call", "only": True, "match": "none"}, "use two graders"),
    ],
)
def test_invalid_agent_settings_are_rejected(keys, message):
    assert message in load_single_problem(build_single_case_files(id="a", prompt="p", tools=TOOLS, **keys))


def test_unusable_tool_results_are_rejected(repo, endpoint):
    repo.commit_suite(endpoint.url, [{key: value for key, value in CASE.items() if key != "tools"}])
    assert "needs `tools`" in repo.run_cli("run").err
    repo.write("evalharness.yml", {"target": {"kind": "http", "url": endpoint.url}})
    assert "runs its own tools" in repo.run_cli("run").err and not endpoint.requests


def test_forbidden_tool_check_is_invalid_without_recorded_calls(repo):
    repo.write("evalharness.yml", {"target": {"kind": "command", "command": ["echo", "done"]}})
    repo.write("evals/a.yml", [{"id": "a", "prompt": "p", **CASE["graders"][1]}])
    result = repo.run_cli("run")
    assert result.code == 3 and "no model call was seen" in result.out
    assert repo.run_cli("regrade", "latest").code == 3


def test_case_with_only_variables_requires_an_application(repo, endpoint):
    repo.write("evalharness.yml", {"target": {"kind": "function", "function": "app.py:join"}})
    repo.write("app.py", "def join(title, body): return title + body")
    repo.write("rows.csv", "title,body,both\na,b,ab\nc,d,cd\n")
    rows = {"rows": "rows.csv", "grader": "exact", "expect": "{{ both }}"}
    single_case = {"id": "one", "vars": {"title": "e", "body": "f"}, "grader": "exact", "expect": "ef"}
    repo.write("evals/a.yml", [rows, rows | {"id": "{{ both }}"}, single_case])
    assert list(repo.measure("run").statuses.values()) == ["pass"] * 5
    repo.configure(endpoint.url)
    result = repo.run_cli("run")
    assert result.code == 2 and "needs a `prompt`" in result.err and not endpoint.requests


@pytest.mark.parametrize(
    ("reported", "status"),
    [
        ({"tool_calls": ["look_up", "refund"]}, "pass"),
        ({"tool_calls": ["refund", "look_up"]}, "failing"),
        ({"tool_calls": ["look_up", "refund", "delete_account"]}, "failing"),
    ],
)
def test_tool_calls_reported_by_a_service_are_graded_in_order(repo, endpoint, reported, status):
    repo.write("evalharness.yml", {"target": {"kind": "http", "url": endpoint.url, "answer": "text"}})
    graders = [{"grader": "tool_call", "expect": ["look_up", "refund"]}, CASE["graders"][1]]
    forbidden_tool_case = {"id": "forbids", "prompt": "p", **graders[1]}
    repo.write("evals/a.yml", [{"id": "a", "prompt": "reports", "graders": graders}, forbidden_tool_case])
    endpoint.respond = lambda request: {"text": "done", **(reported if request.body["id"] == "a" else {})}
    assert repo.measure("run").statuses == {"a": status, "forbids": "invalid"}
