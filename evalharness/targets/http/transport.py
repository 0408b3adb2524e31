"""HTTP POST over persistent connections, with a deadline and a size limit for the whole response."""

import os
import ssl
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import cache, partial
from http.client import HTTPResponse, IncompleteRead
from pathlib import Path
from typing import Any, cast
from urllib.parse import quote, urlsplit
from urllib.request import getproxies, proxy_bypass

from evalharness import __version__
from evalharness.model import CallError, ErrorCategory
from evalharness.targets.http.connector import (
    CONNECT_TIMEOUT_SECONDS,
    DEFAULT_PORTS,
    HTTP1_PROTOCOL,
    Connector,
    Destination,
    Proxy,
)
from evalharness.targets.http.errors import NETWORK_ERRORS, classify_network_error, format_network_error
from evalharness.targets.http.messages import Response, decompress_body, serialize_head
from evalharness.targets.http.sockets import close_on_error, is_readable
from evalharness.targets.http.watchdog import Watchdog
from evalharness.targets.replies import MAX_REPLY_BYTES, TOO_LARGE_MESSAGE

_DEFAULT_HEADERS = {
    "Content-Type": "application/json",
    "User-Agent": f"evalharness/{__version__}",
    "Accept-Encoding": "identity",
}
_URL_DELIMITERS = "!$%&'()*+,/:;=?@"


class Transport:
    """Never follows redirects, so that an API key is sent only to the URL that it was configured for.

    It connects as the recorder does, and `http.client` reads the responses. urllib3 takes twice the CPU per call.
    """

    def __init__(self, url: str, headers: Mapping[str, str], *, abort_stalls: bool = False) -> None:
        """Set `abort_stalls` to abort a call that is much slower than all previous ones, at most once per request."""
        self._watchdog = Watchdog()
        self._abort_stalls = abort_stalls
        self._stalled_request_hashes: set[int] = set()  # each is aborted only once
        self._idle_sockets: list[Any] = []
        self._error: CallError | None = None  # the result of every call, if none can be sent
        get_context = cache(_create_context)
        self._create_connector = partial(Connector, _get_proxy_variables(url), get_context, self._watchdog.watch_socket)
        try:
            self._destination = Destination.parse(url)
            proxy = self._create_connector().find_proxy(self._destination)
            if "https" in (proxy and proxy.address.scheme, self._destination.scheme):
                get_context(HTTP1_PROTOCOL)  # loaded now, so that the first calls do not each load it
            self._head_prefix = _build_head_prefix(url, self._destination, headers, proxy)
        except (OSError, ValueError) as error:  # such as a missing CA bundle
            reason = f"the proxy or CA settings cannot be used: {format_network_error(error)}"
            self._error = CallError(ErrorCategory.FATAL, "connection", reason)

    def close(self) -> None:
        self._error = CallError(ErrorCategory.TRANSIENT, "connection", "the run has ended")
        self._watchdog.close()
        while sock := self._pop_idle_socket():
            sock.close()

    def post(self, body: bytes, timeout: float) -> Response | CallError:
        if self._error:
            return self._error
        may_stall = self._abort_stalls and hash(body) not in self._stalled_request_hashes
        call = self._watchdog.begin_call(timeout, may_stall=may_stall)
        try:
            result = self._send_request(body, timeout)
        except NETWORK_ERRORS as error:
            result = classify_network_error(error)
        finally:
            self._watchdog.end_call()
        now = time.monotonic()
        if now >= call.deadline:
            return CallError(ErrorCategory.TIMEOUT, "timeout", f"no complete response within {timeout:g} s")
        if call.has_stalled:
            self._stalled_request_hashes.add(hash(body))
            return CallError(ErrorCategory.TRANSIENT, "stalled", "the call took much longer than every successful call")
        if isinstance(result, Response) and result.status == 200:
            self._watchdog.record_latency(now - call.started_at)
        return result

    def _send_request(self, body: bytes, timeout: float) -> Response | CallError:
        sock = self._acquire_socket(timeout)
        self._watchdog.watch_socket(sock)
        head = self._head_prefix + b"Content-Length: %d\r\n\r\n" % len(body)
        with close_on_error(sock), HTTPResponse(sock, method="POST") as response:
            if os.name != "posix":  # where the watchdog cannot interrupt a read
                sock.settimeout(timeout)
            with suppress(ConnectionError, ssl.SSLEOFError):  # a server may respond and close without reading the body
                sock.sendall(head + body)
            response.begin()
            content = response.read(MAX_REPLY_BYTES + 1)
            if response.length and len(content) <= MAX_REPLY_BYTES:
                raise IncompleteRead(content, response.length)
        self._watchdog.watch_socket(None)  # another call may take the socket
        if response.will_close or len(content) > MAX_REPLY_BYTES or self._error:
            sock.close()
        else:
            self._idle_sockets.append(sock)
        return _decode_response(response, content)

    def _acquire_socket(self, timeout: float) -> Any:
        while sock := self._pop_idle_socket():
            if not is_readable(sock):
                return sock
            sock.close()
        return self._create_connector(min(timeout, CONNECT_TIMEOUT_SECONDS)).connect(self._destination)

    def _pop_idle_socket(self) -> Any:
        try:
            return self._idle_sockets.pop()
        except IndexError:
            return None


def _get_proxy_variables(url: str) -> dict[str, str]:
    """Return the environment's proxy variables or, on macOS and Windows if it has none, the system's settings."""
    proxies = getproxies()
    if proxies and proxy_bypass(urlsplit(url).hostname or ""):
        return {}
    return {f"{scheme}_proxy": value for scheme, value in proxies.items()}


def _create_context(protocol: str) -> ssl.SSLContext:
    """Return a context that trusts the authorities that `requests` would."""
    import certifi

    bundle = os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE") or certifi.where()
    is_directory = Path(bundle).is_dir()
    try:
        context = (
            ssl.create_default_context(capath=bundle) if is_directory else ssl.create_default_context(cafile=bundle)
        )
    except OSError as error:
        raise OSError(0, f"{bundle}: {error.strerror}") from None
    context.set_alpn_protocols([protocol])
    return context


def _build_head_prefix(url: str, destination: Destination, headers: Mapping[str, str], proxy: Proxy | None) -> bytes:
    """Return the request's head up to its last header, Content-Length. `headers` override the defaults."""
    parts = urlsplit(url)
    host = destination.authority.removesuffix(f":{DEFAULT_PORTS[destination.scheme]}")
    target = quote((parts.path or "/") + (f"?{parts.query}" if parts.query else ""), _URL_DELIMITERS)
    fields = [("Host", host), *_DEFAULT_HEADERS.items(), *headers.items()]
    if proxy and destination.scheme == "http":  # the proxy forwards the request, with no tunnel
        target = f"http://{host}{target}"
        fields += proxy.headers
    fields_by_name = {name.lower(): (name, value) for name, value in fields if name.lower() != "content-length"}
    return serialize_head(f"POST {target} HTTP/1.1", fields_by_name.values()).removesuffix(b"\r\n")


def _decode_response(response: HTTPResponse, content: bytes) -> Response | CallError:
    encoding = response.headers.get("Content-Encoding")
    if encoding and len(content) <= MAX_REPLY_BYTES:
        content = b"".join(decompress_body(content, encoding, MAX_REPLY_BYTES + 1))
    if len(content) > MAX_REPLY_BYTES:
        return CallError(ErrorCategory.TRANSIENT, "too_large", TOO_LARGE_MESSAGE)
    return Response(response.status, cast(Mapping[str, str], response.headers), content.decode("utf-8-sig", "replace"))
