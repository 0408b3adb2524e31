"""How a run's result changes the stored baselines. It is pure.

    absent ── first run ──> stable <──────────> below (not confirmed)
                              ^                   │ confirmed
                              └──── decreased <───┘
                      recovered, accepted or marked

A new baseline replaces the entry in any state. An unmeasured run changes no state.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import StrEnum

from evalharness.model import PassCounts
from evalharness.model.baselines import Baseline, BaselineEntry, BaselineState
from evalharness.model.evidence import Command
from evalharness.model.results import CaseResult, DatasetResult, RunResult, Status


class Transition(StrEnum):
    """How drift ended. The values are stored in `drift_ended`."""

    RECOVERED = "recovered"
    ACCEPTED = "accepted"
    MARKED = "marked as a known failure"
    REMOVED = "removed"


@dataclass(frozen=True)
class CaseRun:
    """What the state machine needs of one case, besides its result."""

    contract_hash: str
    request_hash: str
    input_hash: str
    screening: PassCounts
    entry: BaselineEntry | None  # before this run, matched by content
    new_baseline: Baseline | None
    has_lost_drift: bool = False


def update_baseline(
    state: BaselineState, result: RunResult, runs: Mapping[str, CaseRun]
) -> tuple[BaselineState, dict[str, Transition]]:
    """Return the entries after `result`, and how drift ended, by the name of the case or dataset."""
    datasets = {dataset.name: dataset for dataset in result.datasets}
    entries = dict(state.entries)
    transitions = {}
    open_names = set()
    for case in result.cases:
        run = runs[case.id]
        dataset = datasets[case.row.dataset] if case.row else None
        entry = _update_entry(run, case, dataset, result)
        if entry:
            entries[case.id] = replace(entry, input_hash=run.input_hash, dataset=dataset.name if dataset else None)

        if run.has_lost_drift or (run.entry and run.entry.is_decreased):
            name = dataset.name if dataset else case.id
            if case.known_failure and result.command is not Command.ACCEPT:
                transitions[name] = Transition.MARKED
            elif entry is None or entry.is_decreased:
                open_names.add(name)
            else:
                transitions[name] = Transition.ACCEPTED if result.command is Command.ACCEPT else Transition.RECOVERED
    ended = {name: transition for name, transition in transitions.items() if name not in open_names}
    return replace(state, entries=entries), ended


def _update_entry(
    run: CaseRun, case: CaseResult, dataset: DatasetResult | None, result: RunResult
) -> BaselineEntry | None:
    if run.new_baseline:
        return BaselineEntry(run.contract_hash, run.request_hash, run.new_baseline, quarantine=case.quarantine)
    entry = run.entry
    if entry is None or result.command is Command.ACCEPT:
        return entry
    if case.known_failure:
        return replace(entry, is_decreased=False, below_since=None)  # the baseline stays, for when the marker goes
    if dataset:
        return _update_row(entry, run, dataset)
    if case.status is Status.INVALID:
        return entry.add_run(PassCounts(), result.date)

    is_decreased = case.status.is_decrease
    is_below = is_decreased or run.screening.rate < entry.baseline.counts.pass_counts.rate
    return replace(
        entry.add_run(run.screening, result.date),
        # The previous request is kept while the case is below its baseline, so that the edit stays the cause.
        request_hash=entry.request_hash if is_below or result.suite_decrease else run.request_hash,
        below_since=(case.drift_since or entry.below_since or result.date) if is_below else None,
        is_decreased=is_decreased,
        quarantine=case.quarantine,
    )


def _update_row(entry: BaselineEntry, run: CaseRun, dataset: DatasetResult) -> BaselineEntry:
    """Store the dataset's state in every row, so that it outlasts an edit to some of them."""
    if dataset.status in (Status.INVALID, Status.SUSPECT):
        return entry
    is_decreased = dataset.status.is_decrease
    request_hash = entry.request_hash if is_decreased else run.request_hash
    return replace(entry, request_hash=request_hash, is_decreased=is_decreased, below_since=dataset.drift_since)


def update_suite_decrease(state: BaselineState, result: RunResult) -> BaselineState:
    """Store the test of the whole suite, after a run of every case in its shard."""
    shard = result.shard or "all"
    # A decrease that was found with another number of shards would otherwise persist for ever.
    decreases = {
        other: since
        for other, since in state.suite_decreases.items()
        if other != shard and other.partition("/")[2] == shard.partition("/")[2]
    }
    if result.suite_decrease:
        decreases[shard] = result.suite_decrease.since or result.date
    return replace(state, suite_decreases=decreases)


def merge_concurrent_states(loaded: BaselineState, stored: BaselineState, updated: BaselineState) -> BaselineState:
    """Apply the changes from `loaded` to `updated` on top of `stored`, which another run may have written since."""
    entries = dict(stored.entries)
    for case_id, entry in updated.entries.items():
        if entry != loaded.entries.get(case_id):
            entries[case_id] = _merge_entries(loaded.entries.get(case_id), stored.entries.get(case_id), entry)
    ended_shards = loaded.suite_decreases.keys() - updated.suite_decreases.keys()
    decreases = {shard: since for shard, since in stored.suite_decreases.items() if shard not in ended_shards}
    decreases |= dict(updated.suite_decreases.items() - loaded.suite_decreases.items())
    return BaselineState(entries, decreases, stored.judge if updated.judge == loaded.judge else updated.judge)


def _merge_entries(loaded: BaselineEntry | None, stored: BaselineEntry | None, updated: BaselineEntry) -> BaselineEntry:
    """The other run's new baseline takes precedence, unless a person accepted this run's."""
    has_new_baseline = loaded is None or updated.baseline != loaded.baseline
    if stored is None or stored == loaded or (has_new_baseline and updated.baseline.accepted_by):
        return updated
    if loaded is None or stored.baseline != loaded.baseline:
        return stored
    if has_new_baseline:
        return updated
    has_run = (updated.recent_counts, updated.recent_dates) != (loaded.recent_counts, loaded.recent_dates)
    history = stored.add_run(updated.recent_counts[-1], updated.recent_dates[-1]) if has_run else stored
    latest = stored if stored.is_decreased else updated
    return replace(latest, recent_counts=history.recent_counts, recent_dates=history.recent_dates)
