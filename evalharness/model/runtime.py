"""The waits, the clock and the random seed of a run. Tests pass their own to `cli.main`."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime


@dataclass(frozen=True)
class RetryPolicy:
    first_backoff_seconds: float = 0.25
    max_backoff_seconds: float = 8.0
    # How long a host that has never responded may send only HTTP 429.
    initial_rate_limit_timeout_seconds: float = 15.0
    service_startup_seconds: float = 30.0  # how long a service may refuse connections before its first response


def _read_system_clock() -> datetime:
    return datetime.now(UTC)


@dataclass(frozen=True)
class Runtime:
    retry_policy: RetryPolicy = RetryPolicy()
    clock: Callable[[], datetime] = _read_system_clock
    seed: int | None = None  # None seeds from the operating system

    def get_timestamp(self) -> str:
        """Return the current time in the format of the ledger and the baselines."""
        return self.clock().strftime("%Y-%m-%dT%H:%M:%SZ")
