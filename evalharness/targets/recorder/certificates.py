"""The certificate authority with which the recorder terminates TLS, and the authorities that an application trusts."""

import re
import ssl
import threading
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

import certifi
import trustme

AUTHORITY_NAME = "evalharness recorder"  # a Python worker identifies the recorder's certificates by this name
# Each replaces the default authorities of some client.
BUNDLE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "AWS_CA_BUNDLE", "HTTPLIB2_CA_CERTS")
EXTRA_BUNDLE_VARIABLE = "NODE_EXTRA_CA_CERTS"
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")
_lock = threading.Lock()


@cache
def _create_authority() -> trustme.CA:
    return trustme.CA(organization_name=AUTHORITY_NAME)


def get_authority() -> trustme.CA:
    """Return this process's authority, whose private key exists only in memory."""
    with _lock:
        return _create_authority()


@cache
def get_server_context(host: str) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.set_alpn_protocols(["http/1.1"])
    get_authority().issue_cert(host).configure_cert(context)
    return context


def list_default_bundles() -> list[str]:
    return [certifi.where(), ssl.get_default_verify_paths().openssl_cafile]


def merge_bundles(paths: Iterable[str | Path]) -> bytes:
    """Return the distinct PEM certificates in `paths`, which are files or directories. Skip unreadable ones."""
    certificates: list[bytes] = []
    for path in map(Path, paths):
        for file in sorted(path.glob("*.0")) if path.is_dir() else [path]:
            with suppress(OSError):
                certificates += _CERTIFICATE.findall(file.read_bytes())
    return b"".join(certificate + b"\n" for certificate in dict.fromkeys(certificates))
