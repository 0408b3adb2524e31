"""Subprocesses for the user's programs, none of which outlives the run."""

import logging
import os
import re
import signal
import subprocess
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from tempfile import TemporaryFile
from typing import IO, Any, NamedTuple, TypeAlias

from evalharness.model import CallError, ErrorCategory, Json, ProgramEnv
from evalharness.sandbox.environment import enable_import_hook
from evalharness.targets.replies import MAX_REPLY_BYTES, TOO_LARGE_MESSAGE

log = logging.getLogger(__name__)

EX_TEMPFAIL = 75  # the exit status with which a program reports a provider error
SETUP_TIMEOUT_SECONDS = 900.0
_POLL_SECONDS = 0.1
_NODE_CARET_LINE = re.compile(r"^\s*\^+\s*$", re.MULTILINE)

Process: TypeAlias = "subprocess.Popen[bytes]"


def _kill_process_group(process: Process) -> None:
    """Kill `process` and its descendants. It must have been started with `start_new_session`."""
    with suppress(OSError):
        if hasattr(os, "killpg"):
            os.killpg(process.pid, signal.SIGKILL)
        else:
            process.kill()
    process.wait()


def describe_exit(status: int, stderr: str) -> str:
    """Format the exit `status`, with the line of `stderr` that gives the cause."""
    description = f"exit status {status}"
    if status < 0:
        description = f"killed by signal {-status} ({signal.strsignal(-status)})"
    lines = stderr.strip().splitlines() or [""]
    cause = lines[-1]
    if cause.startswith("hint: "):  # uv prints hints after the error
        cause = next((line for line in lines if line.startswith("error: ")), cause)
    if re.fullmatch(r"Node\.js v[\d.]+", cause):
        # Node prints the source line, a caret line, the error, its stack and the Node version.
        cause = _NODE_CARET_LINE.split(stderr)[-1].strip().partition("\n")[0]
    return f"{description}: {cause}" if cause else description


class ProcessResult(NamedTuple):
    error: CallError | None
    stdout: str = ""
    stderr: str = ""


class ProcessManager:
    """Tracks subprocesses so that `close` can kill them all. Thread-safe."""

    def __init__(self) -> None:
        self._running: set[Process] = set()
        self._lock = threading.Lock()
        self._is_closed = False

    def start(self, command: Sequence[Json], program: ProgramEnv, **streams: Any) -> Process:
        """Start `command` without a shell. Raise OSError if it cannot start."""
        argv, env = enable_import_hook([str(argument) for argument in command], program.env)
        with self._lock:
            if self._is_closed:
                raise InterruptedError(0, "the run has ended")
            process = subprocess.Popen(argv, cwd=program.directory, env=env, start_new_session=True, **streams)
            self._running.add(process)
            return process

    def kill(self, process: Process) -> None:
        with self._lock:
            is_running = process in self._running
            self._running.discard(process)
        if is_running:
            _kill_process_group(process)

    def run(self, command: Sequence[Json], program: ProgramEnv, stdin: bytes, timeout: float) -> ProcessResult:
        """Run `command` until it exits or `timeout` seconds pass."""
        # Files, not pipes, so that a program that ignores stdin or leaves a child running cannot block this thread.
        with TemporaryFile() as stdin_file, TemporaryFile() as stdout_file, TemporaryFile() as stderr_file:
            stdin_file.write(stdin)
            stdin_file.seek(0)
            try:
                process = self.start(command, program, stdin=stdin_file, stdout=stdout_file, stderr=stderr_file)
            except OSError as start_error:
                reason = f"`{command[0]}` did not start: {start_error.strerror}"
                return ProcessResult(CallError(ErrorCategory.BROKEN, "crash", reason))
            error = _wait_for_exit(process, timeout, (stdout_file, stderr_file))
            self.kill(process)
            stdout = _read_output(stdout_file)
            stderr = _read_output(stderr_file)
        if not error and process.returncode:
            category = ErrorCategory.TRANSIENT if process.returncode == EX_TEMPFAIL else ErrorCategory.BROKEN
            error = CallError(category, "crash", describe_exit(process.returncode, stderr))
        return ProcessResult(error, stdout, stderr)

    def run_setup(self, command: Sequence[str], program: ProgramEnv) -> str | None:
        """Run a setup or install command. Return the reason for its failure, or None."""
        result = self.run(command, program, b"", SETUP_TIMEOUT_SECONDS)
        if result.error is None:
            return None
        log.debug("setup output:\n%s%s", result.stdout, result.stderr)
        return result.error.reason

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
        for process in self._running.copy():
            self.kill(process)


def _wait_for_exit(process: Process, timeout: float, output_files: Sequence[IO[bytes]]) -> CallError | None:
    deadline = time.monotonic() + timeout
    while process.returncode is None:
        if time.monotonic() > deadline:
            return CallError(ErrorCategory.BROKEN, "timeout", f"the program did not end within {timeout:g} s")
        with suppress(subprocess.TimeoutExpired):
            process.wait(_POLL_SECONDS)
        if any(os.fstat(file.fileno()).st_size > MAX_REPLY_BYTES for file in output_files):
            return CallError(ErrorCategory.BROKEN, "too_large", TOO_LARGE_MESSAGE)
    return None


def _read_output(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read(MAX_REPLY_BYTES).decode(errors="replace")
