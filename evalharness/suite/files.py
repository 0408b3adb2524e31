"""Reads and parses the files that a config or a case references."""

import codecs
import posixpath
import re
from collections.abc import Collection
from functools import cached_property
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, TypeAlias

from evalharness.errors import InvalidValueError
from evalharness.git.trees import EntryType, Tree
from evalharness.model import Json
from evalharness.suite.readers.csv_reader import read_csv
from evalharness.suite.readers.json_reader import read_json, read_json_lines
from evalharness.suite.readers.located import InvalidSyntaxError, LocatedList, get_line
from evalharness.suite.readers.yaml_reader import read_yaml
from evalharness.suite.validation import Schema

if TYPE_CHECKING:
    from evalharness.templates.prompts import PromptRenderer

TABLE_SUFFIXES = (".csv", ".tsv")
JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
DATA_SUFFIXES = (".yaml", ".yml", ".json", *JSON_LINES_SUFFIXES, *TABLE_SUFFIXES)
_JSON_ARRAY_START = re.compile(r"\s*\[ *\n")  # plain JSON saved with a JSON Lines suffix

# By path, text and known columns. Base and head share most of their files, so nothing may modify a document.
DocumentCache: TypeAlias = dict[tuple[str, str, frozenset[str]], LocatedList]


def decode_text(content: bytes) -> str:
    """Decode UTF-8, or UTF-16 with a BOM. Line endings become LF, so that a CRLF checkout equals its commit."""
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = content.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise InvalidSyntaxError(content.count(b"\n", 0, error.start) + 1, "not UTF-8; save it as UTF-8") from None
    if "\0" in text:  # UTF-32, or UTF-16 without a BOM
        raise InvalidSyntaxError(text.count("\n", 0, text.index("\0")) + 1, "not UTF-8 text; save it as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def is_table(path: str, text: str) -> bool:
    """Return whether `path` is CSV or TSV. Excel saves "Unicode text" as TSV with a `.txt` suffix."""
    name = path.lower()
    return name.endswith(TABLE_SUFFIXES) or (name.endswith(".txt") and "\t" in text)


def parse_documents(path: str, text: str, columns: Collection[str] = ()) -> LocatedList:
    """Return the documents in `text`, in the format that `path` implies. Only YAML can have several."""
    name = path.lower()
    documents = LocatedList()
    if is_table(path, text):
        documents.put(read_csv(text, columns), 1)
    elif name.endswith(JSON_LINES_SUFFIXES) and not _JSON_ARRAY_START.match(text):
        documents.put(read_json_lines(text), 1)
    elif name.endswith((".json", *JSON_LINES_SUFFIXES)):
        documents.put(read_json(text), 1)
    else:
        return read_yaml(text)
    return documents


def wrap_syntax_error(name: str, error: InvalidSyntaxError) -> InvalidValueError:
    """Return `error` prefixed with `name` and its line, because it is reported at the referencing case."""
    return InvalidValueError(f"{name}:{error.line}: {error}")


class FileLoader:
    """Resolves file names relative to the config, then to the repository root, and caches their contents."""

    def __init__(self, tree: Tree, directory: str, documents: DocumentCache | None = None) -> None:
        self.tree = tree
        self.directory = directory
        self._documents = {} if documents is None else documents
        self.referenced_paths: set[str] = set()  # the real paths of the files that were looked up
        self.rendered_templates: set[str] = set()  # the prompts that at least one case has rendered
        self.prompt_files: dict[str, Json] = {}  # parsed `PromptFile` objects by name
        self._paths: dict[str, str] = {}
        self._texts: dict[str, str] = {}
        self._data: dict[tuple[str, frozenset[str]], Json] = {}
        self._validated: set[tuple[str, Schema]] = set()

    def list_locations(self, name: str) -> list[str]:
        name = name.replace("\\", "/")
        return list(dict.fromkeys([posixpath.join(self.directory, name), name]))

    def find(self, name: str) -> str:
        if name not in self._paths:
            path = next(filter(self.tree.get_entry_type, self.list_locations(name)), name)
            self.referenced_paths.add(self.tree.resolve(path))
            self._paths[name] = path
        return self._paths[name]

    def get_exact_name(self, path: str) -> str:
        """Return a name that resolves to the root-relative `path`, even if a file beside the config shadows it."""
        name = f"/{path}"
        self.referenced_paths.add(self.tree.resolve(path))
        self._paths[name] = path
        return name

    def read_bytes(self, name: str) -> bytes:
        return self.tree.read(self.find(name))

    def read_text(self, name: str) -> str:
        path = self.find(name)
        if path not in self._texts:
            try:
                self._texts[path] = decode_text(self.tree.read(path))
            except InvalidSyntaxError as error:
                raise wrap_syntax_error(name, error) from None
        return self._texts[path]

    def get_documents(self, path: str, text: str, columns: Collection[str]) -> LocatedList:
        key = (path, text, frozenset(columns))
        if key not in self._documents:
            self._documents[key] = parse_documents(path, text, columns)
        return self._documents[key]

    def read_data(self, name: str, columns: Collection[str] = ()) -> Json:
        key = (self.find(name), frozenset(columns))
        if key not in self._data:
            try:
                documents = self.get_documents(name, self.read_text(name), columns)
            except InvalidSyntaxError as error:
                raise wrap_syntax_error(name, error) from None
            if len(documents) != 1:
                raise InvalidValueError(f"`{name}` must contain exactly one document")
            raise_row_errors(name, documents[0])
            self._data[key] = documents[0]
        return self._data[key]

    def read_validated_list(self, name: str, schema: Schema) -> list[Json]:
        """Return the list in the file `name`, validated against `schema`."""
        items: list[Json] = self.read_data(name)
        if (name, schema) not in self._validated:
            for path, cause in schema.find_problems(items):
                raise wrap_syntax_error(name, InvalidSyntaxError(get_line(items, path), cause))
            self._validated.add((name, schema))
        return items

    @cached_property
    def prompts(self) -> "PromptRenderer":
        from evalharness.templates.prompts import PromptRenderer  # Jinja is slow to import

        return PromptRenderer(self._find_include, lambda path: self.read_text(self.get_exact_name(path)))

    def _find_include(self, name: str, parent: str) -> str | None:
        """Resolve the include `name` in every ancestor of `parent`: the application's template root is unknown."""
        directories = [*map(str, PurePosixPath(parent).parents), self.directory, ""]
        if name.startswith("."):
            directories = [posixpath.dirname(parent) if parent else self.directory]
        matches = set()
        for directory in directories:
            path = posixpath.join(directory, name.lstrip("/"))
            if self.tree.get_entry_type(path) is EntryType.FILE:
                matches.add(self.tree.resolve(path))
        others = sorted(matches - {parent})
        if len(others) > 1:
            raise InvalidValueError(f"the include `{name}` could be `{others[0]}` or `{others[1]}`; rename one")
        return others[0] if others else next(iter(matches), None)


def raise_row_errors(name: str, document: Json) -> None:
    for row in document if isinstance(document, list) else []:
        if isinstance(row, InvalidSyntaxError):
            raise wrap_syntax_error(name, row)
