"""The output of `evalharness show`: a case's requests, outputs and diagnosis, or a dataset's scores and rows."""

import sqlite3
import sys
import textwrap
from collections.abc import Iterator, Sequence

from evalharness.ledger import review, runs
from evalharness.model import BASE, HEAD, Json, Output, Trace
from evalharness.model.results import CaseResult, DatasetResult, Status
from evalharness.model.turns import Turn, get_request_settings, list_attempt_turns, parse_request_turns
from evalharness.report import descriptions, diffs, terminal, wording
from evalharness.report.causes import build_shared_cause, list_dataset_causes
from evalharness.report.diffs import diff_outputs
from evalharness.report.terminal import format_cause, format_section
from evalharness.report.wording import join_nonempty, truncate_middle
from evalharness.strict_json import format_value

MAX_TEXT_LENGTH = 800


def render_case(db: sqlite3.Connection, run: sqlite3.Row, case: CaseResult, *, full: bool) -> str:
    max_length = sys.maxsize if full else MAX_TEXT_LENGTH
    parts = [_format_header(run, case)]
    if case.expected:
        parts.append(format_section("Contract", wording.format_contract(case.expected)))
    if case.edits:
        parts.append(format_cause(build_shared_cause([case])))
    elif case.request_diff:  # older ledgers store no edits
        parts.append(format_section("What changed", case.request_diff))

    attempt_rows = review.list_distinct_attempts(db, run["id"], case.id)
    for variant, counts in ((BASE, case.base), (HEAD, case.head)):
        rows = [row for row in attempt_rows if row["side"] == variant]
        if not rows:
            continue
        request_hash = rows[0]["prompt_hash"]
        parts.append(
            format_section(
                f"{variant.title()} request ({request_hash[:12]})", _format_request(db, request_hash, max_length)
            )
        )
        outputs = "\n".join(_format_attempt(row, max_length) for row in rows)
        parts.append(format_section(f"{variant.title()} outputs: {wording.format_variant_counts(counts)}", outputs))
        parts.append(_format_steps(variant, rows, max_length, full=full))

    if diff_outputs(case):
        parts.append(format_section("How a failing output differs", diffs.format_expected_and_actual(case)))
    for case_review in review.list_reviews(db, case.id):
        title = f"Review by {case_review['reviewer']}, {case_review['at'][:10]}"
        parts.append(f"{title}: {case_review['decision']}. {case_review['note']}")
    return join_nonempty("\n\n", [*parts, f"Diagnosis: {descriptions.diagnose_case(case)}"])


def render_dataset(db: sqlite3.Connection, run: sqlite3.Row, dataset: DatasetResult) -> str:
    result = runs.load_run(db, run["id"])
    causes = map(format_cause, list_dataset_causes(result, dataset))
    hint = "`evalharness show ROW` prints a row's requests and outputs."
    title = _format_title(run, dataset.name, dataset.status)
    return "\n\n".join([title, *causes, terminal.render_dataset(result, dataset), hint])


def _format_title(run: sqlite3.Row, name: str, status: Status) -> str:
    return f"{name}: {status} in run {run['id']} ({run['command']}, {run['started']})"


def _format_header(run: sqlite3.Row, case: CaseResult) -> str:
    lines = [_format_title(run, case.id, case.status), descriptions.format_location(case)]
    if case.owner:
        lines.append(f"Owner: {case.owner}")
    if case.why:
        lines.append(f"Why: {case.why}")
    if case.quarantine:
        lines.append(f"Quarantine: {'; '.join(descriptions.format_quarantine_cells(case, run['started'][:10]))}")
    if case.note and case.status is not Status.SUSPECT:  # a suspect's note is part of its evidence
        lines.append(case.note)
    return join_nonempty("\n", [*lines, descriptions.describe_evidence(case), *case.shifts])


def _format_request(db: sqlite3.Connection, request_hash: str, max_length: int) -> str:
    request: Json = review.load_text(db, request_hash)
    if request is None:
        return "(only its hash is stored)"
    lines = []
    for name, value in get_request_settings(request).items():
        lines.append(_format_labelled_text(name, value if isinstance(value, str) else format_value(value), max_length))
    return "\n".join([*lines, *_format_turns(parse_request_turns(request), max_length)])


def _format_turns(turns: Sequence[Turn], max_length: int) -> Iterator[str]:
    for turn in turns:
        yield _format_labelled_text(f"{turn.step}. {turn.role}" if turn.step else turn.role, turn.text, max_length)


def _format_labelled_text(label: str, text: str, max_length: int) -> str:
    return f"{label}: " + truncate_middle(text.rstrip(), max_length).replace("\n", "\n  ")


def _format_attempt(row: sqlite3.Row, max_length: int) -> str:
    details = [f"{row['times']} x {row['status']}"]
    if row["status"] == "invalid":
        details.append(row["failure_class"])
    if row["output_hash"]:
        details += [f"finish {row['finish_reason']}", f"hash {row['output_hash'][:12]}"]
    details.append(f"{row['mean_ms']:.0f} ms")
    output = review.parse_output(row)
    text = output.display_text if output else row["raw_response"] or ""
    quoted = textwrap.indent(truncate_middle(text, max_length), "  | ", lambda _: True)
    return join_nonempty("\n", [join_nonempty(": ", [", ".join(details), row["reason"]]), quoted])


def _format_steps(variant: str, rows: Sequence[sqlite3.Row], max_length: int, *, full: bool) -> str:
    """Format the steps and log of a failed head or a passed base attempt. With `full`, of one per distinct output."""
    preferred_first = sorted(rows, key=lambda row: (row["status"] == "pass") != (variant == BASE))
    sections = []
    for row in preferred_first if full else preferred_first[:1]:
        turns = list_attempt_turns(_parse_trace(row))
        if turns:
            title = f"{variant.title()} steps, in attempt {row['number']} ({row['status']})"
            sections.append(format_section(title, "\n".join(_format_turns(turns, max_length))))
    return "\n\n".join(sections)


def _parse_trace(row: sqlite3.Row) -> Trace:
    """Return an attempt's steps and log. A crashed attempt has these but no output."""
    return Trace(review.parse_output(row) or Output(""), review.parse_steps(row), log=row["log"] or "")
