"""`regrade`: the current graders on a run's stored outputs. It makes no calls, so it skips judged cases."""

import sqlite3
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

from evalharness.commands.compare import list_stored_cases
from evalharness.commands.planning import add_case_text, build_plan
from evalharness.gate.decide import decide_run
from evalharness.gate.plan import CasePlan
from evalharness.gate.references.stored_run import StoredCase, StoredRun
from evalharness.ledger import review, runs
from evalharness.ledger.database import open_ledger
from evalharness.model import HEAD, AttemptSpec, Case, Counts, ProgramEnv, TargetSettings, aggregate_observations
from evalharness.model.diagnostics import Code
from evalharness.model.evidence import Command, Pairing, RunEvidence
from evalharness.model.results import RunResult
from evalharness.project import Project, selection
from evalharness.runner.grading import Grading, finish_grade
from evalharness.runner.observer import CALLS_UNSEEN, Grades, Observer
from evalharness.runner.variant import Variant
from evalharness.serialization.conversations import deserialize_turns
from evalharness.targets import KINDS, PreparedCase


def regrade_run(project: Project, name: str) -> RunResult:
    """Regrade the run with the label or number `name`, and compare with its stored grades. Nothing is stored."""
    with open_ledger(project.ledger, create=False) as db, closing(Grading()) as grading:
        run_id = runs.find_run(db, name)
        stored = runs.load_run(db, run_id)
        before = list_stored_cases(db, run_id, stored)
        in_suite = [project.suite.cases[case_id] for case_id in before if case_id in project.suite.cases]
        selected = [case for case in in_suite if selection.is_selected(case, project.options)]
        cases = [case for case in selected if not case.contract.is_judged]
        diagnostics = []
        if len(in_suite) < len(before):
            diagnostics.append(Code.CASES_NOT_IN_SUITE(count=len(before) - len(in_suite)))
        if len(cases) < len(selected):
            diagnostics.append(Code.JUDGED_CASES_SKIPPED(count=len(selected) - len(cases)))

        stored_keys = runs.load_case_keys(db, run_id)

        def add_pairing(case: CasePlan) -> CasePlan:
            is_edited = stored_keys[case.id][1] != project.suite.cases[case.id].contract.digest
            return replace(case, pairing=Pairing.SAME, is_contract_edited=is_edited)

        header = RunEvidence(
            Command.REGRADE, stored.head_model_id, diagnostics=diagnostics, head_name=f"run {run_id}", date=stored.date
        )
        plan = build_plan(project, header, 1, add_pairing, cases)
        regrader = _Regrader(project, grading)
        after = {
            case.id: regrader.regrade_case(case, before[case.id].counts, review.list_head_attempts(db, run_id, case.id))
            for case in cases
        }
        return decide_run(add_case_text(StoredRun(plan, before, after).collect_evidence(), project))


class _Regrader:
    def __init__(self, project: Project, grading: Grading) -> None:
        unused_target = KINDS["openai"](TargetSettings(), model="")  # so that no model need be configured
        cases = {case.id: PreparedCase(case, unused_target, {}, "", "") for case in project.suite.cases.values()}
        graders_env = ProgramEnv(project.tree.root, project.graders_variables)
        self._variant = Variant(HEAD, cases, lambda: graders_env)
        self._grading = grading
        self._observer = Observer(grading, project.redactor)

    def regrade_case(self, case: Case, stored: Counts, attempts: Sequence[sqlite3.Row]) -> StoredCase:
        with_output = [
            row for row in attempts if row["output_hash"] and row["status"] != "replay" and row["kind"] != CALLS_UNSEEN
        ]
        observations = []
        for row in with_output:
            trace = review.parse_trace(row)
            if trace and case.turn_count:
                trace = deserialize_turns(trace, row["raw_response"])
            if trace and not row["redacted"]:
                grades = Grades(finish_grade(self._grading.begin_grade(trace, case, self._variant)))
                observations.append(
                    self._observer.observe_output(AttemptSpec(case.id), self._variant, trace, grades).observation
                )
        counts = aggregate_observations(observations)

        missing_count = len(with_output) - len(observations)
        diagnostic = (
            Code.OUTPUTS_NOT_STORED(count=missing_count, output_count=len(with_output)) if missing_count else None
        )
        error = diagnostic.message if diagnostic else counts.error or stored.error
        counts = replace(counts, invalid=counts.invalid + missing_count, error=error)
        return StoredCase(counts, counts.valid > 0 and not missing_count, diagnostic=diagnostic)
