"""`nightly` and `accept`: the suite against its stored baselines, and new baselines."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import TypeVar

from evalharness.baseline.judge_drift import JudgeDriftTest
from evalharness.baseline.matching import hash_input, match_entries, match_ids
from evalharness.baseline.state_machine import CaseRun, Transition, update_baseline, update_suite_decrease
from evalharness.baseline.stores import LaneStore, LedgerStore, Store
from evalharness.commands.measurement import Measurement, open_measurement
from evalharness.commands.planning import build_plan, require_screening_calls
from evalharness.errors import UsageError
from evalharness.gate.decide import decide_run
from evalharness.gate.plan import CasePlan, RunPlan
from evalharness.gate.policy import BASELINE
from evalharness.gate.references.stored_baseline import StoredBaseline
from evalharness.ledger.database import open_ledger
from evalharness.model import HEAD, Observation, Phase, count_passes
from evalharness.model.baselines import SERVED_MODEL_SEPARATOR, Baseline, BaselineState, JudgeBaseline, ReportedDrift
from evalharness.model.contracts import JUDGE_ERROR, JUDGE_FAILURE
from evalharness.model.diagnostics import Code, Diagnostic
from evalharness.model.evidence import CaseEvidence, Command, DatasetEvidence, Pairing, RunEvidence, SuiteEvidence
from evalharness.model.results import RunResult, Status
from evalharness.project import Project, selection
from evalharness.project.sandboxes import get_sandbox, hash_files
from evalharness.runner.judge import hash_judge
from evalharness.runner.redaction import redact_reason
from evalharness.serialization.baselines import serialize_nightly_run
from evalharness.serialization.hashes import hash_application_version

MAX_NAMED_MODELS = 5
UnitT = TypeVar("UnitT", CaseEvidence, DatasetEvidence, SuiteEvidence)


def run_nightly(project: Project, store: Store | None, commit: str | None, reported: ReportedDrift) -> RunResult:
    """Compare with the baselines in `store`, or else in the ledger, and update them."""
    require_screening_calls(project, project.repeats, row_calls=1)
    return _run_lane(project, Command.NIGHTLY, store, commit, reported, {})


def accept_baselines(
    project: Project, store: Store | None, commit: str | None, actor: str, reason: str, reported: ReportedDrift
) -> RunResult:
    """Create new baselines for the selected cases, and record who accepted them and why."""
    if not reason.strip():
        raise UsageError("say why the new baseline is right, in `reason`")
    if store and not store.is_writable:
        raise UsageError("only the default branch may change baselines; accept from there")
    require_screening_calls(project, BASELINE.case_attempts, BASELINE.row_attempts)
    acceptance = {"by": actor, "reason": project.redactor.redact_text(reason.strip())}
    return _run_lane(project, Command.ACCEPT, store, commit, reported, acceptance)


def _run_lane(
    project: Project,
    command: Command,
    store: Store | None,
    commit: str | None,
    reported: ReportedDrift,
    acceptance: Mapping[str, str],
) -> RunResult:
    project = replace(project, options=replace(project.options, shard_by_dataset=True))
    head = project.build_head_variant()
    reproduce_command = project.format_command("run", "--repeats", str(BASELINE.case_attempts))
    header = RunEvidence(
        command, project.target.model_id, head_name=commit, date=project.today, reproduce_command=reproduce_command
    )
    with open_ledger(project.ledger) as db:
        lane = LaneStore(store or LedgerStore(db), project.name, project.options.lane)
        with open_measurement(project, db, command, [head]) as measurement:
            return measurement.store_result(NightlyRun(measurement, lane, reported, acceptance).run(header))


class NightlyRun:
    def __init__(
        self, measurement: Measurement, lane: LaneStore, reported: ReportedDrift, acceptance: Mapping[str, str]
    ) -> None:
        """`acceptance` is empty, unless the command is `accept`."""
        self._measurement = measurement
        self._project = measurement.project
        self._cases = measurement.variants[HEAD].cases
        self._lane = lane
        self._reported = reported
        self._acceptance = acceptance
        self._entries = match_entries(lane.state, self._cases, self._project.suite.cases)

    def run(self, header: RunEvidence) -> RunResult:
        state, judge_diagnostics = self._test_judge(header.date)
        plan = self._build_plan(replace(header, diagnostics=judge_diagnostics))
        reference = StoredBaseline(plan, self._measurement.sampler, is_writable=self._lane.is_writable)
        evidence = reference.collect_new_baselines() if self._acceptance else reference.collect_evidence()
        evidence = replace(evidence, diagnostics=[*evidence.diagnostics, *self._diagnose_models()])
        request_hashes = self._compute_request_hashes()
        evidence = self._measurement.complete_evidence(self._clear_unedited_cases(evidence, request_hashes))
        result = decide_run(evidence)

        case_runs = self._list_case_runs(plan, reference.new_baseline_ids, request_hashes)
        state, transitions = update_baseline(state, result, case_runs)
        state = self._update_suite(state, result, reference.new_baseline_ids)
        save_errors = list(self._save(state, result))
        if save_errors:
            state, transitions = self._lane.state, {}
        # The evidence gains these only now. They change no status, but a failed save is not a pass.
        if diagnostics := [*self._diagnose_judge_examples(result), *save_errors]:
            result = decide_run(replace(evidence, diagnostics=[*evidence.diagnostics, *diagnostics]))
        drift_ended = transitions | self._find_removed_drift()
        return replace(result, drift_ended=drift_ended, has_open_drift=self._has_open_drift(state, drift_ended))

    def _build_plan(self, header: RunEvidence) -> RunPlan:
        def add_baseline(case: CasePlan) -> CasePlan:
            entry = self._entries.get(case.id)
            if entry is None:
                return replace(case, pairing=Pairing.NEW, lost_drift_since=self._reported.cases.get(case.id))
            pairing = Pairing.SAME if entry.request_hash == self._cases[case.id].request_hash else Pairing.CHANGED
            return replace(case, pairing=pairing, baseline_entry=entry, quarantine=entry.quarantine)

        plan = build_plan(self._project, header, self._project.repeats, add_baseline)
        datasets = [
            replace(dataset, has_lost_drift=not any(row.baseline_entry for row in dataset.rows))
            if dataset.name in self._reported.datasets
            else dataset
            for dataset in plan.datasets
        ]
        state = self._lane.state
        since = state.suite_decreases.get(plan.header.shard or "all") if state.entries else self._reported.suite_since
        return replace(plan, datasets=datasets, suite_drift_since=since)

    def _compute_request_hashes(self) -> dict[str, str]:
        """Return the request hashes to store. The version of a program with no `paths` is that of the files it read."""
        project = self._project
        sandbox = get_sandbox(project.target)
        if sandbox is None or project.target.settings.paths or project.target.version is None:
            return {case_id: prepared.request_hash for case_id, prepared in self._cases.items()}
        file_hashes = {"": hash_files(project.tree, sandbox.list_source_dependencies())}
        target = replace(project.target, version=hash_application_version(project.target.settings, file_hashes, set()))
        return {case_id: target.prepare(prepared.case).request_hash for case_id, prepared in self._cases.items()}

    def _clear_unedited_cases(self, evidence: RunEvidence, request_hashes: Mapping[str, str]) -> RunEvidence:
        """Attribute no decrease to a commit that changed nothing that the program reads, which only sampling shows."""
        edited_ids = {
            case_id
            for case_id, entry in self._entries.items()
            if entry.request_hash not in (request_hashes[case_id], self._cases[case_id].request_hash)
        }
        edited_datasets = {self._cases[case_id].case.dataset for case_id in edited_ids}

        def clear_edit(unit: UnitT, is_edited: bool) -> UnitT:
            if is_edited:
                return unit
            pairing = Pairing.SAME if unit.comparison.pairing is Pairing.CHANGED else unit.comparison.pairing
            return replace(unit, comparison=unit.comparison._replace(pairing=pairing, is_attributable=False))

        if all(request_hashes[case_id] == prepared.request_hash for case_id, prepared in self._cases.items()):
            return evidence
        return replace(
            evidence,
            cases=[clear_edit(case, case.id in edited_ids) for case in evidence.cases],
            datasets=[clear_edit(dataset, dataset.name in edited_datasets) for dataset in evidence.datasets],
            suite=clear_edit(evidence.suite, None in edited_datasets),
        )

    def _test_judge(self, today: str) -> tuple[BaselineState, list[Diagnostic]]:
        """Test the judge before it grades anything. If it has drifted, or cannot be tested, no verdict of it counts."""
        state = self._lane.state
        project = self._project
        judge = self._measurement.judge
        if judge is None or project.config.judge is None:
            return state, []
        empty = JudgeBaseline(hash_judge(project.config.judge))
        baseline = state.judge or empty
        diagnostics = []
        if baseline.judge_hash != empty.judge_hash:
            diagnostics.append(Code.JUDGE_CHANGED())
            baseline = empty

        test = JudgeDriftTest(judge, project.suite.examples, baseline, self._measurement.executor.must_stop)
        test.run(today)
        if test.is_incomplete:
            judge.disabled_reason = "it could not be tested"
            diagnostics.append(
                Code.JUDGE_UNTESTED(reason=redact_reason(JUDGE_ERROR, test.last_error, project.redactor))
            )
        elif test.baseline.drift_since and not self._acceptance:
            judge.disabled_reason = "it has drifted"
            diagnostics.append(Code.JUDGE_DRIFTED(since=test.baseline.drift_since))
        elif self._lane.is_writable:
            if test.baseline.drift_since:
                test.baseline = empty
                state = self._invalidate_judged_entries(state)
            test.add_new_examples()
        return replace(state, judge=test.baseline), diagnostics + test.diagnostics

    def _invalidate_judged_entries(self, state: BaselineState) -> BaselineState:
        """Give the judged cases outside this run an empty contract hash, so that they get new baselines."""
        entries = dict(state.entries)
        for case_id, case in self._project.suite.cases.items():
            if case.contract.is_judged and case_id in entries and case_id not in self._cases:
                entries[case_id] = replace(entries[case_id], contract_hash="")
        return replace(state, entries=entries)

    def _list_case_runs(
        self, plan: RunPlan, new_baseline_ids: set[str], request_hashes: Mapping[str, str]
    ) -> dict[str, CaseRun]:
        sampler = self._measurement.sampler
        timestamp = self._project.options.runtime.get_timestamp()
        lost_ids = {case.id for case in plan.cases if case.lost_drift_since}
        lost_ids.update(row.id for dataset in plan.datasets if dataset.has_lost_drift for row in dataset.rows)
        runs = {}
        for case_id, prepared in self._cases.items():
            baseline = None
            if case_id in new_baseline_ids:
                served_models = SERVED_MODEL_SEPARATOR.join(_list_served_models(sampler.get_observations(case_id)))
                counts = sampler.get_counts(case_id, phase=Phase.BASELINE)
                by, reason = map(self._acceptance.get, ("by", "reason"))
                baseline = Baseline(
                    counts, timestamp, prepared.target.model_id, served_models or None, by, reason, counts.mean_score
                )
            screening = count_passes(sampler.get_observations(case_id, phase=Phase.SCREEN))
            hashes = (prepared.contract_hash, request_hashes[case_id], hash_input(prepared.case))
            runs[case_id] = CaseRun(*hashes, screening, self._entries.get(case_id), baseline, case_id in lost_ids)
        return runs

    def _update_suite(self, state: BaselineState, result: RunResult, new_baseline_ids: set[str]) -> BaselineState:
        options = self._project.options
        if not self._acceptance:
            return state if options.case_ids or options.tags else update_suite_decrease(state, result)
        has_old_baselines = (self._lane.state.entries.keys() & self._project.suite.cases.keys()) - new_baseline_ids
        return state if has_old_baselines else replace(state, suite_decreases={})

    def _save(self, state: BaselineState, result: RunResult) -> Iterator[Diagnostic]:
        if not self._lane.is_writable or not (state.entries or state.judge):
            return
        timestamp = self._project.options.runtime.get_timestamp()
        served_models = _list_served_models(self._measurement.sampler.list_observations())
        result = replace(result, spend=self._measurement.compute_spend())
        try:
            self._lane.save(state, timestamp, serialize_nightly_run(result, timestamp, served_models, self._acceptance))
        except UsageError as error:
            yield Code.BASELINE_NOT_SAVED(reason=self._project.redactor.redact_text(str(error)))

    def _list_lane_names(self) -> dict[str, str]:
        """Return the dataset name or id of each case in this lane and shard, even if `--case` or `--tag` omits it."""
        options = replace(self._project.options, case_ids=(), tags=())
        cases = selection.select_lane_cases(self._project.suite, options)
        return {case.id: case.dataset or case.id for case in cases if options.is_in_shard(case)}

    def _has_open_drift(self, state: BaselineState, drift_ended: Mapping[str, str]) -> bool:
        reported_names = {*self._reported.cases, *self._reported.datasets}.difference(drift_ended)
        return bool(state.suite_decreases) or any(
            state.entries[case_id].is_decreased if case_id in state.entries else name in reported_names
            for case_id, name in self._list_lane_names().items()
            if not self._project.suite.cases[case_id].known_failure
        )

    def _find_removed_drift(self) -> dict[str, Transition]:
        """Return the drifted cases and datasets that have left the lane, and were not renamed."""
        shard = self._project.options.shard
        names = {*self._reported.cases, *self._reported.datasets}.difference(self._list_lane_names().values())
        state = self._lane.state
        for stored_id in match_ids(state, self._cases, self._project.suite.cases) if names else ():
            if state.entries[stored_id].is_decreased:
                names.discard(state.entries[stored_id].dataset or stored_id)
        return {name: Transition.REMOVED for name in sorted(names) if shard is None or shard.contains(name)}

    def _diagnose_models(self) -> Iterator[Diagnostic]:
        """Report a model that differs from the baselines'. One model may alternate between several fingerprints."""
        model_id = self._project.target.model_id
        baselines = [entry.baseline for entry in self._entries.values()]
        for other in sorted({baseline.model_id for baseline in baselines} - {model_id})[:MAX_NAMED_MODELS]:
            yield Code.MODEL_CHANGED(baseline_model=str(other), model=str(model_id))

        known = set()
        for baseline in baselines:
            if baseline.model_id == model_id and baseline.served_models:
                known.update(baseline.served_models.split(SERVED_MODEL_SEPARATOR))
        new = set(_list_served_models(self._measurement.sampler.list_observations())) - known
        if known and new:
            old_names, new_names = ("`, `".join(sorted(models)[:MAX_NAMED_MODELS]) for models in (known, new))
            yield Code.SERVED_MODEL_CHANGED(baseline_models=old_names, models=new_names)

    def _diagnose_judge_examples(self, result: RunResult) -> Iterator[Diagnostic]:
        decreased = [case for case in result.cases if case.status in (Status.DRIFT, Status.BROKEN)]
        if not self._project.suite.examples and any(JUDGE_FAILURE in case.head.failure_types for case in decreased):
            yield Code.JUDGE_HAS_NO_EXAMPLES()


def _list_served_models(observations: Iterable[Observation]) -> list[str]:
    return sorted({observation.served_model for observation in observations if observation.served_model})
