"""Splits a streamed body into events: server-sent events, JSON Lines, or the data stream of AI SDK 3 and 4."""

import re
from typing import NamedTuple

from evalharness.model import Json
from evalharness.protocols.base import parse_json
from evalharness.protocols.server_sent_events import LINE_END, iterate_events
from evalharness.strict_json import format_value

# Many handlers set no content type, so each format is also detected from the body.
_EVENT_STREAM_START = re.compile(r"\s*(?:(?:event|id|retry)?:.*[\r\n]+)*+data:.*(?:\n\n|\r\n\r\n|\r\r)")
_JSON_LINES_START = re.compile(r'\{.*"chat\.completion\.chunk"')
_DATA_STREAM_LINE = re.compile(r'[0-9a-k]:["[{]')
_DATA_STREAM_SIGNATURE = re.compile(r'[03g]:"|[28]:\[|[9bdef]:\{\s*"(toolCallId|toolName|messageId|finishReason)"')


class StreamError(Exception):
    """The stream reports an error, or its format is unknown."""


class StreamEvent(NamedTuple):
    event_type: str  # the `event` field, or else the `type` key of `value`
    data: str
    value: Json  # `data` parsed, or None if it is not JSON


def parse_events(text: str, content_type: str) -> list[StreamEvent] | None:
    """Return the events in the body `text`, or None if it is not a stream. Raise StreamError if it is malformed."""
    content_type = content_type.lower()
    records = [line for line in LINE_END.split(text) if line.strip()]
    if all(map(_DATA_STREAM_LINE.match, records)) and any(map(_DATA_STREAM_SIGNATURE.match, records)):
        return [create_event(_convert_data_stream_line(line)) for line in records]
    if "ndjson" in content_type or "jsonl" in content_type or _JSON_LINES_START.match(text):
        return [_parse_event("", line) for line in records]
    if "text/event-stream" not in content_type and not _EVENT_STREAM_START.match(text):
        return None
    events = [_parse_event(event_type, data) for event_type, data in iterate_events(text) if data != "[DONE]"]
    # Some servers send unframed text under this content type.
    return events if events or re.search(r"(?m)^(data|event)?:", text) else None


def create_event(value: Json) -> StreamEvent:
    """Return the event whose data is the JSON `value`."""
    return _parse_event("", format_value(value))


def _parse_event(event_type: str, data: str) -> StreamEvent:
    value = parse_json(data)
    if event_type in ("", "message") and isinstance(value, dict):
        event_type = str(value.get("type") or value.get("event") or "")
    return StreamEvent(event_type, data, value)


def _convert_data_stream_line(line: str) -> Json:
    """Convert `line` to the equivalent event of the UI message stream, which replaced the data stream."""
    code, value = line[0], parse_json(line[2:])
    if value is None:
        raise StreamError(f"the data stream has a `{code}:` line that is not valid JSON")
    fields = value if isinstance(value, dict) else {}
    call = {key: fields.get(key) for key in ("toolCallId", "toolName")}
    usage = fields["usage"] if isinstance(fields.get("usage"), dict) else {}
    token_counts = {"input_tokens": usage.get("promptTokens"), "output_tokens": usage.get("completionTokens")}
    events_by_code = {
        "0": {"type": "text-delta", "delta": value},
        "3": {"type": "error", "errorText": value},
        "9": {"type": "tool-input-available", **call, "input": fields.get("args")},
        "a": {"type": "tool-output-available", **call, "output": fields.get("result")},
        "d": {"type": "finish", "usage": token_counts if usage else None},
        "f": {"type": "start-step"},
    }
    return events_by_code.get(code, {"type": "metadata"})
