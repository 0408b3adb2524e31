"""Conversion of OpenTelemetry's GenAI conventions to a chat completions request and response."""

from contextlib import suppress

from evalharness.importers.draft.example import UnusableRecordError
from evalharness.importers.draft.reading.calls import decode_embedded_json
from evalharness.model import Json
from evalharness.strict_json import format_value

CHOICE_EVENT = "gen_ai.choice"
# Up to version 1.36 of the conventions, each message is an event.
_ROLES_BY_EVENT = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}
MESSAGE_EVENTS = (*_ROLES_BY_EVENT, CHOICE_EVENT)
_REQUEST_KEYS = (
    *("model", "temperature", "top_p", "top_k", "max_tokens", "seed"),
    *("presence_penalty", "frequency_penalty"),
)
_NO_CONTENT_MESSAGE = (
    "a span with no messages; set OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT to `span_only` "
    "(older instrumentations take `true`, and write them as logs)"
)

SpanEvents = list[tuple[str, Json]]


def has_messages(attributes: Json) -> bool:
    return "gen_ai.input.messages" in attributes or "gen_ai.prompt.0.role" in attributes


def to_call(attributes: Json, events: SpanEvents) -> Json:
    if "gen_ai.input.messages" in attributes:
        messages = _parse_instructions(attributes) + parse_messages(attributes["gen_ai.input.messages"])
        outputs = []
        with suppress(UnusableRecordError):
            outputs = parse_messages(attributes.get("gen_ai.output.messages", []))
    elif "gen_ai.prompt.0.role" in attributes:
        messages = _parse_indexed_messages(attributes, "gen_ai.prompt")
        outputs = _parse_indexed_messages(attributes, "gen_ai.completion")
    else:
        messages = [_parse_event_message(name, body) for name, body in events if name in _ROLES_BY_EVENT]
        choices = [body for name, body in events if name == CHOICE_EVENT and body]
        outputs = [{"role": "assistant", **(choice.get("message") or {})} for choice in choices]
    if not any(message.get("content") for message in messages):
        raise UnusableRecordError(_NO_CONTENT_MESSAGE)

    request = {key: attributes.get(f"gen_ai.request.{key}") for key in _REQUEST_KEYS}
    request["messages"] = messages
    request["stop"] = attributes.get("gen_ai.request.stop_sequences")
    request["tools"] = attributes.get("gen_ai.tool.definitions") or _parse_indexed_tools(attributes)
    request["response_format"] = _infer_response_format(attributes, messages)
    is_truncated = "length" in (attributes.get("gen_ai.response.finish_reasons") or ())
    return {"request": request, "response": outputs[0] if outputs and not is_truncated else None}


def _infer_response_format(attributes: Json, messages: list[Json]) -> Json:
    """Return the `response_format`. The conventions record only JSON mode; OpenLLMetry adds the schema."""
    schema = decode_embedded_json(attributes.get("gen_ai.request.structured_output_schema"))
    if isinstance(schema, dict) and "properties" in schema:
        return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}
    is_json_requested = schema or attributes.get("gen_ai.output.type") == "json"
    # OpenAI rejects JSON mode unless a message contains the word "json".
    return {"type": "json_object"} if is_json_requested and "json" in format_value(messages).lower() else None


def _parse_list(raw: Json) -> list[Json]:
    value = decode_embedded_json(raw)
    if not isinstance(value, list):
        raise UnusableRecordError(
            "a span's messages are not valid JSON; an attribute length limit may have truncated them"
        )
    return value


def _parse_instructions(attributes: Json) -> list[Json]:
    raw = decode_embedded_json(attributes.get("gen_ai.system_instructions"))
    if not raw:
        return []
    if isinstance(raw, str) and not raw.startswith("[{"):
        return [{"role": "system", "content": raw}]
    return parse_messages([{"role": "system", "parts": _parse_list(raw)}])


def parse_messages(raw: Json) -> list[Json]:
    """Convert the parts-based messages in `raw` to chat messages. Each tool result becomes a separate message."""
    messages = []
    for message in _parse_list(raw):
        content = []
        calls = []
        for part in message["parts"]:
            if part["type"] == "tool_call":
                calls.append({"id": part.get("id"), "function": part})
            elif part["type"] == "tool_call_response":
                result = part.get("response", part.get("result"))
                text = result if isinstance(result, str) else format_value(result)
                messages.append({"role": "tool", "tool_call_id": part.get("id") or "call", "content": text})
            elif part["type"] != "reasoning":
                content.append(_parse_content_part(part))
        if content or calls:
            messages.append({"role": message["role"], "content": content, "tool_calls": calls})
    return messages


def _parse_content_part(part: Json) -> Json:
    if part["type"] == "text":
        return {"type": "text", "text": part["content"]}
    if part["type"] == "uri" and part.get("modality") == "image":
        return {"type": "image_url", "image_url": {"url": part["uri"]}}
    return part


def _parse_event_message(name: str, body: Json) -> Json:
    body = body or {}
    return {"role": _ROLES_BY_EVENT[name], "tool_call_id": body.get("id"), **body}


def _list_indexed_prefixes(attributes: Json, prefix: str, key: str) -> list[str]:
    """Return `PREFIX.0`, `PREFIX.1` and so on, up to the first that has no `key` in `attributes`."""
    prefixes: list[str] = []
    while f"{prefix}.{len(prefixes)}.{key}" in attributes:
        prefixes.append(f"{prefix}.{len(prefixes)}")
    return prefixes


def _parse_indexed_messages(attributes: Json, prefix: str) -> list[Json]:
    """Parse attributes such as `gen_ai.prompt.0.role`, which older versions of OpenLLMetry write."""
    messages = []
    for message_prefix in _list_indexed_prefixes(attributes, prefix, "role"):
        calls = []
        for call in _list_indexed_prefixes(attributes, f"{message_prefix}.tool_calls", "name"):
            function = {key: attributes.get(f"{call}.{key}") for key in ("name", "arguments")}
            calls.append({"id": attributes.get(f"{call}.id"), "function": function})
        raw = {key: attributes.get(f"{message_prefix}.{key}") for key in ("role", "content", "tool_call_id")}
        if str(raw["content"]).startswith('[{"type": '):
            raw["content"] = decode_embedded_json(raw["content"])
        messages.append(raw | {"tool_calls": calls})
    return messages


def _parse_indexed_tools(attributes: Json) -> list[Json]:
    tools = []
    for tool in _list_indexed_prefixes(attributes, "llm.request.functions", "name"):
        keys = ("name", "description", "parameters")
        tools.append({key: decode_embedded_json(attributes.get(f"{tool}.{key}")) for key in keys})
    return tools
