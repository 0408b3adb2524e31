"""What the nightly lane's baselines tell a pull request, which only reads them."""

from collections.abc import Mapping

from evalharness.baseline.matching import match_entries
from evalharness.baseline.stores import LaneStore, Store
from evalharness.errors import UsageError
from evalharness.model.baselines import BaselineEntry, BaselineState
from evalharness.model.diagnostics import Code, Diagnostic
from evalharness.project import Project
from evalharness.runner.judge import hash_judge
from evalharness.targets import PreparedCase


class BaselineLookup:
    """The baselines of the pull request's own lane, or else of the nightly one."""

    def __init__(self, project: Project, store: Store | None) -> None:
        self.diagnostics: list[Diagnostic] = []
        self._project = project
        self._states: list[BaselineState] = []
        try:
            if store:
                lanes = dict.fromkeys([project.options.lane, "nightly"])
                self._states = [LaneStore(store, project.name, lane).state for lane in lanes]
        except UsageError as error:
            self.diagnostics.append(Code.BASELINE_UNREADABLE(reason=str(error)))

    def find_entries(self, cases: Mapping[str, PreparedCase]) -> dict[str, BaselineEntry]:
        """Return each case's entry. One from the case's own model takes precedence."""
        entries: dict[str, BaselineEntry] = {}
        for state in self._states:
            for case_id, entry in match_entries(state, cases, self._project.suite.cases).items():
                if state.judge and state.judge.drift_since and cases[case_id].case.contract.is_judged:
                    continue  # the judge no longer grades as it did for the baseline
                model_id = cases[case_id].target.model_id
                first = entries.setdefault(case_id, entry)
                if first.baseline.model_id != model_id and entry.baseline.model_id == model_id:
                    entries[case_id] = entry
        return entries

    @property
    def suite_drift_since(self) -> str | None:
        """The start of the oldest open decrease of the whole suite."""
        return min((since for state in self._states for since in state.suite_decreases.values()), default=None)

    @property
    def judge_drift_since(self) -> str | None:
        """The date on which this run's judge was found to have drifted, if it has not recovered."""
        settings = self._project.config.judge
        for state in self._states:
            if settings and state.judge and state.judge.drift_since and state.judge.judge_hash == hash_judge(settings):
                return state.judge.drift_since
        return None
