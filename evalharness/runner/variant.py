"""One version of the suite, ready to run."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from evalharness.model import ProgramEnv
from evalharness.targets import PreparedCase
from evalharness.targets.providers.base import ProviderTarget


@dataclass(frozen=True, eq=False)
class Variant:
    """Base, head, or head with one edit reverted. Each is graded with its own contracts and grader code."""

    name: str
    cases: Mapping[str, PreparedCase]  # keyed by head's case id
    get_graders_env: Callable[[], ProgramEnv]  # lazy, because base's is slow to create
    # The error types that are attributed to this variant if no other variant has them.
    attributable_errors: frozenset[str] = frozenset()
    judge: ProviderTarget | None = None  # head's judge grades every variant
