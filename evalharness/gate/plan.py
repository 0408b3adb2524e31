"""Everything that the gate knows before its first call."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from evalharness.model import Counts, GateSettings
from evalharness.model.baselines import BaselineEntry
from evalharness.model.evidence import CaseEvidence, Pairing, Quarantine, RunEvidence

_NO_HISTORY = Counts()


class StoredResult(NamedTuple):
    """A row's recent result with base's exact request, model and contract."""

    rate: float
    score: float | None = None


@dataclass(frozen=True, slots=True)
class CasePlan:
    """A must-pass case, or a dataset's row."""

    definition: CaseEvidence  # with no counts yet
    pairing: Pairing = Pairing.CHANGED
    is_judged: bool = False
    is_new: bool = False  # base's suite lacks it, even if base can run it
    is_contract_edited: bool = False
    history: Counts = _NO_HISTORY  # previous attempts at base's request, under base's contract
    quarantine: Quarantine | None = None
    was_confirmed: bool = False  # a previous check of this change confirmed its regression
    baseline_entry: BaselineEntry | None = None
    is_baseline_comparable: bool = True  # it has the same model, or is the only reference for a change of model
    lost_drift_since: str | None = None  # the tracking issue reports its drift, and its baseline is gone

    @property
    def id(self) -> str:
        return self.definition.id

    @property
    def is_known_failure(self) -> bool:
        """A known failure is run and reported, but never tested."""
        return bool(self.definition.known_failure)

    @property
    def is_paired(self) -> bool:
        """Whether it is tested against live base. Only a case that the change affects can be its regression."""
        return self.pairing is Pairing.CHANGED and not self.definition.known_failure


@dataclass(frozen=True)
class DatasetPlan:
    name: str
    rows: Sequence[CasePlan]  # of this shard
    total_row_count: int
    predict_label: Callable[[str, Counts], str | None] = lambda row_id, counts: None
    is_partial: bool = False
    is_request_edited: bool = False  # so a new row that base cannot run may fail because of the change
    stored_results: Mapping[str, StoredResult] = field(default_factory=dict)  # by row id
    sampling_seed: str = ""  # the same for one base, so that checks sample the rows that have stored results
    regression_key: str | None = None
    was_confirmed: bool = False
    has_lost_drift: bool = False

    @property
    def compared_rows(self) -> list[CasePlan]:
        """The rows that both variants run under the same contract."""
        return [row for row in self.rows if row.is_paired and not row.is_contract_edited]

    @property
    def groups(self) -> dict[str, str | None]:
        return {row.id: row.definition.row.group for row in self.rows if row.definition.row}

    @cached_property
    def drift_since(self) -> str | None:
        """The start of its open drift. Every row stores it, so that it outlasts an edit to some of them."""
        entries = [row.baseline_entry for row in self.rows if row.baseline_entry and not row.is_known_failure]
        return min(
            (entry.below_since or entry.baseline.created_at[:10] for entry in entries if entry.is_decreased),
            default=None,
        )


@dataclass(frozen=True)
class RunPlan:
    header: RunEvidence  # the metadata and diagnostics that are known before sampling
    cases: Sequence[CasePlan] = ()
    datasets: Sequence[DatasetPlan] = ()
    settings: GateSettings = field(default_factory=GateSettings)
    repeats: int = 3
    suite_drift_since: str | None = None  # the nightly lane has an open decrease of the whole suite
    # The lane in all shards, so that every shard computes the same allocation of alpha.
    shard_count: int = 1
    lane_has_cases: bool = True
    lane_dataset_count: int = 0
