"""The base of the `function` and `command` targets: one-time setup, and recording of model calls."""

import os
import secrets
import threading
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from evalharness.model import CallError, Case, ErrorCategory, Json, Output, ProgramEnv, TargetSettings, Trace
from evalharness.model.traces import NO_TRAFFIC, Step, Traffic
from evalharness.sandbox.builder import SetupError
from evalharness.sandbox.copies import Copy
from evalharness.sandbox.environment import TREE
from evalharness.sandbox.sandbox import Sandbox
from evalharness.schema_fragments import BOOLEAN
from evalharness.targets.applications.inputs import build_case_input
from evalharness.targets.applications.processes import ProcessManager
from evalharness.targets.applications.results import resolve_result
from evalharness.targets.applications.workers import WorkerPool
from evalharness.targets.recorder import STUBS
from evalharness.targets.replies import Reply
from evalharness.targets.target import Send, Target

if TYPE_CHECKING:
    from evalharness.targets.recorder.recording import Recorder


MAX_HASH_SEED = 2**32 - 1
WARM_HASH_SEED = 1 + secrets.randbelow(MAX_HASH_SEED)  # the same for every variant
# The limits on one variant's concurrent fresh instances, which bound memory and disk space.
MIN_FRESH_INSTANCES = 2  # both attempts of a pair use one client if the change leaves the application alone
MAX_FRESH_INSTANCES = 8
MAX_FRESH_BYTES = 2_000_000_000
MAX_FRESH_FILES = 40_000
_SHARED_PATH = {
    "type": "string",
    "pattern": r"^(~/(?!.*\.\.)(?!\.?/*$)[^/]|[^~/])[^*]*$",
    "description": "a path relative to the config or under `~/`, without wildcards",
}
PROGRAM_KEYS: Mapping[str, Json] = {
    "record": BOOLEAN,
    "stubs": STUBS,
    "shared": {"type": "array", "items": _SHARED_PATH},
}


@dataclass(frozen=True)
class ProgramSettings(TargetSettings):
    record: bool = True
    stubs: Sequence[Json] = ()
    shared: Sequence[str] = ()


@dataclass(slots=True)
class ProgramReply(Reply):
    steps: tuple[Step, ...] = ()
    log: str = ""
    traffic: Traffic = NO_TRAFFIC


@dataclass(frozen=True, eq=False)
class ProgramTarget(Target):
    settings: ProgramSettings
    sandbox: Sandbox | None = field(default=None, repr=False)
    is_program = True

    def build_request(self, case: Case) -> Json:
        return build_case_input(self, case)

    def run(self, case: Case, request: Json, send: Send) -> Trace | None:
        reply = send(request)
        if reply is None:
            return None
        assert isinstance(reply, ProgramReply)
        return Trace(reply.result, reply.steps, reply.raw, None, reply.latency, reply.retries, reply.log, reply.traffic)


class Instance:
    """A pristine copy of a variant with its own processes, started on first use. It is a thread-safe `Client`."""

    copy: Copy | None = None
    program: ProgramEnv
    pool: WorkerPool  # only for a function

    def __init__(self, client: "ProgramClient", hash_seed: int, *, is_warm: bool) -> None:
        self.hash_seed = hash_seed
        self.is_warm = is_warm
        self.processes = ProcessManager()
        self._client = client
        self._is_started = False
        self.failure: ProgramReply | None = None
        self._lock = threading.Lock()

    def prepare(self) -> None:
        with self._lock:
            if not self._is_started:
                self._is_started = True
                self.failure = self._client.start_instance(self)

    def call(self, request: Json, timeout: float) -> Reply:
        self.prepare()
        failure = self.failure
        reply = (
            ProgramReply(failure.result, log=failure.log)
            if failure
            else self._client.run_attempt(self, request, timeout)
        )
        if self.copy and (path := self._client.sandbox.find_used_stub(self.copy)):
            # The result says nothing about the variant, and neither would that of any later attempt.
            reply.result = CallError(ErrorCategory.FATAL, "ignored_file", f"`{path}` is not in the sandbox")
        elif self.copy and isinstance(reply.result, CallError):
            # A path in a copy means nothing to the user, and differs between attempts that fail for one reason.
            reason = reply.result.reason.replace(f"{self.copy.root / TREE}{os.sep}", "")
            reply.result = replace(reply.result, reason=reason)
        return reply

    def close(self) -> None:
        self.processes.close()
        self._client.release_instance(self)


class ProgramClient(ABC):
    """Sends calls to a warm instance, and creates fresh instances for the attempts that need them."""

    def __init__(self, target: ProgramTarget) -> None:
        assert target.sandbox
        self._target = target
        self.sandbox = target.sandbox
        self._setup_processes = ProcessManager()
        self._recorder: Recorder | None = None
        self._warm = Instance(self, WARM_HASH_SEED, is_warm=True)
        self._instances = {self._warm}
        self._fresh_slots: threading.Semaphore | None = None
        self._slot_holders: set[Instance] = set()
        self._is_closed = False
        self._lock = threading.Lock()

    def _start_workers(self, instance: Instance) -> ProgramReply | None:
        """Start the processes that the attempts in `instance` share. On failure, return the reply for all of them."""
        return None

    @abstractmethod
    def run_attempt(self, instance: Instance, request: Json, timeout: float) -> ProgramReply: ...

    def has_warm_state(self) -> bool:
        """Return whether an attempt in the warm instance may have been affected by another."""
        return self._warm.copy is not None

    def prepare(self) -> None:
        self._warm.prepare()

    def try_start(self) -> bool:
        """Prepare the warm instance, and return whether its setup and import succeeded."""
        self._warm.prepare()
        return self._warm.failure is None

    def call(self, request: Json, timeout: float) -> Reply:
        return self._warm.call(request, timeout)

    def create_fresh_instance(self, hash_seed: int) -> Instance:
        """Return an instance that shares no state with any other. The caller closes it."""
        instance = Instance(self, hash_seed, is_warm=False)
        with self._lock:
            self._instances.add(instance)
        return instance

    def start_instance(self, instance: Instance) -> ProgramReply | None:
        """Give `instance` its copy and workers, waiting for a free slot if it is fresh. Return any failure."""
        try:
            self._require_open()
            slots = self._prepare_sandbox()
            if not instance.is_warm:
                slots.acquire()
                self._slot_holders.add(instance)
            self._require_open()
            instance.copy, instance.program = self.sandbox.acquire_copy()
        except SetupError as error:
            return ProgramReply(CallError(ErrorCategory.FATAL, "setup", str(error)))
        except OSError as error:
            reason = f"{self.sandbox.spec.variant} could not be copied: {error}"
            return ProgramReply(CallError(ErrorCategory.FATAL, "setup", reason))
        return self._start_workers(instance)

    def _require_open(self) -> None:
        if self._is_closed:
            raise InterruptedError(0, "the run has ended")

    def _prepare_sandbox(self) -> threading.Semaphore:
        """Build the sandbox's template and start the recorder, once. Return the slots for fresh instances."""
        template = self.sandbox.prepare(self._setup_processes.run_setup)
        with self._lock:
            self._require_open()
            if self._fresh_slots is None:
                by_bytes = MAX_FRESH_BYTES // (1 + template.total_bytes)
                by_files = MAX_FRESH_FILES // (1 + len(template.files))
                self._fresh_slots = threading.Semaphore(
                    max(MIN_FRESH_INSTANCES, min(MAX_FRESH_INSTANCES, by_bytes, by_files))
                )
                if self._target.settings.record or self._target.settings.stubs:
                    from evalharness.targets.recorder.recording import Recorder  # http.server is slow to import

                    self._recorder = Recorder(
                        self.sandbox.spec.env,
                        template.root / TREE / self.sandbox.spec.directory,
                        self._target.settings.stubs,
                    )
            return self._fresh_slots

    def release_instance(self, instance: Instance) -> None:
        with self._lock:
            is_open = instance in self._instances
            has_slot = instance in self._slot_holders
            self._instances.discard(instance)
            self._slot_holders.discard(instance)
        if is_open and instance.copy:
            self.sandbox.release_copy(instance.copy)
        if has_slot and self._fresh_slots:
            self._fresh_slots.release()

    def _begin_recording(self) -> str:
        return self._recorder.begin_attempt() if self._recorder else ""

    def _build_reply(self, result: Output | CallError, log: str, tag: str, timeout: float) -> ProgramReply:
        """Build an attempt's reply, with the steps recorded under `tag`."""
        raw = result.text if isinstance(result, Output) else log
        if not self._recorder or not tag:
            return ProgramReply(result, raw, log=log)
        timed_out = isinstance(result, CallError) and result.error_type == "timeout"
        recorded = self._recorder.end_attempt(tag, timeout if timed_out else None)
        result = resolve_result(result, recorded)
        return ProgramReply(result, raw, steps=recorded.steps, log=log, traffic=recorded.traffic)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            instances = list(self._instances)
        self._setup_processes.close()
        for instance in instances:
            instance.close()
        if self._recorder:
            self._recorder.close()
