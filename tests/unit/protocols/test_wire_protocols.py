"""Protocol detection, request parsing and stream merging."""

import json

import pytest

from evalharness.model import Case, Contract
from evalharness.model.messages import Message, ToolCall
from evalharness.protocols import ANTHROPIC, CHAT_COMPLETIONS, GEMINI, RESPONSES, find_protocol_by_path
from evalharness.protocols.chat_completions import parse_message, serialize_message
from tests.integration.run.test_targets import ARGUMENTS, CONVERSATION, TOOL

MESSAGES = [Message("system", "Route."), Message("user", "Hello"), Message("assistant", "Hi")]


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("/openai/deployments/m/chat/completions?api-version=1", CHAT_COMPLETIONS),
        ("/v1/responses/", RESPONSES),
        ("/v1/messages?beta=true", ANTHROPIC),
        ("/v1beta/models/m:streamGenerateContent?alt=sse", GEMINI),
        ("/v1/threads/1/messages", None),
        ("/v1/files", None),
    ],
)
def test_protocol_is_detected_from_the_path(path, expected):
    assert find_protocol_by_path(path) is expected


@pytest.mark.parametrize("protocol", [CHAT_COMPLETIONS, RESPONSES, ANTHROPIC])
def test_parse_request_inverts_build_request(protocol):
    case = Case("a", [serialize_message(message) for message in MESSAGES], Contract(()), tools=[TOOL])
    request = protocol.parse_request(protocol.build_request("m", {"max_tokens": 9}, case))
    assert (request.messages, request.tools) == (MESSAGES, [TOOL])
    assert (request.params["model"], request.params["max_tokens"]) == ("m", 9)


def test_chat_messages_round_trip():
    messages = [parse_message(message) for message in CONVERSATION]
    assert messages[2].tool_calls == (ToolCall("weather", ARGUMENTS),)
    assert [serialize_message(message) for message in messages] == CONVERSATION


def test_tool_call_is_stored_as_an_array():
    assert json.dumps(ToolCall("now", "{}")) == '["now", "{}"]'


def test_gemini_request_is_parsed():
    call = {"functionCall": {"name": "weather", "args": {"city": "Oslo"}}}
    contents = [{"parts": [{"text": "Hello"}]}, {"role": "model", "parts": [{"text": "Hm", "thought": True}, call]}]
    body = {"systemInstruction": {"parts": [{"text": "Route."}]}, "contents": contents}
    request = GEMINI.parse_request(GEMINI.add_path_params(body, "/v1beta/models/m:generateContent"))
    assert request.messages == [*MESSAGES[:2], Message("assistant", "", (ToolCall("weather", ARGUMENTS),), ("call",))]
    assert request.params == {"model": "m"}


def test_gemini_array_stream_is_merged():
    usage = {"promptTokenCount": 10, "candidatesTokenCount": 2, "thoughtsTokenCount": 3, "cachedContentTokenCount": 4}
    body = [
        {"candidates": [{"content": {"parts": [{"text": "Hm", "thought": True}, {"text": "o"}]}}]},
        {"candidates": [{"content": {"parts": [{"text": "k"}]}, "finishReason": "MAX_TOKENS"}], "usageMetadata": usage},
    ]
    output = GEMINI.parse_response(GEMINI.merge_stream(GEMINI.parse_stream(json.dumps(body), body)))
    assert (output.text, output.finish_reason) == ("ok", "length")
    assert (output.tokens_in, output.tokens_out, output.tokens_cached, output.tokens_reasoning) == (10, 5, 4, 3)


def test_gemini_blocked_prompt_is_a_content_filter_result():
    assert GEMINI.parse_response({"promptFeedback": {"blockReason": "SAFETY"}}).finish_reason == "content_filter"
