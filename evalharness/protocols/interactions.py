"""Gemini's Interactions API. The recorder parses it; no target sends it."""

import re
from collections.abc import Sequence

from evalharness.model import Json, Output
from evalharness.model.messages import Message
from evalharness.protocols.base import (
    NoCompletionError,
    ParsedRequest,
    WireProtocol,
    add_native_calls,
    join_parts,
    parse_native_call,
)
from evalharness.protocols.chat_completions import parse_content
from evalharness.protocols.metadata import add_metadata, add_token_counts, get_token_count

_NON_CALL_TYPES = ("user_input", "system_input", "model_output", "thought")
_TRUNCATED_STATUSES = ("incomplete", "budget_exceeded")


class InteractionsProtocol(WireProtocol):
    path_pattern = re.compile(r"/v1\w*/(?:.+/)?interactions$")

    def parse_request(self, body: Json) -> ParsedRequest:
        """Parse a request `body`. Its input is one message, whose steps keep their native format."""
        items = body["input"]
        messages = [Message("user", parse_content([items] if isinstance(items, dict) else items))]
        if body.get("system_instruction"):
            messages.insert(0, Message("system", body["system_instruction"]))
        params = {key: value for key, value in body.items() if key not in ("input", "system_instruction", "tools")}
        return ParsedRequest(messages, body.get("tools") or [], params)

    def has_result(self, body: Json) -> bool:
        return body.get("status") not in ("queued", "in_progress")

    def parse_response(self, body: Json) -> Output:
        if body["status"] in ("failed", "cancelled"):
            raise NoCompletionError(f"status {body['status']}")
        steps = body.get("steps") or []
        parts = [part for step in steps if step["type"] == "model_output" for part in step.get("content") or []]
        calls = [step for step in steps if step["type"] not in _NON_CALL_TYPES and not step["type"].endswith("_result")]
        function_calls = tuple(parse_native_call(call) for call in calls if call["type"] == "function_call")
        finish_reason = "tool_calls" if function_calls else "stop"
        if body["status"] in _TRUNCATED_STATUSES:
            finish_reason = "length"
        output = Output(join_parts(parts, "text", "text"), finish_reason, tool_calls=function_calls)
        output = add_native_calls(output, [call for call in calls if call["type"] != "function_call"])
        tokens_out = get_token_count(body, "total_output_tokens")
        reasoning = get_token_count(body, "total_thought_tokens") or 0
        return add_token_counts(
            add_metadata(output, body, "created"),
            get_token_count(body, "total_input_tokens"),
            None if tokens_out is None else tokens_out + reasoning,
            cached=get_token_count(body, "total_cached_tokens"),
            reasoning=reasoning,
        )

    def merge_stream(self, events: Sequence[Json]) -> Json:
        body: Json = {}
        steps: dict[int, Json] = {}
        arguments: dict[int, str] = {}
        for event in events:
            body |= event.get("interaction") or {}
            delta = event.get("delta") or {}
            if event.get("event_type") == "step.start":
                steps[event["index"]] = dict(event["step"])
            elif delta.get("type") == "text":
                step = steps.setdefault(event["index"], {"type": "model_output"})
                step.setdefault("content", []).append(delta)
            elif delta.get("type") == "arguments_delta":
                arguments[event["index"]] = arguments.get(event["index"], "") + (delta.get("arguments") or "")
            elif delta.get("type", "").endswith("_call"):
                steps[event["index"]] = steps.get(event["index"], {}) | delta
        for index, text in arguments.items():
            steps[index]["arguments"] = text
        status = body.get("status") if self.has_result(body) else None
        return body | {"status": status or "completed", "steps": body.get("steps") or list(steps.values())}


INTERACTIONS = InteractionsProtocol()
