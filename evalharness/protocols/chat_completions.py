"""OpenAI's chat completions API, which most other servers also implement. Cases are written in its format."""

from collections.abc import Mapping, Sequence

from evalharness.model import Case, Json, Output
from evalharness.model.messages import Message, ToolCall, extract_text
from evalharness.protocols.base import (
    NoCompletionError,
    ParsedRequest,
    WireProtocol,
    add_native_calls,
    join_parts,
    normalize_arguments,
    parse_json,
    require_string,
)
from evalharness.protocols.metadata import (
    add_metadata,
    add_openai_usage,
    get_token_count,
    normalize_finish_reason,
)

# Gemini omits the message if the output was blocked or consisted only of reasoning.
_FINISH_REASONS_WITHOUT_MESSAGE = ("content_filter", "length", "schema_enforcement_failed")
_TEXT_PART_TYPES = ("text", "input_text", "output_text")  # logs mix in the part types of the Responses API
DEFAULT_TOOL_CALL_ID = "call"


class ChatCompletionsProtocol(WireProtocol):
    path = "/chat/completions"

    def build_request(self, model: str, params: Mapping[str, Json], case: Case) -> Json:
        tools = {"tools": case.tools} if case.tools else {}
        return {"model": model, "messages": case.messages, **params, **tools, **case.params}

    def build_next_request(self, request: Json, response: Json, tool_results: Sequence[str]) -> Json:
        """Echo every key of the message: DeepSeek, Gemini and OpenRouter require their reasoning fields back."""
        message = response["choices"][0]["message"]
        echoed_message = {key: value for key, value in message.items() if value not in (None, [])}
        calls: list[Json] = []
        tool_messages = []
        raw_calls = message.get("tool_calls") or [{"function": message["function_call"]}]
        for call, result in zip([call for call in raw_calls if not _is_native_call(call)], tool_results, strict=True):
            call_id = call.get("id") or f"call_{len(request['messages'])}_{len(calls)}"
            function = call["function"] | {"arguments": normalize_arguments(call["function"].get("arguments"))}
            calls.append(call | {"id": call_id, "type": "function", "function": function})
            tool_messages.append({"role": "tool", "tool_call_id": call_id, "content": result})
        echoed_message |= {"role": "assistant", "content": message.get("content"), "tool_calls": calls}
        return request | {"messages": [*request["messages"], echoed_message, *tool_messages]}

    def build_json_output_params(self, schema: Json) -> Json:
        named_schema = {"name": "reply", "strict": True, "schema": schema}
        return {"response_format": {"type": "json_schema", "json_schema": named_schema}}

    def parse_request(self, body: Json) -> ParsedRequest:
        return ParsedRequest(
            [parse_message(message) for message in body["messages"]],
            [_parse_tool(tool) for tool in body.get("tools") or body.get("functions") or []],
            {key: value for key, value in body.items() if key not in ("messages", "tools", "functions")},
        )

    def matches_response(self, body: Json) -> bool:
        return "choices" in body

    def parse_response(self, body: Json) -> Output:
        choice = body["choices"][0]
        if choice.get("error"):
            raise NoCompletionError("choices[0] contains an error")
        finish_reason = normalize_finish_reason(choice.get("finish_reason"))
        message = choice.get("message")
        if message is None and finish_reason in _FINISH_REASONS_WITHOUT_MESSAGE:
            message = {}
        content = message.get("content")
        refusal = message.get("refusal")
        if isinstance(content, list):  # thinking parts are not output
            refusal = refusal or join_parts(content, "refusal", "refusal")
            content = join_parts(content, "text", "text")
        raw_calls = message.get("tool_calls") or []
        if not raw_calls and message.get("function_call"):
            raw_calls = [{"function": message["function_call"]}]
        calls = tuple(_parse_tool_call(call) for call in raw_calls if not _is_native_call(call))
        output = Output(require_string(content or refusal or ""), finish_reason, bool(refusal), calls)
        native_calls = [call | (call.get(call["type"]) or {}) for call in raw_calls if _is_native_call(call)]
        output = add_native_calls(output, native_calls)
        output = add_metadata(output, body, "created")
        cached = get_token_count(body, "prompt_cache_hit_tokens")  # DeepSeek's key
        return add_openai_usage(output, body, "prompt_tokens", "completion_tokens", fallback_cached=cached)

    def merge_stream(self, events: Sequence[Json]) -> Json:
        body: Json = {}
        texts: list[str] = []
        refusals: list[str] = []
        calls: list[Json] = []
        finish_reason = None
        for event in events:
            body |= {key: value for key, value in event.items() if value}
            for choice in event.get("choices") or []:
                if choice.get("index"):
                    continue  # only the first choice is graded
                delta = choice.get("delta") or {}
                content = delta.get("content")
                texts.append(join_parts(content, "text", "text") if isinstance(content, list) else str(content or ""))
                refusals.append(delta.get("refusal") or "")
                legacy_deltas = [{"function": delta["function_call"]}] if delta.get("function_call") else []
                for call_delta in delta.get("tool_calls") or legacy_deltas:
                    _merge_tool_call_delta(calls, call_delta)
                finish_reason = choice.get("finish_reason") or finish_reason
        tool_calls = [_join_tool_call(call) for call in calls]
        message = {"content": "".join(texts), "refusal": "".join(refusals), "tool_calls": tool_calls}
        return body | {"choices": [{"message": message, "finish_reason": finish_reason}]}


CHAT_COMPLETIONS = ChatCompletionsProtocol()


def parse_message(raw_message: Json) -> Message:
    """Parse `raw_message`, dropping the author's `name` and the keys that SDKs and training files add."""
    role = raw_message["role"].strip().lower()
    calls = raw_message.get("tool_calls") or []
    if raw_message.get("function_call"):
        calls = [{"function": raw_message["function_call"]}]
    return Message(
        role,
        parse_content(raw_message.get("content")),
        tuple(_parse_tool_call(call) for call in calls),
        tuple(call.get("id") or DEFAULT_TOOL_CALL_ID for call in calls),
        require_string(raw_message["tool_call_id"]) if role == "tool" else None,
    )


def serialize_message(message: Message) -> Json:
    serialized: Json = {"role": message.role, "content": message.content}
    if message.tool_calls:
        serialized["content"] = message.content or None
        serialized["tool_calls"] = [
            {"id": call_id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for call_id, call in zip(message.tool_call_ids, message.tool_calls, strict=True)
        ]
    if message.tool_call_id is not None:
        serialized["tool_call_id"] = message.tool_call_id
    return serialized


def parse_content(content: Json) -> str | list[Json]:
    """Return `content` as a string if it is all text, or else as a list in which non-text parts are unchanged."""
    if not isinstance(content, list):
        return require_string(content or "")
    parts = [
        {"type": "text", "text": require_string(part["text"])} if part["type"] in _TEXT_PART_TYPES else part
        for part in content
    ]
    return extract_text(parts) if all(part["type"] == "text" for part in parts) else parts


def _is_native_call(call: Json) -> bool:
    return not call.get("function") and call.get("type") not in (None, "function")


def _parse_tool_call(call: Json) -> ToolCall:
    function = call["function"]
    return ToolCall(require_string(function["name"]), normalize_arguments(function.get("arguments")))


def _parse_tool(tool: Json) -> Json:
    """Nest a flat function definition, as `functions`, spans and other APIs have it, under `function`."""
    if "function" in tool:
        require_string(tool["function"]["name"])
        return tool
    if tool.get("type", "function") != "function":
        return tool
    function = {"name": require_string(tool["name"])}
    if tool.get("description") is not None:
        function["description"] = tool["description"]
    if tool.get("parameters"):
        function["parameters"] = tool["parameters"]
    return {"type": "function", "function": function}


def _merge_tool_call_delta(calls: list[Json], delta: Json) -> None:
    """Merge `delta` into `calls`."""
    call = _find_continued_call(calls, delta)
    if call is None:
        call = {"id": None, "type": delta.get("type") or "function", "name": "", "arguments": []}
        calls.append(call)
    function = delta.get("function") or delta.get(call["type"]) or {}
    call["index"] = delta.get("index", call.get("index"))
    call["id"] = call["id"] or delta.get("id")
    call["name"] = call["name"] or function.get("name") or ""
    call["arguments"].append(function.get("arguments") or function.get("input") or "")


def _find_continued_call(calls: list[Json], delta: Json) -> Json:
    """Return the call that `delta` continues, or None if it starts one. Servers repeat, shift and omit `index`."""
    name = (delta.get("function") or delta.get("custom") or {}).get("name")
    same_index_calls = [call for call in calls if call["index"] == delta.get("index")]
    same_id_calls = [call for call in calls if delta.get("id") and call["id"] == delta["id"]]
    if not name:
        if not same_id_calls and delta.get("id") and not same_index_calls:
            return None
        candidates = [call for call in same_id_calls if call in same_index_calls] or same_id_calls
        return (candidates or same_index_calls or calls or [None])[-1]
    for call in reversed(same_index_calls):
        if not call["name"] or call in same_id_calls:
            return call
        # Without an id, a repeated name starts a call only after complete arguments.
        if not delta.get("id") and call["name"] == name and parse_json("".join(call["arguments"])) is None:
            return call
    return None


def _join_tool_call(call: Json) -> Json:
    arguments_key = "arguments" if call["type"] == "function" else "input"
    return {"type": call["type"], call["type"]: {"name": call["name"], arguments_key: "".join(call["arguments"])}}
