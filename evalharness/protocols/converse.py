"""Amazon Bedrock's Converse API. The recorder parses it; no target sends it."""

import re
from collections.abc import Sequence

from evalharness.model import Json, Output
from evalharness.model.messages import Message, ToolCall
from evalharness.protocols.base import ParsedRequest, WireProtocol, normalize_arguments, require_string
from evalharness.protocols.chat_completions import parse_content
from evalharness.protocols.metadata import add_token_counts, get_token_count, normalize_finish_reason


class ConverseProtocol(WireProtocol):
    path_pattern = re.compile(r"/model/(?P<model>.+)/converse(?:-stream)?$")

    def parse_request(self, body: Json) -> ParsedRequest:
        """Parse a request `body`. Tools, parameters and blocks other than text keep their native format."""
        messages = [_parse_message(message["role"], message["content"]) for message in body["messages"]]
        if body.get("system"):
            messages.insert(0, _parse_message("system", body["system"]))
        params = {key: value for key, value in body.items() if key not in ("messages", "system", "toolConfig")}
        return ParsedRequest(messages, (body.get("toolConfig") or {}).get("tools") or [], params)

    def parse_response(self, body: Json) -> Output:
        blocks = body["output"]["message"]["content"]
        calls = tuple(
            ToolCall(require_string(call["name"]), normalize_arguments(call.get("input")))
            for block in blocks
            if (call := block.get("toolUse"))
        )
        cited_blocks = (block.get("citationsContent", {}).get("content") or [block] for block in blocks)
        text = "".join(part.get("text", "") for parts in cited_blocks for part in parts)
        uncached = get_token_count(body, "inputTokens")
        cached = get_token_count(body, "cacheReadInputTokens") or 0
        cache_written = get_token_count(body, "cacheWriteInputTokens") or 0
        return add_token_counts(
            Output(text, normalize_finish_reason(body.get("stopReason")), tool_calls=calls),
            None if uncached is None else uncached + cached + cache_written,
            get_token_count(body, "outputTokens"),
            cached=cached,
            cache_written=cache_written,
        )

    def merge_stream(self, events: Sequence[Json]) -> Json:
        body: Json = {}
        texts = []
        calls: dict[int, Json] = {}
        for event in events:
            body |= event.get("messageStop") or event.get("metadata") or {}
            block = event.get("contentBlockStart") or event.get("contentBlockDelta") or {}
            delta = block.get("delta") or {}
            texts.append(delta.get("text", ""))
            if call := (block.get("start") or {}).get("toolUse"):
                calls[block["contentBlockIndex"]] = call | {"input": ""}
            elif "toolUse" in delta:
                calls[block["contentBlockIndex"]]["input"] += delta["toolUse"]["input"]
        content = [{"text": "".join(texts)}, *({"toolUse": call} for call in calls.values())]
        return body | {"output": {"message": {"content": content}}}


CONVERSE = ConverseProtocol()


def _parse_message(role: str, blocks: Json) -> Message:
    return Message(
        role, parse_content([{"type": "text" if "text" in block else "native", **block} for block in blocks])
    )
