"""Connections to an application's real destinations, with its proxy and CA settings."""

import ssl
import threading
from collections.abc import Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any

from evalharness.targets.http.connector import HTTP1_PROTOCOL, Connector, Destination, Proxy
from evalharness.targets.recorder.certificates import (
    BUNDLE_VARIABLES,
    EXTRA_BUNDLE_VARIABLE,
    list_default_bundles,
    merge_bundles,
)

_CERTIFICATE_REQUEST = (22, 13)  # the TLS content type and handshake message type
_handshake_state = threading.local()


class ClientCertificateRequestedError(ssl.SSLError):
    """Only the application can complete this handshake."""


class UpstreamConnector(Connector):
    def __init__(self, env: Mapping[str, str], root: Path) -> None:
        super().__init__(env, cache(partial(_create_context, env, root)))

    def find_proxy(self, destination: Destination) -> Proxy | None:
        try:
            return super().find_proxy(destination)
        except OSError as error:
            raise OSError(0, f"{error.strerror}; for a SOCKS proxy, set `record: false` on the target") from None

    def start_tls(self, sock: Any, host: str, protocol: str = HTTP1_PROTOCOL) -> Any:
        _handshake_state.is_certificate_requested = False
        sock = super().start_tls(sock, host, protocol)
        if _handshake_state.is_certificate_requested:
            sock.close()
            raise ClientCertificateRequestedError(0, "the server requested a client certificate")
        return sock


def _create_context(env: Mapping[str, str], root: Path, protocol: str) -> ssl.SSLContext:
    """Return a context that trusts the default authorities and those that the application's variables name."""
    names = (*BUNDLE_VARIABLES, EXTRA_BUNDLE_VARIABLE, "SSL_CERT_DIR")
    paths = [root / env[name] for name in names if env.get(name)]
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(cadata=merge_bundles([*list_default_bundles(), *paths]).decode("ascii", "ignore"))
    context.set_alpn_protocols([protocol])
    # In TLS 1.3 a handshake without the requested certificate succeeds, so only this callback reveals the request.
    context._msg_callback = _observe_tls_message  # type: ignore[attr-defined]
    return context


def _observe_tls_message(_sock: Any, _direction: str, _version: int, content_type: int, kind: int, _: bytes) -> None:
    if (content_type, kind) == _CERTIFICATE_REQUEST:
        _handshake_state.is_certificate_requested = True
