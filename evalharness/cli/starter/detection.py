"""Find a project's entry points by reading its source. No project code is run."""

import json
import os
import posixpath
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from evalharness.cli.starter.entry_points import EntryPoint, Priority
from evalharness.cli.starter.javascript_source import find_javascript_entry_points
from evalharness.cli.starter.python_source import find_python_entry_points

MAX_FILE_BYTES = 200_000  # a larger file is a bundle, or generated
_SKIPPED_DIRECTORIES = re.compile(
    r"\..*|node_modules|site-packages|venv|dist|build|tests?|__tests__|e2e|evals|examples?|docs"
)
_SOURCE_FILE = re.compile(
    r"(?!test_|conftest|.*[._](test|spec|d)\.).*\.(py|ipynb|[cm]?[jt]s|[jt]sx|go|rs|java|kt|rb|php|cs|exs?|swift)"
    r"|langgraph\.json"
)
_JAVASCRIPT_FILE = re.compile(r".*\.([cm]?[jt]s|[jt]sx)")
_ROOT_NAME = re.compile(r"(?i)triage|root|orchestrat|supervisor|coordinator|manager")


def read_sources(root: Path) -> dict[str, str]:
    """Return the text of the application's source files by relative path. Tests and dependencies are excluded."""
    sources = {}
    for directory, subdirectories, names in os.walk(root):
        subdirectories[:] = [name for name in subdirectories if not _SKIPPED_DIRECTORIES.fullmatch(name)]
        for name in filter(_SOURCE_FILE.fullmatch, names):
            path = Path(directory, name)
            if path.is_file() and os.access(path, os.R_OK) and path.stat().st_size < MAX_FILE_BYTES:
                sources[path.relative_to(root).as_posix()] = path.read_text("utf-8-sig", errors="replace")
    return dict(sorted(sources.items()))


def find_entry_points(sources: Mapping[str, str]) -> list[EntryPoint]:
    """Return the entry points in `sources`, most likely first."""
    declared_names = set(_list_declared_graphs(sources))
    entry_points = [
        *find_python_entry_points({file: text for file, text in sources.items() if file.endswith(".py")}),
        *find_javascript_entry_points({file: sources[file] for file in filter(_JAVASCRIPT_FILE.fullmatch, sources)}),
    ]
    return sorted(
        (item._replace(priority=Priority.DECLARED) if str(item) in declared_names else item for item in entry_points),
        key=_compute_sort_key,
    )


def _compute_sort_key(entry_point: EntryPoint) -> tuple[int, int, bool, int]:
    """Rank the outermost caller first, because it includes the post-processing. Ties go to the shallowest path."""
    is_root = entry_point.kind == "agent" and bool(_ROOT_NAME.search(entry_point.name))
    return entry_point.priority, -entry_point.callee_count, not is_root, entry_point.file.count("/")


def _list_declared_graphs(sources: Mapping[str, str]) -> Iterator[str]:
    for file, text in sources.items():
        if posixpath.basename(file) == "langgraph.json":
            with suppress(ValueError, TypeError, KeyError, AttributeError):
                for graph in json.loads(text)["graphs"].values():
                    target = graph if isinstance(graph, str) else graph["path"]
                    yield posixpath.normpath(posixpath.join(posixpath.dirname(file), target))
