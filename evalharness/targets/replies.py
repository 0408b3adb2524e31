"""The `Client` interface, and the result of a single request."""

from dataclasses import dataclass
from typing import Protocol

from evalharness.model import CallError, Json, Output

MAX_REPLY_BYTES = 5_000_000
TOO_LARGE_MESSAGE = f"the reply is over the limit of {MAX_REPLY_BYTES // 1_000_000} MB"


@dataclass(slots=True)
class Reply:
    result: Output | CallError
    raw: str = ""
    http_status: int | None = None
    latency: float = 0.0
    retries: int = 0


class Client(Protocol):
    def prepare(self) -> None:
        """Run any setup needed before the first call, such as the base variant's. Must be idempotent."""

    def call(self, request: Json, timeout: float) -> Reply:
        """Send `request` once, without retries, and return within `timeout` seconds. Must be thread-safe."""

    def close(self) -> None: ...
