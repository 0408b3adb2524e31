"""The worker pool of one function. Calls share one worker, except those known to crash it."""

import logging
import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import TypeAlias

from evalharness.model import CallError, ErrorCategory, ProgramEnv
from evalharness.targets.applications.processes import ProcessManager
from evalharness.targets.applications.workers.protocol import (
    CallArguments,
    FunctionName,
    FunctionParameter,
    WorkerResult,
)
from evalharness.targets.applications.workers.worker import Worker

log = logging.getLogger(__name__)

MAX_ISOLATED_WORKERS = 8  # for calls that `WorkerPool.call` isolates

SESSION_LOST = "session_lost"
_SESSION_LOST_ERROR = CallError(ErrorCategory.BROKEN, SESSION_LOST, "the function's process ended between two turns")

TagFactory: TypeAlias = Callable[[], str] | None


@dataclass
class _SharedWorker:
    worker: Worker
    active_count: int = 0
    started_count: int = 0


class WorkerPool:
    """Thread-safe. Closing `processes` kills the workers."""

    def __init__(
        self, name: FunctionName, interpreter: Sequence[str], program: ProgramEnv, processes: ProcessManager
    ) -> None:
        self.parameters: list[FunctionParameter] = []  # set by `start`
        self._start_arguments = (name, interpreter, program)
        self._processes = processes
        self._shared: _SharedWorker | None = None
        self._import_failure: WorkerResult | None = None
        self._idle_workers: list[Worker] = []
        self._isolated_keys: set[Hashable] = set()
        self._workers_by_session: dict[str, Worker] = {}
        self._tag_numbers = count()
        self._lock = threading.RLock()
        self._isolation_semaphore = threading.Semaphore(MAX_ISOLATED_WORKERS)

    def start(self) -> WorkerResult:
        """Start the shared worker and import the function, if necessary. The result has no value."""
        with self._lock:
            if self._import_failure:
                return self._import_failure
            if self._shared and self._shared.worker.is_available:
                return WorkerResult()
            worker = Worker(self._processes)
            result = worker.start(*self._start_arguments)
            if not result.error:
                self._shared = _SharedWorker(worker)
                self.parameters = worker.parameters
            elif not self._shared:
                self._import_failure = result  # it has never succeeded, so it is not retried for every call
            return result

    def call(
        self,
        arguments: CallArguments,
        timeout: float,
        *,
        key: Hashable = None,
        session_id: str | None = None,
        create_tag: TagFactory = None,
    ) -> WorkerResult:
        """Call the function in the shared worker. If that is lost with other calls active, retry in isolation.

        A call is thus never charged with another call's crash. Later calls with the `key` of one that
        crashed are isolated from the start. `create_tag` returns the recorder's tag for each execution.
        All calls with one `session_id` go to one worker, and fail with `SESSION_LOST` if that has ended.
        """
        if session_id in self._workers_by_session:
            return self._continue_session(self._workers_by_session[session_id], arguments, timeout, create_tag)
        result = None if key in self._isolated_keys else self._call_shared(arguments, timeout, create_tag, session_id)
        if result is None:
            with self._isolation_semaphore:
                result = self.call_isolated(arguments, timeout, create_tag, session_id)
        if result.is_worker_lost and key is not None:
            self._isolated_keys.add(key)
        return result

    def _continue_session(
        self, worker: Worker, arguments: CallArguments, timeout: float, create_tag: TagFactory
    ) -> WorkerResult:
        if not worker.is_available:
            return WorkerResult(error=_SESSION_LOST_ERROR)
        result = worker.call(arguments, self._get_tag(create_tag), timeout)
        if result.is_worker_lost and result.error:  # another call may be the cause
            return result._replace(error=replace(result.error, error_type=SESSION_LOST))
        return result

    def _bind_session(self, session_id: str | None, worker: Worker, result: WorkerResult) -> None:
        if session_id is not None and not result.error:
            self._workers_by_session[session_id] = worker

    def _call_shared(
        self, arguments: CallArguments, timeout: float, create_tag: TagFactory, session_id: str | None
    ) -> WorkerResult | None:
        """Return the call's result, or None if the worker was lost and another call may be the cause."""
        with self._lock:
            start_result = self.start()
            if start_result.error:
                return start_result
            shared = self._shared
            assert shared
            shared.active_count += 1
            shared.started_count += 1
            exclusive_call_number = shared.started_count if shared.active_count == 1 else None
        result = shared.worker.call(arguments, self._get_tag(create_tag), timeout)
        with self._lock:
            shared.active_count -= 1
            if not shared.active_count and not shared.worker.is_available:
                shared.worker.stop()
            if result.is_worker_lost and exclusive_call_number != shared.started_count:
                log.debug("a worker was lost with several calls active; retrying each in isolation")
                return None
        self._bind_session(session_id, shared.worker, result)
        return result

    def call_isolated(
        self, arguments: CallArguments, timeout: float, create_tag: TagFactory = None, session_id: str | None = None
    ) -> WorkerResult:
        """Call the function in a worker that runs no other call, starting one if none is idle."""
        with self._lock:
            worker = self._idle_workers.pop() if self._idle_workers else None
        if worker is None or not worker.is_available:
            worker = Worker(self._processes)
            start_result = worker.start(*self._start_arguments)
            if start_result.error:
                return start_result
        result = worker.call(arguments, self._get_tag(create_tag), timeout)
        self._bind_session(session_id, worker, result)
        if worker.is_available:
            self._idle_workers.append(worker)
        else:
            worker.stop()
        return result

    def _get_tag(self, create_tag: TagFactory) -> str:
        return (create_tag and create_tag()) or f"call {next(self._tag_numbers)}"
