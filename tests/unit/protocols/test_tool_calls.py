"""Tool calls that are not function calls, irregular streams of calls, and system turns."""

from types import SimpleNamespace

import pytest

from evalharness.graders import grade_trace
from evalharness.model import Case, Check, Contract, Trace
from evalharness.protocols import ANTHROPIC, CHAT_COMPLETIONS, GEMINI, RESPONSES
from evalharness.protocols.interactions import INTERACTIONS
from evalharness.targets.providers.agent import run_agent
from evalharness.targets.replies import Reply
from tests.support.server import build_completion

BODY_BUILDERS = {
    RESPONSES: lambda item: {"output": [{"type": "reasoning"}, item, {"type": "shell_call_output"}]},
    ANTHROPIC: lambda item: {"content": [item, {"type": "web_search_tool_result"}], "stop_reason": "end_turn"},
    CHAT_COMPLETIONS: lambda item: build_completion("ok", message={"tool_calls": [item]}),
    GEMINI: lambda item: {"candidates": [{"content": {"parts": [item]}}]},
    INTERACTIONS: lambda item: {"status": "completed", "steps": [item, {"type": "google_search_result"}]},
}


@pytest.mark.parametrize(
    ("protocol", "item", "name", "arguments"),
    [
        (RESPONSES, {"type": "mcp_call", "name": "refund", "arguments": '{"a": 1}'}, "refund", '{"a": 1}'),
        (RESPONSES, {"type": "custom_tool_call", "name": "sql", "input": "DROP"}, "sql", '{"input": "DROP"}'),
        (RESPONSES, {"type": "web_search_call", "action": {"query": "a"}}, "web_search", '{"query": "a"}'),
        (RESPONSES, {"type": "unknown_kind", "id": "1", "a": 1}, "unknown_kind", '{"a": 1}'),
        (ANTHROPIC, {"type": "server_tool_use", "name": "web_search", "input": {"a": 1}}, "web_search", '{"a": 1}'),
        (ANTHROPIC, {"type": "mcp_tool_use", "name": "refund", "input": {}}, "refund", "{}"),
        (CHAT_COMPLETIONS, {"type": "custom", "custom": {"name": "sql", "input": "x"}}, "sql", '{"input": "x"}'),
        (GEMINI, {"executableCode": {"code": "1"}}, "code_execution", '{"code": "1"}'),
        (INTERACTIONS, {"type": "google_search_call", "arguments": {}}, "google_search", "{}"),
    ],
)
def test_every_kind_of_call_is_a_tool_call(protocol, item, name, arguments):
    output = protocol.parse_response(BODY_BUILDERS[protocol](item))
    assert (output.tool_calls, output.function_calls) == (((name, arguments),), ())
    assert grade_trace(Trace(output), Contract((Check("tool_call", name),))).passed


@pytest.mark.parametrize(
    "deltas",
    [
        [(0, "1", "a", '{"x"'), (1, "2", "b", '{"y"'), (None, "1", None, ": 1}"), (None, "2", None, ": 2}")],
        [(0, "1", "a", '{"x"'), (1, None, None, ": 1}"), (2, "2", "b", '{"y"'), (3, None, None, ": 2}")],
        [(0, "1", "a", '{"x"'), (0, "2", "b", '{"y"'), (0, "1", None, ": 1}"), (0, "2", None, ": 2}")],
        [(0, None, "a", '{"x"'), (0, None, None, ": 1}"), (0, None, "b", '{"y"'), (0, None, "b", ": 2}")],
        [(0, "1", "a", '{"x"'), (1, "2", "b", '{"y"'), (0, None, None, ": 1}"), (1, "", "", ": 2}")],
    ],
    ids=["only an id", "shifted index", "shared index", "shared index without ids", "interleaved"],
)
def test_streamed_calls_are_joined(deltas):
    calls = [
        {"index": index, "id": call_id, "function": {"name": name, "arguments": text}}
        for index, call_id, name, text in deltas
    ]
    body = CHAT_COMPLETIONS.merge_stream([{"choices": [{"delta": {"tool_calls": [call]}}]} for call in calls])
    assert CHAT_COMPLETIONS.parse_response(body).tool_calls == (("a", '{"x": 1}'), ("b", '{"y": 2}'))


def test_anthropic_gets_a_later_system_turn_in_place():
    messages = [{"role": role, "content": role} for role in ("system", "user", "developer")]
    case = Case("a", messages, Contract(()))
    request = ANTHROPIC.build_request("m", {"max_tokens": 9}, case)
    assert request["system"] == "system"
    assert request["messages"] == [messages[1], {"role": "system", "content": "developer"}]


@pytest.mark.parametrize(
    ("block_type", "stop_reason"), [("server_tool_use", "end_turn"), ("tool_use", "schema_enforcement_failed")]
)
def test_agent_loop_does_not_answer_the_call(block_type, stop_reason):
    body = {"content": [{"type": block_type, "name": "refund", "input": {}}], "stop_reason": stop_reason}
    output = ANTHROPIC.parse_response(body)
    case = SimpleNamespace(tool_results={"refund": "done"}, max_steps=3)
    trace = run_agent(case, {"messages": []}, lambda request: Reply(output), ANTHROPIC)
    assert (trace.result, len(trace.steps)) == (output, 1)
