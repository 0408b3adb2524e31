"""What the nightly lane stores: a baseline for each case, and the runs since. It holds no prompt and no output."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from evalharness.model.config import ModelId
from evalharness.model.counts import Counts
from evalharness.model.evidence import Quarantine
from evalharness.model.pass_counts import DailyCounts, PassCounts

MAX_RECENT_RUNS = 30
HISTORY_RUN_COUNT = 6
SERVED_MODEL_SEPARATOR = ", "


@dataclass(frozen=True)
class Baseline:
    """The counts with which later runs are compared."""

    counts: Counts
    created_at: str
    model_id: ModelId
    served_models: str | None = None  # with their fingerprints, joined by SERVED_MODEL_SEPARATOR
    accepted_by: str | None = None
    reason: str | None = None
    mean_score: float | None = None  # versions up to 2.0.0 stored none


@dataclass(frozen=True)
class BaselineEntry:
    """One case. It is stable, below its baseline (`below_since`), or confirmed as decreased (`is_decreased` too)."""

    contract_hash: str
    request_hash: str  # of the latest request that did as well as the baseline
    baseline: Baseline
    recent_counts: Sequence[PassCounts] = ()  # screening counts of the latest runs; empty counts are an outage
    below_since: str | None = None
    is_decreased: bool = False
    quarantine: Quarantine | None = None
    recent_dates: Sequence[str] = ()  # of the last items of `recent_counts`; format 1 has none
    input_hash: str | None = None  # format 1 has none
    dataset: str | None = None

    @property
    def history(self) -> PassCounts:
        """The counts of the latest runs, with the baseline's while those are few."""
        measured = [counts for counts in self.recent_counts if counts.valid]
        recent = PassCounts.merge_all(measured[-HISTORY_RUN_COUNT:])
        if self.is_decreased or len(measured) >= HISTORY_RUN_COUNT:
            return recent
        return recent.merge(self.baseline.counts.pass_counts)

    @property
    def daily_counts(self) -> list[DailyCounts]:
        """The recent runs, summed by date."""
        missing_dates = [None] * (len(self.recent_counts) - len(self.recent_dates))
        days: list[DailyCounts] = []
        for counts, date in zip(self.recent_counts, [*missing_dates, *self.recent_dates], strict=True):
            if date and days and days[-1].date == date:
                counts = counts.merge(days.pop().pass_counts)
            days.append(DailyCounts(counts.passed, counts.valid, date))
        return days

    def add_run(self, counts: PassCounts, date: str) -> "BaselineEntry":
        return replace(
            self,
            recent_counts=(*self.recent_counts, counts)[-MAX_RECENT_RUNS:],
            recent_dates=(*self.recent_dates, date)[-MAX_RECENT_RUNS:],
        )


@dataclass(frozen=True)
class JudgeBaseline:
    judge_hash: str
    verdicts: Mapping[str, PassCounts] = field(default_factory=dict)  # by the hash of a labelled example
    drift_since: str | None = None


@dataclass(frozen=True)
class BaselineState:
    """One lane of one suite."""

    entries: Mapping[str, BaselineEntry] = field(default_factory=dict)  # by case id
    suite_decreases: Mapping[str, str] = field(default_factory=dict)  # the start date, by shard
    judge: JudgeBaseline | None = None


@dataclass(frozen=True)
class ReportedDrift:
    """The drift that the open tracking issue names, with start dates.

    It outlasts the baseline branch, so that losing the branch does not make the drifted outputs the new baseline.
    """

    cases: Mapping[str, str] = field(default_factory=dict)
    datasets: Sequence[str] = ()
    suite_since: str | None = None
