"""Running trials, each as a variant of its own, so that head's counts stay as the gate left them."""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from uuid import uuid4

from evalharness.attribution.reverts import Reverter
from evalharness.attribution.search import EditIndexes, Trial
from evalharness.gate.judge_verdicts import DistinctVerdicts, is_failed_by_judge
from evalharness.gate.references.paired_rows import UNINFORMATIVE_OUTCOMES
from evalharness.gate.sampler import Sampler
from evalharness.model import HEAD, AttemptSpec, Observation, Phase
from evalharness.project import Project
from evalharness.runner.endpoints import Endpoints
from evalharness.runner.variant import Variant
from evalharness.sandbox.sandbox import Sandbox
from evalharness.targets import PreparedCase
from evalharness.targets.applications.program import ProgramTarget

MAX_BUILDS = 60  # of sandboxes, for all the searches of one check
MAX_SECONDS = 900.0  # no trial starts after that
BISECTION_FRACTION = 2 / 3  # of each limit; the rest is reserved for confirmation
MAX_OPEN_SANDBOXES = 4


class LiveTrials:
    def __init__(
        self, project: Project, reverter: Reverter, sampler: Sampler, running: dict[str, Variant], endpoints: Endpoints
    ) -> None:
        """`running` holds the executor's variants, to which each batch adds its own."""
        self._project = project
        self._reverter = reverter
        self._sampler = sampler
        self._running = running
        self._endpoints = endpoints
        self._numbers = count(1)
        self._verdicts: defaultdict[Trial, DistinctVerdicts] = defaultdict(DistinctVerdicts)
        self._programs: dict[EditIndexes, ProgramTarget] = {}  # those with an open sandbox, least recently used first
        self._build_count = 0
        self._start_time = time.monotonic()

    def can_bisect(self) -> bool:
        elapsed_seconds = time.monotonic() - self._start_time
        return max(self._build_count / MAX_BUILDS, elapsed_seconds / MAX_SECONDS) < BISECTION_FRACTION

    def run_trials(self, trials: Sequence[Trial]) -> list[bool | None]:
        """Return whether each trial passed, or None if it is unresolved."""
        subsets = list(dict.fromkeys(trial.reverted for trial in trials))
        group_size = MAX_OPEN_SANDBOXES if any(map(self._needs_sandbox, subsets)) else len(subsets)
        passes: dict[int, bool | None] = {}
        for start in range(0, len(subsets), group_size):
            if time.monotonic() - self._start_time < MAX_SECONDS:
                group = subsets[start : start + group_size]
                passes |= self._run_group({index: item for index, item in enumerate(trials) if item.reverted in group})
        return [passes.get(index) for index in range(len(trials))]

    def close(self) -> None:
        for reverted in list(self._programs):
            self._close_program(reverted)

    def _needs_sandbox(self, reverted: EditIndexes) -> bool:
        revert = self._reverter.load_revert(reverted)
        return bool(revert and revert.spec)

    def _run_group(self, trials: dict[int, Trial]) -> dict[int, bool | None]:
        cases_by_subset: defaultdict[EditIndexes, dict[str, PreparedCase]] = defaultdict(dict)
        for trial in dict.fromkeys(trials.values()):
            if prepared := self._prepare_case(trial):
                cases_by_subset[trial.reverted][trial.case_id] = prepared
        names = {reverted: f"undone-{next(self._numbers)}" for reverted in cases_by_subset}
        for reverted, name in names.items():
            self._running[name] = replace(self._running[HEAD], name=name, cases=cases_by_subset[reverted])
        # With a pair number, an attempt is sent even if head's circuit is open.
        specs = {
            index: AttemptSpec(trial.case_id, names[trial.reverted], Phase.ATTRIBUTION, next(self._numbers))
            for index, trial in trials.items()
            if trial.case_id in cases_by_subset.get(trial.reverted, ())
        }
        observations = self._sampler.sample_batch(list(specs.values()))
        for name in names.values():
            del self._running[name]
        return {index: self._get_pass(trials[index], item) for index, item in zip(specs, observations, strict=False)}

    def _prepare_case(self, trial: Trial) -> PreparedCase | None:
        revert = self._reverter.load_revert(trial.reverted)
        if revert is None or trial.case_id not in revert.cases:
            return None
        if revert.spec is None:
            return revert.cases[trial.case_id]
        program = self._programs.pop(trial.reverted, None)
        if program is None:
            if self._build_count >= MAX_BUILDS:
                return None
            if len(self._programs) >= MAX_OPEN_SANDBOXES:
                self._close_program(next(iter(self._programs)))
            self._build_count += 1
            assert isinstance(revert.target, ProgramTarget)
            sandbox = Sandbox(revert.spec, revert.program_files, parent=revert.target.sandbox)
            # With a version of its own, its attempts never count as head's history.
            program = replace(revert.target, version=uuid4().hex, sandbox=sandbox)
        self._programs[trial.reverted] = program
        return self._project.prepare(program, revert.cases[trial.case_id].case)

    def _close_program(self, reverted: EditIndexes) -> None:
        program = self._programs.pop(reverted)
        assert program.sandbox
        self._endpoints.prepare_endpoint(program, 1).close()
        program.sandbox.close()

    def _get_pass(self, trial: Trial, observation: Observation) -> bool | None:
        """An error that head never had, such as a failed import, results from the partial revert."""
        if observation.outcome in UNINFORMATIVE_OUTCOMES:
            return None
        on_head = self._sampler.get_observations(trial.case_id)
        if not observation.outcome.is_valid:
            return False if _get_error_type(observation) in map(_get_error_type, on_head) else None
        is_judged = any(map(is_failed_by_judge, on_head))
        return observation.passed if not is_judged or self._verdicts[trial].add(observation) else None


def _get_error_type(observation: Observation) -> str | None:
    return observation.grade.failure_type if observation.grade else None
