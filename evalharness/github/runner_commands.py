"""Output to the Actions runner: annotations, step outputs and the step summary."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from evalharness.console import sanitize_log_text
from evalharness.model.results import truncate_text

MAX_ANNOTATIONS_PER_LEVEL = 10
MAX_ANNOTATION_LENGTH = 4000


def _escape_data(text: str) -> str:
    return sanitize_log_text(text).replace("%", "%25").replace("\n", "%0A")


def _escape_property(value: object) -> str:
    return _escape_data(str(value)).replace(":", "%3A").replace(",", "%2C")


class ActionsRunner:
    def __init__(self, env: Mapping[str, str]) -> None:
        self._env = env
        self._annotation_counts = Counter[str]()

    def annotate(self, level: str, message: str, **properties: object) -> None:
        """Print an error, warning or notice, unless the runner's limit for `level` is reached."""
        self._annotation_counts[level] += 1
        if self._annotation_counts[level] > MAX_ANNOTATIONS_PER_LEVEL:
            return
        property_list = ",".join(f"{key}={_escape_property(value)}" for key, value in properties.items())
        command = f"{level} {property_list}" if property_list else level
        text = _escape_data(truncate_text(message, MAX_ANNOTATION_LENGTH))
        print(f"::{command}::{text}", flush=True)

    def set_outputs(self, outputs: Mapping[str, object]) -> None:
        self._append_to_file("GITHUB_OUTPUT", "".join(f"{name}={value}\n" for name, value in outputs.items()))

    def append_summary(self, markdown: str) -> None:
        self._append_to_file("GITHUB_STEP_SUMMARY", markdown)

    def _append_to_file(self, variable: str, text: str) -> None:
        path = self._env.get(variable)
        if not path:
            return
        try:
            with Path(path).open("a", encoding="utf-8", errors="replace") as file:
                file.write(text)
        except OSError as error:
            self.annotate("warning", f"{variable} could not be written: {error.strerror}")
