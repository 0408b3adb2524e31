"""Conversion of OpenInference LLM spans, as exported by OpenTelemetry or Phoenix, to logged calls."""

from evalharness.importers.draft.example import UnusableRecordError
from evalharness.importers.draft.reading.calls import decode_embedded_json
from evalharness.model import Json

_HIDDEN_VALUE = "__REDACTED__"  # written in place of a value by the OPENINFERENCE_HIDE_* settings
_MISSING_MESSAGES = (
    "an OpenInference span whose messages are missing or hidden; check the OPENINFERENCE_HIDE_* settings"
)


def is_dataframe_row(record: Json) -> bool:
    """Return whether `record` is a row of Phoenix's spans dataframe, which has one column per attribute."""
    return isinstance(record, dict) and "attributes.llm.input_messages" in record


def is_llm_span(attributes: Json) -> bool:
    kind = _get_value(attributes, "openinference.span.kind")
    return bool(kind == "LLM" if kind else _get_value(attributes, "llm.input_messages"))


def convert_dataframe_row(row: Json) -> Json:
    attributes = _get_value(row, "attributes")
    if not is_llm_span(attributes):
        raise UnusableRecordError("an OpenInference span whose kind is not LLM")
    return to_call(attributes)


def to_call(attributes: Json) -> Json:
    messages = _parse_messages(attributes, "llm.input_messages")
    if not messages or _HIDDEN_VALUE in repr(messages):
        raise UnusableRecordError(_MISSING_MESSAGES)
    params = decode_embedded_json(_get_value(attributes, "llm.invocation_parameters"))
    request = dict(params or {}) | {"messages": messages}
    request["model"] = request.get("model") or _get_value(attributes, "llm.model_name")
    tools = [decode_embedded_json(_get_value(tool, "tool.json_schema")) for tool in _get_list(attributes, "llm.tools")]
    request["tools"] = tools or request.get("tools")
    outputs = _parse_messages(attributes, "llm.output_messages")
    is_usable = _get_value(attributes, "llm.finish_reason") != "length" and _HIDDEN_VALUE not in repr(outputs)
    return {"request": request, "response": outputs if outputs and is_usable else None}


def _get_value(container: Json, path: str) -> Json:
    """Return the value at the dotted `path`. Exporters flatten any prefix or suffix of it into one key."""
    for name in path.split("."):
        if not isinstance(container, dict):
            return None
        prefix = f"{name}."
        children = {key.removeprefix(prefix): value for key, value in container.items() if key.startswith(prefix)}
        value = container.get(name)
        container = (value if isinstance(value, dict) else {}) | children if children else value
    return container


def _get_list(container: Json, path: str) -> list[Json]:
    value = decode_embedded_json(_get_value(container, path)) or []
    if isinstance(value, list):
        return value
    if not isinstance(value, dict):
        raise UnusableRecordError(f"`{path}` is not valid JSON; export the spans as JSON Lines")
    indexes = sorted({int(key.partition(".")[0]) for key in value})
    # For the Responses API, index 0 is reserved for `instructions`.
    if indexes[0] > 1 or indexes[-1] - indexes[0] >= len(indexes):
        raise UnusableRecordError(f"`{path}` is incomplete; raise OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT")
    return [_get_value(value, str(index)) for index in indexes]


def _parse_messages(attributes: Json, path: str) -> list[Json]:
    messages: list[Json] = []
    for item in _get_list(attributes, path):
        raw = _get_value(item, "message") or item
        parts = [_get_value(part, "message_content") for part in _get_list(raw, "contents")]
        content = [_parse_part(part) for part in parts if part["type"] not in ("reasoning", "tool_use")]
        calls = []
        for call in _get_list(raw, "tool_calls"):
            calls.append({key: _get_value(call, f"tool_call.{key}") for key in ("id", "function")})
        message = {"role": raw["role"], "content": raw.get("content") or content or "", "tool_calls": calls}
        if raw.get("tool_call_id"):
            message |= {"role": "tool", "tool_call_id": raw["tool_call_id"]}
        if (
            message["role"] == "assistant"
            and not message["content"]
            and messages
            and messages[-1]["role"] == "assistant"
        ):
            messages[-1]["tool_calls"] += calls  # the Responses API has one item per parallel call
        elif message["content"] or calls or message["role"] != "assistant":
            messages.append(message)
    return messages


def _parse_part(part: Json) -> Json:
    if part["type"] == "image":
        return {"type": "image_url", "image_url": {"url": _get_value(part, "image.image.url") or ""}}
    return part
