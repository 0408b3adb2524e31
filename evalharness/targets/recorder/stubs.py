"""The target's `stubs`: responses to requests that are never sent."""

import json
import re
from collections.abc import Sequence
from typing import NamedTuple

from evalharness.model import Json

_URL = re.compile(r"(https?://[^/?]*)(.*)", re.DOTALL)
_DEFAULT_PORT = re.compile(r"^(https://.*):443$|^(http://.*):80$")


class Stub(NamedTuple):
    origin: re.Pattern[str]
    path: re.Pattern[str]
    method: str | None
    status: int
    headers: dict[str, str]
    body: bytes


class Stubs:
    def __init__(self, raw_stubs: Sequence[Json]) -> None:
        self._stubs = [_parse_stub(raw_stub) for raw_stub in raw_stubs]

    def has_origin(self, origin: str) -> bool:
        return any(stub.origin.fullmatch(_normalize_origin(origin)) for stub in self._stubs)

    def find_stub(self, method: str, origin: str, path: str) -> Stub | None:
        """Return the first stub that matches `path`, with or without its query."""
        for stub in self._stubs:
            matches_path = stub.path.fullmatch(path) or stub.path.fullmatch(path.partition("?")[0])
            if matches_path and stub.method in (None, method) and stub.origin.fullmatch(_normalize_origin(origin)):
                return stub
        return None


def _parse_stub(raw_stub: Json) -> Stub:
    match = _URL.fullmatch(raw_stub["url"])
    assert match  # the schema requires it
    is_json = "json" in raw_stub
    headers = {"content-type": "application/json" if is_json else "text/plain; charset=utf-8"}
    headers |= {name.lower(): " ".join(str(value).split()) for name, value in raw_stub.get("headers", {}).items()}
    body = json.dumps(raw_stub["json"]) if is_json else raw_stub.get("body", "")
    return Stub(
        _compile_glob(_normalize_origin(match[1])),
        _compile_glob(match[2] or "*"),
        raw_stub.get("method", "").upper() or None,
        raw_stub.get("status", 200),
        headers,
        body.encode(),
    )


def _normalize_origin(origin: str) -> str:
    return _DEFAULT_PORT.sub(r"\1\2", origin.lower())


def _compile_glob(glob: str) -> re.Pattern[str]:
    return re.compile(".*".join(map(re.escape, glob.split("*"))))
