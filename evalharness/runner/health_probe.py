"""The health probe: base's request for one changed case, which distinguishes an outage from errors that head causes."""

import logging
import threading

from evalharness.model import CallError, ErrorCategory
from evalharness.targets import PreparedCase, Target
from evalharness.targets.replies import Client

log = logging.getLogger(__name__)

# The error types that a change can cause on a healthy host, such as by requesting a much longer output.
HEAD_ATTRIBUTABLE_ERRORS = frozenset({"timeout", "denied", "server"})
MAX_PROBE_REQUESTS = 2


class HealthProbe:
    def __init__(self, base_case: PreparedCase, client: Client, timeout: float) -> None:
        self.succeeded: bool | None = None  # None until it has run, which is only after head's calls have failed
        self._base_case = base_case
        self._client = client
        self._timeout = timeout
        self._lock = threading.Lock()

    def is_valid_for(self, target: Target) -> bool:
        """Return whether a response to base's request would show that the host of `target` is up."""
        return target.is_application or target.model_id.host == self._base_case.target.model_id.host

    def run_once(self) -> bool:
        """Return whether base's request succeeds. Later calls return the first result."""
        with self._lock:
            if self.succeeded is None:
                self.succeeded = self._send_request()
            return self.succeeded

    def _send_request(self) -> bool:
        for _ in range(MAX_PROBE_REQUESTS):
            log.debug("head has no response; sending base's request for %s as a health probe", self._base_case.case.id)
            result = self._client.call(self._base_case.request, self._timeout).result
            if not isinstance(result, CallError):
                log.debug("the health probe succeeded")
                return True
            log.debug("the health probe failed (%s)", result.error_type)
            if result.category is not ErrorCategory.TRANSIENT:
                break
        return False
