"""Observation of an HTTP/2 connection. Its bytes are forwarded unchanged, because SigV4 signs `:authority`."""

import selectors
import socket
import ssl
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from hpack import Decoder
from hyperframe.frame import ContinuationFrame, DataFrame, Frame, HeadersFrame, PushPromiseFrame, RstStreamFrame
from requests.structures import CaseInsensitiveDict

from evalharness.model import CallError, ErrorCategory
from evalharness.targets.http.sockets import Selector
from evalharness.targets.recorder.calls import MAX_RECORDED_BYTES, RecordedCall
from evalharness.targets.recorder.messages import MAX_HEAD_BYTES

_PREFACE_BYTES = 24
_FRAME_HEADER_BYTES = 9
_INTERRUPTED_ERROR = CallError(ErrorCategory.TRANSIENT, "connection", "the response was interrupted")


class _FrameReader:
    """Parses one direction of a connection."""

    def __init__(self, preface_size: int) -> None:
        self._buffer = bytearray()
        self._offset = preface_size
        self._decoder = Decoder(MAX_HEAD_BYTES)
        self._decoder.max_allowed_table_size = MAX_HEAD_BYTES  # the peers enforce their own settings
        self._header_frames: list[Any] = []

    def read_frames(self, data: bytes) -> Iterator[tuple[Frame, list[tuple[str, str]]]]:
        """Yield each frame that `data` completes, with its decoded headers. Continuation frames are merged."""
        buffer = self._buffer
        buffer += data
        while (start := self._offset + _FRAME_HEADER_BYTES) <= len(buffer):
            frame, length = Frame.parse_frame_header(memoryview(buffer[self._offset : start]))
            if start + length > len(buffer):
                return
            frame.parse_body(memoryview(buffer[start : start + length]))
            del buffer[: start + length]
            self._offset = 0
            if not isinstance(frame, HeadersFrame | PushPromiseFrame | ContinuationFrame):
                yield frame, []
                continue
            self._header_frames.append(frame)
            if "END_HEADERS" in frame.flags:
                frames, self._header_frames = self._header_frames, []
                fields: Any = self._decoder.decode(b"".join(part.data for part in frames), raw=True)
                yield frames[0], [(name.decode("latin-1"), value.decode("latin-1")) for name, value in fields]


class Http2Relay:
    """`register_call` gets each stream's call, and whether that is the connection's first."""

    def __init__(
        self, client: socket.socket, upstream: Any, register_call: Callable[[RecordedCall, bool], None]
    ) -> None:
        self._client = client
        self._upstream = upstream
        self._register_call = register_call
        self._client_frames = _FrameReader(_PREFACE_BYTES)
        self._upstream_frames = _FrameReader(0)
        self._calls: dict[int, RecordedCall] = {}  # by stream id, until the response ends
        self._request_bodies: dict[int, bytearray] = {}  # until the call is registered

    def serve(self) -> None:
        """Copy bytes until either peer closes its connection. One thread does both, as TLS sockets require."""
        with Selector() as selector:
            selector.register(self._client, selectors.EVENT_READ, (self._observe_client, self._upstream))
            selector.register(self._upstream, selectors.EVENT_READ, (self._observe_upstream, self._client))
            while True:
                for key, _ in selector.select():
                    observe, sink = key.data
                    for data in _receive_available(key.fileobj):
                        observe(data)  # first, because the attempt may end as soon as the client has the data
                        if not data:
                            return
                        with suppress(OSError):  # reading from `sink` then finds its end
                            sink.sendall(data)

    def _observe_client(self, data: bytes) -> None:
        if not data:
            for call in self._calls.values():
                call.record_disconnect()
        for frame, headers in self._client_frames.read_frames(data):
            stream_id = frame.stream_id
            fields = dict(headers)
            if ":method" in fields:
                method, host, path = (fields.get(name, "") for name in (":method", ":authority", ":path"))
                self._calls[stream_id] = RecordedCall(method, host, path, headers, b"")
                self._request_bodies[stream_id] = bytearray()
            body = self._request_bodies.get(stream_id)
            if isinstance(frame, DataFrame) and body is not None and len(body) < MAX_RECORDED_BYTES:
                body += frame.data
            if "END_STREAM" in frame.flags or isinstance(frame, RstStreamFrame):
                self._finish_request(stream_id)
            if isinstance(frame, RstStreamFrame) and stream_id in self._calls:
                self._calls.pop(stream_id).record_disconnect()

    def _observe_upstream(self, data: bytes) -> None:
        if not data:
            for stream_id, open_call in self._calls.items():
                self._finish_request(stream_id)
                open_call.network_error = _INTERRUPTED_ERROR
        for frame, headers in self._upstream_frames.read_frames(data):
            call = self._calls.get(frame.stream_id)
            if call is None or not isinstance(frame, HeadersFrame | DataFrame | RstStreamFrame):
                continue
            self._finish_request(frame.stream_id)
            if isinstance(frame, DataFrame):
                call.append_chunk(frame.data)
            elif status := dict(headers).get(":status"):
                call.status, call.headers = int(status), CaseInsensitiveDict(headers)
            if "END_STREAM" in frame.flags:
                self._calls.pop(frame.stream_id).is_complete = True
            elif isinstance(frame, RstStreamFrame):
                self._calls.pop(frame.stream_id).network_error = _INTERRUPTED_ERROR

    def _finish_request(self, stream_id: int) -> None:
        if (body := self._request_bodies.pop(stream_id, None)) is not None:
            self._calls[stream_id].body = bytes(body)
            self._register_call(self._calls[stream_id], stream_id == 1)


def _receive_available(sock: Any) -> Iterator[bytes]:
    """Yield the data that `sock` has now, and an empty string at its end."""
    while True:
        sock.settimeout(0)
        try:
            data = sock.recv(2**16)
        except (BlockingIOError, ssl.SSLWantReadError):
            return
        except OSError:
            data = b""
        finally:
            sock.settimeout(None)
        yield data
