"""Adding to a check's result the edits of whatever got worse, and the cause of each regression. No status changes."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import cache
from typing import TypeVar

from evalharness.attribution.attributor import Attributor
from evalharness.attribution.change import iter_display_edits
from evalharness.attribution.display import format_diff
from evalharness.attribution.origins import OriginFinder
from evalharness.attribution.request_diff import list_request_edits
from evalharness.attribution.reverts import Reverter
from evalharness.attribution.trials import LiveTrials
from evalharness.gate.sampler import Sampler
from evalharness.model import BASE, HEAD
from evalharness.model.diagnostics import Code
from evalharness.model.edits import Edit
from evalharness.model.results import CaseResult, DatasetResult, RunResult, Status, Verdict
from evalharness.project import Project
from evalharness.project.variants import BaseRef, Variants
from evalharness.runner.endpoints import Endpoints
from evalharness.runner.variant import Variant

MAX_ROWS_WITH_EDITS = 50
Result = TypeVar("Result", CaseResult, DatasetResult)


def attribute_result(
    result: RunResult,
    project: Project,
    ref: BaseRef,
    variants: Variants,
    sampler: Sampler,
    running: dict[str, Variant],
    endpoints: Endpoints,
) -> RunResult:
    """`running` holds the executor's variants, to which the search adds its own."""
    compared = [case for case in result.cases if case.id in variants.base.cases]
    must_pass = [case for case in compared if case.row is None]
    regressed_ids = [case.id for case in must_pass if _is_confirmed(case)]
    worse = [case for case in must_pass if case.status in (Status.REGRESSION, Status.SUSPECT)]
    decreased_ids = []
    if result.suite_decrease and result.suite_decrease.verdict is Verdict.REGRESSION:
        worse += [case for case in must_pass if case.head.pass_counts.failed]
        if Code.REGRESSION_PERSISTS() not in result.diagnostics:
            decreased_ids = [case.id for case in must_pass if _is_below_base(case)]
    row_ids = {}  # by dataset
    for dataset in result.datasets:
        decreased_groups = {group.name for group in dataset.groups if group.is_decreased}
        worst_rows = _list_worst_rows(compared, dataset.name, decreased_groups)
        worse += [row for row in worst_rows if row.status is Status.BROKEN]
        if _is_confirmed(dataset) and worst_rows:
            rows = [row for row in worst_rows if row.row and row.row.group in decreased_groups] or worst_rows
            row_ids[dataset.name] = [row.id for row in rows]

    case_ids = {case.id for case in worse}.union(decreased_ids, *row_ids.values())
    if not case_ids:
        return result
    reverter = Reverter(project, ref, variants, case_ids)
    with closing(LiveTrials(project, reverter, sampler, running, endpoints)) as trials:
        attributor = Attributor(variants, reverter, sampler, trials)
        attributions = attributor.attribute_cases(regressed_ids)
        if decreased_ids:
            attribution = attributor.attribute_group(decreased_ids)
            attributions = dict.fromkeys(attribution.cases or decreased_ids, attribution) | attributions
        dataset_attributions = {name: attributor.attribute_group(ids) for name, ids in row_ids.items()}
    causes = [edit for item in (*attributions.values(), *dataset_attributions.values()) for edit in item.edits]
    origins = OriginFinder(reverter, project.redactor)

    @cache
    def list_edits(case_id: str) -> list[Edit]:
        observations = [*sampler.get_observations(case_id, BASE), *sampler.get_observations(case_id, HEAD)]
        base, head = variants.base.cases[case_id], variants.head.cases[case_id]
        edits = list_request_edits(base, head, observations, project.redactor)
        return origins.locate_edits(case_id, head, edits, causes)

    datasets = [
        replace(dataset, edits=list_edits(row_ids[dataset.name][0]), attribution=dataset_attributions[dataset.name])
        if dataset.name in row_ids
        else dataset
        for dataset in result.datasets
    ]
    annotated = {}
    for case in worse:
        edits = list_edits(case.id)
        annotated[case.id] = replace(
            case, edits=edits, request_diff=format_diff(edits), attribution=attributions.get(case.id)
        )
    return replace(result, cases=[annotated.get(case.id, case) for case in result.cases], datasets=datasets)


def _is_confirmed(result: CaseResult | DatasetResult) -> bool:
    """Return whether this run confirmed a regression, as opposed to keeping that of an earlier run."""
    return result.status is Status.REGRESSION and result.diagnostic != Code.REGRESSION_PERSISTS()


def _is_below_base(case: CaseResult) -> bool:
    return bool(case.base and not case.known_failure and case.head.pass_counts.rate < case.base.pass_counts.rate)


def _list_worst_rows(cases: Sequence[CaseResult], dataset: str, decreased_groups: set[str]) -> list[CaseResult]:
    """Return the rows that are worse than on base: those of a decreased group first, then by their difference."""
    ranked = [
        (case.row.group not in decreased_groups, case.row.difference, index)
        for index, case in enumerate(cases)
        if case.row and case.row.dataset == dataset and case.row.difference and case.row.difference < 0
    ]
    return [cases[index] for _, _, index in sorted(ranked)[:MAX_ROWS_WITH_EDITS]]


def relocate_edits(result: RunResult, project: Project, ref: BaseRef) -> RunResult:
    """Update the lines of the edits in a result that a previous push measured."""

    @cache
    def list_current_edits(path: str) -> list[Edit]:
        return list(iter_display_edits(path, project, ref))

    def relocate_edit(edit: Edit) -> Edit:
        current_edits = list_current_edits(edit.file) if edit.file and edit.line else []
        equal = [other for other in current_edits if other.list_changes() == edit.list_changes() and other.line]
        nearest = min(equal, key=lambda other: abs((other.line or 0) - (edit.line or 0)), default=edit)
        return replace(edit, line=nearest.line)

    def relocate_result(item: Result) -> Result:
        attribution = item.attribution
        if attribution:
            attribution = replace(attribution, edits=list(map(relocate_edit, attribution.edits)))
        return replace(item, edits=list(map(relocate_edit, item.edits)), attribution=attribution)

    cases = [relocate_result(case) for case in result.cases]
    return replace(result, cases=cases, datasets=[relocate_result(dataset) for dataset in result.datasets])
