"""The endpoints of one run, connected on first use, with one rate limiter per host."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from evalharness.model import CallError, ErrorCategory
from evalharness.model.runtime import RetryPolicy
from evalharness.runner.circuit_breaker import FAILURE_THRESHOLD, HostState
from evalharness.runner.endpoint import Endpoint
from evalharness.runner.health_probe import HealthProbe
from evalharness.runner.rate_limiter import RateLimiter
from evalharness.runner.retry import StartupRetryClient
from evalharness.targets import PreparedCase, Target
from evalharness.targets.replies import Client

DEFAULT_TIMEOUT_SECONDS = 300.0  # a reasoning model can take minutes
DEFAULT_DEADLINE_SECONDS = 3600.0
DEADLINE_SECONDS_PER_CASE = 15.0
POLL_SECONDS = 0.1
_OUTAGE_CATEGORIES = (ErrorCategory.TRANSIENT, ErrorCategory.TIMEOUT, ErrorCategory.DENIED)


@dataclass(frozen=True)
class Limits:
    concurrency: int | None  # None for adaptive concurrency
    timeout: float  # in seconds, for one request
    deadline: float  # in seconds, for the whole run
    retry_policy: RetryPolicy = field(default_factory=RetryPolicy)

    @classmethod
    def from_settings(
        cls,
        concurrency: int | None,
        timeout: float | None,
        deadline: float | None,
        case_count: int,
        retry_policy: RetryPolicy,
    ) -> "Limits":
        """Build the limits, with defaults for a `timeout` or `deadline` of None."""
        default_deadline = DEFAULT_DEADLINE_SECONDS + DEADLINE_SECONDS_PER_CASE * case_count
        return cls(concurrency, timeout or DEFAULT_TIMEOUT_SECONDS, deadline or default_deadline, retry_policy)


class Endpoints:
    def __init__(self, limits: Limits, probe_case: PreparedCase | None = None) -> None:
        """Start the run's clock. `probe_case` is base's version of a changed case, for the health probe."""
        self.limits = limits
        self.deadline = time.monotonic() + limits.deadline
        self._endpoints: dict[Target, Endpoint] = {}
        self._hosts: dict[str, HostState] = {}
        self._judge_endpoints: list[Endpoint] = []
        self._health_probe: HealthProbe | None = None
        if probe_case:
            # Connect now: a client needs a thread, and none may be available later.
            client = self._connect_client(probe_case.target)
            self._health_probe = HealthProbe(probe_case, client, limits.timeout)
            self._add_endpoint(probe_case.target, client)

    def prepare_endpoint(self, target: Target, batch_size: int) -> Endpoint:
        """Return the endpoint of `target`, configured for a batch of `batch_size` calls."""
        if target not in self._endpoints:
            self._add_endpoint(target, self._connect_client(target))
        endpoint = self._endpoints[target]
        endpoint.circuit_breaker.failure_threshold = min(FAILURE_THRESHOLD, batch_size)
        return endpoint

    def create_judge_endpoint(self, target: Target) -> Endpoint:
        """Return an endpoint that shares its host's rate limiter but is never listed in `open_circuits`."""
        client = self._connect_client(target)
        endpoint = Endpoint(client, self._get_host(target), self.limits.timeout, self.deadline, None)
        self._judge_endpoints.append(endpoint)
        return endpoint

    def _connect_client(self, target: Target) -> Client:
        client = target.connect()
        if target.is_application and not target.is_program:
            return StartupRetryClient(client, self.limits.retry_policy.service_startup_seconds)
        return client

    def _add_endpoint(self, target: Target, client: Client) -> None:
        probe = self._health_probe if self._health_probe and self._health_probe.is_valid_for(target) else None
        self._endpoints[target] = Endpoint(client, self._get_host(target), self.limits.timeout, self.deadline, probe)

    def _get_host(self, target: Target) -> HostState:
        name = target.model_id.host or "the program"
        if name not in self._hosts:
            concurrency = self.limits.concurrency
            rate_limiter = RateLimiter(
                concurrency or target.default_concurrency, self.limits.timeout, slow_start=not concurrency
            )
            self._hosts[name] = HostState(name, rate_limiter, self.limits.retry_policy)
        return self._hosts[name]

    @property
    def health_probe_succeeded(self) -> bool:
        """Whether base's request succeeded after head's calls had failed."""
        return bool(self._health_probe and self._health_probe.succeeded)

    def run_health_probe(self, must_stop: Callable[[], bool] = lambda: False) -> bool:
        """Return whether base's request succeeds. Call this after head's circuit has opened."""
        probe = self._health_probe
        if probe is None or probe.succeeded:
            return self.health_probe_succeeded
        for target, error in self.open_circuits.items():
            is_outage = error.category in _OUTAGE_CATEGORIES or error.error_type == "timeout"
            if is_outage and probe.is_valid_for(target):
                return False  # the circuit breaker confirmed the outage, and a probe could take a whole timeout
        thread = threading.Thread(target=probe.run_once, daemon=True)
        try:
            thread.start()
        except RuntimeError:  # the system's thread limit is reached
            return probe.run_once()
        while thread.is_alive() and not must_stop():
            thread.join(POLL_SECONDS)
        return self.health_probe_succeeded

    @property
    def open_circuits(self) -> dict[Target, CallError]:
        """The error that opened each target's circuit. A target with a rejected setting still gets paired calls."""
        return {target: error for target, endpoint in self._endpoints.items() if (error := endpoint.circuit_error)}

    def close(self) -> None:
        for endpoint in [*self._endpoints.values(), *self._judge_endpoints]:
            endpoint.close()
