"""Report formats by name, and file output."""

from collections.abc import Callable, Iterable
from pathlib import Path

from evalharness.errors import UsageError
from evalharness.model.results import RunResult
from evalharness.report import json_report, junit, markdown, page

FORMATS: dict[str, Callable[[RunResult], Iterable[str]]] = {
    "json": json_report.render,
    "markdown": lambda result: [markdown.render(result)],
    "html": page.render,
    "junit": junit.render,
}


def check_writable(path: Path) -> None:
    """Raise UsageError if `path` cannot be written, so that this is known before any paid call."""
    existed = path.exists()
    write(path, [], "a")
    if not existed:
        path.unlink()


def write(path: Path, chunks: Iterable[str], mode: str = "w") -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open(mode, encoding="utf-8", errors="replace") as file:
            file.writelines(chunks)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
