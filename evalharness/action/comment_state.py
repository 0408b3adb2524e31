"""The hidden state that a comment carries for the next push.

A pull request can write nowhere else: its job has no persistent disk, and no permission for the baseline branch.
"""

import base64
import json
import re
import zlib
from collections.abc import Sequence

from evalharness.commands.previous_run import PreviousRun
from evalharness.model import Counts
from evalharness.model.results import CaseResult, RunResult, Status, Verdict
from evalharness.serialization.results import deserialize_run, serialize_case, serialize_summary

MAX_BYTES = 30_000  # of the comment's 65,536
MAX_DECOMPRESSED_BYTES = 50_000_000
MAX_CASES = 10_000  # more cannot fit
_COMMENT = re.compile(r"<!-- kept ([A-Za-z0-9+/=]+) -->")
_CONCLUSIVE = (Verdict.PASS, Verdict.REGRESSION)


def encode_result(result: RunResult) -> str:
    """Encode the regression keys, and the result too if it is conclusive and fits."""
    if result.fingerprint and result.verdict in _CONCLUSIVE and len(result.cases) <= MAX_CASES:
        for cases in (result.cases, [_strip_case(case) for case in result.cases]):
            state = {"summary": serialize_summary(result), "cases": list(map(serialize_case, cases))}
            encoded = _compress({"confirmed": result.regression_keys, **state})
            if len(encoded) <= MAX_BYTES:
                return encoded
    return encode_regression_keys(result.regression_keys)


def encode_regression_keys(regression_keys: Sequence[str]) -> str:
    return _compress({"confirmed": regression_keys})


def _compress(value: object) -> str:
    return f"<!-- kept {base64.b64encode(zlib.compress(json.dumps(value).encode(), 9)).decode()} -->"


def _strip_case(case: CaseResult) -> CaseResult:
    """Remove the texts and times of a case that the comment does not list."""
    is_quiet_row = case.row is not None and case.status in (Status.FAILING, Status.IMPROVED)
    if case.status is not Status.PASS and not is_quiet_row:
        return case
    head = Counts(case.head.passed, case.head.valid, score_sum=case.head.score_sum)
    return CaseResult(case.id, head, status=case.status, base_estimate=case.base_estimate, row=case.row, tags=case.tags)


def decode_previous_run(body: str) -> PreviousRun:
    """Read the second line of a comment. Case text comes further down, and could hold anything."""
    match = _COMMENT.match(body.partition("\n")[2])
    if not match:
        return PreviousRun()
    try:
        state = json.loads(zlib.decompressobj().decompress(base64.b64decode(match[1]), MAX_DECOMPRESSED_BYTES))
        result = deserialize_run(state["summary"], state["cases"]) if "summary" in state else None
        return PreviousRun([str(key) for key in state["confirmed"]], result)
    except (ValueError, LookupError, TypeError, zlib.error):
        return PreviousRun()
