"""The promptfoo config, the files that it references, and the notes collected during conversion."""

import posixpath
from dataclasses import dataclass
from typing import NamedTuple

from evalharness.errors import InvalidValueError
from evalharness.importers.promptfoo import nunjucks
from evalharness.importers.promptfoo.generated import GeneratedFiles
from evalharness.model import Json
from evalharness.suite.files import FileLoader

FILE_SCHEME = "file://"
JAVASCRIPT_SUFFIXES = (".js", ".cjs", ".mjs", ".ts", ".cts", ".mts")
CODE_SUFFIXES = (*JAVASCRIPT_SUFFIXES, ".py", ".rb", ".sh")
DATA_SUFFIXES = (".json", ".jsonl", ".yaml", ".yml")
_CONFIG_MARKER_KEYS = {"prompts", "providers", "targets", "tests", "scenarios", "defaultTest"}

Notes = dict[str, list[str]]  # the locations that each message applies to


def to_list(value: Json) -> list[Json]:
    """Normalize a `value` that promptfoo accepts as a single item, a list or null to a list."""
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def is_file_reference(value: Json) -> bool:
    return isinstance(value, str) and value.startswith(FILE_SCHEME)


def is_code_reference(value: Json) -> bool:
    """Return whether `value` references a source file, with or without a function name."""
    return is_file_reference(value) and value.removeprefix(FILE_SCHEME).partition(":")[0].endswith(CODE_SUFFIXES)


class ScriptReference(NamedTuple):
    path: str  # relative to the config's directory
    function: str | None

    @property
    def is_python(self) -> bool:
        return self.path.endswith(".py")


class PromptfooSource:
    def __init__(self, files: FileLoader, name: str) -> None:
        self.files = files
        self.config: Json = files.read_data(name)
        if not isinstance(self.config, dict) or not self.config.keys() & _CONFIG_MARKER_KEYS:
            raise InvalidValueError(
                f"{name} is not a promptfoo config, which has `prompts`, `providers` and `tests`. "
                f"To test with the rows of a data file, name it in a case: `rows: {name}`"
            )
        self.omissions: Notes = {}
        self.differences: Notes = {}
        self.manual_steps: Notes = {}
        self.generated = GeneratedFiles()

    def report_omission(self, location: str, message: str) -> None:
        self.omissions.setdefault(message, []).append(location)

    def report_difference(self, location: str, message: str) -> None:
        self.differences.setdefault(message, []).append(location)

    def report_manual_step(self, location: str, message: str) -> None:
        self.manual_steps.setdefault(message, []).append(location)

    def resolve_script(self, reference: str) -> ScriptReference:
        """Return the Python or JavaScript file that `reference` names, without running it."""
        name, _, function = reference.removeprefix(FILE_SCHEME).partition(":")
        if not name.endswith((".py", *JAVASCRIPT_SUFFIXES)):
            raise InvalidValueError(f"`{reference}` is not Python or JavaScript")
        if name.startswith("/") or not self.files.tree.get_entry_type(posixpath.join(self.files.directory, name)):
            raise InvalidValueError(f"`{reference}` matches no file in the repository")
        return ScriptReference(posixpath.normpath(name), function or None)

    def resolve_paths(self, reference: str) -> list[str]:
        """Return the paths that `reference` matches, relative to the config."""
        pattern = reference.removeprefix(FILE_SCHEME)
        directory = self.files.directory
        if "://" in pattern:
            raise InvalidValueError(f"`{reference}` is not a local file")
        if pattern.partition(":")[0].endswith(CODE_SUFFIXES):
            raise InvalidValueError(f"`{reference}` is code, which the import does not run")
        paths = self.files.tree.find_files(posixpath.join(directory, pattern))
        if not paths:
            raise InvalidValueError(f"`{reference}` matches no file")
        return [posixpath.relpath(path, directory or ".") for path in paths]

    def load(self, value: Json) -> Json:
        """Return the content of the file if `value` is a `file://` reference, and otherwise `value`."""
        if not is_file_reference(value):
            return value
        path, *others = self.resolve_paths(value)
        if others:
            raise InvalidValueError(f"`{value}` matches several files")
        return self.files.read_data(path) if path.endswith(DATA_SUFFIXES) else self.files.read_text(path).strip()


@dataclass(frozen=True)
class AssertionScope:
    """The test-level context needed to convert an assertion."""

    source: PromptfooSource
    location: str
    variables: Json
    options: Json
    transforms: tuple[str, ...]  # the provider's, then the test's
    parses_json: bool  # promptfoo would pass the parsed output to code, not the string
    has_judge: bool

    def list_transforms(self, assertion: Json) -> tuple[str, ...]:
        transform = assertion.get("transform")
        return (*self.transforms, transform) if transform else self.transforms

    def resolve_value(self, value: Json) -> Json:
        """Return an assertion's `value` as promptfoo resolves it: load its file or render its template."""
        if isinstance(value, list):
            return [self.resolve_value(item) for item in value]
        if is_file_reference(value):
            return self.source.load(value)
        return nunjucks.render(value, self.variables) if isinstance(value, str) else value
