"""OpenTelemetry spans and log records, in OTLP JSON or the format of the SDKs' console exporters."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from evalharness.importers.draft.reading import genai, openinference
from evalharness.model import Json

MAX_PENDING_SPANS = 5_000  # exporters send spans and logs in separate batches, of 512 by default
_CHAT_OPERATIONS = ("chat", "generate_content", "text_completion")
_OTLP_LISTS = (("resourceSpans", "scopeSpans", "spans"), ("resourceLogs", "scopeLogs", "logRecords"))
_CONVENTION_PREFIX = re.compile(r"gen_ai\.|openinference|llm\.input_messages")
_SPAN_ID_KEYS = ("spanId", "span_id")


@dataclass
class ChatSpan:
    """One model call, assembled from its span and the associated events."""

    line: int
    attributes: dict[str, Json] = field(default_factory=dict)
    events: list[tuple[str, Json]] = field(default_factory=list)  # (name, body) pairs
    has_ended: bool = False  # the span record itself was read

    @property
    def is_complete(self) -> bool:
        has_choice = any(name == genai.CHOICE_EVENT for name, _ in self.events)
        has_messages = genai.has_messages(self.attributes) or openinference.is_llm_span(self.attributes)
        return self.has_ended and (has_choice or has_messages)

    def to_call(self) -> Json:
        if openinference.is_llm_span(self.attributes) and not genai.has_messages(self.attributes):
            return openinference.to_call(self.attributes)
        return genai.to_call(self.attributes, self.events)


def is_telemetry(record: Json) -> bool:
    if not isinstance(record, dict):
        return False
    if "resourceSpans" in record or "resourceLogs" in record or "resourceMetrics" in record:
        return True
    attributes = record.get("attributes")
    if not isinstance(attributes, dict | list) or "messages" in record:
        return False
    return _get_span_id(record) is not None or any(_CONVENTION_PREFIX.search(str(key)) for key in attributes)


class SpanCollector:
    """Joins each span with its events, which may precede or follow it."""

    def __init__(self) -> None:
        self._pending_spans: dict[object, ChatSpan] = {}

    def add_record(self, line: int, record: Json) -> Iterator[tuple[int, ChatSpan]]:
        """Yield the spans that `record` completes or evicts, each with its first line number."""
        for item in _iter_items(record):
            attributes = _parse_attributes(item)
            event = _get_event_name(item, attributes)
            if not _is_model_call(event, attributes):
                continue
            key = _get_span_id(item) or object()
            span = self._pending_spans.setdefault(key, ChatSpan(line))
            span.attributes.update(attributes)
            if event:
                span.events.append((event, _parse_any_value(item.get("body"))))
            else:
                span.has_ended = True
                _merge_span_events(span, item)
            if span.is_complete:
                yield span.line, self._pending_spans.pop(key)
            elif len(self._pending_spans) > MAX_PENDING_SPANS:
                oldest = self._pending_spans.pop(next(iter(self._pending_spans)))
                yield oldest.line, oldest

    def iter_incomplete_spans(self) -> Iterator[tuple[int, ChatSpan]]:
        for span in self._pending_spans.values():
            yield span.line, span


def _iter_items(record: Json) -> Iterator[Json]:
    """Yield the spans or log records of an OTLP batch, or else `record` itself."""
    if "attributes" in record:
        yield record
    for resources, scopes, items in _OTLP_LISTS:
        for resource in record.get(resources, []):
            for scope in resource.get(scopes, []):
                yield from scope.get(items, [])


def _get_span_id(item: Json) -> str | None:
    for container in (item, item.get("context")):
        for key in _SPAN_ID_KEYS:
            if isinstance(container, dict) and container.get(key):
                return str(container[key])
    return None


def _get_event_name(item: Json, attributes: Json) -> str:
    return str(item.get("eventName") or item.get("event_name") or attributes.get("event.name") or "")


def _is_model_call(event: str, attributes: Json) -> bool:
    """Return whether the item describes a model call. An agent span does not: it duplicates its child calls."""
    if "gen_ai.operation.name" in attributes:
        return attributes["gen_ai.operation.name"] in _CHAT_OPERATIONS
    return event in genai.MESSAGE_EVENTS or genai.has_messages(attributes) or openinference.is_llm_span(attributes)


def _merge_span_events(span: ChatSpan, item: Json) -> None:
    """Merge the events of `item` into `span.attributes`, since some instrumentations put the messages there."""
    for event in item.get("events") or []:
        if str(event.get("name")).startswith("gen_ai."):
            span.attributes.update(_parse_attributes(event))


def _parse_attributes(item: Json) -> dict[str, Json]:
    raw = item.get("attributes") or {}
    return dict(raw) if isinstance(raw, dict) else _parse_key_values(raw)


def _parse_key_values(raw: Json) -> dict[str, Json]:
    return {pair["key"]: _parse_any_value(pair.get("value")) for pair in raw}


def _parse_any_value(raw: Json) -> Json:
    """Convert the OTLP `AnyValue` in `raw` to a JSON value."""
    if not isinstance(raw, dict) or len(raw) != 1:
        return raw or None
    [(value_type, value)] = raw.items()
    if value_type == "intValue":
        return int(value)
    if value_type == "arrayValue":
        return [_parse_any_value(element) for element in value.get("values", [])]
    if value_type == "kvlistValue":
        return _parse_key_values(value.get("values", []))
    return value if value_type in ("stringValue", "boolValue", "doubleValue", "bytesValue") else raw
