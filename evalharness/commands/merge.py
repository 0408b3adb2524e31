"""`merge`: one result from the evidence in the shards' reports."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from evalharness.errors import UsageError
from evalharness.gate.decide import decide_run
from evalharness.gate.merge import merge_evidence
from evalharness.model.diagnostics import Code
from evalharness.model.results import RunResult, Status
from evalharness.project.options import Shard
from evalharness.report import json_report

REPORT_NAME = "report.json"


def read_shards(paths: Sequence[Path]) -> list[RunResult]:
    """Each of `paths` is a shard's JSON report, or a directory with such reports anywhere below it."""
    shards = []
    for file in (file for path in paths for file in ([path] if path.is_file() else sorted(path.rglob(REPORT_NAME)))):
        try:
            report = json.loads(file.read_bytes())
            if report.get("shard") or file in paths:
                shards.append(json_report.read(report))
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            raise UsageError(f"{file} is not a report that this version of evalharness wrote") from None
    return shards


def merge_shards(shards: Sequence[RunResult]) -> RunResult:
    missing = _find_missing_shards(shards)
    evidence = merge_evidence(shards)
    if missing:
        evidence = replace(evidence, diagnostics=[Code.SHARD_MISSING(shards=", ".join(missing)), *evidence.diagnostics])
    return _copy_attributions(decide_run(evidence), shards)


def _find_missing_shards(shards: Sequence[RunResult]) -> list[str]:
    """Raises UsageError if these are not the shards of one run."""
    numbers = [Shard.parse(shard.shard or "1/1") for shard in shards]
    runs = {(shard.command, shard.head_name, shard.base_name, shard.head_model_id) for shard in shards}
    totals = {number.total for number in numbers}
    if len(runs) > 1 or len(totals) > 1 or len(set(numbers)) < len(numbers):
        raise UsageError(
            "these reports are not the shards of one run: they repeat a shard, or differ in commit or model"
        )
    total = totals.pop()
    return [str(shard) for number in range(1, total + 1) if (shard := Shard(number, total)) not in numbers]


def _copy_attributions(result: RunResult, shards: Sequence[RunResult]) -> RunResult:
    """Attribution needs calls, so the merged result keeps what the shards found."""
    attributed = {case.id: case for shard in shards for case in shard.cases if case.request_diff or case.attribution}
    cases = []
    for case in result.cases:
        if source := attributed.get(case.id):
            case = replace(case, edits=source.edits, request_diff=source.request_diff, attribution=source.attribution)
        cases.append(case)
    datasets = []
    for dataset in result.datasets:
        if dataset.status is Status.REGRESSION:
            parts = [part for shard in shards for part in shard.datasets if part.name == dataset.name]
            best = max(parts, key=lambda part: (bool(part.attribution), bool(part.edits)))
            dataset = replace(dataset, edits=best.edits, attribution=best.attribution)
        datasets.append(dataset)
    return replace(result, cases=cases, datasets=datasets)
