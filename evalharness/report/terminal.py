"""The plain text report. The verdict comes last, so that it stays visible in a terminal."""

import textwrap
from collections.abc import Iterator

from tabulate import tabulate

from evalharness.model.results import CaseResult, DatasetResult, RunResult, Status, truncate_text
from evalharness.model.turns import Role
from evalharness.report import descriptions, diffs, metrics, wording
from evalharness.report.causes import Cause, list_causes
from evalharness.report.failures import group_failures
from evalharness.report.headline import build_headline
from evalharness.report.next_step import suggest_next_step
from evalharness.report.wording import TERMS, format_count, join_nonempty

MAX_ROWS = 100
MAX_DATASET_ROWS = 10
MAX_LOG_LINES = 8


def render(result: RunResult) -> str:
    return join_nonempty("\n\n", _render_sections(result))


def format_table(headers: list[str], rows: list[list[str]], total: int | None = None) -> str:
    """Format a table. `total` is the full row count if `rows` is only a prefix."""
    if not rows:
        return ""
    cells = []
    for row in rows:
        cells.append([" ".join(cell.split()) for cell in row])
    text = tabulate(cells, headers, disable_numparse=True)
    if total and total > len(rows):
        text += f"\n…and {total - len(rows):,} more; `--json` has them all."
    return text


def format_section(title: str, body: str) -> str:
    return f"{title}\n{textwrap.indent(body, '  ')}"


def format_cause(cause: Cause) -> str:
    others = ""
    if cause.other_edits:
        others = f"The request has {format_count(len(cause.other_edits), 'other edit')}."
    return format_section(cause.title, join_nonempty("\n", [diffs.format_edits(cause.edits), cause.note, others]))


def _render_sections(result: RunResult) -> Iterator[str]:
    if descriptions.find_startup_error(result):  # every case and table would only repeat it
        yield next(filter(None, map(_render_log_tail, result.cases)), "")
    else:
        yield from _render_measurements(result)
    yield _render_suite_changes(result)
    yield _render_quarantined(result)
    yield "\n".join(_render_shifts(result))
    yield "\n".join(descriptions.list_notes(result))
    yield from map(format_cause, list_causes(result)[:MAX_ROWS])
    yield _render_summary(result)


def _render_measurements(result: RunResult) -> Iterator[str]:
    for case, *similar in group_failures(result):
        yield _render_case_detail(result, case)
        if similar:
            yield f"  Failing in the same way: {wording.format_case_ids(similar)}."
    if result.was_measured:
        yield _render_notable_cases(result)
    for dataset in result.datasets:
        yield render_dataset(result, dataset)
    yield join_nonempty("\n", [metrics.describe_score(result), metrics.describe_costs(result)])


def render_dataset(result: RunResult, dataset: DatasetResult) -> str:
    tables = (*metrics.build_score_tables(dataset, TERMS[result.command]), metrics.build_confusion_table(dataset))
    parts = [format_table(table.headers, table.rows[:MAX_ROWS], len(table.rows)) for table in tables]
    summary = f"{dataset.name}: {metrics.describe_dataset(dataset)}"
    return join_nonempty("\n\n", [*parts, _render_failing_rows(result, dataset.name), summary])


def _render_failing_rows(result: RunResult, dataset_name: str) -> str:
    """List the rows that did worse, or those that fail if the run has no reference."""
    rows = result.get_rows(dataset_name)
    if any(row.row and row.row.base is not None for row in rows):
        title, listed = "Broken row", [row for row in rows if row.status is Status.BROKEN]
    else:
        title, listed = "Failing row", [row for row in rows if row.head.failure and not row.known_failure]
    cells = [
        [row.id, descriptions.format_location(row), truncate_text(descriptions.describe_outcome(row), 120)]
        for row in listed[:MAX_DATASET_ROWS]
    ]
    return format_table([title, "Location", "What happened"], cells, len(listed))


def _render_case_detail(result: RunResult, case: CaseResult) -> str:
    command = descriptions.build_reproduce_command(result, case)
    lines = [
        descriptions.describe_outcome(case),
        diffs.format_expected_and_actual(case),
        _render_log_tail(case),
        descriptions.describe_evidence(case),
        f"$ {command}" if command else "",
    ]
    return format_section(f"{case.id} ({descriptions.format_location(case)})", join_nonempty("\n", lines))


def _render_log_tail(case: CaseResult) -> str:
    """Return the last lines that a crashed application printed."""
    logs = [turn.text for turn in case.head.steps if turn.role is Role.LOG]
    if case.head.failure or not logs:
        return ""
    return "\n".join(f"| {line}" for line in logs[0].splitlines()[-MAX_LOG_LINES:])


def _render_notable_cases(result: RunResult) -> str:
    cases = descriptions.list_notable_cases(result)
    terms = TERMS[result.command]
    with_base = any(case.base for case in cases)
    rows = []
    for case in cases[:MAX_ROWS]:
        variant_counts = [case.base, case.head] if with_base else [case.head]
        rows.append(
            [
                case.status,
                case.id,
                *map(wording.format_variant_counts, variant_counts),
                truncate_text(descriptions.describe_outcome(case), 120),
            ]
        )
    variant_headers = [terms.before, terms.after] if with_base else [terms.after]
    return format_table(["Status", "Case", *variant_headers, "What happened"], rows, len(cases))


def _render_suite_changes(result: RunResult) -> str:
    rows = []
    for change in result.changes[:MAX_ROWS]:
        values = [truncate_text(change.before, 60), truncate_text(change.after, 60)]
        rows.append([change.subject, change.description, *values, change.owner or "", change.effect or ""])
    return format_table(["Changed test", "How", "Before", "After", "Owner", "Effect"], rows, len(result.changes))


def _render_quarantined(result: RunResult) -> str:
    cases = result.filter_cases(Status.QUARANTINED)
    rows = [[case.id, *descriptions.format_quarantine_cells(case, result.date)] for case in cases[:MAX_ROWS]]
    return format_table(["Quarantined", "Passed", "Failures", "For"], rows, len(cases))


def _render_shifts(result: RunResult) -> Iterator[str]:
    for case in result.cases:
        for shift in case.shifts:
            yield f"Shift in {case.id}: {shift}"


def _render_summary(result: RunResult) -> str:
    lines = [build_headline(result)]
    lines += [f"  {message}" for message in descriptions.list_blocking_messages(result)]
    lines += [
        descriptions.format_totals(result),
        result.limits or "",
        descriptions.format_footer(result).replace("`", ""),
    ]
    return join_nonempty("\n", [*lines, f"Next: {suggest_next_step(result)}"])
