"""The `Grader` definition, its failure exception, and helpers for reading a check."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from evalharness.model import Check, Json

if TYPE_CHECKING:
    from evalharness.graders.parsed_output import ParsedOutput


class MismatchError(Exception):
    """The output violates the contract."""

    def __init__(self, failure_type: str, reason: str, score: float = 0.0) -> None:
        self.failure_type = failure_type
        self.reason = reason
        self.score = score


@dataclass(frozen=True)
class Grader:
    # Raises MismatchError if the output fails the check.
    grade: Callable[["ParsedOutput", Check], None]
    # The JSON Schema of `expect`. Its description is the error message for an invalid value.
    expect_schema: Json
    # The option keys allowed next to `expect`.
    options: tuple[str, ...] = ()
    # Runs at load time. Raises InvalidValueError for errors that `expect_schema` cannot express.
    validate: Callable[[Check], None] | None = None
    # Whether equal outputs get equal grades, with no user code or model call involved.
    deterministic: bool = True
    # Runs at load time, before `expect_schema` applies. Converts other spellings of `expect` to the canonical one.
    normalize: Callable[[Json], Json] | None = None


def is_negated(check: Check) -> bool:
    """Return whether `check.expect` is forbidden in the output rather than required."""
    return check.grader == "not_contains" or check.options.get("match") == "none"


def format_field_prefix(check: Check) -> str:
    """Return the prefix of a failure reason: the check's `field` and a colon, or an empty string."""
    if "field" in check.options:
        return f"{check.options['field']}: "
    return ""


def ensure_list(value: Json) -> list[Json]:
    """Return `value` if it is a list, and otherwise `[value]`."""
    return value if isinstance(value, list) else [value]
