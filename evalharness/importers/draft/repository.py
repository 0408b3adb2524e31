"""The repository's existing files, searched for logged prompts, and the pending files that a draft will write."""

import os
import posixpath
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import NamedTuple

from evalharness.errors import InvalidValueError, UsageError
from evalharness.git.process import GitProcess
from evalharness.git.trees import EntryType, WorkingTree
from evalharness.model import Config, Json
from evalharness.report import files
from evalharness.suite.files import FileLoader, decode_text, parse_documents

MAX_FILE_BYTES = 200_000
MAX_FILES = 20_000
MIN_LITERAL_LENGTH = 20  # a template with less literal text would match almost any prompt
_DATA_SUFFIXES = (".json", ".jsonl", ".yml", ".yaml")
_CODE_SUFFIXES = (".py", ".js", ".mjs", ".ts", ".tsx", ".go", ".rb", ".java", ".kt", ".cs", ".rs", ".php")
_PACKAGE_DIRECTORIES = ("node_modules", "venv", "site-packages", "__pycache__")
PLACEHOLDER = re.compile(r"\{\{\s*([A-Za-z_]\w*)\s*\}\}")

NGRAM_SIZE = 3
MIN_NGRAM_OVERLAP = 0.3  # of the text or the file, whichever is shorter
SUFFICIENT_NGRAMS = 30  # in a long file that holds one section of a long prompt
_NON_SOURCE_FILE = re.compile(r"\.(jsonl|log|csv|tsv)$|(^|/)draft-(system|tools|examples)[^/]*$")
_WORD = re.compile(r"[\u3040-\u9fff]|\w+")
_ESCAPED_WHITESPACE = re.compile(r"\\[nrt]")

Ngrams = frozenset[tuple[str, ...]]


class PromptMatch(NamedTuple):
    path: str  # relative to the repository root
    variables: dict[str, str]  # the values with which the file renders to the text


class RepositoryIndex:
    """Finds the repository files that contain a logged prompt, its few-shot messages or its tools."""

    def __init__(self, tree: WorkingTree, log_path: Path, case_paths: Collection[str]) -> None:
        self._case_paths = case_paths
        self._tree = tree
        self._log_path = log_path.resolve()

    def _iterate_paths(self) -> Iterator[str]:
        """Yield the paths that git does not ignore, because a built copy of a prompt is not the one that is edited."""
        root = self._tree.root
        if (root / ".git").exists():
            git = GitProcess(root, root, os.environ)
            yield from git.try_run("ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0")
            return
        for directory, subdirectories, names in os.walk(root):
            subdirectories[:] = [
                name for name in subdirectories if not name.startswith(".") and name not in _PACKAGE_DIRECTORIES
            ]
            yield from (Path(directory, name).relative_to(root).as_posix() for name in names)

    @cached_property
    def _texts(self) -> dict[str, str]:
        """Return the contents of the small text files by path, likely prompt files first."""
        texts = {}
        for path in sorted(self._iterate_paths(), key=_build_sort_key)[:MAX_FILES]:
            file = self._tree.root / path
            with suppress(OSError, InvalidValueError):
                if file.stat().st_size <= MAX_FILE_BYTES and file.resolve() != self._log_path:
                    texts[path] = decode_text(self._tree.read(path)).strip()
        return texts

    def find_prompt_file(self, text: str, *, allow_exact: bool = True) -> PromptMatch | None:
        """Return the file equal to `text` if `allow_exact`, or otherwise a template that renders to it."""
        text = text.replace("\r\n", "\n").strip()
        if allow_exact:
            for path, content in self._texts.items():
                if content == text:
                    return PromptMatch(path, {})
        for path, segments in self._templates:
            variables = _match_template(segments, text)
            if variables:
                return PromptMatch(path, variables)
        return None

    @cached_property
    def _templates(self) -> list[tuple[str, list[str]]]:
        """Return the files that contain `{{ name }}`, split at each placeholder, longest literal text first."""
        templates = []
        for path, text in self._texts.items():
            segments = PLACEHOLDER.split(text) if "{{" in text else []
            if len(segments) > 1 and _count_literal_characters(segments) >= MIN_LITERAL_LENGTH:
                templates.append((path, segments))
        return sorted(templates, key=lambda template: -_count_literal_characters(template[1]))

    def find_data_file(self, value: Json, keyword: str) -> str | None:
        """Return the YAML or JSON file that equals `value`. Only files that contain `keyword` are parsed."""
        for path, text in self._texts.items():
            if path.lower().endswith(_DATA_SUFFIXES) and keyword in text:
                with suppress(InvalidValueError):
                    if parse_documents(path, text) == [value]:
                        return path
        return None

    def find_source_files(self, ngram_sets: Collection[Ngrams]) -> dict[Ngrams, list[str]]:
        """Return the files that each text may be built from: code, a template in any syntax, or a later version."""
        matches: dict[Ngrams, list[str]] = {ngrams: [] for ngrams in ngram_sets}
        for path, content in self._texts.items() if any(matches) else ():
            if path in self._case_paths or _NON_SOURCE_FILE.search(path):
                continue
            file_ngrams = extract_ngrams(content)
            for ngrams, paths in matches.items():
                shared_count = len(ngrams & file_ngrams)
                smaller_count = min(len(ngrams), len(file_ngrams))
                if shared_count and shared_count >= min(SUFFICIENT_NGRAMS, smaller_count * MIN_NGRAM_OVERLAP):
                    paths.append(path)
        # Tests and documentation quote prompts, so they count only if no other file matches.
        return {
            ngrams: [path for path in paths if not _is_secondary_file(path)] or paths
            for ngrams, paths in matches.items()
        }


def extract_ngrams(text: str) -> Ngrams:
    """Return the word n-grams of `text`, which are independent of quoting, escapes and line wrapping."""
    words = _WORD.findall(_ESCAPED_WHITESPACE.sub(" ", text))
    return frozenset(zip(*(words[offset:] for offset in range(NGRAM_SIZE)), strict=False))


def _is_secondary_file(path: str) -> bool:
    return bool(re.search(r"(^|[/_.-])(tests?|docs?|readme|fixtures?|draft|old|bak|backup)([/_.-]|$)", path.lower()))


def _build_sort_key(path: str) -> tuple[bool, ...]:
    lower = path.lower()
    return _is_secondary_file(path), "prompt" not in lower, lower.endswith((*_CODE_SUFFIXES, *_DATA_SUFFIXES))


def _count_literal_characters(segments: list[str]) -> int:
    return len("".join(segments[::2]).strip())


def _match_template(segments: list[str], text: str) -> dict[str, str] | None:
    """Return the values with which a template renders to `text`. `segments` alternates literals and names."""
    if not text.startswith(segments[0]) or not text.endswith(segments[-1]):
        return None
    variables: dict[str, str] = {}
    start = len(segments[0])
    for index in range(1, len(segments), 2):
        next_literal = segments[index + 1]
        is_last = index + 2 == len(segments)
        end = len(text) - len(next_literal) if is_last else text.find(next_literal, start)
        if end < start or variables.setdefault(segments[index], text[start:end]) != text[start:end]:
            return None
        start = end + len(next_literal)
    return variables


class PendingTree(WorkingTree):
    """The working tree plus the files that a draft will write, so that they can be loaded before they exist."""

    def __init__(self, tree: WorkingTree) -> None:
        super().__init__(tree.root)
        self.texts: dict[str, str] = {}

    def add(self, directory: str, name: str, text: str) -> str:
        """Add a pending file called `name`, with a numeric suffix if that exists, and return its path."""
        stem, suffix = posixpath.splitext(name)
        for number in count(1):
            path = posixpath.join(directory, name if number == 1 else f"{stem}-{number}{suffix}")
            if path not in self.texts and not os.path.lexists(self.root / path):
                break
        try:
            path = self.resolve(path)
        except InvalidValueError as error:
            raise UsageError(f"cannot write {path}: {error}") from None
        if path in self.texts:
            return self.add(posixpath.dirname(path), name, text)
        self.texts[path] = text
        return path

    def _get_raw_entry_type(self, path: str) -> EntryType | None:
        return EntryType.FILE if path in self.texts else super()._get_raw_entry_type(path)

    def _read_bytes(self, path: str) -> bytes:
        return self.texts[path].encode() if path in self.texts else super()._read_bytes(path)

    def require_writable(self) -> None:
        """Raise UsageError if a pending file cannot be written, before any model call is paid for."""
        for path in self.texts:
            directory = next(parent for parent in (self.root / path).parents if parent.exists())
            if not directory.is_dir() or not os.access(directory, os.W_OK):
                raise UsageError(f"cannot write {path}: {directory.name} is not a writable directory")

    def write(self, path: str) -> None:
        files.write(self.root / path, [self.texts[path]], "x")


def find_cases_directory(tree: WorkingTree, config: Config) -> str:
    """Return the first directory in `config.cases`, or otherwise `evals` next to the config."""
    for pattern in config.cases:
        directory, star, _ = pattern.partition("*")
        if star:
            directory = posixpath.dirname(directory)
        elif posixpath.splitext(pattern.rstrip("/"))[1]:
            continue
        locations = FileLoader(tree, config.directory).list_locations(directory)
        existing = [location for location in locations if tree.get_entry_type(location) is EntryType.DIRECTORY]
        return (existing or locations)[0]
    return posixpath.join(config.directory, "evals")
