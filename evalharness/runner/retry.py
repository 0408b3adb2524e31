"""The retry policy: which errors are retried, how often, and after what delay."""

import random
import threading
import time

from evalharness.model import CallError, ErrorCategory, Json
from evalharness.model.runtime import RetryPolicy
from evalharness.targets.replies import Client, Reply

MAX_RETRIES = {ErrorCategory.TRANSIENT: 4, ErrorCategory.TIMEOUT: 2, ErrorCategory.RATE_LIMIT: 30}
MAX_RETRY_AFTER_SECONDS = 120.0
STARTUP_POLL_SECONDS = 0.25


def compute_retry_delay(policy: RetryPolicy, error: CallError, failure_count: int) -> float:
    """Return the seconds to wait: exponential backoff with jitter, or `error.retry_after` if that is longer."""
    backoff = min(policy.max_backoff_seconds, policy.first_backoff_seconds * 2.0 ** (failure_count - 1))
    return max(error.retry_after or 0.0, backoff * random.uniform(0.5, 1))


class StartupRetryClient:
    """Retries connection errors until a service's first response, since it may not be listening yet.

    These retries do not count toward `MAX_RETRIES`.
    """

    def __init__(self, client: Client, startup_seconds: float) -> None:
        self._client = client
        self._startup_seconds = startup_seconds
        self._startup_deadline: float | None = None
        self._closed = threading.Event()

    def prepare(self) -> None:
        self._client.prepare()

    def call(self, request: Json, timeout: float) -> Reply:
        if self._startup_deadline is None:
            self._startup_deadline = time.monotonic() + self._startup_seconds
        while True:
            reply = self._client.call(request, timeout)
            if reply.http_status:
                self._startup_deadline = 0.0
            is_unreachable = isinstance(reply.result, CallError) and reply.result.error_type == "connection"
            is_starting = is_unreachable and time.monotonic() <= self._startup_deadline
            if not is_starting or self._closed.wait(STARTUP_POLL_SECONDS):
                return reply

    def close(self) -> None:
        self._closed.set()
        self._client.close()
