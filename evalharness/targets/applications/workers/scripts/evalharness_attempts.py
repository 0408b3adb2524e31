"""Attribution of printed output and model calls to the attempts that share a Python process."""

from __future__ import annotations

import contextvars
import json
import re
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any

_current_attempt: contextvars.ContextVar[AttemptContext | None] = contextvars.ContextVar(
    "evalharness_attempt", default=None
)
_REQUEST_HEAD = re.compile(rb"[A-Z]{3,9} \S+ HTTP/1\.[01]\r\n")
_HTTP_CLIENT_MODULE = re.compile(r"http\.client|urllib3|httpcore|aiohttp|aiohappyeyeballs")
_MAX_CLIENT_STACK_DEPTH = 6  # from `socket.connect` up to an HTTP client's own frame


class AttemptContext:
    def __init__(self, tag: str, max_log_length: int) -> None:
        self.tag = tag
        self.task: Any = None
        self._max_log_length = max_log_length
        self._log_chunks: list[str] = []
        self._length = 0
        self._lock = threading.RLock()

    def create_context(self) -> contextvars.Context:
        """Return a context in which this is the current attempt."""
        context = contextvars.copy_context()
        context.run(_current_attempt.set, self)
        return context

    def write(self, text: str) -> None:
        with self._lock:
            self._log_chunks.append(text)
            self._length += len(text) + 1
            if self._length > 4 * self._max_log_length:
                self._log_chunks = [self.get_log()]
                self._length = self._max_log_length

    def get_log(self) -> str:
        """Return the tail of the log. A partial line is dropped, since a partial secret cannot be redacted."""
        text = "".join(self._log_chunks)
        if len(text) <= self._max_log_length:
            return text
        return text[-self._max_log_length :].partition("\n")[2]


class _CapturingStream:
    """A wrapper for stdout or stderr that writes to the current attempt's log."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        attempt = _current_attempt.get()
        if attempt is None or not isinstance(text, str):
            return int(self._stream.write(text))
        attempt.write(text)
        if not attempt.tag:  # output during import is needed if the process crashes
            self._stream.write(text)
        return len(text)

    def writelines(self, lines: Any) -> None:
        self.write("".join(lines))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def install_hooks(recorder_json: str | None) -> None:
    """Attribute all later output, and requests to the recorder that `recorder_json` describes, to their attempt."""
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        stream.reconfigure(errors="backslashreplace", line_buffering=True)
        setattr(sys, name, _CapturingStream(stream))
    _propagate_to_threads()
    if recorder_json:
        route_to_recorder(recorder_json)


def route_to_recorder(recorder_json: str) -> None:
    """Route this process's HTTP requests through the recorder. A `command` calls this from `sitecustomize`."""
    recorder = json.loads(recorder_json)
    _route_connections(recorder)
    _tag_plain_requests(recorder)
    _tag_tls_requests(recorder)


def _propagate_to_threads() -> None:
    """Propagate the current attempt to threads, which unlike asyncio tasks do not inherit the context."""
    submit = ThreadPoolExecutor.submit
    start = threading.Thread.start

    def submit_in_attempt(executor: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        return submit(executor, _bind_to_attempt(function), *args, **kwargs)

    def start_in_attempt(thread: Any) -> None:
        # A daemon thread outlives the attempt that starts it, and then serves other attempts.
        if not thread.daemon and _current_attempt.get():
            thread.run = _bind_to_attempt(thread.run)
        start(thread)

    ThreadPoolExecutor.submit = submit_in_attempt  # type: ignore[method-assign]
    threading.Thread.start = start_in_attempt  # type: ignore[assignment,method-assign]


def _bind_to_attempt(function: Any) -> Any:
    attempt = _current_attempt.get()

    def run(*args: Any, **kwargs: Any) -> Any:
        _current_attempt.set(attempt)
        return function(*args, **kwargs)

    return run


def _route_connections(recorder: Any) -> None:
    """Connect the HTTP clients that ignore proxy variables, such as aiohttp, to the recorder."""
    getaddrinfo = socket.getaddrinfo
    connect = socket.socket.connect
    hosts_by_address: dict[object, str] = {}

    def remember_host(host: Any, *args: Any, **kwargs: Any) -> Any:
        results = getaddrinfo(host, *args, **kwargs)
        name = host.decode() if isinstance(host, bytes) else host
        hosts_by_address.update((result[4][0], name) for result in results if name)
        return results

    def connect_through_recorder(sock: socket.socket, address: Any) -> None:
        is_tcp = sock.family in (socket.AF_INET, socket.AF_INET6) and sock.type == socket.SOCK_STREAM
        is_http = is_tcp and (address[1] in recorder["http_ports"] or _is_in_http_client())
        if not is_http or _is_recorder(address, recorder):
            return connect(sock, address)
        host = hosts_by_address.get(address[0], address[0])
        authority = f"[{host}]:{address[1]}" if ":" in host else f"{host}:{address[1]}"
        headers = f"Proxy-Authorization: Basic {recorder['credentials']}\r\nEvalharness-Hook: plain"
        timeout = sock.gettimeout()
        sock.settimeout(None)
        try:
            connect(sock, ("127.0.0.1" if sock.family == socket.AF_INET else "::ffff:127.0.0.1", recorder["port"]))
            socket.socket.sendall(sock, f"CONNECT {authority} HTTP/1.1\r\n{headers}\r\n\r\n".encode())
        finally:
            sock.settimeout(timeout)
        return None

    socket.getaddrinfo = remember_host
    socket.socket.connect = connect_through_recorder  # type: ignore[method-assign,assignment]


def _is_in_http_client() -> bool:
    frame: Any = sys._getframe(2)
    for _ in range(_MAX_CLIENT_STACK_DEPTH):
        if frame is None or frame.f_globals.get("__name__") == "socks":
            break
        if _HTTP_CLIENT_MODULE.match(str(frame.f_globals.get("__name__"))):
            return True
        frame = frame.f_back
    return False


def _is_recorder(address: Any, recorder: Any) -> bool:
    return isinstance(address, tuple) and address[1] == recorder["port"] and address[0].endswith("127.0.0.1")


def _wrap_send(send: Any, is_recorder_connection: Any) -> Any:
    """Wrap `send` to precede each request to the recorder with a line that has the attempt's tag.

    Attempts share connections, so the tag cannot be in the proxy credentials. The recorder removes the line.
    """

    def send_with_tag(connection: Any, data: Any, *args: Any, **kwargs: Any) -> Any:
        attempt = _current_attempt.get()
        if not (attempt and attempt.tag):
            return send(connection, data, *args, **kwargs)
        is_vector = send.__name__ == "sendmsg"
        buffers = list(data) if is_vector else [data]
        is_bytes = buffers and isinstance(buffers[0], (bytes, bytearray, memoryview))
        is_request = is_bytes and _REQUEST_HEAD.match(buffers[0]) and is_recorder_connection(connection)
        line = f"TAG {attempt.tag}\r\n".encode() if is_request else b""
        if line:
            buffers[0] = line + bytes(buffers[0])
        sent_size = send(connection, buffers if is_vector else buffers[0], *args, **kwargs)
        return sent_size and sent_size - len(line)

    return send_with_tag


def _tag_plain_requests(recorder: Any) -> None:
    for name in ("send", "sendall", "sendmsg"):
        if hasattr(socket.socket, name):
            send = _wrap_send(getattr(socket.socket, name), lambda sock: _is_recorder(sock.getpeername(), recorder))
            setattr(socket.socket, name, send)


def _tag_tls_requests(recorder: Any) -> None:
    """Tag requests inside TLS, and make a context with its own authorities, such as certifi's, trust the recorder."""
    try:
        import ssl
    except ImportError:
        return
    lock = threading.Lock()

    def has_recorder_certificate(connection: Any) -> bool:
        return recorder["authority_name"].encode() in (connection.getpeercert(True) or b"")

    def add_authority(wrap: Any) -> Any:
        def wrap_with_authority(context: Any, *args: Any, **kwargs: Any) -> Any:
            with lock:
                if context.protocol != ssl.PROTOCOL_TLS_SERVER and "_trusts_recorder" not in vars(context):
                    context.load_verify_locations(cadata=recorder["authority"])
                    context._trusts_recorder = True
            return wrap(context, *args, **kwargs)

        return wrap_with_authority

    for owner, name in ((ssl.SSLSocket, "send"), (ssl.SSLObject, "write")):
        setattr(owner, name, _wrap_send(getattr(owner, name), has_recorder_certificate))
    for name in ("wrap_socket", "wrap_bio"):
        setattr(ssl.SSLContext, name, add_authority(getattr(ssl.SSLContext, name)))
