"""A deadline for a whole HTTP call. A socket's timeout is insufficient: it restarts with every byte received."""

import threading
import time
from dataclasses import dataclass
from typing import Any

from evalharness.targets.http.sockets import shutdown_socket

_POLL_INTERVAL_SECONDS = 0.1
# The timeout must suit the slowest models, so with a fast model a hung call would delay the run for minutes.
# A call has stalled once it takes much longer than every successful call so far.
MIN_LATENCY_SAMPLES = 16
STALL_LATENCY_FACTOR = 2.0
MIN_STALL_SECONDS = 45.0


@dataclass(slots=True)
class WatchedCall:
    """One call in flight."""

    started_at: float
    deadline: float
    may_stall: bool
    has_stalled: bool = False
    socket: Any = None


class Watchdog:
    """Aborts overdue and stalled calls. Calls are keyed by thread, so each thread makes one at a time."""

    def __init__(self) -> None:
        self._calls: dict[int, WatchedCall] = {}
        self._response_count = 0
        self._max_latency_seconds = 0.0
        self._closed = threading.Event()
        threading.Thread(target=self._abort_overdue_calls, daemon=True).start()

    def begin_call(self, timeout: float, *, may_stall: bool) -> WatchedCall:
        now = time.monotonic()
        call = WatchedCall(now, now + timeout, may_stall)
        self._calls[threading.get_ident()] = call
        return call

    def watch_socket(self, sock: Any) -> None:
        self._calls[threading.get_ident()].socket = sock

    def end_call(self) -> None:
        del self._calls[threading.get_ident()]

    def record_latency(self, seconds: float) -> None:
        self._response_count += 1
        self._max_latency_seconds = max(self._max_latency_seconds, seconds)

    def close(self) -> None:
        self._closed.set()

    def _abort_overdue_calls(self) -> None:
        while not self._closed.wait(_POLL_INTERVAL_SECONDS):
            now = time.monotonic()
            for call in self._calls.copy().values():
                if self._has_stalled(call, now):
                    call.has_stalled = True
                if call.has_stalled or now > call.deadline:
                    shutdown_socket(call.socket)
        for call in self._calls.copy().values():
            shutdown_socket(call.socket)

    def _has_stalled(self, call: WatchedCall, now: float) -> bool:
        if not call.may_stall or self._response_count < MIN_LATENCY_SAMPLES:
            return False
        return now - call.started_at > max(MIN_STALL_SECONDS, STALL_LATENCY_FACTOR * self._max_latency_seconds)
