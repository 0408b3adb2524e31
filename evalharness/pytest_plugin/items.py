"""The test items, and the pytest outcome of each status and verdict."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import pytest

from evalharness.api import CaseResult, Result, Status, Verdict
from evalharness.console import sanitize_log_text

VERDICT_NAME = "verdict"
_PASSING_STATUSES = (Status.PASS, Status.NEW, Status.IMPROVED)
_SKIP_LABELS = {
    Status.SUSPECT: "inconclusive, may have regressed",
    Status.INVALID: "inconclusive, not measured",
    Status.NEW: "inconclusive, new and never passed",
    Status.FAILING: "failing, but not because of this change",
    Status.UNCHANGED: "not run, as the change does not affect it",
}


class Unit(NamedTuple):
    """A must-pass case or a dataset."""

    name: str
    is_dataset: bool
    path: Path
    line: int
    tags: tuple[str, ...]


class CheckItem(pytest.Item):
    """A test that reads its outcome from the session's one check."""

    def __init__(self, *, get_result: Callable[[], Result], **node_arguments: Any) -> None:
        super().__init__(**node_arguments)
        self.get_result = get_result
        self.add_marker("evalharness")
        if self.config.pluginmanager.has_plugin("timeout"):
            self.add_marker(pytest.mark.timeout(0))  # the first item waits for the whole check, which has a deadline


class UnitItem(CheckItem):
    def __init__(self, *, unit: Unit, **item_arguments: Any) -> None:
        super().__init__(**item_arguments)
        self.unit = unit
        self.extra_keyword_matches.update(unit.tags)

    def runtest(self) -> None:
        result = self.get_result()
        outcome = (result.datasets if self.unit.is_dataset else result.cases).get(self.unit.name)
        if outcome is None:
            _fail("the check has no result for this test; the case files changed after collection")
        if outcome.status is Status.REGRESSION:
            _fail(f"regression: {outcome.reason}\n{outcome.details}")
        if outcome.status is Status.KNOWN_FAILURE:
            pytest.xfail(sanitize_log_text(outcome.reason))
        has_never_passed = isinstance(outcome, CaseResult) and not outcome.head_pass_rate
        if outcome.status not in _PASSING_STATUSES or has_never_passed:
            _skip(": ".join(filter(None, [_SKIP_LABELS.get(outcome.status, outcome.status), outcome.reason])))

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, self.unit.line - 1, f"{'dataset' if self.unit.is_dataset else 'case'} {self.name}"


class VerdictItem(CheckItem):
    """The run's verdict, which also covers what no case shows: the suite as a whole, the budgets and aborted runs."""

    def runtest(self) -> None:
        result = self.get_result()
        is_strict = self.config.getoption("evalharness_strict")
        if result.verdict is Verdict.REGRESSION or (is_strict and result.verdict is Verdict.INCONCLUSIVE):
            _fail(result.summary)
        if not result:
            _skip(result.summary)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, "evalharness verdict"


class SuiteFile(pytest.Collector):
    """A case file or the config. It is no `pytest.File`, whose items `--last-failed` would drop at collection."""

    def __init__(self, *, build_items: Callable[["SuiteFile"], Iterable[CheckItem]], **node_arguments: Any) -> None:
        super().__init__(**node_arguments)
        self._build_items = build_items

    def collect(self) -> Iterable[CheckItem]:
        return self._build_items(self)


def _fail(message: str) -> NoReturn:
    pytest.fail(sanitize_log_text(message), pytrace=False)


def _skip(reason: str) -> NoReturn:
    pytest.skip(sanitize_log_text(reason))
