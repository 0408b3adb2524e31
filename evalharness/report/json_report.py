"""The JSON report, and reading it back."""

import json
from collections.abc import Iterator

from evalharness.model import Json
from evalharness.model.results import CaseResult, RunResult
from evalharness.report.descriptions import sort_by_severity
from evalharness.report.headline import build_headline
from evalharness.report.next_step import suggest_next_step
from evalharness.report.text_table import TextTable
from evalharness.serialization.results import deserialize_run, serialize_case, serialize_summary


def render(result: RunResult) -> Iterator[str]:
    """Yield the report, one case to a line. A turn's `text` is an index into the list `texts`, which comes last."""
    texts = TextTable()
    for case in sort_by_severity(list(result.cases)):
        for turn in (*case.request_turns, *case.head.steps, *(case.base.steps if case.base else ())):
            texts.add_text(turn.text)

    summary = serialize_summary(result) | {
        "headline": build_headline(result),
        "next_step": suggest_next_step(result),
    }
    yield json.dumps(summary).removesuffix("}") + ', "cases": ['
    separator = ""
    for case in result.cases:
        yield f"{separator}\n{json.dumps(_serialize_with_turns(case, texts))}"
        separator = ","
    yield f'\n], "texts": {json.dumps(texts.listed)}}}\n'


def _serialize_with_turns(case: CaseResult, texts: TextTable) -> Json:
    report = serialize_case(case)
    report["asked"] = texts.serialize_turns(case.request_turns)
    report["head"]["steps"] = texts.serialize_turns(case.head.steps)
    if case.base:
        report["base"]["steps"] = texts.serialize_turns(case.base.steps)
    return report


def read(report: Json) -> RunResult:
    """Return the result in a parsed report. Raises ValueError, LookupError or TypeError if it is none."""
    for case in report["cases"]:
        base = case.get("base") or {}
        for turn in (*case.get("asked", ()), *case["head"].get("steps", ()), *base.get("steps", ())):
            turn["text"] = report["texts"][turn["text"]]
    return deserialize_run(report, report["cases"])
