"""The suite as the base commit has it, and how each of head's cases pairs with it."""

import logging
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial

from evalharness.errors import InvalidFilesError, UsageError
from evalharness.git.trees import CommitTree
from evalharness.graders import runs_user_code
from evalharness.model import BASE, Case, Config, hash_json
from evalharness.model.diagnostics import Code, Diagnostic
from evalharness.model.evidence import Pairing
from evalharness.project import Project, sandboxes, selection
from evalharness.project.base_target import resolve_base_target, restrict_judge_keys, restrict_target_keys
from evalharness.project.entry_points import list_entry_point_globs
from evalharness.project.files import read_config, read_suite
from evalharness.project.keys import resolve_judge
from evalharness.project.options import Options
from evalharness.project.secret_sources import collect_secrets
from evalharness.runner.variant import Variant
from evalharness.sandbox.sandbox import Sandbox
from evalharness.sandbox.spec import SandboxSpec
from evalharness.sandbox.versions import compute_committed_version, get_code_version, select_files
from evalharness.suite.loading import Suite
from evalharness.suite.matching import match_cases
from evalharness.suite.new_cases import rebuild_new_cases
from evalharness.targets import PreparedCase, Target
from evalharness.targets.applications.program import ProgramTarget
from evalharness.targets.providers.base import ProviderTarget

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class BaseRef:
    """The base commit, as the command line or the action found it."""

    tree: CommitTree
    head_name: str | None = None
    options: Options | None = None  # if base's workflow gives other inputs than head's
    workflow_error: str | None = None  # why those inputs could not be resolved
    ignores_paths: bool = False  # the application was seen to depend on a changed file that `paths` omits


@dataclass(frozen=True)
class Variants:
    """Base and head, ready to run."""

    base: Variant  # with only the cases that it can run
    head: Variant
    base_target: Target | None
    head_target: Target  # with no key that belongs to another host
    graders_sandbox: Sandbox  # for base's code graders
    base_suite: Suite
    head_suite: Suite
    base_ids: Mapping[str, str]  # by head's id, for the cases that both have
    diagnostics: Sequence[Diagnostic]
    get_code_versions: Callable[[], list[str | None]]  # of all base's and head's code; slow, so a function
    unlisted_paths: Sequence[str] = ()  # the changed files that a program's `paths` omits
    skipped_ids: Collection[str] = ()  # the cases that are unaffected unless the program reads one of those

    def list_sandboxes(self) -> list[Sandbox]:
        """Return the sandboxes of head's and base's programs."""
        return list(dict.fromkeys(filter(None, map(sandboxes.get_sandbox, (self.head_target, self.base_target)))))

    def is_new(self, case_id: str) -> bool:
        """Return whether base's suite lacks the case. Base still runs it if its request or application differs."""
        return case_id not in self.base_ids and not self.base_suite.problems

    def get_pairing(self, case_id: str) -> Pairing:
        """Return how one of head's cases relates to base."""
        if case_id not in self.base.cases:
            return Pairing.NEW if self.is_new(case_id) else Pairing.UNPAIRED
        if case_id in self.skipped_ids:
            return Pairing.SAME
        base = self.base.cases[case_id]
        head = self.head.cases[case_id]
        if base.key != head.key:
            return Pairing.CHANGED
        # A header is no part of the request's hash, and yet a gateway may pick the model by it.
        if base.target.settings.headers != head.target.settings.headers:
            return Pairing.CHANGED
        # The user's own code can change while the request stays the same.
        if head.target.is_application and base.target is not head.target:
            return Pairing.CHANGED
        if runs_user_code(head.case.contract):
            return Pairing.CHANGED
        return Pairing.SAME

    def list_removed_cases(self, options: Options) -> list[Case]:
        """Return base's cases of this lane and shard that head no longer runs."""
        lane_tags = self.head_suite.config.lanes[options.lane].tags
        remaining_ids = set()
        for head_id, base_id in self.base_ids.items():
            if selection.has_any_tag(self.head_suite.cases[head_id], lane_tags):
                remaining_ids.add(base_id)
        base_cases = selection.select_lane_cases(self.base_suite, options)
        return [case for case in base_cases if case.id not in remaining_ids and options.is_in_shard(case)]


def load_variants(project: Project, ref: BaseRef) -> Variants:
    """Read base's suite, match its cases with head's, and make both variants ready to run."""
    base_options = ref.options or project.options
    suite = _load_base_suite(project, ref.tree, base_options)
    # Base's prompts and outputs are reported too.
    project.redactor.add_patterns(suite.config.redact)
    project.redactor.add_keys(collect_secrets(suite.config, base_options.overrides))

    head, judge = _restrict_keys(project, suite)
    diagnostics = _diagnose_base(ref.tree, suite)
    if head is not project.target:
        diagnostics.append(Code.KEY_WITHHELD(host=head.model_id.host, setting="api-key-env"))
    if judge and judge is not project.judge:
        diagnostics.append(Code.KEY_WITHHELD(host=judge.model_id.host, setting="judge.api-key-env"))

    head, unlisted_paths = _isolate_head(project, ref.tree, head)
    if ref.ignores_paths:
        diagnostics.append(Code.UNLISTED_IMPORT())

    may_skip = False
    base = None
    if ref.workflow_error:
        diagnostics.append(Code.WORKFLOW_UNRESOLVED(reason=ref.workflow_error))
    elif suite.cases:
        diagnostics += _find_overridden_settings(project, suite.config)
        overrides = base_options.overrides
        version = _get_base_version(project, ref, suite.config)
        is_same_code = head.settings.paths and version == head.version
        has_same_inputs = overrides == project.options.overrides
        if is_same_code and has_same_inputs and not unlisted_paths:
            base = head  # the change leaves the application alone
        else:
            if is_same_code and head.is_program:
                # `paths` never excuses a failure, so whatever runs is compared with base, under a key of its own.
                head = replace(head, version=hash_json([version, sandboxes.hash_files(project.tree, unlisted_paths)]))
                may_skip = has_same_inputs and not ref.ignores_paths and not _has_changed_manifests(head)
            try:
                base = resolve_base_target(project, head, suite.config, overrides, ref.tree, version)
            except UsageError as error:
                diagnostics.append(Code.BASE_CANNOT_RUN(reason=str(error)))

    base_ids = match_cases(suite.cases, project.suite.cases)
    log.debug("base is %s, with %d cases, of which head has %d", ref.tree.commit, len(suite.cases), len(base_ids))
    if base and base.model == head.model:
        diagnostics += _find_edited_prompt_model(project, suite, base_ids, head.model)
    base_cases = _prepare_base_cases(project, suite, base_ids, base, head) if base else {}
    if (
        judge is None
        and suite.config.judge
        and any(prepared.case.contract.is_judged for prepared in base_cases.values())
    ):
        # The change leaves no case judged, and base's still need their judge.
        judge = resolve_judge(suite.config, base_options.overrides)

    attributable_errors = _list_attributable_errors(base, head)
    graders_sandbox = Sandbox(SandboxSpec(project.tree.root, "", project.graders_variables, ref.tree))
    graders_env = cache(partial(sandboxes.create_graders_env, graders_sandbox))
    head_variant = replace(project.build_head_variant(head), attributable_errors=attributable_errors, judge=judge)

    @cache
    def get_code_versions() -> list[str | None]:
        return [ref.tree.commit, get_code_version(project.tree.root, project.options.overrides.env)]

    return Variants(
        base=Variant(BASE, base_cases, graders_env, attributable_errors),
        head=head_variant,
        base_target=base,
        head_target=head,
        graders_sandbox=graders_sandbox,
        base_suite=suite,
        head_suite=project.suite,
        base_ids=base_ids,
        diagnostics=diagnostics,
        get_code_versions=get_code_versions,
        unlisted_paths=unlisted_paths,
        skipped_ids=_find_skipped_ids(project, base_cases, head_variant.cases) if may_skip else (),
    )


def _isolate_head(project: Project, base: CommitTree, head: Target) -> tuple[Target, list[str]]:
    """Return `head` with a sandbox for a comparison with `base`, and the changed files that its `paths` omits."""
    if not isinstance(head, ProgramTarget) or head.sandbox is None:
        return head, []
    changed_paths = sandboxes.list_changed_paths(base)
    manifests = sandboxes.list_changed_manifests(head.sandbox.spec, changed_paths, base, project.tree)
    spec = replace(head.sandbox.spec, changed_manifests=manifests, is_compared=True)
    globs = [*head.settings.paths, *list_entry_point_globs(head.settings)]
    listed_paths = (
        select_files(globs, project.config.directory, changed_paths) if head.settings.paths else changed_paths
    )
    return replace(head, sandbox=Sandbox(spec)), sorted(changed_paths - listed_paths)


def _has_changed_manifests(target: Target) -> bool:
    sandbox = sandboxes.get_sandbox(target)
    return bool(sandbox and sandbox.spec.changed_manifests)


def _find_skipped_ids(project: Project, base: Mapping[str, PreparedCase], head: Mapping[str, PreparedCase]) -> set[str]:
    """Return the rows, and under `unchanged: skip` the cases, whose input and contract are unchanged."""
    return {
        case_id
        for case_id, prepared in head.items()
        if (prepared.case.dataset or project.lane.unchanged == "skip")
        and case_id in base
        and (base[case_id].request, base[case_id].contract_hash) == (prepared.request, prepared.contract_hash)
        and not runs_user_code(prepared.case.contract)
    }


def _restrict_keys(project: Project, base: Suite) -> tuple[Target, ProviderTarget | None]:
    """Return head's target and judge, without any key that base sends to another host.

    Only the change that introduces the suite may say where a key goes.
    """
    base_has_suite = base.config.exists or base.cases or base.problems
    if not base_has_suite:
        return project.target, project.judge
    head = restrict_target_keys(project, base.config)
    judge = restrict_judge_keys(project, base.config)
    return head, judge


def _diagnose_base(tree: CommitTree, suite: Suite) -> list[Diagnostic]:
    diagnostics = [Code.IGNORED_FILE_SHARED(path=min(tree.ignored_files_read))] if tree.ignored_files_read else []
    if suite.problems:
        diagnostics.append(Code.BASE_INVALID(problem=str(suite.problems[0])))
    elif not suite.cases:
        diagnostics.append(Code.BASE_EMPTY())
    return diagnostics


def _find_overridden_settings(project: Project, base_config: Config) -> Iterator[Diagnostic]:
    """Find the edits to the config that no call tests, because a flag, input or variable overrides them."""
    base = base_config.lanes[project.options.lane].target
    head = project.lane.target
    overrides = project.options.overrides
    if overrides.get_model(head.kind) and base.model != head.model:
        yield Code.SETTING_OVERRIDDEN(key="model")
    if overrides.get_url(head.kind) and base.url != head.url:
        yield Code.SETTING_OVERRIDDEN(key="base-url")


def _find_edited_prompt_model(
    project: Project, base: Suite, base_ids: Mapping[str, str], model: str
) -> list[Diagnostic]:
    """Find an edit to a prompt file's model. No call tests it, because the target's `model` is the one called."""
    for case in project.cases:
        base_model = base.cases[base_ids[case.id]].prompt_model if case.id in base_ids else None
        if base_model and case.prompt_model != base_model:
            return [Code.PROMPT_MODEL_UNTESTED(prompt_model=case.prompt_model, model=model)]
    return []


def _load_base_suite(project: Project, tree: CommitTree, options: Options) -> Suite:
    """Return base's suite, or an empty one that lists the problems. A change may be there to fix them."""
    try:
        return read_suite(tree, read_config(tree, options), options, project.suite.documents)
    except InvalidFilesError as error:
        return Suite(Config(project.config.path), problems=error.problems)


def _prepare_base_cases(
    project: Project, suite: Suite, base_ids: Mapping[str, str], target: Target, head: Target
) -> dict[str, PreparedCase]:
    """Return base's cases, by head's ids. An application is thus told the id that it knows."""
    prepared = {}
    for case in project.cases:
        if case.id in base_ids:
            try:
                prepared[case.id] = project.prepare(target, suite.cases[base_ids[case.id]])
            except InvalidFilesError:
                continue
    if not suite.problems:
        for case in rebuild_new_cases(suite, project.suite, base_ids, project.cases):
            with suppress(InvalidFilesError):
                on_base = project.prepare(target, case)
                if target is not head or on_base.key != project.prepare(head, project.suite.cases[case.id]).key:
                    prepared[case.id] = on_base
    return prepared


def _get_base_version(project: Project, ref: BaseRef, base_config: Config) -> str:
    """Return the version of base's application: its commit, unless it names its `paths`."""
    settings = base_config.lanes[project.options.lane].target
    if settings.paths:
        return compute_committed_version(settings, list_entry_point_globs(settings), base_config, ref.tree)
    return ref.tree.commit


def _list_attributable_errors(base: Target | None, head: Target) -> frozenset[str]:
    """Return the error types that may count against the change.

    Another host or model can be down by itself, but a 403 for a model that the change chose
    is the change's.
    """
    if base is None or head.is_application or base.model_id.host != head.model_id.host:
        return frozenset()
    if base.model != head.model:
        return frozenset({"denied"})
    return frozenset({"timeout", "server", "denied"})
