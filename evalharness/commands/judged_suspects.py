"""Clearing the suspects that rest on one verdict of the judge, by its direct comparison of the two outputs."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from evalharness.commands.measurement import Measurement
from evalharness.model import HEAD
from evalharness.model.diagnostics import Code
from evalharness.model.evidence import CaseEvidence, Finding, RunEvidence
from evalharness.model.turns import Role
from evalharness.runner.judge import JudgeError
from evalharness.runner.observer import MAX_SAMPLE_LENGTH

MAX_CONCURRENT_COMPARISONS = 8


def clear_judged_suspects(evidence: RunEvidence, measurement: Measurement) -> RunEvidence:
    """A suspect remains one if base's output wins in both orders, or if the outputs cannot be compared."""
    suspects = [case for case in evidence.cases if case.comparison.diagnostic == Code.JUDGE_VERDICT_REPEATS()]
    if not suspects:
        return evidence
    with ThreadPoolExecutor(MAX_CONCURRENT_COMPARISONS) as pool:
        cases = {case.id: case for case in pool.map(lambda case: _compare_outputs(case, measurement), suspects)}
    return replace(evidence, cases=[cases.get(case.id, case) for case in evidence.cases])


def _compare_outputs(case: CaseEvidence, measurement: Measurement) -> CaseEvidence:
    judge = measurement.judge
    base = case.base and case.base.success
    head = case.head.failure
    if not (judge and base and head) or measurement.project.redactor.hashes_only or measurement.executor.must_stop():
        return case
    # Samples are redacted and truncated, and omit an agent's earlier tool calls. The difference may be in those.
    is_whole = max(len(base.text), len(head.text)) < MAX_SAMPLE_LENGTH and base.text != head.text
    if not is_whole or any(turn.role is Role.TOOL_RESULT for turn in case.head.steps):
        return case

    definition = measurement.variants[HEAD].cases[case.id].case
    checks = [check for check in definition.contract.checks if check.grader == "judge"]
    try:
        if any(judge.is_preferred(definition.messages, check, base.text, head.text) for check in checks):
            return replace(case, comparison=case.comparison._replace(diagnostic=Code.JUDGE_PREFERS_BASE()))
    except JudgeError:
        return case
    cleared = case.comparison._replace(finding=Finding.NO_DECREASE, diagnostic=Code.JUDGE_FINDS_NO_WORSE())
    return replace(case, comparison=cleared)
