"""Running the selected cases a few times, and collecting their outputs."""

import sqlite3
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from evalharness.commands.measurement import open_measurement
from evalharness.commands.planning import require_screening_calls
from evalharness.ledger.database import open_ledger
from evalharness.ledger.review import parse_trace
from evalharness.model import Outcome, Phase, Trace
from evalharness.model.evidence import Command, Spend
from evalharness.project import Project

REPEATS = 4  # and as many again, if any case's outputs differ


@dataclass
class Attempts:
    traces: dict[str, list[Trace]]  # of the cases that were measured
    unmeasured: dict[str, str] = field(default_factory=dict)  # the others, each with the cause
    spend: Spend = field(default_factory=Spend)
    abort_reasons: list[str] = field(default_factory=list)


def make_attempts(project: Project) -> Attempts:
    """Use a ledger in memory: these attempts have no contract yet, so they are not history."""
    head = project.build_head_variant()
    require_screening_calls(project, REPEATS, REPEATS)
    with open_ledger(Path(":memory:")) as db, open_measurement(project, db, Command.RUN, [head]) as measurement:
        sampler = measurement.sampler
        sampler.sample_head(dict.fromkeys(head.cases, REPEATS))
        traces = _load_traces(db)
        if sampler.call_limit >= 2 * REPEATS * len(head.cases) and any(map(_has_distinct_outputs, traces.values())):
            sampler.sample_head(dict.fromkeys(traces, REPEATS), Phase.CONFIRM)
            traces = _load_traces(db)
        if measurement.executor.abort_reason:
            return Attempts({}, abort_reasons=[measurement.executor.abort_reason])

        messages = [project.redactor.redact_text(diagnostic.message) for diagnostic in measurement.list_open_circuits()]
        attempts = Attempts({}, spend=measurement.compute_spend(), abort_reasons=messages)
        for case_id in head.cases:
            invalid = [item for item in sampler.get_observations(case_id) if not item.outcome.is_valid]
            outcomes = {observation.outcome for observation in invalid}
            if len(traces[case_id]) >= REPEATS and Outcome.ERROR not in outcomes:
                attempts.traces[case_id] = traces[case_id]
            elif Outcome.CACHE_HIT in outcomes:
                attempts.unmeasured[case_id] = "a cache replayed its output, so nothing shows what is stable"
            else:
                reasons = [observation.grade.reason for observation in invalid if observation.grade]
                attempts.unmeasured[case_id] = reasons[-1] if reasons else "it was not called"
        return attempts


def _has_distinct_outputs(traces: list[Trace]) -> bool:
    return len({trace.output.display_text for trace in traces if trace.output}) > 1


def _load_traces(db: sqlite3.Connection) -> defaultdict[str, list[Trace]]:
    traces = defaultdict(list)
    for row in db.execute("SELECT * FROM attempts WHERE status IN ('pass', 'fail') ORDER BY number"):
        if trace := parse_trace(row):
            traces[row["case_id"]].append(trace)
    return traces
