"""Each provider target against a loopback server. Requests and responses are validated with the official SDKs' types."""

import json
from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter

from evalharness.model import CallError, Output
from evalharness.targets import KINDS
from evalharness.targets.http.messages import Response
from evalharness.targets.providers.base import parse_provider_response
from tests.support.server import build_completion, build_error
from tests.unit.graders.test_graders import JSON

KEY = "provider-key-123"
ARGUMENTS = '{"city": "Oslo"}'
TOOL = {"type": "function", "function": {"name": "weather", "description": "d", "parameters": {"type": "object"}}}
CONVERSATION = [
    {"role": "system", "content": "S"},
    {
        "role": "user",
        "content": [
            {"type": "text", "text": "Look"},
            {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}},
        ],
    },
    {
        "role": "assistant",
        "content": None,
        "tool_calls": [{"id": "c1", "type": "function", "function": {"name": "weather", "arguments": ARGUMENTS}}],
    },
    {"role": "tool", "tool_call_id": "c1", "content": "rain"},
    {"role": "assistant", "content": "It rains."},
]


def build_chat_response(scenario):
    from openai.types.chat import ChatCompletion

    call = {"id": "c", "type": "function", "function": {"name": "weather", "arguments": ARGUMENTS}}
    text, finish_reason, extra_fields = {
        "text": ("ok", "stop", {"reasoning_content": "hm"}),
        "truncated": ("ok", "length", {}),
        "refusal": (None, "stop", {"refusal": "No."}),
        "tool": (None, "tool_calls", {"tool_calls": [call]}),
    }[scenario]
    body = build_completion(text, finish_reason, extra_fields, id=scenario, created=1, object="chat.completion")
    body["usage"]["total_tokens"] = 15
    ChatCompletion.model_validate(body)
    return body


def build_responses_response(scenario):
    from openai.types.responses import Response as SdkResponse

    part = (
        {"type": "refusal", "refusal": "No."}
        if scenario == "refusal"
        else {"type": "output_text", "text": "ok", "annotations": []}
    )
    item = {"type": "message", "id": "m", "role": "assistant", "status": "completed", "content": [part]}
    if scenario == "tool":
        item = {"type": "function_call", "call_id": "c", "name": "weather", "arguments": ARGUMENTS}
    usage = {
        "input_tokens": 10,
        "output_tokens": 5,
        "total_tokens": 15,
        "output_tokens_details": {"reasoning_tokens": 1},
    }
    usage["input_tokens_details"] = {"cached_tokens": 0, "cache_write_tokens": 0}
    body = {
        "id": scenario,
        "created_at": 1,
        "model": "served-1",
        "object": "response",
        "usage": usage,
        "status": "completed",
    }
    body |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": [], "error": None}
    body["output"] = [{"type": "reasoning", "id": "r", "summary": [{"type": "summary_text", "text": "hm"}]}, item]
    if scenario == "truncated":
        body |= {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    SdkResponse.model_validate(body)
    return body


def build_anthropic_response(scenario):
    from anthropic.types import Message

    block = (
        {"type": "tool_use", "id": "c", "name": "weather", "input": json.loads(ARGUMENTS)}
        if scenario == "tool"
        else {"type": "text", "text": "ok"}
    )
    body = {"id": scenario, "type": "message", "role": "assistant", "model": "served-1"}
    body["content"] = [{"type": "thinking", "thinking": "hm", "signature": "s"}, block]
    body["stop_reason"] = {"text": "end_turn", "truncated": "max_tokens", "tool": "tool_use"}.get(scenario, scenario)
    body["usage"] = {"input_tokens": 4, "cache_read_input_tokens": 6, "output_tokens": 5}
    Message.model_validate(body)
    return body


def get_request_type(kind):
    from anthropic.types.message_create_params import MessageCreateParamsNonStreaming
    from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming
    from openai.types.responses.response_create_params import ResponseCreateParamsNonStreaming

    types = {"anthropic": MessageCreateParamsNonStreaming, "openai-responses": ResponseCreateParamsNonStreaming}
    return types.get(kind, CompletionCreateParamsNonStreaming)


def consume_iterables(value):
    """Convert the iterables in `value` to lists, since pydantic validates their items lazily."""
    if isinstance(value, dict):
        return {key: consume_iterables(item) for key, item in value.items()}
    return (
        [consume_iterables(item) for item in value]
        if hasattr(value, "__iter__") and not isinstance(value, str)
        else value
    )


PROTOCOLS = {
    "openai": (build_chat_response, "/v1/chat/completions", "Authorization", "OPENAI_API_KEY"),
    "azure": (build_chat_response, "/v1/chat/completions", "api-key", "AZURE_OPENAI_API_KEY"),
    "openai-responses": (build_responses_response, "/v1/responses", "Authorization", "OPENAI_API_KEY"),
    "anthropic": (build_anthropic_response, "/v1/messages", "x-api-key", "ANTHROPIC_API_KEY"),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", PROTOCOLS)
def test_protocol_end_to_end(repo, endpoint, kind):
    build_response, path, key_header, variable = PROTOCOLS[kind]
    responses = {scenario: build_response(scenario) for scenario in ("text", "truncated", "refusal", "tool")}
    cases = [
        {
            "id": scenario,
            "messages": CONVERSATION,
            "tools": [TOOL],
            "prompt": scenario,
            "grader": "exact",
            "expect": "ok",
        }
        for scenario in responses
    ]
    cases[-1] |= {"grader": "tool_call", "expect": {"name": "weather", "arguments": {"city": "Oslo"}}}
    params = {"max_output_tokens" if kind == "openai-responses" else "max_tokens": 16}
    target = {"kind": kind, "params": params, "headers": {"X-Team": "t-${TEAM}"}}
    repo.commit_suite(f"{endpoint.url}?api-version=1", cases, target=target)
    endpoint.respond = lambda request: responses[(request.body.get("messages") or request.body["input"])[-1]["content"]]
    result = repo.measure("run", env={"OPENAI_API_KEY": "not-this-one", variable: KEY, "TEAM": "7"})
    failure_types = {case["id"]: list(case["head"]["kinds"]) for case in result.report["cases"]}
    assert failure_types == {"text": [], "truncated": ["truncated"], "refusal": ["refusal"], "tool": []}
    assert (result.report["tokens_in"], result.report["tokens_out"]) == (40, 20)
    request = endpoint.requests[0]
    assert (request.path, request.headers["X-Team"]) == (f"{path}?api-version=1", "t-7")
    assert request.headers[key_header].endswith(KEY) and "not-this-one" not in str(request.headers)
    assert ("anthropic-version" in request.headers) == (kind == "anthropic")
    adapter = TypeAdapter(get_request_type(kind))
    assert consume_iterables(adapter.validate_python(request.body)).keys() == request.body.keys()
    assert all(fragment in json.dumps(request.body) for fragment in ("AAAA", "Oslo", "rain", '"S"'))


def test_responses_output_at_the_token_limit_is_truncated(repo, endpoint):
    repo.commit_suite(endpoint.url, ["a"], target={"kind": "openai-responses", "params": {"max_output_tokens": 5}})
    endpoint.respond = lambda request: build_responses_response("text")
    assert repo.measure("run").get_case("a")["head"]["kinds"] == {"truncated": 1}


@pytest.mark.parametrize("path", ["", "/", "/v1", "/v1/messages"])
def test_anthropic_url_accepts_a_base_or_full_path(path):
    assert KINDS["anthropic"].protocol.build_url(f"https://host{path}") == "https://host/v1/messages"


def test_only_complete_anthropic_stop_reasons_pass():
    from anthropic.types import StopReason

    from evalharness.graders import grade_trace
    from evalharness.model import Check, Contract, Trace

    outputs = {
        stop: parse_provider_response(
            KINDS["anthropic"].protocol, Response(200, {}, json.dumps(build_anthropic_response(stop)))
        )
        for stop in get_args(StopReason)
    }
    passing = {
        stop
        for stop, output in outputs.items()
        if isinstance(output, Output) and grade_trace(Trace(output), Contract((Check("exact", "ok"),))).passed
    }
    assert passing == {"end_turn", "stop_sequence", "tool_use"}


def test_content_parts_null_content_and_filtering_are_model_results(repo, endpoint):
    parts = [{"type": "thinking", "thinking": "hm"}, {"type": "text", "text": "o"}, {"type": "text", "text": "k"}]
    responses = {
        "a": build_completion(parts, None),
        "b": build_completion(None),
        "c": build_error(400, code="content_filter"),
    }
    repo.commit_suite(endpoint.url)
    endpoint.respond = lambda request: responses[request.prompt]
    assert [list(case["head"]["kinds"]) for case in repo.measure("run").report["cases"]] == [
        [],
        ["empty"],
        ["content_filter"],
    ]


def build_mutations(body):
    """Return a strategy that replaces any one value in `body` with arbitrary JSON."""
    if isinstance(body, dict) and body:
        return JSON | st.sampled_from(list(body)).flatmap(
            lambda key: build_mutations(body[key]).map(lambda new: body | {key: new})
        )
    if isinstance(body, list) and body:
        return JSON | build_mutations(body[-1]).map(lambda new: [*body[:-1], new])
    return JSON


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["openai", "openai-responses", "anthropic"])
@given(data=st.data())
def test_any_response_yields_an_output_or_an_error(kind, data):
    body = data.draw(build_mutations(PROTOCOLS[kind][0](data.draw(st.sampled_from(["text", "tool", "refusal"])))))
    result = parse_provider_response(
        KINDS[kind].protocol, Response(data.draw(st.sampled_from([200, 200, 400])), {}, json.dumps(body))
    )
    assert isinstance(result, CallError) or isinstance(result.display_text, str)
