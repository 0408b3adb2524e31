"""The user's Python and JavaScript graders, which run in worker pools like a `function` target."""

import sys
import threading
from collections.abc import Callable
from pathlib import Path

from evalharness.graders import strip_reasoning
from evalharness.model import Case, Check, Json, ProgramEnv, Trace
from evalharness.targets.applications.processes import ProcessManager
from evalharness.targets.applications.workers import CallArguments, FunctionName, WorkerPool

JAVASCRIPT_CONCURRENCY = 4  # calls share Node's single thread, and waiting for it counts toward their timeout
# One dispatcher per language calls all graders, because a process per grader would exhaust memory.
_SCRIPTS = Path(__file__).with_name("grader_scripts")
_PYTHON_DISPATCHER = FunctionName(str(_SCRIPTS / "evalharness_grader.py"), "call_grader")
_JAVASCRIPT_DISPATCHER = FunctionName(str(_SCRIPTS / "node_grader.mjs"), "callGrader")


class CodeGraders:
    """One variant's grader processes, started on first use. Thread-safe."""

    def __init__(self, get_program_env: Callable[[], ProgramEnv], timeout: float) -> None:
        self._get_program_env = get_program_env
        self._timeout = timeout
        self._processes = ProcessManager()
        self._python_pool: WorkerPool | None = None
        self._javascript_pool: WorkerPool | None = None
        self._javascript_semaphore = threading.Semaphore(JAVASCRIPT_CONCURRENCY)
        self._lock = threading.Lock()

    def call_grader(self, trace: Trace, case: Case, check: Check) -> Json:
        """Return the result of the function that `check` names. Raise if it raises, times out or exits."""
        assert trace.output
        output = strip_reasoning(trace.output.text)
        call = self._call_python if check.grader == "python" else self._call_javascript
        return call(check, output, _serialize_case(trace, case))

    def _call_python(self, check: Check, output: str, case: Json) -> Json:
        function = check.expect["function"]
        path, _, name = function.rpartition(":")
        arguments = CallArguments([path, name, check.expect["source"], output, case])
        # One call per process at a time, so that a grader need not be thread-safe.
        result = self._get_python_pool().call_isolated(arguments, self._timeout)
        if result.error and result.error.error_type == "timeout":
            raise TimeoutError(f"stopped after {self._timeout:g} s")
        if result.error:
            raise RuntimeError("its process ended" if result.is_worker_lost else result.error.reason)
        if "error" in result.value:
            raise RuntimeError(f"{function} raised {result.value['error']}")
        return result.value["result"]

    def _call_javascript(self, check: Check, output: str, case: Json) -> Json:
        function = check.expect["function"]
        path, _, name = function.rpartition(":")
        pool = self._get_javascript_pool()
        with self._javascript_semaphore:
            result = pool.call(CallArguments([path, name, output, case]), self._timeout)
        if result.error:
            reason = result.error.reason.replace(f"`{_JAVASCRIPT_DISPATCHER}`", "it")
            raise RuntimeError(f"{function}: {reason}")
        return result.value

    def _get_python_pool(self) -> WorkerPool:
        with self._lock:
            if self._python_pool is None:
                program = self._get_program_env()
                self._python_pool = WorkerPool(_PYTHON_DISPATCHER, [sys.executable, "-B"], program, self._processes)
            return self._python_pool

    def _get_javascript_pool(self) -> WorkerPool:
        with self._lock:
            if self._javascript_pool is None:
                program = self._get_program_env()
                self._javascript_pool = WorkerPool(_JAVASCRIPT_DISPATCHER, ["node"], program, self._processes)
            return self._javascript_pool

    def close(self) -> None:
        self._processes.close()


def _serialize_case(trace: Trace, case: Case) -> Json:
    tool_calls = [
        {"name": name, "arguments": arguments}
        for output in trace.model_outputs
        for name, arguments in output.tool_calls
    ]
    return {"id": case.id, "vars": case.variables, "messages": case.messages, "tool_calls": tool_calls}
