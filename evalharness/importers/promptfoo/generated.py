"""The source files that the import generates next to the cases."""

import hashlib
import json
import pprint
import re
from collections.abc import Iterable
from pathlib import Path

from evalharness.model import Json

CODE_DIRECTORY = "evals/promptfoo"
_RUNTIME_DIRECTORY = Path(__file__).with_name("runtime")
_RUNTIME_NAMES = ("promptfoo_checks", "promptfoo_providers")
_MAX_SLUG_LENGTH = 48


def to_slug(text: str) -> str:
    words = re.sub(r"[\W_]+", "_", text.lower()).strip("_")
    return words[:_MAX_SLUG_LENGTH].strip("_")


def to_python_literal(value: Json) -> str:
    return pprint.pformat(json.loads(json.dumps(value, allow_nan=False)), width=100, sort_dicts=False)


def to_javascript_literal(value: Json) -> str:
    return json.dumps(value, ensure_ascii=False)


def choose_javascript_suffix(paths: Iterable[str]) -> str:
    """Return `.cjs`, which is non-strict like promptfoo's inline code, or `.cts` if `paths` include TypeScript."""
    return ".cts" if any(path.endswith("ts") for path in paths) else ".cjs"


class GeneratedFiles:
    def __init__(self) -> None:
        self._contents: dict[str, str] = {}

    def add(self, stem: str, suffix: str, text: str) -> str:
        """Register a file with the content `text` and return its path. Identical contents share one file."""
        digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:10]
        path = f"{CODE_DIRECTORY}/{stem}_{digest}{suffix}"
        self._contents[path] = text
        return path

    def collect_referenced(self, documents: Json) -> dict[str, str]:
        """Return the files that `documents` (cases and configs) reference, and the runtime files that those import."""
        referenced_paths = set(re.findall(rf"{CODE_DIRECTORY}/\w+\.\w+", json.dumps(documents)))
        files = {path: text for path, text in self._contents.items() if path in referenced_paths}
        for path in list(files):
            _add_runtime_files(files, path)
        return files


def _add_runtime_files(files: dict[str, str], importer: str) -> None:
    is_python = importer.endswith(".py")
    for name in _RUNTIME_NAMES:
        path = f"{CODE_DIRECTORY}/{name}{'.py' if is_python else '.cjs'}"
        if path not in files and name in files[importer]:
            files[path] = (_RUNTIME_DIRECTORY / f"{name}{'.py' if is_python else '.js'}").read_text(encoding="utf-8")
            _add_runtime_files(files, path)
