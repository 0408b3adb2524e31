"""Extraction of credentials from a recorded request."""

import base64
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from urllib.parse import parse_qsl

_CREDENTIAL_NAME = re.compile(r"auth(?!ority)|key$|token$|secret|password|credential|^cookie$", re.IGNORECASE)
# These differ between requests, and grant no access to the host.
_PUBLIC_NAME = re.compile(r"^proxy-|idempotency|websocket|cache|page|next|continuation|author$", re.IGNORECASE)
# What local servers' documentation passes as a key, as in `api_key="ollama"`.
_PLACEHOLDERS = ("ollama", "lm-studio", "not-needed", "dummy", "undefined", "unused", "placeholder")
_MIN_COOKIE_LENGTH = 16


def find_credentials(headers: Iterable[tuple[str, str]], path: str) -> set[str]:
    """Return the credentials in `headers` and in the query of `path`."""
    fields = [*headers, *parse_qsl(path.partition("?")[2])]
    return {
        credential
        for name, value in fields
        if _CREDENTIAL_NAME.search(name) and not _PUBLIC_NAME.search(name)
        for credential in _split_value(name.lower(), value)
        if credential not in _PLACEHOLDERS
    }


def _split_value(name: str, value: str) -> Iterator[str]:
    scheme, _, token = value.partition(" ")
    if name == "cookie":
        values = (cookie.partition("=")[2] for cookie in value.split(";"))
        yield from (cookie for cookie in values if len(cookie) >= _MIN_COOKIE_LENGTH)
    elif scheme.startswith("AWS4-"):
        yield from re.findall(r"Credential=([^/]+)", token)  # the signature is valid for one request only
    else:
        yield token.strip() or value
    if scheme.lower() == "basic":
        with suppress(ValueError):
            user, _, password = base64.b64decode(token).decode().partition(":")
            yield password or user
