"""Exit codes, and the errors raised before any model call. Each message names the fix."""

from collections.abc import Iterable
from typing import NamedTuple


class UsageError(Exception):
    """The command cannot run with the given arguments or configuration."""


class GitError(UsageError):
    """Git could not provide a commit."""


class FileProblem(NamedTuple):
    file: str
    line: int
    cause: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.cause}"


class InvalidFilesError(UsageError):
    """The config or the case files failed to load."""

    def __init__(self, problems: Iterable[FileProblem]) -> None:
        self.problems = sorted(set(problems))
        super().__init__("\n".join(map(str, self.problems)))


class InvalidValueError(Exception):
    """A value is invalid. The caller that knows its file and line converts this to a FileProblem."""


EXIT_PASS, EXIT_REGRESSION, EXIT_USAGE, EXIT_INCONCLUSIVE = range(4)
