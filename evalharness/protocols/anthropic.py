"""Anthropic's Messages API."""

import json
from collections.abc import Mapping, Sequence

from evalharness.errors import InvalidValueError
from evalharness.model import Case, Json, Output
from evalharness.model.messages import ToolCall, extract_text, get_image_url, is_instruction
from evalharness.protocols.base import (
    ParsedRequest,
    WireProtocol,
    add_native_calls,
    join_parts,
    normalize_arguments,
    parse_json,
    require_string,
)
from evalharness.protocols.chat_completions import CHAT_COMPLETIONS
from evalharness.protocols.metadata import add_metadata, add_token_counts, get_token_count, normalize_finish_reason


class AnthropicProtocol(WireProtocol):
    path = "/v1/messages"

    def build_request(self, model: str, params: Mapping[str, Json], case: Case) -> Json:
        instructions = []
        messages: list[Json] = []
        for message in case.messages:
            if is_instruction(message) and not messages:
                instructions.append(extract_text(message["content"]))
            elif is_instruction(message):
                messages.append({"role": "system", "content": extract_text(message["content"])})
            else:
                messages.append(_build_message(message))
        request = {"model": model, "messages": messages, **params}
        system = "\n\n".join(instructions)
        if system:
            request["system"] = system
        if case.tools:
            request["tools"] = [_build_tool(tool) for tool in case.tools]
        request.update(case.params)
        if "max_tokens" not in request:
            raise InvalidValueError("Anthropic's API needs `max_tokens`; add it to the target's `params`")
        return request

    def build_next_request(self, request: Json, response: Json, tool_results: Sequence[str]) -> Json:
        """Echo the content blocks: the API requires thinking blocks unchanged, and rejects blank text blocks."""
        blocks = [block for block in response["content"] if block["type"] != "text" or block["text"].strip()]
        calls = [block for block in blocks if block["type"] == "tool_use"]
        result_blocks = [
            {"type": "tool_result", "tool_use_id": call.get("id"), "content": result}
            for call, result in zip(calls, tool_results, strict=True)
        ]
        messages = [{"role": "assistant", "content": blocks}, {"role": "user", "content": result_blocks}]
        return request | {"messages": [*request["messages"], *messages]}

    def build_json_output_params(self, schema: Json) -> Json:
        return {"output_config": {"format": {"type": "json_schema", "schema": schema}}}

    def matches_request(self, body: Json) -> bool:
        """Return whether `body`, which has `messages`, has a key that a chat completions request does not."""
        return bool(body.get("system")) or any("input_schema" in tool for tool in body.get("tools") or [])

    def parse_request(self, body: Json) -> ParsedRequest:
        """Parse a request `body`. Non-text blocks, including `tool_use`, remain native content parts."""
        chat_body = dict(body)
        if system := chat_body.pop("system", None):
            chat_body["messages"] = [{"role": "system", "content": system}, *body["messages"]]
        chat_body["tools"] = [
            {"parameters": tool["input_schema"], **tool} if "input_schema" in tool else tool
            for tool in body.get("tools") or []
        ]
        return CHAT_COMPLETIONS.parse_request(chat_body)

    def matches_response(self, body: Json) -> bool:
        return "stop_reason" in body

    def parse_response(self, body: Json) -> Output:
        blocks = body["content"]
        finish_reason = normalize_finish_reason(require_string(body["stop_reason"]))
        calls = tuple(
            ToolCall(require_string(block["name"]), json.dumps(block["input"]))
            for block in blocks
            if block["type"] == "tool_use"
        )
        output = Output(join_parts(blocks, "text", "text"), finish_reason, finish_reason == "refusal", calls)
        output = add_native_calls(output, [block for block in blocks if _is_native_call(block)])
        return _add_usage(add_metadata(output, body, "id"), body)  # there is no timestamp, but the id is unique

    def merge_stream(self, events: Sequence[Json]) -> Json:
        message: Json = {}
        usage: Json = {}
        blocks: dict[int, Json] = {}
        deltas: dict[int, list[str]] = {}
        for event in events:
            event_type = event.get("type")
            if event_type == "message_start":
                message = dict(event["message"])
                usage = dict(message.get("usage") or {})
            elif event_type == "content_block_start":
                blocks[event["index"]] = dict(event["content_block"])
                deltas[event["index"]] = []
            elif event_type == "content_block_delta":
                deltas[event["index"]].append(event["delta"].get("text") or event["delta"].get("partial_json") or "")
            elif event_type == "message_delta":
                message |= event["delta"]
                usage |= {key: value for key, value in (event.get("usage") or {}).items() if value is not None}
        for index, block in blocks.items():
            text = "".join(deltas[index])
            if block["type"] == "text":
                block["text"] = block.get("text", "") + text
            elif "input" in block and text:
                block["input"] = parse_json(text)
        stop_reason = message.get("stop_reason") or ""
        return message | {"content": list(blocks.values()), "usage": usage, "stop_reason": stop_reason}


ANTHROPIC = AnthropicProtocol()


def _is_native_call(block: Json) -> bool:
    """Return whether `block` is a call other than `tool_use`, such as `server_tool_use` or one of an unknown type."""
    return block["type"] != "tool_use" and (block["type"].endswith(("_use", "_call")) or "input" in block)


def _build_message(message: Json) -> Json:
    content = message.get("content")
    calls = message.get("tool_calls") or []
    if message["role"] == "tool":
        result = {"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": extract_text(content)}
        return {"role": "user", "content": [result]}
    if calls and not isinstance(content, list):
        content = [{"type": "text", "text": content}] if content else []
    if isinstance(content, list):
        content = [_build_block(part) for part in content] + [_build_tool_use(call) for call in calls]
    return {"role": message["role"], "content": content}


def _build_block(part: Json) -> Json:
    url = get_image_url(part)
    if not url:
        return part
    if not url.startswith("data:"):
        return {"type": "image", "source": {"type": "url", "url": url}}
    media_type, _, data = url.removeprefix("data:").partition(";base64,")
    return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}}


def _build_tool_use(call: Json) -> Json:
    function = call["function"]
    arguments = json.loads(normalize_arguments(function["arguments"]))
    return {"type": "tool_use", "id": call["id"], "name": function["name"], "input": arguments}


def _build_tool(tool: Json) -> Json:
    if "function" not in tool:
        return tool
    function = dict(tool["function"])
    return {"input_schema": function.pop("parameters", {"type": "object"}), **function}


def _add_usage(output: Output, body: Json) -> Output:
    """Add the token counts of `body`, whose `input_tokens` excludes cache reads and cache writes."""
    uncached = get_token_count(body, "input_tokens")
    cached = get_token_count(body, "cache_read_input_tokens") or 0
    cache_written = get_token_count(body, "cache_creation_input_tokens") or 0
    return add_token_counts(
        output,
        None if uncached is None else uncached + cached + cache_written,
        get_token_count(body, "output_tokens"),
        cached=cached,
        cache_written=cache_written,
        reasoning=get_token_count(body, "output_tokens_details", "thinking_tokens"),
    )
