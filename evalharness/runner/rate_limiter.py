"""The rate limiter of one host: its concurrency limit and the minimum interval between requests."""

import logging
import threading
import time
from collections import deque
from queue import SimpleQueue
from typing import NamedTuple

log = logging.getLogger(__name__)

INITIAL_CONCURRENCY = 8
# HTTP 429 increases the interval and a success decreases it. They balance when about one request in
# six is rejected, which saturates a rate limit, while an occasional 429 has no lasting effect.
INTERVAL_INCREASE_FACTOR = 1.05
INTERVAL_DECREASE_FACTOR = 0.99
MIN_INTERVAL_SECONDS = 0.002
MAX_INTERVAL_SECONDS = 2.0
# This many 429s within the learned concurrency limit show that the host limits the request rate instead.
MAX_REJECTIONS_WITHIN_LIMIT = 3
# A request that timed out was not queued by the host if this fraction of the requests ahead of it succeeded.
MIN_COMPLETED_FRACTION = 0.75
MAX_ROUNDS_PER_INCREASE = 8


class AdaptiveLimit:
    """A concurrency limit that errors decrease and successes increase, by a step that starts at 1 and doubles.

    A round is `value` successes. An increase that causes the same error doubles the rounds
    before the next increase, so that a host's real limit is rarely exceeded.
    """

    def __init__(self, max_value: int, cause: str) -> None:
        self._max_value = max_value
        self._cause = cause
        self.reset()

    def reset(self) -> None:
        self.value = self._max_value
        self.learned_value = 0  # `value` at the first success after a decrease, or 0
        self._step = 1
        self._rounds_per_increase = 1
        self._success_count = 0

    def lower_to(self, value: int) -> None:
        value = max(1, value)
        if value >= self.value:
            return
        if self._step > 1:
            self._rounds_per_increase = min(MAX_ROUNDS_PER_INCREASE, self._rounds_per_increase * 2)
        self.value = value
        self.learned_value = 0
        self._step = 1
        self._success_count = 0
        log.debug("concurrency limit lowered to %d after %s", value, self._cause)

    def record_success(self) -> None:
        if self.value == self._max_value:
            return
        self.learned_value = self.learned_value or self.value
        self._success_count += 1
        if self._success_count < self.value * self._rounds_per_increase:
            return
        if self._step > 1:
            self._rounds_per_increase = 1  # the last increase caused no error
        self.value = min(self._max_value, self.value + self._step)
        self._step *= 2
        self._success_count = 0
        log.debug("concurrency limit raised to %d", self.value)


class Permit(NamedTuple):
    """Permission to send one request, with the rate limiter's state when it was issued."""

    sequence_number: int
    in_flight_count: int  # including this request
    success_count: int
    learned_limit: int  # the host's concurrency limit, or 0 if unknown


class RateLimiter:
    """Issues permits in FIFO order, so that the two requests of a pair are sent together."""

    def __init__(self, max_concurrency: int, timeout: float, *, slow_start: bool) -> None:
        self._max_concurrency = max_concurrency
        self._timeout = timeout
        self._window = min(max_concurrency, INITIAL_CONCURRENCY) if slow_start else max_concurrency
        self._load_limit = AdaptiveLimit(max_concurrency, "a timeout")
        self._host_limit = AdaptiveLimit(max_concurrency, "HTTP 429")
        self._rejections_within_limit = 0
        self._interval_seconds = 0.0
        self._last_start_time = 0.0
        self._success_count = 0
        self._issued_count = 0
        self._held_count = 0
        self._in_flight: set[int] = set()
        self._waiters: deque[SimpleQueue[Permit]] = deque()
        self._lock = threading.Lock()
        self._interval_lock = threading.Lock()

    @property
    def concurrency_limit(self) -> int:
        return min(self._window, self._load_limit.value, self._host_limit.value)

    @property
    def has_requests_in_flight(self) -> bool:
        return bool(self._in_flight)

    def has_older_request(self, permit: Permit) -> bool:
        """Return whether a request that started before that of `permit` is still in flight."""
        with self._lock:
            return min(self._in_flight, default=permit.sequence_number) < permit.sequence_number

    def acquire(self, cancelled: threading.Event) -> Permit:
        """Wait for a permit, which is held until `release`. Setting `cancelled` skips the interval."""
        if self._interval_seconds:
            with self._interval_lock:
                cancelled.wait(self._last_start_time + self._interval_seconds - time.monotonic())
                self._last_start_time = time.monotonic()
        with self._lock:
            if not self._waiters and self._held_count < self.concurrency_limit:
                return self._issue_permit()
            waiter: SimpleQueue[Permit] = SimpleQueue()
            self._waiters.append(waiter)
        return waiter.get()

    def finish_request(self, permit: Permit) -> None:
        """Mark the request as no longer in flight. `permit` stays held while the reply is handled."""
        with self._lock:
            self._in_flight.discard(permit.sequence_number)

    def release(self, permit: Permit) -> None:
        with self._lock:
            self._in_flight.discard(permit.sequence_number)
            self._held_count -= 1
            while self._waiters and self._held_count < self.concurrency_limit:
                self._waiters.popleft().put(self._issue_permit())

    def _issue_permit(self) -> Permit:
        self._issued_count += 1
        self._held_count += 1
        self._in_flight.add(self._issued_count)
        return Permit(self._issued_count, len(self._in_flight), self._success_count, self._host_limit.learned_value)

    def record_success(self, permit: Permit, latency: float) -> None:
        """Grow the window to the number of requests that the observed throughput completes in half the timeout."""
        with self._lock:
            self._success_count += 1
            throughput = (self._success_count - permit.success_count) / max(latency, 1e-3)
            safe_window = int(throughput * self._timeout / 2)
            self._window = min(self._max_concurrency, max(self._window, safe_window))
            self._load_limit.record_success()
            self._host_limit.record_success()
            if self._interval_seconds >= MIN_INTERVAL_SECONDS:
                self._interval_seconds *= INTERVAL_DECREASE_FACTOR
            else:
                self._interval_seconds = 0.0

    def record_timeout(self, permit: Permit) -> None:
        """Lower the concurrency limit, unless the requests ahead of `permit` succeeded and only this one hung."""
        with self._lock:
            completed_count = self._success_count - permit.success_count
            if not self._success_count:
                self._load_limit.lower_to(1)  # no request starts until the initial ones have all finished
            elif completed_count < MIN_COMPLETED_FRACTION * (permit.in_flight_count - 1):
                self._load_limit.lower_to(permit.in_flight_count // 2)

    def reset_load_limit(self) -> None:
        """Undo the effect of past timeouts, once they are attributed to the requests and not to load."""
        with self._lock:
            self._load_limit.reset()

    def record_rate_limit(self, permit: Permit) -> None:
        """Increase the interval, and assume that the in-flight count is the host's limit until that is disproved."""
        with self._lock:
            interval = max(self._interval_seconds, MIN_INTERVAL_SECONDS) * INTERVAL_INCREASE_FACTOR
            self._interval_seconds = min(MAX_INTERVAL_SECONDS, interval)
            log.debug("minimum interval between requests is now %.3f s", self._interval_seconds)
            other_count = len(self._in_flight)
            # Requests can be reordered, so the count must be within the limit at both the start and the end.
            concurrency = max(permit.in_flight_count, other_count + 1)
            if concurrency <= max(1, permit.learned_limit):
                self._rejections_within_limit += 1
            elif self._rejections_within_limit < MAX_REJECTIONS_WITHIN_LIMIT:
                self._host_limit.lower_to(max(other_count, permit.learned_limit))
            if self._rejections_within_limit >= MAX_REJECTIONS_WITHIN_LIMIT:
                self._host_limit.reset()
