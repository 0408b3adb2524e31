"""The state of one call through the recorder, updated while it is in flight."""

import selectors
import socket
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from evalharness.model import CallError
from evalharness.targets.http.sockets import Selector, shutdown_socket

MAX_RECORDED_BYTES = 50_000_000  # per response; a stream uses about 250 bytes per token


@dataclass(eq=False)
class RecordedCall:
    method: str
    host: str  # as in the Host header
    path: str  # including the query
    request_headers: Sequence[tuple[str, str]]
    body: bytes
    is_stubbed: bool = False
    client_socket: socket.socket | None = None  # the application's connection, while it waits
    upstream_socket: Any = None  # set while this call is using the connection
    started_at: float = field(default_factory=time.monotonic)
    last_received_at: float = field(default_factory=time.monotonic)
    status: int | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    chunks: list[bytes] = field(default_factory=list)
    response_size: int = 0
    is_complete: bool = False
    network_error: CallError | None = None
    idle_seconds_at_disconnect: float | None = None  # time since the last upstream data when the client disconnected

    def append_chunk(self, chunk: bytes) -> None:
        self.last_received_at = time.monotonic()
        self.response_size += len(chunk)
        if self.response_size <= MAX_RECORDED_BYTES:
            self.chunks.append(chunk)

    def record_disconnect(self) -> None:
        if self.idle_seconds_at_disconnect is None:
            self.idle_seconds_at_disconnect = time.monotonic() - self.last_received_at
            self.abort_upstream()

    def abort_upstream(self) -> None:
        """Close the upstream connection, so that the provider stops generating a response that nobody reads."""
        shutdown_socket(self.upstream_socket)


def detect_disconnects(calls: Iterable[RecordedCall]) -> None:
    """Record a disconnect for each of `calls` whose client has closed its connection."""
    with Selector() as selector:
        for call in calls:
            client_socket = call.client_socket
            if client_socket and not call.is_complete and call.idle_seconds_at_disconnect is None:
                with suppress(ValueError, KeyError):  # the call has just ended
                    selector.register(client_socket, selectors.EVENT_READ, call)
        # A waiting client sends no data, so a readable socket means end of file.
        for key, _ in selector.select(0) if selector.get_map() else ():
            if key.data.client_socket and not key.data.is_complete:
                key.data.record_disconnect()
