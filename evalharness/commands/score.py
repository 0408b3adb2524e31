"""`run` and `record`: score the working tree, with no reference."""

from dataclasses import replace

from evalharness.commands.measurement import open_measurement
from evalharness.commands.planning import build_plan, require_screening_calls
from evalharness.gate.decide import decide_run
from evalharness.gate.plan import CasePlan
from evalharness.gate.references import no_reference
from evalharness.ledger import runs
from evalharness.ledger.database import open_ledger
from evalharness.model.evidence import Command, RunEvidence
from evalharness.model.results import RunResult
from evalharness.project import Project

RUN_REPEATS = 1
RECORD_REPEATS = 5


def score_suite(project: Project, threshold: float) -> RunResult:
    return _measure_head(project, Command.RUN, project.options.repeats or RUN_REPEATS, threshold=threshold)


def record_run(project: Project, label: str) -> RunResult:
    return _measure_head(project, Command.RECORD, project.options.repeats or RECORD_REPEATS, label=label)


def _measure_head(
    project: Project, command: Command, repeats: int, label: str | None = None, threshold: float | None = None
) -> RunResult:
    head = project.build_head_variant()
    require_screening_calls(project, repeats, repeats)
    header = RunEvidence(command, project.target.model_id, threshold=threshold, head_name=label, date=project.today)
    with open_ledger(project.ledger) as db, open_measurement(project, db, command, [head], label=label) as measurement:

        def add_quarantine(case: CasePlan) -> CasePlan:
            key = head.cases[case.id].key
            return (
                case
                if case.definition.row
                else replace(case, quarantine=runs.load_quarantine(db, case.id, key, key)[1])
            )

        evidence = no_reference.collect_evidence(
            build_plan(project, header, repeats, add_quarantine), measurement.sampler
        )
        return measurement.store_result(decide_run(measurement.complete_evidence(evidence)))
