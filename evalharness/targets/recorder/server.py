"""The recorder's proxy server, which authenticates each connection and decides whether its traffic can be read."""

import base64
import re
import secrets
import socket
import ssl
from collections.abc import Callable
from contextlib import closing, suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer
from typing import Any

from evalharness.model import CallError, ErrorCategory
from evalharness.targets.http.connector import Connector, Destination
from evalharness.targets.http.errors import NETWORK_ERRORS, classify_network_error
from evalharness.targets.recorder.calls import RecordedCall, detect_disconnects
from evalharness.targets.recorder.certificates import get_server_context
from evalharness.targets.recorder.messages import RequestHead, parse_client_hello, parse_head, receive_head
from evalharness.targets.recorder.relay import Relay, copy_streams
from evalharness.targets.recorder.stubs import Stubs

# The hooks in Python and Node send this header with a CONNECT that gets no response. The value `tls` asks the
# recorder to add TLS to the client's plain HTTP, and `opaque` asks it to leave the client's own TLS unread.
_HOOK_HEADER = "evalharness-hook"
_TLS_HANDSHAKE = b"\x16"
_HTTP2_START = b"PRI "
_REQUEST_START = re.compile(rb"[A-Z]{3,9} ")
_MIN_COMPLETED_HANDSHAKE_BYTES = 50  # sent by a client after its ClientHello; an alert is shorter
_UNAUTHORIZED = (
    b"HTTP/1.1 407 Proxy Authentication Required\r\n"
    b'Proxy-Authenticate: Basic realm="evalharness"\r\nContent-Length: 0\r\nConnection: close\r\n\r\n'
)
_UNTRUSTED_ERROR = CallError(
    ErrorCategory.TRANSIENT,
    "connection",
    "the client rejected the recorder's certificate, so the host is now tunnelled",
)


class RecorderServer(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, connector: Connector, stubs: Stubs, register_call: Callable[[str, RecordedCall], None]) -> None:
        super().__init__(("127.0.0.1", 0), _ConnectionHandler)
        self.secret = secrets.token_hex(16)
        self.connector = connector
        self.stubs = stubs
        self.register_call = register_call
        self.calls_in_flight: set[RecordedCall] = set()
        self.pinned_origins: set[str] = set()  # a client rejected the recorder's certificate for these

    def build_proxy_url(self, tag: str) -> str:
        return f"http://{tag}:{self.secret}@127.0.0.1:{self.server_address[1]}"

    def service_actions(self) -> None:
        """Poll for disconnects, many times a second. Their timing distinguishes a timeout from a cancelled stream."""
        detect_disconnects(self.calls_in_flight.copy())

    def handle_error(self, *_: Any) -> None:
        """Suppress the traceback, because a client may disconnect at any time."""


class _ConnectionHandler(BaseRequestHandler):
    server: RecorderServer
    request: socket.socket
    _default_tag: str  # from the proxy credentials

    def handle(self) -> None:
        self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        head = parse_head(receive_head(self.request))
        credentials = base64.b64decode(head.get_header("proxy-authorization").partition(" ")[2])
        tag, _, secret = credentials.partition(b":")
        if not secrets.compare_digest(secret, self.server.secret.encode()):
            self.request.sendall(_UNAUTHORIZED)
            return
        self._default_tag = tag.decode()
        if head.method == "CONNECT":
            self._serve_tunnel(head)
        else:
            self._create_relay(self.request).serve(None, head)

    def _register_call(self, tag: str | None, call: RecordedCall) -> None:
        self.server.register_call(tag or self._default_tag, call)

    def _create_relay(self, client: socket.socket) -> Relay:
        server = self.server
        return Relay(client, server.connector, server.stubs, self._register_call, server.calls_in_flight)

    def _serve_tunnel(self, head: RequestHead) -> None:
        hook = head.get_header(_HOOK_HEADER)
        destination = Destination.parse(f"https://{head.target}")._replace(is_direct=bool(hook))
        if not hook:
            self.request.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
        first_bytes = self.request.recv(2**16, socket.MSG_PEEK)
        plain_destination = destination._replace(scheme="https" if hook == "tls" else "http")
        if first_bytes.startswith(_TLS_HANDSHAKE):
            self._serve_tls(head.tag, destination, first_bytes, is_opaque=hook == "opaque")
        elif _REQUEST_START.match(first_bytes) and not first_bytes.startswith(_HTTP2_START):
            self._create_relay(self.request).serve(plain_destination)
        elif not first_bytes or self.server.stubs.has_origin(plain_destination.origin):
            return
        elif first_bytes.startswith(_HTTP2_START):
            self._serve_http2(head.tag, plain_destination)
        else:
            self._copy_unread(head.tag, destination)

    def _serve_http2(self, tag: str | None, destination: Destination) -> None:
        """Only the first stream gets `tag`, because other attempts may reuse the connection."""
        from evalharness.targets.recorder.http2 import Http2Relay

        def register_call(call: RecordedCall, is_first: bool) -> None:
            self._register_call(tag if is_first else None, call)

        try:
            upstream = self.server.connector.connect_http2(destination)
        except NETWORK_ERRORS as error:
            self._register_tunnel(tag, destination).network_error = classify_network_error(error)
            return
        with closing(upstream):
            Http2Relay(self.request, upstream, register_call).serve()

    def _serve_tls(self, tag: str | None, destination: Destination, client_hello: bytes, *, is_opaque: bool) -> None:
        """Terminate TLS if the recorder can stand in for both peers. A stubbed origin is never tunnelled."""
        hello = parse_client_hello(client_hello)
        destination = destination._replace(server_name=hello.server_name)
        upstream = None
        if not self.server.stubs.has_origin(destination.origin):
            if is_opaque or not hello.supports_http1 or destination.origin in self.server.pinned_origins:
                self._copy_unread(tag, destination)
                return
            try:
                upstream = self.server.connector.connect(destination)
            except NETWORK_ERRORS as error:  # the relay connects again, when it knows whether this is a model call
                if isinstance(error, ssl.SSLError) and not isinstance(error, ssl.SSLEOFError):
                    self._copy_unread(tag, destination, classify_network_error(error), len(client_hello))
                    return
        context = get_server_context(destination.name)
        with context.wrap_socket(self.request, server_side=True, do_handshake_on_connect=False) as client:
            try:
                client.do_handshake()
            except ssl.SSLError as error:
                if not isinstance(error, ssl.SSLEOFError):
                    self.server.pinned_origins.add(destination.origin)
                    self._register_tunnel(tag, destination).network_error = _UNTRUSTED_ERROR
                if upstream:
                    upstream.close()
                return
            self._create_relay(client).serve(destination, upstream=upstream)

    def _register_tunnel(self, tag: str | None, destination: Destination) -> RecordedCall:
        call = RecordedCall("CONNECT", destination.authority.removesuffix(":443"), "", [], b"", is_complete=True)
        self._register_call(tag, call)
        return call

    def _copy_unread(
        self, tag: str | None, destination: Destination, tls_error: CallError | None = None, hello_size: int = 0
    ) -> None:
        """Tunnel the connection. The recorder's `tls_error` is recorded unless the client's own handshake succeeds."""
        call = self._register_tunnel(tag, destination)
        call.network_error = tls_error
        received_size = 0

        def read_client(size: int) -> bytes:
            nonlocal received_size
            data = self.request.recv(size)
            received_size += len(data)
            if received_size >= hello_size + _MIN_COMPLETED_HANDSHAKE_BYTES:
                call.network_error = None
            return data

        with suppress(*NETWORK_ERRORS), closing(self.server.connector.open_tunnel(destination)) as upstream:
            copy_streams(read_client, self.request, upstream)
