"""Why a call gave no output."""

from dataclasses import dataclass
from enum import Enum, auto


class ErrorCategory(Enum):
    TRANSIENT = auto()  # retried: a reset, a 5xx, a 200 that is no completion
    TIMEOUT = auto()
    RATE_LIMIT = auto()
    DENIED = auto()  # a 403: the key, or else a firewall that blocks this one request
    FATAL = auto()  # no call to this endpoint will work: an invalid key, spent credit, a bad certificate
    BROKEN = auto()  # this request does not work, which a change can cause


@dataclass(frozen=True, slots=True)
class CallError:
    category: ErrorCategory
    error_type: str
    reason: str
    retry_after: float | None = None
    setting: str | None = None  # the key of the request that a provider rejected
