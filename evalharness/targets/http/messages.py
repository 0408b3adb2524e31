"""The parts of HTTP messages that provider targets, service targets and the recorder share."""

import io
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

_CACHE_HEADERS = {
    "cf-aig-cache-status",
    "wandb-cache-status",
    "helicone-cache",
    "x-portkey-cache-status",
    "x-cache",
    "x-cache-status",
}


class Response(NamedTuple):
    status: int
    headers: Mapping[str, str]  # case-insensitive
    text: str


def serialize_head(first_line: str, headers: Iterable[tuple[str, str]]) -> bytes:
    return "\r\n".join([first_line, *(f"{name}: {value}" for name, value in headers), "", ""]).encode("latin-1")


def decompress_body(content: bytes, encoding: str, max_bytes: int) -> Iterator[bytes]:
    """Yield up to `max_bytes` of the decoded `content`, in chunks. Raise OSError if it is corrupt."""
    import urllib3

    decoder = urllib3.HTTPResponse(io.BytesIO(content), {"Content-Encoding": encoding}, preload_content=False)
    try:
        while max_bytes > 0 and (chunk := decoder.read1(min(max_bytes, 2**20), decode_content=True)):
            max_bytes -= len(chunk)
            yield chunk
    except urllib3.exceptions.HTTPError:
        raise OSError(0, "the body does not match its Content-Encoding") from None


def build_bearer_header(key: str | None) -> dict[str, str]:
    return {"Authorization": f"Bearer {key}"} if key else {}


def is_cache_hit(headers: Mapping[str, str]) -> bool:
    """Return whether `headers` report that a gateway served the response from its cache."""
    return any("hit" in headers[name].lower() for name in _CACHE_HEADERS.intersection(map(str.lower, headers)))
