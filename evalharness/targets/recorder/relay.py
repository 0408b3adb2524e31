"""Forwarding of one client connection's requests, and streaming of the responses back."""

import http.client
import io
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from requests.structures import CaseInsensitiveDict

from evalharness.targets.http.connector import Connector, Destination
from evalharness.targets.http.errors import NETWORK_ERRORS, classify_network_error
from evalharness.targets.http.messages import serialize_head
from evalharness.targets.http.sockets import is_readable, shutdown_socket
from evalharness.targets.recorder.calls import RecordedCall, detect_disconnects
from evalharness.targets.recorder.messages import RequestHead, parse_head, read_body, read_head
from evalharness.targets.recorder.stubs import Stub, Stubs

_CHUNK_BYTES = 2**16
_PROXY_HEADERS = ("proxy-authorization", "proxy-connection")
_STUBBED_TUNNEL_RESPONSE = b"HTTP/1.1 403 A proxy that is set in code would bypass this host's stubs\r\n\r\n"


class Relay:
    """Pairs a client connection with an upstream connection, so that both are reused and closed together."""

    def __init__(
        self,
        client: socket.socket,
        connector: Connector,
        stubs: Stubs,
        register_call: Callable[[str | None, RecordedCall], None],
        calls_in_flight: set[RecordedCall],
    ) -> None:
        self._client = client
        self._reader: io.BufferedReader = client.makefile("rb")
        self._connector = connector
        self._stubs = stubs
        self._register_call = register_call
        self._calls_in_flight = calls_in_flight
        self._upstream: Any = None
        self._destination: Destination | None = None

    def serve(self, tunnel: Destination | None, head: RequestHead | None = None, upstream: Any = None) -> None:
        """Relay requests to `tunnel`, or to their absolute URLs if it is None, until either peer closes.

        `head` is the first request, if it was already read. `upstream` is an open socket to `tunnel`, if any.
        """
        self._upstream, self._destination = upstream, tunnel
        try:
            while self._relay_request(head or parse_head(read_head(self._reader)), tunnel):
                head = None
        finally:
            self._reader.close()
            self._close_upstream()

    def _relay_request(self, head: RequestHead, tunnel: Destination | None) -> bool:
        """Relay one request, and return whether the connection stays open."""
        if head.method == "CONNECT" and self._stubs.has_origin(f"https://{head.target}"):
            self._client.sendall(_STUBBED_TUNNEL_RESPONSE)
            return False
        destination = tunnel or Destination.parse(head.target)
        origin, path = destination.origin, head.target
        if path.startswith(("http://", "https://")):
            origin, path = Destination.parse(path).origin, "/" + "".join(path.split("/", 3)[3:])
        if head.get_header("expect").lower() == "100-continue":
            self._client.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
        raw_body, body = read_body(self._reader, head)
        host = head.get_header("host") or destination.authority
        call = RecordedCall(head.method, host, path, head.headers, body, client_socket=self._client)
        stub = self._stubs.find_stub(head.method, origin, path)
        call.is_stubbed = stub is not None
        self._register_call(head.tag, call)
        self._calls_in_flight.add(call)
        try:
            if stub:
                self._send_stub(call, stub)
                return head.is_persistent
            if not tunnel:
                head = head._replace(
                    target=path, headers=[header for header in head.headers if header[0].lower() not in _PROXY_HEADERS]
                )
            return self._forward_call(call, head, raw_body, destination)
        except NETWORK_ERRORS as error:
            # Closing the client's connection gives the application the same network failure.
            if call.idle_seconds_at_disconnect is None and not call.is_complete:
                call.network_error = classify_network_error(error)
            return False
        finally:
            self._calls_in_flight.remove(call)
            call.client_socket = call.upstream_socket = None

    def _send_stub(self, call: RecordedCall, stub: Stub) -> None:
        headers = stub.headers | {"content-length": str(len(stub.body))}
        call.status, call.headers = stub.status, CaseInsensitiveDict(headers)
        call.append_chunk(stub.body)
        call.is_complete = True
        head = serialize_head(f"HTTP/1.1 {stub.status} {http.client.responses.get(stub.status, '')}", headers.items())
        self._client.sendall(head if call.method == "HEAD" else head + stub.body)

    def _forward_call(self, call: RecordedCall, head: RequestHead, raw_body: bytes, destination: Destination) -> bool:
        if self._upstream is None or destination != self._destination or is_readable(self._upstream):
            self._close_upstream()
            self._upstream, self._destination = self._connector.connect(destination), destination
        if destination.scheme == "http" and (proxy := self._connector.find_proxy(destination)):
            headers = head.headers + proxy.headers
            head = head._replace(target=f"http://{call.host}{call.path}", headers=headers)
        call.upstream_socket = self._upstream
        self._upstream.sendall(serialize_head(f"{head.method} {head.target} {head.version}", head.headers) + raw_body)
        if head.method == "CONNECT" or head.get_header("upgrade").lower() == "websocket":
            call.is_complete = True
            copy_streams(self._reader.read1, self._client, self._upstream)
            return False
        with http.client.HTTPResponse(self._upstream, method=head.method) as response:
            response.begin()
            detect_disconnects([call])
            self._relay_response(call, response)
            return not response.will_close and head.is_persistent

    def _relay_response(self, call: RecordedCall, response: Any) -> None:
        """Stream `response`. Update `call` before each write to the client, because the attempt may end right after."""
        call.headers = CaseInsensitiveDict(response.getheaders())
        call.status = response.status
        status_line = f"HTTP/1.{response.version % 10} {response.status} {response.reason}"
        pending_head = serialize_head(status_line, response.getheaders())
        call.is_complete = response.length == 0
        if not response.length:
            self._send_to_client(call, pending_head)
            pending_head = b""
        while not call.is_complete:
            chunk = response.read1(_CHUNK_BYTES)
            if not chunk and response.length:
                raise http.client.IncompleteRead(b"")
            call.append_chunk(chunk)
            if not chunk or response.length == 0:
                call.upstream_socket = None
                call.is_complete = True
            self._send_to_client(
                call, b"%x\r\n%b\r\n" % (len(chunk), chunk) if response.chunked else pending_head + chunk
            )
            pending_head = b""

    def _send_to_client(self, call: RecordedCall, data: bytes) -> None:
        try:
            self._client.sendall(data)
        except OSError:
            call.record_disconnect()
            raise

    def _close_upstream(self) -> None:
        if self._upstream:
            self._upstream.close()
            self._upstream = None


def copy_streams(read_client: Callable[[int], bytes], client: socket.socket, upstream: Any) -> None:
    """Copy bytes in both directions until either peer closes its connection."""

    def copy_stream(read: Callable[[int], bytes], sink: Any) -> None:
        with suppress(*NETWORK_ERRORS):
            while data := read(_CHUNK_BYTES):
                sink.sendall(data)
        shutdown_socket(sink)

    thread = threading.Thread(target=copy_stream, args=(upstream.recv, client), daemon=True)
    thread.start()
    copy_stream(read_client, upstream)
    thread.join()
