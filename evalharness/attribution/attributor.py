"""Tracing confirmed regressions to the edits that caused them, by running head with edits reverted."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from evalharness.attribution.change import SERVICE
from evalharness.attribution.reverts import Reverter
from evalharness.attribution.search import (
    FRESH_ATTEMPTS,
    MAX_CALLS,
    MAX_EDITS,
    Decrease,
    EditIndexes,
    EditSearch,
    SearchFailure,
    SearchResult,
)
from evalharness.attribution.trials import LiveTrials
from evalharness.gate.references.paired_rows import UNINFORMATIVE_OUTCOMES
from evalharness.gate.sampler import Sampler
from evalharness.gate.stats.permutation import compute_fisher_p_value
from evalharness.graders import runs_user_code
from evalharness.model import BASE, HEAD, PassCounts
from evalharness.model.edits import Attribution, AttributionKind
from evalharness.project.variants import Variants

log = logging.getLogger(__name__)

MAX_SEARCHES = 4  # among the must-pass cases, as each adds latency
MAX_CASES_PER_ATTRIBUTION = 100  # every one of them stores a copy
STILL_BELOW_BASE_P = 0.05

_FAILURE_NOTES = {
    SearchFailure.OUT_OF_CALLS: f"The search for the edit ran out of calls (`max-calls`, or its limit of {MAX_CALLS}).",
    SearchFailure.OUT_OF_TIME: "The search for the edit reached its limit on time or on sandbox builds.",
    SearchFailure.NO_RESPONSE: "With edits reverted, head did not load or gave no fresh outputs.",
    SearchFailure.NOT_RESTORED: "Reverting one or two of the edits did not restore it.",
}
_CONTRACT_NOTE = "Its contract was edited too, and that may be the cause."
_GRADER_NOTE = "A grader's own code may be the cause."
_COMBINATION_NOTE = "They break it only in combination, so reverting either one is enough."
_INDEPENDENT_NOTE = "Each breaks it by itself, so reverting one is not enough."
_PARTIAL_NOTE = "That is still below base, so another edit may do harm too."
_DEPENDENCY_NOTE = "Head did not run with only one of them reverted."
_SERVICE_NOTE = "The cause is in the service, which cannot be rebuilt with some of its edits reverted."
_NOT_IN_DIFF_NOTE = "No edit to the content of a file affects it."


class Attributor:
    def __init__(self, variants: Variants, reverter: Reverter, sampler: Sampler, trials: LiveTrials) -> None:
        self._variants = variants
        self._reverter = reverter
        self._sampler = sampler
        self._run_trials = trials.run_trials
        self._search = EditSearch(sampler.remaining_calls, sampler.rng, trials.can_bisect)

    def attribute_cases(self, case_ids: Sequence[str]) -> dict[str, Attribution]:
        """Search the largest decrease first, and try what restores it on the others before they get a search."""
        attributions = {}
        pending_ids = []
        for case_id in sorted(case_ids, key=self._get_rate_change):
            if attribution := self._attribute_without_calls([case_id]):
                attributions[case_id] = attribution
            else:
                pending_ids.append(case_id)
        for _ in range(MAX_SEARCHES):
            if pending_ids:
                attributions |= self._search_cases(pending_ids[0], pending_ids[1:])
                pending_ids = [case_id for case_id in pending_ids if case_id not in attributions]
        not_searched = Attribution(AttributionKind.NONE, note="It was not searched, as other cases were first.")
        return _merge_equal_attributions(attributions | dict.fromkeys(pending_ids, not_searched))

    def attribute_group(self, case_ids: Sequence[str]) -> Attribution:
        """Return one attribution for cases that decreased together. They take turns in the search's attempts."""
        case_ids = sorted(case_ids, key=self._get_rate_change)[: 2 * FRESH_ATTEMPTS]
        if attribution := self._attribute_without_calls(case_ids):
            return attribution
        decrease = self._measure_decrease(case_ids)
        outcome = self._search.find_cause(decrease, self._reverter.list_levels(case_ids), self._run_trials)
        tried_ids = case_ids[: outcome.before.valid] if isinstance(outcome, SearchResult) else ()
        return self._build_attribution(decrease, outcome, tried_ids)

    def _search_cases(self, case_id: str, other_ids: Sequence[str]) -> dict[str, Attribution]:
        levels = self._reverter.list_levels([case_id])
        log.debug("searching %d hunks for the one that broke %s", len(levels[1]), case_id)
        decrease = self._measure_decrease([case_id])
        outcome = self._search.find_cause(decrease, levels, self._run_trials)
        if isinstance(outcome, SearchFailure):
            return {case_id: self._build_attribution(decrease, outcome, ())}

        decreases = {
            other_id: self._measure_decrease([other_id])
            for other_id in other_ids
            if all(self._reverter.may_affect_cases(group, [other_id]) for group in outcome.cause.groups)
        }
        restored = self._search.find_restored_cases(decreases, outcome.cause.edits, self._run_trials)
        attribution = replace(
            self._build_attribution(decrease, outcome, [case_id, *restored]),
            before=PassCounts.merge_all([outcome.before, *(decreases[other_id].head for other_id in restored)]),
            after=PassCounts.merge_all([outcome.after, *restored.values()]),
        )
        return dict.fromkeys([case_id, *restored], attribution)

    def _attribute_without_calls(self, case_ids: Sequence[str]) -> Attribution | None:
        """With one edit and the same grading, the gate's own pairs were the test."""
        files, _, edits = self._reverter.list_levels(case_ids)
        if len(files) > MAX_EDITS:
            return Attribution(AttributionKind.NONE, note=f"With over {MAX_EDITS} files, no edit was searched for.")
        if any(map(self._is_contract_edited, case_ids)):
            head = self._sampler.get_counts(case_ids[0])
            if not files or (head.valid and head.old_contract_passed == head.valid):
                return Attribution(
                    AttributionKind.NONE, note="It is the edit to its contract that fails it, not one to its request."
                )
            return None
        may_grader_differ = any(map(self._may_grader_differ, case_ids))
        if not files:
            return Attribution(AttributionKind.NONE, note=_GRADER_NOTE if may_grader_differ else _NOT_IN_DIFF_NOTE)
        if len(edits) != 1 or may_grader_differ:
            return None
        if SERVICE not in edits[0] and not self._reverter.restores_base(edits[0], case_ids):
            return None
        return self._add_edits(Attribution(AttributionKind.ONLY_EDIT, cases=case_ids), edits)

    def _build_attribution(
        self, decrease: Decrease, outcome: SearchResult | SearchFailure, restored_ids: Sequence[str]
    ) -> Attribution:
        case_id = decrease.case_ids[0]
        if isinstance(outcome, SearchFailure):
            notes = [_FAILURE_NOTES[outcome]]
            if self._is_contract_edited(case_id):
                notes.append(_CONTRACT_NOTE)
            elif outcome is SearchFailure.NOT_RESTORED and self._may_grader_differ(case_id):
                notes.append(_GRADER_NOTE)
            return Attribution(AttributionKind.NONE, note=" ".join(notes))

        groups = outcome.cause.groups
        notes = []
        if len(groups) > 1:
            pair_notes = {True: _INDEPENDENT_NOTE, False: _COMBINATION_NOTE, None: _DEPENDENCY_NOTE}
            notes.append(pair_notes[outcome.cause.requires_all_reverted])
        if compute_fisher_p_value(decrease.base, outcome.after) <= STILL_BELOW_BASE_P:
            notes.append(_PARTIAL_NOTE)
        kind = AttributionKind.ONE if len(groups) == 1 else AttributionKind.SEVERAL
        return self._add_edits(
            Attribution(kind, (), restored_ids, outcome.before, outcome.after, " ".join(notes) or None), groups
        )

    def _add_edits(self, attribution: Attribution, groups: Sequence[EditIndexes]) -> Attribution:
        if len(groups) == 1 and SERVICE in groups[0]:
            return Attribution(AttributionKind.NONE, note=_SERVICE_NOTE)
        return replace(attribution, edits=list(map(self._reverter.change.build_display_edit, groups)))

    def _is_contract_edited(self, case_id: str) -> bool:
        return self._variants.base.cases[case_id].contract_hash != self._variants.head.cases[case_id].contract_hash

    def _may_grader_differ(self, case_id: str) -> bool:
        return runs_user_code(self._variants.head.cases[case_id].case.contract)

    def _measure_decrease(self, case_ids: Sequence[str]) -> Decrease:
        """An error counts as a failure, as it does in the search."""
        counts = []
        for variant in (BASE, HEAD):
            observations = [item for case_id in case_ids for item in self._sampler.get_observations(case_id, variant)]
            passes = [item.passed for item in observations if item.outcome not in UNINFORMATIVE_OUTCOMES]
            counts.append(PassCounts(sum(passes), len(passes)))
        return Decrease(case_ids, *counts)

    def _get_rate_change(self, case_id: str) -> float:
        decrease = self._measure_decrease([case_id])
        return decrease.head.rate - decrease.base.rate


def _merge_equal_attributions(attributions: Mapping[str, Attribution]) -> dict[str, Attribution]:
    """Give the cases whose only edit is the same one a single attribution, which names them all."""
    ids_by_edit = defaultdict(list)
    for case_id, attribution in attributions.items():
        if attribution.kind is AttributionKind.ONLY_EDIT:
            ids_by_edit[repr(attribution.edits)].append(case_id)
    merged = dict(attributions)
    for case_ids in ids_by_edit.values():
        merged |= dict.fromkeys(
            case_ids, replace(attributions[case_ids[0]], cases=case_ids[:MAX_CASES_PER_ATTRIBUTION])
        )
    return merged
