"""Everything in which head differs from base, as numbered edits that are grouped into hunks and files."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from evalharness.attribution.display import build_text_edit
from evalharness.attribution.file_diff import FileDiff
from evalharness.attribution.search import EditIndexes
from evalharness.model.edits import Edit
from evalharness.project import Project
from evalharness.project.sandboxes import list_changed_paths
from evalharness.project.variants import BaseRef, Variants
from evalharness.targets import Target

# The two edits that are not in the diff. The line edits have indexes from 0.
OVERRIDES = -1  # a flag such as `--head-model`, or a workflow's inputs and environment
SERVICE = -2  # the code of a deployed application
_WORKFLOW_DIRECTORIES = (".github/workflows/", ".gitea/workflows/", ".forgejo/workflows/")


class ChangedFile(NamedTuple):
    edits: EditIndexes
    hunks: list[EditIndexes]


class Change:
    """It omits the files that neither the suite nor the program has read, so create it after the gate's attempts."""

    def __init__(self, project: Project, ref: BaseRef, variants: Variants) -> None:
        self._project = project
        self._ref = ref
        self._variants = variants
        self._changed_paths = list_changed_paths(ref.tree)
        self.suite_paths: set[str] = set()
        for suite in (variants.base_suite, variants.head_suite):
            self.suite_paths |= {suite.config.path, *suite.files, *(case.file for case in suite.cases.values())}
        self.program_paths: set[str] = set()
        is_same_target = variants.base_target is variants.head_target
        for sandbox in () if is_same_target else variants.list_sandboxes():
            self.program_paths.update(sandbox.find_read_paths(self._changed_paths), sandbox.spec.changed_manifests)

        self.files: list[ChangedFile] = []
        self.irreversible_paths: list[str] = []  # the program reads them, and they differ in more than content
        self._sources: list[tuple[FileDiff, int]] = []  # by edit index: the file, and the index within that file
        for path in sorted(self._changed_paths & (self.suite_paths | self.program_paths)):
            if diff := FileDiff.read(path, ref.tree, project.tree):
                self._add_file(diff)
            elif path in self.program_paths:
                self.irreversible_paths.append(path)
        if ref.options and ref.options.overrides != project.options.overrides:
            self.files.append(ChangedFile(frozenset([OVERRIDES]), [frozenset([OVERRIDES])]))
        if variants.head_target.is_application and not variants.head_target.is_program and not is_same_target:
            self.files.append(ChangedFile(frozenset([SERVICE]), [frozenset([SERVICE])]))

    def _add_file(self, diff: FileDiff) -> None:
        offset = len(self._sources)
        self._sources += [(diff, index) for hunk in diff.hunks for index in hunk]
        hunks = [frozenset(offset + index for index in hunk) for hunk in diff.hunks]
        self.files.append(ChangedFile(frozenset().union(*hunks), hunks))

    def _group_by_file(self, edits: EditIndexes) -> dict[FileDiff, list[int]]:
        indexes_by_file = defaultdict(list)
        for diff, index in (self._sources[edit] for edit in edits if edit >= 0):
            indexes_by_file[diff].append(index)
        return indexes_by_file

    def revert_edits(self, edits: EditIndexes) -> dict[str, bytes | None]:
        """Return the content of each file that has one of `edits`, with those reverted."""
        return {diff.path: diff.revert_edits(indexes) for diff, indexes in self._group_by_file(edits).items()}

    def restore_deleted_files(self) -> dict[str, bytes | None]:
        return {diff.path: diff.revert_edits([0]) for diff, _ in self._sources if diff.is_deleted}

    def build_display_edit(self, edits: EditIndexes) -> Edit:
        """Return the redacted form of `edits`, which are all in one of `files`."""
        if SERVICE in edits:
            return Edit("the service", note="its code cannot be reverted in parts")
        if OVERRIDES in edits:
            return self._describe_overrides()
        ((diff, indexes),) = self._group_by_file(edits).items()
        return diff.build_display_edit(indexes, self._project.redactor)

    def _describe_overrides(self) -> Edit:
        base, head = self._variants.base_target, self._variants.head_target
        redact = self._project.redactor.redact_text
        edit = Edit("inputs and environment", note="they differ between base's workflow and head's")
        if base and base.endpoint_url != head.endpoint_url:
            edit = build_text_edit("provider", redact(format_provider(base)), redact(format_provider(head)))
        elif base and base.model != head.model:
            edit = build_text_edit("model", redact(base.model), redact(head.model))
        # With one edited line in all workflows, that line set the override.
        paths = [path for path in self._changed_paths if path.startswith(_WORKFLOW_DIRECTORIES)]
        workflow = FileDiff.read(paths[0], self._ref.tree, self._project.tree) if len(paths) == 1 else None
        if workflow and workflow.hunks == [[0]]:
            line = workflow.build_display_edit([0], self._project.redactor).line
            return replace(edit, file=workflow.path, line=line)
        return edit


def iter_display_edits(path: str, project: Project, ref: BaseRef) -> Iterator[Edit]:
    """Yield each hunk and each line edit of the file at `path`."""
    if diff := FileDiff.read(path, ref.tree, project.tree):
        for hunk in diff.hunks:
            for indexes in [hunk, *([index] for index in hunk)] if len(hunk) > 1 else [hunk]:
                yield diff.build_display_edit(indexes, project.redactor)


def format_provider(target: Target) -> str:
    """Return the model, URL and kind of `target`. The URL's query is omitted, as it may contain a key."""
    return f"{target.model} at {target.endpoint_url.partition('?')[0]} ({target.settings.kind})"
