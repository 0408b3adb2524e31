"""The HTML report: one file that makes no network request.

This module embeds the data as JSON, with long texts as indexes into a text table. The scripts render it as text.
"""

import base64
import hashlib
import json
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path
from string import Template

from evalharness.model import Counts, Json
from evalharness.model.edits import Edit
from evalharness.model.results import CaseResult, DatasetResult, RunResult
from evalharness.model.turns import Role
from evalharness.report import descriptions, diffs, metrics, wording
from evalharness.report.causes import Cause, build_shared_cause, list_causes
from evalharness.report.descriptions import sort_by_severity
from evalharness.report.diffs import diff_outputs
from evalharness.report.headline import build_headline
from evalharness.report.next_step import suggest_next_step
from evalharness.report.text_table import TextTable
from evalharness.report.wording import TERMS, CommandTerms, join_nonempty
from evalharness.serialization.results import RESULTS
from evalharness.word_diff import DiffSpan, find_differences

_SCRIPTS = ("elements.js", "summary.js", "case.js", "list.js")  # concatenated in this order
MAX_CAUSES = 50
MAX_MATRIX_LABELS = 16  # with more, the confusions are listed
MAX_LISTED_CONFUSIONS = 30


def render(result: RunResult) -> Iterator[str]:
    style = _read_asset("style.css")
    script = "\n".join(map(_read_asset, _SCRIPTS))
    policy = f"default-src 'none'; style-src {_build_csp_hash(style)}; script-src {_build_csp_hash(script)}"
    top, _, bottom = _read_asset("page.html").partition("$data")

    yield Template(top).substitute(policy=policy, style=style)
    yield _encode_embedded_json(_serialize_summary(result)).removesuffix("}") + ',"cases":['
    texts = TextTable()
    separator = ""
    for case in sort_by_severity(list(result.cases)):
        yield separator + _encode_embedded_json(_serialize_case(result, case, texts))
        separator = ","
    yield f'],"texts":{_encode_embedded_json(texts.listed)}}}'
    yield Template(bottom).substitute(script=script)


def _read_asset(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")


def _build_csp_hash(source: str) -> str:
    """Return the Content-Security-Policy source expression that allows the style or script `source`."""
    digest = hashlib.sha256(source.encode()).digest()
    return f"'sha256-{base64.b64encode(digest).decode()}'"


def _encode_embedded_json(value: Json) -> str:
    """Encode `value` as JSON without `<`, so that it cannot close its script element."""
    return json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")


def _serialize_summary(result: RunResult) -> Json:
    terms = TERMS[result.command]
    run_metrics = [metrics.compute_score(result), *metrics.list_cost_metrics(result)]
    return {
        "verdict": result.verdict,
        "headline": build_headline(result),
        "next": suggest_next_step(result),
        "notes": [*descriptions.list_blocking_messages(result), *descriptions.list_notes(result)],
        "title": f"evalharness {result.command} · {result.date}",
        "run": descriptions.format_footer(result),
        "limits": result.limits,
        "variantNames": [terms.before, terms.after],
        "metrics": [metric._asdict() for metric in run_metrics if metric],
        "causes": [_serialize_cause(cause) for cause in list_causes(result)[:MAX_CAUSES]],
        "datasets": [_serialize_dataset(dataset, terms) for dataset in result.datasets],
        "changes": [RESULTS.serialize(change) for change in result.changes],
    }


def _serialize_cause(cause: Cause) -> Json:
    return {
        "title": cause.title,
        "edits": [_serialize_edit(edit) for edit in cause.edits],
        "otherEdits": [_serialize_edit(edit) for edit in cause.other_edits],
        "note": cause.note,
        "isAttributed": cause.is_attributed,
    }


def _serialize_edit(edit: Edit) -> Json:
    return {
        "location": edit.location,
        "part": edit.part,
        "segments": [[segment.tag, segment.text] for segment in edit.segments],
        "note": join_nonempty(" ", [edit.note, diffs.format_omitted_words(edit)]),
    }


def _serialize_dataset(dataset: DatasetResult, terms: CommandTerms) -> Json:
    tables = metrics.build_score_tables(dataset, terms)
    matrix = _build_confusion_matrix(dataset)
    if matrix is None:
        tables.append(metrics.build_confusion_table(dataset, MAX_LISTED_CONFUSIONS))
    accuracy = []
    for name, value in ((terms.before, dataset.base), (terms.after, dataset.head)):
        if value is not None:
            accuracy.append({"variant": name, "value": value, "label": metrics.format_percent(value)})
    return {
        "name": dataset.name,
        "status": dataset.status,
        "line": metrics.describe_dataset(dataset),
        "accuracy": accuracy,
        "tables": [table._asdict() for table in tables if table.rows],
        "matrix": matrix,
    }


def _build_confusion_matrix(dataset: DatasetResult) -> Json:
    """Return a row per expected label and a column per predicted label, or None if there are no or too many labels."""
    expected = sorted({confusion.expected for confusion in dataset.confusions})
    never_expected = {confusion.predicted for confusion in dataset.confusions}.difference(expected)
    predicted = expected + sorted(never_expected)
    if not expected or len(predicted) > MAX_MATRIX_LABELS:
        return None
    counts = {(confusion.expected, confusion.predicted): confusion.rows for confusion in dataset.confusions}
    rows = []
    for label in expected:
        rows.append([counts.get((label, predicted_label), 0) for predicted_label in predicted])
    return {"expected": expected, "predicted": predicted, "rows": rows}


def _serialize_case(result: RunResult, case: CaseResult, texts: TextTable) -> Json:
    has_failures = bool(case.head.failure_types or case.head.errors)
    diff = diff_outputs(case)
    data = {
        "id": case.id,
        "status": case.status,
        "isRow": case.row is not None,
        "group": f"{case.row.dataset} / {case.row.group}" if case.row and case.row.group else None,
        "contractEdit": descriptions.describe_contract_edit(case),
        "alignedSteps": _align_steps(case),
        "outcome": descriptions.describe_outcome(case),
        "base": _serialize_counts(case.base, texts),
        "head": _serialize_counts(case.head, texts),
        "facts": _serialize_facts(case, result.date, has_failures=has_failures),
        "requestTurns": texts.serialize_turns(case.request_turns),
        "expected": texts.add_text(wording.format_contract(case.expected)) if case.expected else None,
        "cause": _serialize_cause(build_shared_cause([case])) if case.edits else None,
        "diff": {"edits": [_serialize_edit(edit) for edit in diff.edits], "note": diff.note} if diff else None,
        "command": descriptions.build_reproduce_command(result, case) if has_failures else None,
        "dailyCounts": case.daily_counts,
    }
    return _omit_empty(data)


def _align_steps(case: CaseResult) -> Json:
    """Pair the turns of a passing base attempt with a failing head attempt's, as `[base index, head index]`.

    Turns are matched by role and tool name, so an extra step shifts no later pair. None stands for no counterpart.
    """
    if not (case.base and case.base.steps and case.head.steps and case.head.failure_types):
        return None
    if not diffs.has_passing_base_steps(case):
        return None
    base_keys, head_keys = (
        [turn.text.partition("(")[0] + "()" if turn.role is Role.TOOL_CALL else turn.role for turn in counts.steps]
        for counts in (case.base, case.head)
    )
    pairs: list[tuple[int | None, int | None]] = []
    base_index = head_index = 0
    end = DiffSpan(len(base_keys), len(base_keys), len(head_keys), len(head_keys))
    for span in (*find_differences(base_keys, head_keys), end):
        pairs += zip(range(base_index, span.old_start), range(head_index, span.new_start), strict=True)
        pairs += zip_longest(range(span.old_start, span.old_end), range(span.new_start, span.new_end))
        base_index, head_index = span.old_end, span.new_end
    return pairs


def _serialize_facts(case: CaseResult, today: str, *, has_failures: bool) -> Json:
    facts = {
        "Why it matters": case.why,
        "Diagnosis": descriptions.diagnose_case(case) if has_failures else None,
        "Evidence": descriptions.describe_evidence(case),
        "Quarantine": "; ".join(descriptions.format_quarantine_cells(case, today)) if case.quarantine else None,
        "Shifts": "; ".join(case.shifts),
        "Dataset": join_nonempty(", group ", [case.row.dataset, case.row.group]) if case.row else None,
        "Tags": ", ".join(case.tags),
        "Owner": case.owner,
        "Location": descriptions.format_location(case),
    }
    return _omit_empty(facts)


def _serialize_counts(counts: Counts | None, texts: TextTable) -> Json:
    if counts is None or not (counts.valid or counts.invalid):
        return None
    samples = []
    for sample in counts.samples:
        reasons = {"reason": sample.reason, "judgeReason": sample.judge_reason}
        samples.append({"text": texts.add_text(sample.text), "count": sample.count, **_omit_empty(reasons)})
    data = {
        "label": wording.format_variant_counts(counts),
        "samples": samples,
        "omitted": descriptions.describe_omitted_outputs(counts),
        "steps": texts.serialize_turns(counts.steps),
        "error": counts.error,
    }
    if counts.valid:
        data["rate"] = [round(value, 3) for value in (counts.pass_counts.rate, *counts.pass_counts.interval)]
        milliseconds = f"{1000 * counts.seconds / counts.valid:,.0f} ms" if counts.seconds else ""
        tokens = f"{counts.tokens / counts.valid:,.0f} tokens" if counts.tokens else ""
        data["usage"] = join_nonempty(", ", [milliseconds, tokens])
    return _omit_empty(data)


def _omit_empty(data: dict[str, Json]) -> dict[str, Json]:
    return {key: value for key, value in data.items() if value}
