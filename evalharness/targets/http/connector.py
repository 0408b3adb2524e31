"""Connections to a destination: direct or through the environment's proxy, with or without TLS."""

import socket
import ssl
from base64 import b64encode
from collections.abc import Callable, Mapping
from contextlib import suppress
from ipaddress import ip_address, ip_network
from typing import Any, NamedTuple
from urllib.parse import unquote_to_bytes, urlsplit

from evalharness.targets.http.messages import serialize_head
from evalharness.targets.http.sockets import close_on_error

CONNECT_TIMEOUT_SECONDS = 10.0
DEFAULT_PORTS = {"http": 80, "https": 443}
HTTP1_PROTOCOL = "http/1.1"  # its ALPN name
_MAX_PROXY_RESPONSE_BYTES = 2**16


class Destination(NamedTuple):
    scheme: str
    host: str
    port: int
    is_direct: bool = False  # the client ignores the proxy variables
    server_name: str | None = None  # for TLS, if the client sent one

    @classmethod
    def parse(cls, url: str) -> "Destination":
        parts = urlsplit(url)
        if parts.scheme not in DEFAULT_PORTS or not parts.hostname:
            raise ValueError("not an absolute HTTP URL")
        return cls(parts.scheme, _encode_host(parts.hostname), parts.port or DEFAULT_PORTS[parts.scheme])

    @property
    def name(self) -> str:
        return self.server_name or self.host

    @property
    def authority(self) -> str:
        return f"[{self.name}]:{self.port}" if ":" in self.name else f"{self.name}:{self.port}"

    @property
    def origin(self) -> str:
        return f"{self.scheme}://{self.authority}"


def _encode_host(host: str) -> str:
    """Return `host` in ASCII. The standard library's codec is IDNA 2003, which maps `ß` to another domain."""
    if host.isascii():
        return host
    import idna

    return idna.encode(host, uts46=True).decode()


class Proxy(NamedTuple):
    address: Destination
    headers: list[tuple[str, str]]  # its credentials


def _parse_proxy(url: str) -> Proxy:
    """The error message never quotes `url`, which may contain a password."""
    url = url if "://" in url else f"http://{url}"
    try:
        address, parts = Destination.parse(url), urlsplit(url)
    except ValueError:
        raise OSError(0, "a proxy's URL must look like http://host:port or https://host:port") from None
    credentials = b64encode(unquote_to_bytes(f"{parts.username}:{parts.password or ''}")).decode()
    return Proxy(address, [("Proxy-Authorization", f"Basic {credentials}")] if parts.username else [])


class Connector:
    """Each step of connecting has `timeout` seconds. The returned sockets have no timeout."""

    def __init__(
        self,
        env: Mapping[str, str],
        get_context: Callable[[str], ssl.SSLContext],
        on_socket: Callable[[Any], None] = lambda _: None,
        timeout: float = CONNECT_TIMEOUT_SECONDS,
    ) -> None:
        """`get_context` takes the ALPN protocol. `on_socket` gets each socket before anything is read from it."""
        self._env = env
        self._get_context = get_context
        self._on_socket = on_socket
        self._timeout = timeout

    def find_proxy(self, destination: Destination) -> Proxy | None:
        """Raise OSError if the proxy's URL is invalid."""
        url = self._get_variable(f"{destination.scheme}_proxy") or self._get_variable("all_proxy")
        exemptions = self._get_variable("no_proxy").lower().replace(",", " ").split()
        if not url or destination.is_direct or any(_is_exempt(destination, entry) for entry in exemptions):
            return None
        return _parse_proxy(url)

    def _get_variable(self, name: str) -> str:
        return self._env.get(name, self._env.get(name.upper(), ""))

    def connect(self, destination: Destination) -> Any:
        """Return a socket for HTTP requests to `destination`. For plain HTTP, that may be a socket to the proxy."""
        if destination.scheme == "https":
            return self.start_tls(self.open_tunnel(destination), destination.name)
        proxy = self.find_proxy(destination)
        return self._connect_to_proxy(proxy) if proxy else self._connect_directly(destination)

    def connect_http2(self, destination: Destination) -> Any:
        sock = self.open_tunnel(destination)
        return self.start_tls(sock, destination.name, "h2") if destination.scheme == "https" else sock

    def open_tunnel(self, destination: Destination) -> Any:
        """Return a socket that carries any bytes to `destination`."""
        proxy = self.find_proxy(destination)
        if not proxy:
            return self._connect_directly(destination)
        sock = self._connect_to_proxy(proxy)
        headers = [("Host", destination.authority), *proxy.headers]
        with close_on_error(sock):
            sock.settimeout(self._timeout)
            sock.sendall(serialize_head(f"CONNECT {destination.authority} HTTP/1.1", headers))
            response = b""  # read by the byte, because what follows it belongs to the tunnel
            while not response.endswith(b"\r\n\r\n"):
                if not (byte := sock.recv(1)) or len(response) > _MAX_PROXY_RESPONSE_BYTES:
                    raise OSError(0, "the proxy did not answer CONNECT")
                response += byte
            if response[9:10] != b"2":
                raise OSError(0, f"the proxy answered CONNECT with HTTP {response[9:12].decode('latin-1')}")
        sock.settimeout(None)
        return sock

    def _connect_to_proxy(self, proxy: Proxy) -> Any:
        sock = self._connect_directly(proxy.address)
        return self.start_tls(sock, proxy.address.host) if proxy.address.scheme == "https" else sock

    def _connect_directly(self, destination: Destination) -> socket.socket:
        sock = socket.create_connection((destination.host, destination.port), self._timeout)
        sock.settimeout(None)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._on_socket(sock)
        return sock

    def start_tls(self, sock: Any, host: str, protocol: str = HTTP1_PROTOCOL) -> Any:
        context, server_name = self._get_context(protocol), host.rstrip(".")
        sock.settimeout(self._timeout)
        if isinstance(sock, ssl.SSLSocket):  # to an HTTPS proxy
            from urllib3.util.ssltransport import SSLTransport

            with close_on_error(sock):
                sock = SSLTransport(sock, context, server_name)
        else:
            sock = context.wrap_socket(sock, server_hostname=server_name, do_handshake_on_connect=False)
            self._on_socket(sock)
            with close_on_error(sock):
                sock.do_handshake()
        sock.settimeout(None)
        return sock


def _is_exempt(destination: Destination, entry: str) -> bool:
    """Return whether the `no_proxy` `entry`, a domain, a host and port, or a network, matches `destination`."""
    with suppress(ValueError):
        return ip_address(destination.host) in ip_network(entry, strict=False)
    suffix = "." + entry.lstrip("*.")
    return entry == "*" or any(f".{name}".endswith(suffix) for name in (destination.host, destination.authority))
