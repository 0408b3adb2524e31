"""Gemini's generateContent API, which Vertex AI also serves. The recorder parses it; no target sends it."""

import re
from collections.abc import Sequence

from evalharness.model import Json, Output
from evalharness.model.messages import Message, ToolCall
from evalharness.protocols.base import (
    ParsedRequest,
    WireProtocol,
    add_native_calls,
    normalize_arguments,
    require_string,
)
from evalharness.protocols.chat_completions import DEFAULT_TOOL_CALL_ID, parse_content
from evalharness.protocols.metadata import add_token_counts, get_string, normalize_finish_reason, parse_token_count


class GeminiProtocol(WireProtocol):
    path_pattern = re.compile(r"/(?:models|tunedModels|endpoints)/(?P<model>[^/]+):(?:streamG|g)enerateContent$")

    def parse_request(self, body: Json) -> ParsedRequest:
        """Parse a request `body`. Tools, parameters and parts other than text and calls keep their native format."""
        messages = [_parse_message(content) for content in body["contents"]]
        if body.get("systemInstruction"):
            messages.insert(0, _parse_message(body["systemInstruction"])._replace(role="system"))
        params = {key: value for key, value in body.items() if key not in ("contents", "systemInstruction", "tools")}
        return ParsedRequest(messages, body.get("tools") or [], params)

    def parse_response(self, body: Json) -> Output:
        candidate = _get_first_candidate(body)
        parts = _get_parts(candidate)
        calls = tuple(_parse_tool_call(part["functionCall"]) for part in parts if "functionCall" in part)
        text = "".join(part.get("text") or "" for part in parts if not part.get("thought"))
        raw_reason = candidate.get("finishReason") or ("content_filter" if _is_prompt_blocked(body) else None)
        finish_reason = "tool_calls" if calls and raw_reason == "STOP" else normalize_finish_reason(raw_reason)
        output = Output(text, finish_reason, tool_calls=calls, served_model=get_string(body, "modelVersion"))
        output = add_native_calls(output, _list_native_calls(candidate))
        return _add_usage(output, body.get("usageMetadata") or {})

    def parse_stream(self, text: str, body: Json) -> list[Json]:
        """Return the events. Without `alt=sse`, a stream is a JSON array; a non-streamed body is one event."""
        if body is None:
            return super().parse_stream(text, body)
        return body if isinstance(body, list) else [body]

    def merge_stream(self, events: Sequence[Json]) -> Json:
        body: Json = {}
        parts = []
        last_candidate: Json = {}
        finish_reason = None
        for event in events:
            body |= event
            candidate = _get_first_candidate(event)
            last_candidate |= candidate
            parts += _get_parts(candidate)
            if _is_prompt_blocked(event):
                finish_reason = "content_filter"
            finish_reason = candidate.get("finishReason") or finish_reason
        return body | {"candidates": [last_candidate | {"content": {"parts": parts}, "finishReason": finish_reason}]}


GEMINI = GeminiProtocol()


def _parse_message(content: Json) -> Message:
    calls = [part["functionCall"] for part in content["parts"] if "functionCall" in part]
    parts = [
        {"type": "text" if "text" in part else "native", **part}
        for part in content["parts"]
        if "functionCall" not in part and not part.get("thought")
    ]
    return Message(
        "assistant" if content.get("role") == "model" else "user",
        parse_content(parts),
        tuple(map(_parse_tool_call, calls)),
        tuple(call.get("id") or DEFAULT_TOOL_CALL_ID for call in calls),
    )


def _parse_tool_call(call: Json) -> ToolCall:
    return ToolCall(require_string(call["name"]), normalize_arguments(call.get("args")))


def _list_native_calls(candidate: Json) -> list[Json]:
    """Return the calls of the tools that Gemini runs, named as in the Interactions API."""
    calls = []
    for part in _get_parts(candidate):
        if code := part.get("executableCode"):
            calls.append({"type": "code_execution", "input": code})
        elif call := part.get("toolCall"):
            calls.append({"type": str(call.get("toolType") or "tool").lower(), "arguments": call.get("args")})
    if queries := (candidate.get("groundingMetadata") or {}).get("webSearchQueries"):
        calls.append({"type": "google_search", "queries": queries})
    return calls


def _get_first_candidate(body: Json) -> Json:
    return (body.get("candidates") or [{}])[0]


def _get_parts(candidate: Json) -> list[Json]:
    return (candidate.get("content") or {}).get("parts") or []


def _is_prompt_blocked(body: Json) -> bool:
    return bool((body.get("promptFeedback") or {}).get("blockReason"))


def _add_usage(output: Output, counts: Json) -> Output:
    """Add the token `counts`. Gemini excludes thoughts from the candidates' count, and omits a count of zero."""
    if "promptTokenCount" not in counts:
        return output
    reasoning = counts.get("thoughtsTokenCount", 0)
    return add_token_counts(
        output,
        parse_token_count(counts["promptTokenCount"] + counts.get("toolUsePromptTokenCount", 0)),
        parse_token_count(counts.get("candidatesTokenCount", 0) + reasoning),
        cached=parse_token_count(counts.get("cachedContentTokenCount")),
        reasoning=parse_token_count(reasoning),
    )
