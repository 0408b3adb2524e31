"""Long-lived worker processes that call a user's Python or JavaScript function with JSON arguments.

The files in scripts/ run in the user's interpreter, which may be older than ours, and do not import evalharness.
"""

from evalharness.targets.applications.workers.pool import SESSION_LOST, WorkerPool
from evalharness.targets.applications.workers.protocol import CallArguments, FunctionName, FunctionParameter
from evalharness.targets.applications.workers.worker import IMPORT_TIMEOUT_SECONDS, MAX_LOG_LENGTH

__all__ = [
    "IMPORT_TIMEOUT_SECONDS",
    "MAX_LOG_LENGTH",
    "SESSION_LOST",
    "CallArguments",
    "FunctionName",
    "FunctionParameter",
    "WorkerPool",
]
