"""Loading head's cases and target with some edits reverted. Nothing here runs a program or makes a call."""

import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from evalharness.attribution.change import OVERRIDES, SERVICE, Change
from evalharness.attribution.overlay import OverlayTree
from evalharness.attribution.search import MAX_EDITS, EditIndexes
from evalharness.errors import InvalidFilesError, UsageError
from evalharness.model import Case, Config
from evalharness.project import Project, keys
from evalharness.project.files import read_config, read_suite
from evalharness.project.keys import Overrides
from evalharness.project.sandboxes import build_sandbox_spec, get_sandbox
from evalharness.project.variants import BaseRef, Variants
from evalharness.sandbox.spec import SandboxSpec
from evalharness.suite.matching import match_cases
from evalharness.suite.new_cases import rebuild_new_cases
from evalharness.targets import PreparedCase, Target
from evalharness.targets.applications.program import ProgramTarget

MAX_FILTER_SECONDS = 60.0  # after that, an edit counts as relevant without loading the suite


class Revert(NamedTuple):
    """Head with some edits reverted."""

    target: Target
    cases: Mapping[str, PreparedCase]  # by head's id, with head's contract; a case that does not load is omitted
    spec: SandboxSpec | None  # if `target` is a program that needs a sandbox of its own
    program_files: Mapping[str, bytes | None]  # the files to replace in that sandbox


class Reverter:
    def __init__(self, project: Project, ref: BaseRef, variants: Variants, case_ids: Collection[str]) -> None:
        self.change = Change(project, ref, variants)
        self._project = project
        self._base_overrides = (ref.options or project.options).overrides
        self._variants = variants
        self._head_cases = {case_id: variants.head.cases[case_id].case for case_id in case_ids}
        self._reverts: dict[EditIndexes, Revert | None] = {}
        self._targets = list(filter(None, (variants.head_target, variants.base_target)))
        self._filter_seconds = 0.0

    def list_levels(self, case_ids: Sequence[str]) -> list[list[EditIndexes]]:
        """Return the files, the hunks and the line edits that can affect one of `case_ids`."""

        def select_relevant(groups: Sequence[EditIndexes]) -> list[EditIndexes]:
            if len(groups) > MAX_EDITS:
                return list(groups)
            return [edits for edits in groups if self.may_affect_cases(edits, case_ids)]

        files = select_relevant([file.edits for file in self.change.files])
        hunks = select_relevant([hunk for file in self.change.files if file.edits in files for hunk in file.hunks])
        return [files, hunks, select_relevant([frozenset([edit]) for hunk in hunks for edit in sorted(hunk)])]

    def may_affect_cases(self, edits: EditIndexes, case_ids: Sequence[str]) -> bool:
        """Return False if `edits` can be reverted without changing the program or any request of `case_ids`."""
        if edits not in self._reverts and self._filter_seconds > MAX_FILTER_SECONDS:
            return True
        start_time = time.monotonic()
        revert = self.load_revert(edits)
        self._filter_seconds += time.monotonic() - start_time
        if revert is None or revert.spec:
            return True
        head_cases = self._variants.head.cases
        return not all(_is_same_call(revert.cases.get(case_id), head_cases[case_id]) for case_id in case_ids)

    def restores_base(self, edits: EditIndexes, case_ids: Sequence[str]) -> bool:
        """Return whether reverting `edits` gives base's requests. They must include every edit to a program."""
        revert = self.load_revert(edits)
        if revert is None or self.change.irreversible_paths:
            return False
        for case_id in case_ids:
            prepared, base = revert.cases.get(case_id), self._variants.base.cases[case_id]
            if not prepared or (prepared.request, prepared.target.url) != (base.request, base.target.url):
                return False
        return True

    def load_revert(self, edits: EditIndexes) -> Revert | None:
        """Return head with `edits` reverted, or None if its config or suite is invalid."""
        if edits not in self._reverts:
            self._reverts[edits] = None
            with suppress(InvalidFilesError, UsageError):
                self._reverts[edits] = self._build_revert(edits)
        return self._reverts[edits]

    def _build_revert(self, edits: EditIndexes) -> Revert:
        files = self.change.revert_edits(edits)
        config, cases = self._project.config, self._head_cases
        if not self.change.suite_paths.isdisjoint(files):
            try:
                config, cases = self._load_cases(files)
            except InvalidFilesError:  # a reverted line may refer to a file that the change deleted
                config, cases = self._load_cases(self.change.restore_deleted_files() | files)

        overrides = self._base_overrides if OVERRIDES in edits else self._project.options.overrides
        program_files = {path: content for path, content in files.items() if path in self.change.program_paths}
        head = self._variants.head_target
        target = head
        if SERVICE in edits:
            target = self._variants.base_target or head
        elif OVERRIDES in edits or config.lanes[self._project.options.lane].target != head.settings:
            target = self._resolve_target(config, overrides)
        spec = None
        if isinstance(target, ProgramTarget) and (program_files or target is not head):
            spec = self._build_spec(target, config, overrides)
        prepared = {}
        for case_id, case in cases.items():
            with suppress(InvalidFilesError):
                contract = self._head_cases[case_id].contract
                prepared[case_id] = self._project.prepare(target, case._replace(contract=contract))
        return Revert(target, prepared, spec, program_files)

    def _load_cases(self, files: Mapping[str, bytes | None]) -> tuple[Config, dict[str, Case]]:
        project = self._project
        tree = OverlayTree(project.tree, files)
        suite = read_suite(tree, read_config(tree, project.options), project.options, project.suite.documents)
        if suite.problems:
            raise InvalidFilesError(suite.problems)
        ids = match_cases(suite.cases, project.suite.cases)
        cases = {case_id: suite.cases[ids[case_id]] for case_id in self._head_cases if case_id in ids}
        # The revert may remove a case that the change adds.
        new_cases = rebuild_new_cases(suite, project.suite, ids, self._head_cases.values())
        return suite.config, cases | {case.id: case for case in new_cases}

    def _resolve_target(self, config: Config, overrides: Overrides) -> Target:
        """Return the target of `config`. Its host gets only the secrets that base or head has sent to it."""
        lane = self._project.options.lane
        head = self._variants.head_target
        target = keys.resolve_target(config, lane, overrides)
        if not target.is_program:
            measured = [other for other in (head, self._variants.base_target) if other and not other.is_program]
            owners = [other for other in measured if keys.get_origin(other.url) == keys.get_origin(target.url)]
            if not owners:
                raise UsageError("neither base nor head calls the host of the reverted config")
            sent_headers = [header for owner in owners for header in owner.headers.items()]
            headers = {name: value for name, value in target.headers.items() if (name, value) in sent_headers}
            key = target.key if any(target.key == owner.key for owner in owners) else owners[0].key
            target = replace(target, key=key, headers=headers if len(owners) > 1 else owners[0].headers)
        target = replace(target, version=head.version if target.is_application else None)
        if target.is_program:
            return target
        for known in self._targets:  # each has a connection pool
            if type(known) is type(target) and known.is_equivalent(target):
                return known
        self._targets.append(target)
        return target

    def _build_spec(self, target: ProgramTarget, config: Config, overrides: Overrides) -> SandboxSpec:
        """Head's `setup` and `shared` apply by default, as they do to base."""
        head = self._variants.head_target
        if target is head and target.sandbox:
            return target.sandbox.spec
        setup = target.settings.setup or head.settings.setup
        spec = build_sandbox_spec(target, self._project.tree.root, config, overrides.env, setup)
        if head_sandbox := get_sandbox(head):
            shared = list(dict.fromkeys([*spec.shared, *head_sandbox.spec.shared]))
            spec = replace(spec, shared=shared, changed_manifests=head_sandbox.spec.changed_manifests)
        return replace(spec, is_compared=True)


def _is_same_call(reverted: PreparedCase | None, head: PreparedCase) -> bool:
    def describe_call(prepared: PreparedCase) -> tuple[object, ...]:
        case = prepared.case
        return prepared.request_hash, prepared.target.headers, case.tool_results, case.tool_results and case.max_steps

    return reverted is not None and describe_call(reverted) == describe_call(head)
