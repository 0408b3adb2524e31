"""What `decide_run` returns: each piece of evidence with its status, and the verdict. Reports render only this."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from evalharness.model.diagnostics import Diagnostic, Severity
from evalharness.model.edits import Attribution, Edit
from evalharness.model.evidence import CaseEvidence, Command, DatasetEvidence, RunEvidence
from evalharness.model.pass_counts import PassCounts


class Verdict(StrEnum):
    """In order of precedence."""

    REGRESSION = "regression"
    DRIFT = "drift"
    INCONCLUSIVE = "inconclusive"
    PASS = "pass"


class InconclusiveReason(StrEnum):
    SUSPECT = "suspect"  # it looks worse
    UNMEASURED = "unmeasured"


class Status(StrEnum):
    """In the order in which reports list them."""

    REGRESSION = "regression"
    DRIFT = "drift"
    SUSPECT = "suspect"
    INVALID = "invalid"
    BROKEN = "broken"  # a row whose pass rate decreased; only its dataset can be a regression
    FAILING = "failing"
    NEW = "new"
    REMOVED = "removed"
    IMPROVED = "improved"
    KNOWN_FAILURE = "known_failure"
    QUARANTINED = "quarantined"
    UNCHANGED = "unchanged"  # not run, because the change does not affect it
    PASS = "pass"

    @property
    def is_decrease(self) -> bool:
        return self is Status.REGRESSION or self is Status.DRIFT


def truncate_text(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


@dataclass(frozen=True, slots=True, kw_only=True)
class CaseResult(CaseEvidence):
    status: Status
    diagnostic: Diagnostic | None = None
    drift_since: str | None = None
    # Added by attribution, which changes no status
    edits: Sequence[Edit] = ()  # to its request
    request_diff: str | None = None
    attribution: Attribution | None = None

    @property
    def note(self) -> str | None:
        return self.diagnostic.message if self.diagnostic else None


@dataclass(frozen=True, slots=True)
class GroupResult:
    name: str
    rows: int
    base: float | None
    head: float
    is_decreased: bool = False  # confirmed


@dataclass(frozen=True, slots=True)
class LabelScore:
    name: str
    rows: int
    precision: float | None  # None if the label was never predicted
    recall: float
    f1: float


@dataclass(frozen=True, slots=True)
class Confusion:
    expected: str
    predicted: str
    rows: int


@dataclass(frozen=True, slots=True, kw_only=True)
class DatasetResult(DatasetEvidence):
    """`base` and `head` are accuracies, on the compared rows if there are any. The integers count rows."""

    status: Status
    diagnostic: Diagnostic | None = None
    drift_since: str | None = None
    is_complete: bool = True  # enough rows were measured
    base: float | None = None
    head: float | None = None
    interval: tuple[float, float] | None = None  # 95%, of head minus base
    base_score: float | None = None  # mean scores, if graders give fractional ones
    head_score: float | None = None
    rows: int = 0  # that the run covers
    sampled_rows: int = 0  # that were run
    stored_rows: int = 0  # that were compared with stored results of base
    compared: int = 0
    unmeasured: int = 0
    fixed: int = 0
    broken: int = 0
    groups: Sequence[GroupResult] = ()
    labels: Sequence[LabelScore] = ()
    confusions: Sequence[Confusion] = ()  # most frequent first, correct predictions included
    # Added by attribution
    edits: Sequence[Edit] = ()
    attribution: Attribution | None = None

    @property
    def note(self) -> str | None:
        return self.diagnostic.message if self.diagnostic else None


@dataclass(frozen=True, slots=True)
class SuiteDecrease:
    """A confirmed decrease that is spread over many cases."""

    verdict: Verdict
    base: PassCounts
    head: PassCounts
    since: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class RunResult(RunEvidence):
    verdict: Verdict
    cases: Sequence[CaseResult] = ()
    datasets: Sequence[DatasetResult] = ()
    suite_decrease: SuiteDecrease | None = None
    inconclusive_reason: InconclusiveReason | None = None

    def filter_cases(self, *statuses: Status) -> list[CaseResult]:
        """Return the must-pass cases that have one of `statuses`."""
        return [case for case in self.must_pass if case.status in statuses]

    def get_rows(self, dataset: str) -> list[CaseResult]:
        return [case for case in self.cases if case.row and case.row.dataset == dataset]

    def _list_messages(self, *severities: Severity) -> list[str]:
        return [diagnostic.message for diagnostic in self.diagnostics if diagnostic.code.severity in severities]

    @property
    def blocking_messages(self) -> list[str]:
        return self._list_messages(Severity.SUSPECT, Severity.BLOCKING, Severity.WARNING)

    @property
    def notes(self) -> list[str]:
        return self._list_messages(Severity.NOTE)

    @property
    def limits(self) -> str | None:
        return " ".join(self._list_messages(Severity.LIMIT)) or None

    @property
    def must_pass(self) -> list[CaseResult]:
        return [case for case in self.cases if case.row is None]

    @property
    def decreased_cases(self) -> list[CaseResult]:
        """Regressions first, then drift."""
        return self.filter_cases(Status.REGRESSION) + self.filter_cases(Status.DRIFT)

    @property
    def executed_cases(self) -> list[CaseResult]:
        return [case for case in self.cases if case.status not in (Status.REMOVED, Status.UNCHANGED)]

    @property
    def failing_new_cases(self) -> list[CaseResult]:
        return [case for case in self.filter_cases(Status.NEW) if not case.head.passed]

    @property
    def was_measured(self) -> bool:
        return any(case.head.valid for case in self.cases)

    @property
    def score(self) -> float | None:
        """The mean score of the measured cases, except known failures."""
        scores = [case.score for case in self.cases if not case.known_failure]
        measured = [score for score in scores if score is not None]
        return sum(measured) / len(measured) if measured else None

    @property
    def failing_verdicts(self) -> set[Verdict]:
        """The verdicts that exit with status 1. The change that `check` tests did not cause drift."""
        if self.command is Command.CHECK:
            return {Verdict.REGRESSION}
        return {Verdict.REGRESSION, Verdict.DRIFT}
