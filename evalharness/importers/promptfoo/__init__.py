"""Convert a promptfoo suite. Everything that cannot be converted is reported, never dropped silently."""

import logging
from dataclasses import dataclass
from pathlib import Path

from evalharness.errors import InvalidValueError, UsageError
from evalharness.git.trees import WorkingTree
from evalharness.importers.promptfoo.cases import CASES_PATH
from evalharness.importers.promptfoo.generated import CODE_DIRECTORY
from evalharness.importers.promptfoo.source import Notes, PromptfooSource
from evalharness.importers.promptfoo.suites import ImportedSuite, convert_suites
from evalharness.locations import find_repository_root
from evalharness.model import Json
from evalharness.secrets.redaction import Redactor
from evalharness.suite.files import FileLoader
from evalharness.suite.yaml_writer import dump_yaml

__all__ = ["CASES_PATH", "CODE_DIRECTORY", "ImportResult", "convert_config", "dump_yaml"]

_GENERAL_DIFFERENCES = (
    "an output that is empty, refused by the provider or truncated at the token limit fails every grader",
    "whitespace around the output is ignored, except by code",
    "a leading <think> block is not graded, and forbidden strings also match homoglyph spellings",
)


@dataclass(frozen=True)
class ImportResult:
    suites: list[ImportedSuite]
    code: dict[str, str]  # the contents of the generated files that the suites reference, by path
    omissions: list[str]
    differences: list[str]
    manual_steps: list[str]

    @property
    def config(self) -> Json:
        """Return the first suite's config."""
        return self.suites[0].config if self.suites else {}

    @property
    def cases(self) -> list[Json]:
        """Return the first suite's cases."""
        return self.suites[0].cases if self.suites else []

    def format_case_file(self, cases: list[Json]) -> str:
        """Return the YAML for `cases`, with `omissions` as header comments for later readers."""
        comments = []
        for note in self.omissions:
            printable = "".join(character if character.isprintable() else " " for character in note)
            comments.append(f"# Not converted: {printable}\n")
        return "".join(comments) + dump_yaml({"cases": cases})


def convert_config(path: Path) -> ImportResult:
    """Convert the promptfoo config at `path`, without writing files or running its code."""
    root = find_repository_root(path.parent) or path.parent
    directory = "/".join(path.parent.relative_to(root).parts)
    try:
        source = PromptfooSource(FileLoader(WorkingTree(root), directory), path.name)
        suites = convert_suites(source)
    except InvalidValueError as error:
        raise UsageError(str(error)) from None
    except (TypeError, ValueError, AttributeError, LookupError, OverflowError, RecursionError):
        logging.getLogger(__name__).debug("the import failed", exc_info=True)
        raise UsageError(
            f"{path.name} is not a valid promptfoo config: one of its `prompts`, `providers`, "
            "`tests` or assertions has a structure that promptfoo does not document"
        ) from None
    return ImportResult(
        suites=suites,
        code=source.generated.collect_referenced([[suite.config, suite.cases] for suite in suites]),
        omissions=_format_notes(source.omissions),
        differences=[*_format_notes(source.differences), *_GENERAL_DIFFERENCES],
        manual_steps=_format_notes(source.manual_steps),
    )


def _format_notes(notes: Notes) -> list[str]:
    """Return one line per note, with its locations. Lines are redacted because a config may contain API keys."""
    redactor = Redactor()
    lines = []
    for note, locations in notes.items():
        unique_locations = ", ".join(dict.fromkeys(locations))
        lines.append(redactor.redact_text(f"{note} [{unique_locations}]"))
    return lines
