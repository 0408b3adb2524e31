"""`check`: the working tree against a base commit."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import replace

from evalharness.attribution.annotate import attribute_result
from evalharness.baseline.stores import Store
from evalharness.commands.check_plan import CheckPlan, plan_check
from evalharness.commands.judged_suspects import clear_judged_suspects
from evalharness.commands.measurement import Measurement, open_measurement
from evalharness.commands.previous_run import PreviousRun, add_regression_keys, compute_fingerprint, reuse_result
from evalharness.errors import UsageError
from evalharness.gate.decide import decide_run
from evalharness.gate.references import live_base
from evalharness.ledger.database import open_ledger
from evalharness.model import BASE, HEAD, FailureClass, Outcome
from evalharness.model.diagnostics import Code, Diagnostic
from evalharness.model.evidence import CaseEvidence, Command, Finding, Pairing, ReferenceKind, RunEvidence
from evalharness.model.results import RunResult, Verdict
from evalharness.project import Project
from evalharness.project.suite_changes import list_suite_changes
from evalharness.project.variants import BaseRef
from evalharness.runner.endpoints import DEFAULT_TIMEOUT_SECONDS
from evalharness.targets.applications.function import FunctionTarget
from evalharness.targets.applications.program import ProgramClient


def run_check(
    project: Project, ref: BaseRef, store: Store | None = None, previous: PreviousRun | None = None
) -> RunResult:
    previous = previous or PreviousRun()
    with open_ledger(project.ledger) as db, ExitStack() as cleanup:

        def create_plan(base_ref: BaseRef) -> CheckPlan:
            planned = plan_check(project, base_ref, db, store, previous.regression_keys)
            for sandbox in (*planned.variants.list_sandboxes(), planned.variants.graders_sandbox):
                cleanup.callback(sandbox.close)
            return planned

        check = create_plan(ref)
        if _depends_on_unlisted_file(check):
            check = create_plan(replace(ref, ignores_paths=True))
        variants = check.variants
        fingerprint = compute_fingerprint(project, ref, variants, check.plan)
        # The fingerprint omits the files outside `paths`, and the application may read one that has changed since.
        is_reusable = previous.result and not (variants.unlisted_paths and previous.result.verdict is Verdict.PASS)
        if previous.result and is_reusable and previous.result.fingerprint == fingerprint:
            return reuse_result(previous.result, project, ref)

        # If base's request gets a response, an endpoint that fails head is not simply down.
        probe = next((variants.base.cases[case.id] for case in live_base.list_paired_cases(check.plan)), None)
        with open_measurement(
            project, db, Command.CHECK, [variants.base, variants.head], health_probe=probe
        ) as measurement:
            evidence = replace(_collect_evidence(check, measurement), fingerprint=fingerprint)
            result = decide_run(evidence)
            result = attribute_result(
                result, project, ref, variants, measurement.sampler, measurement.variants, measurement.endpoints
            )
            result = measurement.store_result(result)
    if result.verdict is Verdict.INCONCLUSIVE:
        _reject_broken_target(check, measurement)
    return result


def _depends_on_unlisted_file(check: CheckPlan) -> bool:
    """Start head's program before any case is skipped, and return whether it fails or reads a file outside `paths`.

    It runs one attempt, except that a function under `unchanged: skip` is only imported.
    """
    variants = check.variants
    if not variants.skipped_ids:
        return False
    project = check.project
    prepared = variants.head.cases[min(variants.skipped_ids)]
    target = prepared.target
    timeout = project.options.timeout or project.config.timeout or DEFAULT_TIMEOUT_SECONDS
    with closing(target.connect()) as client:
        assert isinstance(client, ProgramClient)
        has_failed = not client.try_start()
        if not has_failed and not (isinstance(target, FunctionTarget) and project.lane.unchanged == "skip"):
            trace = target.run_attempt(prepared.case, prepared.request, lambda request: client.call(request, timeout))
            has_failed = trace is None or trace.output is None
    return has_failed or bool(variants.list_sandboxes()[0].find_read_paths(variants.unlisted_paths))


def _collect_evidence(check: CheckPlan, measurement: Measurement) -> RunEvidence:
    variants = check.variants
    evidence = live_base.collect_evidence(
        check.plan, measurement.sampler, is_application=variants.head_target.is_application
    )
    evidence = clear_judged_suspects(evidence, measurement)
    if any(sandbox.list_diagnostics() for sandbox in variants.list_sandboxes()):
        evidence = replace(evidence, cases=list(map(_discard_baseline_decrease, evidence.cases)))
    head_counts = {case.id: case.head for case in evidence.cases}
    evidence = replace(
        evidence,
        diagnostics=[
            *evidence.diagnostics,
            *_diagnose_isolation(check, evidence),
            *_find_unmarked_failures(check, evidence),
        ],
        changes=list_suite_changes(check.project, check.ref, variants, head_counts),
        only_base_responded=_has_only_base_responded(measurement),
    )
    return measurement.complete_evidence(add_regression_keys(evidence, variants))


def _discard_baseline_decrease(case: CaseEvidence) -> CaseEvidence:
    """Without isolation, a case that is below its baseline on both variants is no evidence of drift."""
    if case.comparison.reference is not ReferenceKind.BASELINE or case.comparison.finding is not Finding.DECREASE:
        return case
    return replace(case, comparison=case.comparison._replace(finding=Finding.UNRESOLVED, diagnostic=None))


def _diagnose_isolation(check: CheckPlan, evidence: RunEvidence) -> Iterator[Diagnostic]:
    """Find what makes equal results on base and head meaningless."""
    variants = check.variants
    sandboxes = variants.list_sandboxes()
    diagnostics = [diagnostic for sandbox in sandboxes for diagnostic in sandbox.list_diagnostics()]
    yield from {diagnostic.code: diagnostic for diagnostic in reversed(diagnostics)}.values()
    if variants.skipped_ids and (paths := sandboxes[0].find_read_paths(variants.unlisted_paths)):
        yield Code.UNLISTED_FILE_READ(path=paths[0])

    failing_on_base = [case for case in evidence.cases if case.base and case.base.valid and not case.base.passed]
    anything_passes = any(case.head.passed or (case.base and case.base.passed) for case in evidence.cases)
    if variants.head_target.is_application and failing_on_base and not anything_passes and not diagnostics:
        yield Code.BASE_NEVER_PASSES()

    # The suite's ignored files may be built from head's code, and base's cases were loaded from them too.
    ignored_paths = check.ref.tree.ignored_files_read
    for case in evidence.cases if ignored_paths else ():
        is_failing = case.head.valid and not case.head.passed and not case.known_failure and not case.row
        if is_failing and case.comparison.pairing is Pairing.SAME:
            yield Code.IGNORED_SUITE_FILE(case_id=case.id, path=min(ignored_paths))
            return


def _find_unmarked_failures(check: CheckPlan, evidence: RunEvidence) -> Iterator[Diagnostic]:
    variants = check.variants
    for case in evidence.cases:
        if case.comparison.finding is Finding.NO_DECREASE and case.head.valid and not case.head.passed:
            base_case = variants.base_suite.cases.get(variants.base_ids.get(case.id, ""))
            if base_case and base_case.known_failure and not case.known_failure:
                yield Code.KNOWN_FAILURE_REMOVED(case_id=case.id)


def _has_only_base_responded(measurement: Measurement) -> bool:
    """Return whether base gets responses where head got none. It may take one call to find out."""
    on_head = measurement.sampler.list_observations(HEAD)
    if not on_head or any(item.outcome.is_valid or item.failure_class is FailureClass.GRADER for item in on_head):
        return False
    if any(item.outcome.is_valid for item in measurement.sampler.list_observations(BASE)):
        return True
    executor = measurement.executor
    return not executor.abort_reason and measurement.endpoints.run_health_probe(executor.must_stop)


def _reject_broken_target(check: CheckPlan, measurement: Measurement) -> None:
    """Fail the change that introduces a target which can never work, or every later check would only warn."""
    base_suite = check.variants.base_suite
    if base_suite.cases and base_suite.config.lanes[check.project.options.lane].target == check.project.lane.target:
        return
    reasons = []
    for observation in measurement.sampler.list_observations(HEAD):
        assert observation.grade
        is_broken = observation.outcome is Outcome.ERROR and observation.failure_class is FailureClass.INFRASTRUCTURE
        if not is_broken and observation.grade.failure_type != "setup":
            return
        reasons.append(observation.grade.reason)
    if not reasons:
        return
    fix = "Check the target's `model`, `base-url` and `params`."
    if check.variants.head_target.is_application:
        fix = (
            "The application must be able to start here: give the target a `setup` that installs its dependencies, "
            "or install them in the job and use `evalharness action` in a `run:` step."
        )
    raise UsageError(f"the target that this change sets up fails on every case: {reasons[0]}\n{fix}")
