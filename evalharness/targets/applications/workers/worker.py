"""One worker process that has imported the function."""

import json
import logging
import subprocess
import threading
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from io import BufferedReader
from pathlib import Path
from queue import Empty

from evalharness.model import CallError, ErrorCategory, ProgramEnv
from evalharness.targets.applications.processes import Process, ProcessManager, describe_exit
from evalharness.targets.applications.workers.protocol import (
    CallArguments,
    FunctionName,
    FunctionParameter,
    WorkerConnection,
    WorkerListener,
    WorkerResult,
)
from evalharness.targets.replies import MAX_REPLY_BYTES, TOO_LARGE_MESSAGE

log = logging.getLogger(__name__)

IMPORT_TIMEOUT_SECONDS = 120.0
LIVENESS_TIMEOUT_SECONDS = 2.0  # a worker that takes longer to return a call's log is unresponsive
MAX_LOG_LENGTH = 20_000  # a longer log is truncated to its tail
_SCRIPTS = Path(__file__).with_name("scripts")
_EXIT_GRACE_SECONDS = 1.0


def _build_error_result(
    error_type: str, reason: str, log_text: str = "", *, is_worker_lost: bool = False
) -> WorkerResult:
    return WorkerResult(None, CallError(ErrorCategory.BROKEN, error_type, reason), log_text, is_worker_lost)


class Worker:
    _process: Process
    _connection: WorkerConnection

    def __init__(self, processes: ProcessManager) -> None:
        self.parameters: list[FunctionParameter] = []
        self._processes = processes
        self._is_healthy = False
        self._output = b""  # the tail of the output printed outside any call
        self._output_reader = threading.Thread(target=self._read_output, daemon=True)

    @property
    def is_available(self) -> bool:
        return self._is_healthy and self._connection.is_open

    def start(self, name: FunctionName, interpreter: Sequence[str], program: ProgramEnv) -> WorkerResult:
        """Start the process, and wait until it has imported the function."""
        command = " ".join(map(str, interpreter))
        log.debug("importing %s with %s", name, command)
        deadline = time.monotonic() + IMPORT_TIMEOUT_SECONDS
        with closing(WorkerListener()) as listener:
            try:
                self._launch_process(name, interpreter, program, listener)
            except OSError as error:
                return _build_error_result(
                    "import", f"`{name}` needs `{interpreter[0]}`, which did not start: {error.strerror}"
                )
            connection = listener.accept(lambda: self._process.poll() is None and time.monotonic() < deadline)
        message = None
        if connection:
            self._connection = connection
            threading.Thread(target=self._watch_process, daemon=True).start()
            with suppress(Empty):
                message = connection.wait_for_startup(max(0.0, deadline - time.monotonic()))
        if message and "parameters" in message:
            self.parameters = [FunctionParameter(*fields) for fields in message["parameters"]]
            self._is_healthy = True
            return WorkerResult()
        if message:
            self.stop()
            return _build_error_result("import", f"`{name}` could not be imported: {message['error']}", message["log"])
        cause = (
            f"timed out after {IMPORT_TIMEOUT_SECONDS:g} s"
            if time.monotonic() >= deadline
            else self._stop_and_describe_exit()
        )
        self.stop()
        return _build_error_result("import", f"`{name}` could not be imported: {cause}", self._output_text)

    def _launch_process(
        self, name: FunctionName, interpreter: Sequence[str], program: ProgramEnv, listener: WorkerListener
    ) -> None:
        script = _SCRIPTS / ("node_worker.mjs" if name.is_javascript else "evalharness_worker.py")
        config = {
            "location": name.location,
            "name": name.name,
            "port": listener.port,
            "secret": listener.secret,
            "max_log_length": MAX_LOG_LENGTH,
            "max_output_length": MAX_REPLY_BYTES,
        }
        program = program._replace(env={**program.env, "EVALHARNESS_WORKER": json.dumps(config)})
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        self._process = self._processes.start([*interpreter, script], program, **streams)
        self._output_reader.start()

    def call(self, arguments: CallArguments, tag: str, timeout: float) -> WorkerResult:
        try:
            message = self._connection.send_request({**vars(arguments), "tag": tag}, timeout)
        except Empty:
            return self._handle_timeout(tag, timeout)
        if message is None:
            reason = f"the function's process ended ({self._stop_and_describe_exit()})"
            return _build_error_result("crash", reason, self._output_text, is_worker_lost=True)
        if "error" in message:
            return _build_error_result("crash", message["error"], message["log"])
        if message.get("too_large"):
            return _build_error_result("too_large", TOO_LARGE_MESSAGE, message["log"])
        return WorkerResult(message["value"], log=message["log"])

    def _handle_timeout(self, tag: str, timeout: float) -> WorkerResult:
        """Fail one call. A responsive worker may finish its other calls, but accepts no new ones."""
        self._is_healthy = False
        reason = f"the function did not return within {timeout:g} s"
        with suppress(Empty):
            message = self._connection.send_request({"log_of": tag}, LIVENESS_TIMEOUT_SECONDS)
            if message:
                return _build_error_result("timeout", reason, message["log"])
        self.stop()
        return _build_error_result("timeout", reason, is_worker_lost=True)

    def stop(self) -> None:
        self._is_healthy = False
        self._processes.kill(self._process)

    def _watch_process(self) -> None:
        """Disconnect when the process exits, since a forked child would keep the socket open."""
        self._process.wait()
        self.stop()
        self._connection.stop_reading()

    def _stop_and_describe_exit(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_GRACE_SECONDS)
        self.stop()
        self._output_reader.join(_EXIT_GRACE_SECONDS)
        return describe_exit(self._process.wait(), self._output_text)

    def _read_output(self) -> None:
        output = self._process.stdout
        assert isinstance(output, BufferedReader)
        with output:
            for chunk in iter(output.read1, b""):
                self._output = (self._output + chunk)[-MAX_LOG_LENGTH:]

    @property
    def _output_text(self) -> str:
        text = self._output.decode(errors="replace")
        # Whole lines, since a partial secret cannot be redacted.
        return text if len(self._output) < MAX_LOG_LENGTH else text.partition("\n")[2]
