"""Annotations that locate a verdict in the pull request's files."""

from collections.abc import Iterator
from typing import NamedTuple

from evalharness.model import Config, Counts
from evalharness.model.results import RunResult, Status, Verdict
from evalharness.report import descriptions, diffs, metrics, wording
from evalharness.report.causes import list_causes
from evalharness.report.headline import build_headline
from evalharness.report.next_step import suggest_next_step


class Annotation(NamedTuple):
    verdict: Verdict  # determines whether it is an error or a warning
    message: str
    title: str | None = None
    file: str | None = None
    line: int | None = None


def build_annotations(result: RunResult, config: Config | None) -> list[Annotation]:
    """Return the annotations, most useful first, as a runner displays only ten per level."""
    failures = [*_annotate_datasets(result), *_annotate_budgets(result, config), *_annotate_cases(result)]
    if result.verdict is not Verdict.PASS and not failures:
        message = " ".join([build_headline(result), *descriptions.list_blocking_messages(result)])
        failures.append(Annotation(result.verdict, f"{message}\nNext: {suggest_next_step(result)}"))
    return [*_annotate_edits(result), *failures]


def _annotate_edits(result: RunResult) -> Iterator[Annotation]:
    for cause in list_causes(result):
        for edit in cause.edits if cause.is_attributed else ():
            if edit.file:
                message = wording.join_nonempty("\n", [cause.title, diffs.format_edits([edit]), cause.note])
                title = "This edit caused a regression" if len(cause.edits) == 1 else "These edits caused a regression"
                yield Annotation(Verdict.REGRESSION, message, title, edit.file, edit.line)


def _annotate_datasets(result: RunResult) -> Iterator[Annotation]:
    for dataset in result.datasets:
        if dataset.status not in (Status.REGRESSION, Status.DRIFT):
            continue
        decreased_groups = [group.name for group in dataset.groups if group.is_decreased]
        groups = f"Groups that decreased: {wording.format_names(decreased_groups)}." if decreased_groups else ""
        message = wording.join_nonempty("\n", [f"{dataset.name}: {metrics.describe_dataset(dataset)}", groups])
        title = f"{dataset.status.title()} in the dataset {dataset.name}"
        annotation = Annotation(Verdict(dataset.status.value), message, title)
        rows = descriptions.sort_by_severity(result.get_rows(dataset.name))
        yield annotation._replace(file=rows[0].file, line=rows[0].line) if rows else annotation


def _annotate_budgets(result: RunResult, config: Config | None) -> Iterator[Annotation]:
    for excess in result.over_budget:
        message = f"Regression confirmed in {metrics.describe_budget_excess(excess)}."
        annotation = Annotation(Verdict.REGRESSION, message, f"Over the budget for {excess.name}")
        if config:
            annotation = annotation._replace(file=config.path, line=config.get_line(("gate", "budgets", excess.name)))
        yield annotation


def _annotate_cases(result: RunResult) -> Iterator[Annotation]:
    for case in result.decreased_cases:
        before = Counts(*case.baseline) if case.baseline and case.status is Status.DRIFT else case.base
        base, head = wording.format_variant_counts(before), wording.format_variant_counts(case.head)
        counts = f"Passed {base} before, and {head} now."
        message = f"{descriptions.describe_outcome(case)}\n{counts}"
        title = f"{case.status.title()} in {case.id}"
        yield Annotation(Verdict(case.status.value), message, title, case.file, case.line)
