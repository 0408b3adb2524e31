"""Conversion of an attempt's recorded calls to its steps, and to a provider error if one occurred."""

import json
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple
from urllib.parse import urlsplit

from evalharness.model import CallError, ErrorCategory, Json, Output, Step
from evalharness.model.traces import NO_TRAFFIC, Traffic
from evalharness.protocols import SHAPE_ERRORS, NoCompletionError, WireProtocol, find_protocol_by_path
from evalharness.protocols.base import parse_json
from evalharness.protocols.event_stream import EVENT_STREAM_TYPE, convert_event_stream
from evalharness.targets.http.errors import classify_error_response, get_error
from evalharness.targets.http.messages import Response, decompress_body
from evalharness.targets.providers.base import parse_provider_response
from evalharness.targets.recorder.calls import MAX_RECORDED_BYTES, RecordedCall

# A client that disconnects sooner than this has cancelled the call, not timed out.
MIN_CLIENT_TIMEOUT_SECONDS = 0.2
_KEY_HINT = "the variable from which the application reads it"
_INPUT_KEYS = {"messages", "input", "prompt", "contents"}
_TIMEOUT_ERROR = CallError(
    ErrorCategory.TIMEOUT, "timeout", "the provider did not respond before the application timed out"
)


class RecordedAttempt(NamedTuple):
    steps: tuple[Step, ...] = ()
    error: CallError | None = None  # always the provider's error, never the application's
    traffic: Traffic = NO_TRAFFIC


def parse_attempt(calls: Sequence[RecordedCall], timed_out_after: float | None) -> RecordedAttempt:
    """Return the steps and the most severe provider error in `calls`.

    An error is cleared only if an identical request later got a response, as in an SDK's retry. Otherwise the
    application's output is an error message or comes from a fallback, and is no evidence about the change.
    """
    steps = []
    errors: dict[tuple[str, bytes], CallError] = {}
    requests = {call: request for call in calls if (request := _decode_request(call)) is not None}
    last_completed_at = max((call.last_received_at for call in requests if _was_delivered(call)), default=0.0)
    for call, request in requests.items():
        # An application may cancel one call because another one completed in the meantime.
        has_timed_out = _has_timed_out(call, timed_out_after, may_be_cancelled=last_completed_at > call.started_at)
        result = _TIMEOUT_ERROR if has_timed_out else _add_provider_prefix(_parse_result(call), call.host)
        if isinstance(result, CallError) and result.category is not ErrorCategory.BROKEN:
            errors[call.path, call.body] = result
            continue
        if call.status is not None:
            errors.pop((call.path, call.body), None)
        if result is not None and find_protocol_by_path(call.path):
            # Reports show a request even if the provider rejected it.
            output = result if isinstance(result, Output) else Output("", "rejected")
            steps.append(Step(request, output._replace(host=urlsplit(f"//{call.host}").hostname)))
    for call in calls if not steps else ():
        if call.method == "CONNECT" and call.network_error:  # the failed handshake may have been a model call's
            errors[call.host, b""] = replace(call.network_error, reason=f"{call.host}: {call.network_error.reason}")
    most_severe_error = max(errors.values(), key=lambda error: error.category is ErrorCategory.FATAL, default=None)
    return RecordedAttempt(tuple(steps), most_severe_error)


def list_other_hosts(calls: Sequence[RecordedCall]) -> list[str]:
    """Return the host of each of `calls` that was sent, and is not a model call in a known protocol."""
    return [
        call.host
        for call in calls
        if not call.is_stubbed and (not find_protocol_by_path(call.path) or _decode_request(call) is None)
    ]


def _was_delivered(call: RecordedCall) -> bool:
    return call.is_complete and call.idle_seconds_at_disconnect is None


def _has_timed_out(call: RecordedCall, timed_out_after: float | None, *, may_be_cancelled: bool) -> bool:
    """Return whether the provider blocked `call` until the application's own timeout or the attempt's."""
    idle_seconds = call.idle_seconds_at_disconnect
    if timed_out_after and not call.is_complete and not call.network_error and idle_seconds is None:
        return time.monotonic() - call.started_at > timed_out_after / 2
    return (idle_seconds or 0.0) > MIN_CLIENT_TIMEOUT_SECONDS and not may_be_cancelled


def _decode_request(call: RecordedCall) -> Json:
    """Return the request body with any path parameters added, or None if `call` is not a model call."""
    if call.method != "POST":
        return None
    encoding = next((value for name, value in call.request_headers if name.lower() == "content-encoding"), "")
    body = parse_json(_decompress(call.body, encoding).decode(errors="replace"))
    if not isinstance(body, dict):
        return None
    protocol = find_protocol_by_path(call.path)
    request = protocol.add_path_params(body, call.path) if protocol else body
    # Any host may have a path such as `/responses`, and a provider may have an API that no protocol reads.
    if protocol and not protocol.has_generic_path:
        return request if request.keys() & {"model", "agent", *_INPUT_KEYS} else None
    return request if "model" in request and request.keys() & _INPUT_KEYS else None


def _parse_result(call: RecordedCall) -> Output | CallError | None:
    """Return None if `call` is neither a step nor an error: a redirect or an unparsable response."""
    if call.network_error:
        return call.network_error
    if call.status is None or 300 <= call.status < 400 or call.response_size > MAX_RECORDED_BYTES:
        return None
    response = Response(call.status, call.headers, _decode_response_text(call))
    if call.status >= 400:
        return classify_error_response(response, parse_json(response.text), _KEY_HINT)
    protocol = find_protocol_by_path(call.path)
    if protocol is None:
        return None
    try:
        return _parse_model_response(call, protocol, response)
    except SHAPE_ERRORS:
        return None


def _parse_model_response(call: RecordedCall, protocol: WireProtocol, response: Response) -> Output | CallError | None:
    body = parse_json(response.text)
    events = protocol.parse_stream(response.text, body)
    for event in events:
        if error := protocol.get_stream_error(event):
            error_body = {"error": error}
            return classify_error_response(response._replace(text=json.dumps(error_body)), error_body, _KEY_HINT)
    if events:
        body = protocol.merge_stream(events)
    if isinstance(body, dict) and body.get("stop_reason") == "pause_turn":
        body["stop_reason"] = "end_turn"  # the application resumes the turn in its next step
    if body is not None:
        response = response._replace(text=json.dumps(body))
    if body is None and not _was_delivered(call):
        return None  # the application stopped reading
    if isinstance(body, dict) and not get_error(body) and not _has_parsable_result(protocol, body):
        return None  # not an error, because the application's SDK may support this response
    return parse_provider_response(protocol, response._replace(status=200), _KEY_HINT)


def _has_parsable_result(protocol: WireProtocol, body: Json) -> bool:
    if not protocol.has_result(body):
        return False
    try:
        protocol.parse_response(body)
    except SHAPE_ERRORS:
        return False
    except NoCompletionError:
        pass
    return True


def _add_provider_prefix(result: Output | CallError | None, host: str) -> Output | CallError | None:
    if isinstance(result, CallError):
        return replace(result, reason=f"at the application's provider ({host}), {result.reason}")
    return result


def _decode_response_text(call: RecordedCall) -> str:
    content = _decompress(b"".join(call.chunks), call.headers.get("Content-Encoding", ""))
    if call.headers.get("Content-Type", "").startswith(EVENT_STREAM_TYPE):
        return convert_event_stream(content)
    return content.decode("utf-8-sig", "replace")


def _decompress(content: bytes, encoding: str) -> bytes:
    """Return as much of `content`, which may be truncated, as can be decoded, or `{}` if none can."""
    if not encoding:
        return content
    decoded = bytearray()
    with suppress(OSError):
        for chunk in decompress_body(content, encoding, MAX_RECORDED_BYTES):
            decoded += chunk
    return bytes(decoded) or b"{}"
