"""A pull-request check for LLM features that fails only on a confirmed regression.

The names in `__all__` are the public API. They are imported on first use, which keeps `import evalharness` cheap.

PYTEST_DONT_REWRITE: without this marker, pytest warns if a program imports this package and then calls `pytest.main`.
"""

__version__ = "2.1.0"
__all__ = [
    "CaseResult",
    "DatasetResult",
    "GitError",
    "InvalidFilesError",
    "Result",
    "Status",
    "UsageError",
    "Verdict",
    "check",
    "run",
]

TYPE_CHECKING = False  # avoids importing `typing`
if TYPE_CHECKING:
    from evalharness.api import check, run
    from evalharness.api.results import CaseResult, DatasetResult, Result
    from evalharness.errors import GitError, InvalidFilesError, UsageError
    from evalharness.model.results import Status, Verdict
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from evalharness import api

        return getattr(api, name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
