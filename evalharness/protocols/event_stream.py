"""AWS event streams, the binary framing of Bedrock's streamed responses."""

import base64
import json
import struct
from contextlib import suppress

from evalharness.model import Json
from evalharness.protocols.base import SHAPE_ERRORS

EVENT_STREAM_TYPE = "application/vnd.amazon.eventstream"
_PRELUDE = struct.Struct(">III")  # the message's length, its headers' length, and a checksum
_CHECKSUM_BYTES = 4
_FIXED_VALUE_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}  # by header type; the others have a length
_STATUSES = {"throttlingException": 429, "validationException": 400, "modelTimeoutException": 408}


def convert_event_stream(content: bytes) -> str:
    """Return the complete messages in `content` as server-sent events."""
    events = []
    offset = 0
    with suppress(struct.error, *SHAPE_ERRORS):
        while True:
            length, headers_length, _ = _PRELUDE.unpack_from(content, offset)
            if length < _PRELUDE.size + _CHECKSUM_BYTES or offset + length > len(content):
                break
            message = content[offset + _PRELUDE.size : offset + length - _CHECKSUM_BYTES]
            headers = _parse_headers(message[:headers_length])
            events.append(_build_event(headers, json.loads(message[headers_length:] or b"{}")))
            offset += length
    return "".join(f"data: {json.dumps(event)}\n\n" for event in events)


def _parse_headers(data: bytes) -> dict[str, str]:
    headers = {}
    while data:
        name, value_type, data = data[1 : 1 + data[0]], data[1 + data[0]], data[2 + data[0] :]
        size = _FIXED_VALUE_SIZES.get(value_type)
        if size is None:
            size, data = int.from_bytes(data[:2]), data[2:]
        headers[name.decode()], data = data[:size].decode(errors="replace"), data[size:]
    return headers


def _build_event(headers: dict[str, str], payload: Json) -> Json:
    if error_type := headers.get(":exception-type") or headers.get(":error-code"):
        message = payload.get("message") or headers.get(":error-message", "")
        return {"error": {"message": f"{error_type}: {message}", "code": _STATUSES.get(error_type, 500)}}
    if headers[":event-type"] == "chunk":  # an event in the model's own protocol
        return json.loads(base64.b64decode(payload["bytes"]))
    return {headers[":event-type"]: payload}
