"""The formats of the baseline store's files, and of the state that the tracking issue carries."""

import base64
import json
import re
from collections.abc import Mapping, Sequence
from datetime import date

from evalharness.errors import UsageError
from evalharness.model import Counts, Json, Moments, PassCounts
from evalharness.model.baselines import Baseline, BaselineEntry, BaselineState, JudgeBaseline, ReportedDrift
from evalharness.model.evidence import Quarantine
from evalharness.model.results import RunResult
from evalharness.serialization.records import RecordFormat

FORMAT = 2  # format 1 has no dates for its runs, and is still read
RUN_FORMAT = 1
_ISSUE_STATE = re.compile(r"<!-- pins ([A-Za-z0-9+/=]+) -->")
_MAX_ISSUE_STATE_BYTES = 15_000  # before base64

_BASELINES = RecordFormat()
_BASELINES.register_keys(Moments, size="size", mean="mean", squares="squares")
_BASELINES.register_keys(
    Counts,
    passed="passed",
    valid="valid",
    invalid=None,
    cache_hits=None,
    score_sum=None,
    failure_types="kinds",
    errors=None,
    values="values",
    old_contract_passed=None,
    seconds=None,
    tokens=None,
    samples=None,
    error=None,
    error_type=None,
    steps=None,
)
_BASELINES.register_keys(
    Quarantine, since="since", passed="passed", valid="valid", failure_types="kinds", streak="streak"
)
_BASELINES.register_keys(
    Baseline,
    counts="counts",
    created_at="at",
    model_id="stamp",
    served_models="served",
    accepted_by="by",
    reason="reason",
    mean_score="score",
)
_BASELINES.register_keys(
    BaselineEntry,
    contract_hash="contract",
    request_hash="prompt",
    baseline="pin",
    recent_counts="recent",
    below_since="low_since",
    is_decreased="dropped",
    quarantine="quarantine",
    recent_dates="dates",
    input_hash="asked",
    dataset="dataset",
)
_BASELINES.register_keys(JudgeBaseline, judge_hash="judge", verdicts="verdicts", drift_since="drift_since")
_BASELINES.register_keys(BaselineState, entries="cases", suite_decreases="suite_drops", judge="judge")
_BASELINES.register_keys(ReportedDrift, cases="since", datasets="datasets", suite_since="suite_since")


def _format_line(value: Json) -> str:
    return json.dumps(value, separators=(",", ":")) + "\n"


def serialize_state(state: BaselineState) -> str:
    """Return the text of `pins.jsonl`: a header line, then one line for each case."""
    header: Json = {"format": FORMAT, "suite_drops": state.suite_decreases}
    if state.judge:
        header["judge"] = _BASELINES.serialize(state.judge)
    entries = [{"id": case_id, **_BASELINES.serialize(entry)} for case_id, entry in sorted(state.entries.items())]
    return "".join(map(_format_line, [header, *entries]))


def deserialize_state(text: str | None, path: str) -> BaselineState:
    """Parse the text of `pins.jsonl`, or None if there is no such file. Raises UsageError that names `path`."""
    if text is None:
        return BaselineState()
    try:
        header, *lines = map(json.loads, text.splitlines())
        if header["format"] > FORMAT:
            raise UsageError(f"{path} has format {header['format']}; upgrade evalharness, which reads {FORMAT}")
        serialized = {"cases": {line["id"]: line for line in lines}, "suite_drops": header["suite_drops"]}
        state = _BASELINES.deserialize(serialized | {"judge": header.get("judge")}, BaselineState)
        _validate_state(state)
    except (ValueError, LookupError, TypeError) as error:
        raise UsageError(f"the stored {path} is damaged ({error}); restore an earlier version of it") from None
    return state


def _validate_state(state: BaselineState) -> None:
    """Raise ValueError for a value that has the right type, and is still impossible."""
    if state.judge and not all(0 <= counts.passed <= counts.valid for counts in state.judge.verdicts.values()):
        raise ValueError("the judge has more passes than verdicts")
    for case_id, entry in state.entries.items():
        all_counts = [entry.baseline.counts.pass_counts, *entry.recent_counts]
        if len(entry.recent_dates) > len(entry.recent_counts):
            raise ValueError(f"`{case_id}` has more dates than runs")
        if entry.quarantine:
            date.fromisoformat(entry.quarantine.since)
            all_counts.append(PassCounts(entry.quarantine.passed, entry.quarantine.valid))
        if not all(0 <= counts.passed <= counts.valid for counts in all_counts):
            raise ValueError(f"`{case_id}` has more passes than attempts")


def serialize_nightly_run(
    result: RunResult, timestamp: str, served_models: Sequence[str], acceptance: Mapping[str, str]
) -> str:
    """Return the text of one run's file under `nights/`. `acceptance` has the keys `by` and `reason`, or none."""
    datasets = {
        dataset.name: PassCounts.merge_all(row.head.pass_counts for row in result.get_rows(dataset.name))
        for dataset in result.datasets
    }
    return _format_line(
        {
            "format": RUN_FORMAT,
            "at": timestamp,
            "command": result.command,
            "commit": result.head_name,
            **acceptance,
            "served": served_models,
            "cases": {case.id: [case.head.passed, case.head.valid, case.status] for case in result.must_pass},
            "datasets": datasets,
            "score": result.score,
            "scored": sum(case.score is not None and not case.known_failure for case in result.cases),
            "tokens": result.spend.tokens_in + result.spend.tokens_out,
            "cost": result.spend.cost,
            "shard": result.shard,
        }
    )


def encode_reported_drift(result: RunResult) -> str:
    """Return an HTML comment that names what has decreased in `result`, as far as it fits."""
    cases = {}
    size = 0
    for case in result.decreased_cases:
        size += len(json.dumps(case.id)) + 20
        if size < _MAX_ISSUE_STATE_BYTES:
            cases[case.id] = case.drift_since or result.date
    datasets = [dataset.name for dataset in result.datasets if dataset.status.is_decrease]
    drift = ReportedDrift(cases, datasets, result.suite_decrease.since if result.suite_decrease else None)
    return f"<!-- pins {base64.b64encode(json.dumps(_BASELINES.serialize(drift)).encode()).decode()} -->"


def decode_reported_drift(issue_body: str) -> ReportedDrift:
    """Read the second line of `issue_body`. Case text comes further down, and could hold anything.

    Version 2.0.0 wrote `datasets` as an object, whose keys are the same names.
    """
    match = _ISSUE_STATE.match(issue_body.partition("\n")[2])
    try:
        return (
            _BASELINES.deserialize(json.loads(base64.b64decode(match[1])), ReportedDrift) if match else ReportedDrift()
        )
    except ValueError:
        return ReportedDrift()
