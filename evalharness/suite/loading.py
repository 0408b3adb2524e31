"""Finds and loads the case files of a suite."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from evalharness.errors import FileProblem, InvalidFilesError, InvalidValueError
from evalharness.git.trees import EntryType, Tree, WorkingTree
from evalharness.locations import CONFIG_NAMES
from evalharness.model import Case, Config
from evalharness.suite.cases import CaseFile
from evalharness.suite.detection import detect_unloaded_cases, is_text_table
from evalharness.suite.files import DATA_SUFFIXES, DocumentCache, FileLoader
from evalharness.suite.judge_examples import JudgeExample, load_examples
from evalharness.suite.source import CaseSource

log = logging.getLogger(__name__)


@dataclass
class Suite:
    config: Config
    cases: dict[str, Case] = field(default_factory=dict)
    problems: list[FileProblem] = field(default_factory=list)  # in files that exist
    unmatched_patterns: list[FileProblem] = field(default_factory=list)  # patterns that match no file
    examples: list[JudgeExample] = field(default_factory=list)  # for the judge
    files: set[str] = field(default_factory=set)  # the real paths of the files that the cases and config reference
    sources: dict[str, CaseSource] = field(default_factory=dict)  # by case id
    documents: DocumentCache = field(default_factory=dict)

    def add(self, case: Case) -> None:
        first = self.cases.setdefault(case.id, case)
        if first is not case:
            cause = f"the id `{case.id}` is already used at {first.file}:{first.line}"
            self.problems.append(FileProblem(case.file, case.line, cause))


# Matched paths, keyed by tree and real path so that no file loads twice.
_MatchedFiles = dict[tuple[Tree, str], str]


def load_suite(
    tree: Tree, config: Config, explicit_paths: Sequence[Path] = (), documents: DocumentCache | None = None
) -> Suite:
    """Load the cases at the absolute `explicit_paths`, or by default those that `config.cases` matches."""
    suite = Suite(config, documents=dict(documents or {}))
    files = FileLoader(tree, config.directory, suite.documents)
    suite.files = files.referenced_paths
    try:
        suite.examples = load_examples(files, config)
    except InvalidFilesError as error:
        suite.problems += error.problems
    matched_files = (
        _find_explicit_files(suite, tree, explicit_paths) if explicit_paths else _find_configured_files(suite, files)
    )
    row_id_counts: Counter[str] = Counter()
    case_files = {}
    other_files = {}
    for (source_tree, real_path), path in matched_files.items():
        if real_path == config.path or real_path.rpartition("/")[2] in CONFIG_NAMES:
            continue
        if _is_case_file(source_tree, path):
            case_files[source_tree, real_path] = CaseFile(path, files, config.refusal_pattern, row_id_counts).read(
                source_tree
            )
        else:
            other_files[source_tree, real_path] = path

    for (_, real_path), case_file in case_files.items():
        # A schema or a table of rows may be in the same directory as the cases that reference it.
        if case_file.cases or real_path not in files.referenced_paths:
            log.debug("%s contains %d cases", case_file.path, len(case_file.cases))
            suite.problems += case_file.problems
            suite.sources |= case_file.sources
            for case in case_file.cases:
                suite.add(case)
    loaded_paths = {case_file.path for case_file in case_files.values()}
    for (source_tree, real_path), path in other_files.items():
        cause = None if real_path in files.referenced_paths else detect_unloaded_cases(source_tree, path, loaded_paths)
        if cause:
            suite.problems.append(FileProblem(path, 1, cause))
    _report_unrendered_prompts(suite, files)
    return suite


def _report_unrendered_prompts(suite: Suite, files: FileLoader) -> None:
    """Report each case without variables whose prompt is a template that other cases render."""
    if not files.rendered_templates:
        return
    for case in suite.cases.values():
        for message in [] if case.variables else case.messages:
            text = message.get("content")
            if isinstance(text, str) and text in files.rendered_templates:
                cause = "other cases fill this case's prompt from `vars`, and it has none"
                suite.problems.append(FileProblem(case.file, case.line, cause))


def _is_case_file(tree: Tree, path: str) -> bool:
    return path.lower().endswith(DATA_SUFFIXES) or is_text_table(tree, path)


def _match_files(tree: Tree, pattern: str) -> _MatchedFiles:
    """Return every file that matches `pattern`, regardless of its suffix."""
    entry_type = tree.get_entry_type(pattern)
    if entry_type is EntryType.FILE and not _is_case_file(tree, pattern):
        raise InvalidValueError(f"`{pattern}` is not a case file; use {', '.join(DATA_SUFFIXES)}")
    paths = tree.find_files(f"{pattern or '.'}/**" if entry_type is EntryType.DIRECTORY else pattern)
    return {(tree, tree.resolve(path)): path for path in paths}


def _may_contain_cases(matched_files: _MatchedFiles) -> bool:
    return any(
        _is_case_file(tree, path) or detect_unloaded_cases(tree, path, ()) for (tree, _), path in matched_files.items()
    )


def _find_configured_files(suite: Suite, files: FileLoader) -> _MatchedFiles:
    matched_files: _MatchedFiles = {}
    for index, pattern in enumerate(suite.config.cases):
        try:
            for location in files.list_locations(pattern):
                matches = _match_files(files.tree, location)
                if _may_contain_cases(matches):
                    matched_files |= matches
                    break
            else:
                cause = f"`{pattern}` matches no case file"
                suite.unmatched_patterns.append(suite.config.build_problem(("cases", index), cause))
        except InvalidValueError as error:
            suite.problems.append(suite.config.build_problem(("cases", index), error))
    return matched_files


def _find_explicit_files(suite: Suite, tree: Tree, explicit_paths: Sequence[Path]) -> _MatchedFiles:
    matched_files: _MatchedFiles = {}
    for path in explicit_paths:
        # Only paths in files are confined to the repository; a command-line path may be anywhere.
        is_inside = path.is_relative_to(tree.root)
        source_tree = tree if is_inside else WorkingTree(Path(path.anchor))
        pattern = path.relative_to(source_tree.root).as_posix()
        try:
            matches = _match_files(source_tree, pattern)
        except InvalidValueError as error:
            suite.problems.append(FileProblem(pattern, 1, str(error)))
            continue
        if not _may_contain_cases(matches):
            suite.unmatched_patterns.append(
                FileProblem(pattern if is_inside else str(path), 1, "this path matches no case file")
            )
        for key, match in matches.items():
            matched_files[key] = match if is_inside else path.anchor + match
    return matched_files
