"""Propose a contract that expects the stable values in a case's outputs."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from evalharness import graders
from evalharness.importers.draft.example import UnusableRecordError
from evalharness.importers.draft.outputs import (
    JSON_ROOT,
    TEXT_ROOT,
    TOOL_ROOT,
    CaseOutputs,
    FieldPath,
    SuiteValues,
    detect_formats,
)
from evalharness.model import Check, Contract, Json, Trace
from evalharness.strict_json import format_value
from evalharness.suite.source import iterate_strings

_NUMBER_PATTERN = r"^-?\d+(\.\d+)?$"
_TYPE_NAMES = {type(None): "null"}
LENGTH_TOLERANCE_FACTOR = 3  # free text may be this many times shorter or longer than the observed outputs
LENGTH_MARGIN = 100


@dataclass
class ContractProposal:
    checks: list[Check] = field(default_factory=list)
    formats: list[str] = field(default_factory=list)
    failure_count: int = 0  # outputs that fail the checks, which only a label can cause

    @property
    def is_loose(self) -> bool:
        """Return whether the checks place no constraint on the output's content."""
        loose_checks = (("length", True), ("refusal", False))
        return all((check.grader, bool(check.expect)) in loose_checks for check in self.checks)

    def to_case_keys(self) -> dict[str, Json]:
        keys: dict[str, Json] = {"format": self.formats} if self.formats else {}
        keys["graders"] = [{"grader": check.grader, **check.options, "expect": check.expect} for check in self.checks]
        return keys


def propose_contract(
    case: CaseOutputs, suite: SuiteValues, refusal_pattern: str | None, label_checks: Sequence[Check] = ()
) -> ContractProposal:
    """Return `label_checks` and the checks that all outputs of `case` pass, or raise UnusableRecordError."""
    proposal = ContractProposal(formats=detect_formats(case.outputs))

    def find_failure(checks: Sequence[Check], traces: list[Trace] = case.traces) -> str | None:
        contract = Contract(
            tuple(checks),
            fenced_json="fenced_json" in proposal.formats,
            think_block="think_block" in proposal.formats,
            refusal_pattern=refusal_pattern,
        )
        return _describe_first_failure(traces, contract)

    if label_checks:
        expected = [check.expect for check in label_checks]
        if not all(map(suite.is_safe_to_write, iterate_strings(expected))) or suite.contains_secret(expected):
            raise UnusableRecordError("its label contains a secret, personal data or `{`")
        proposal.failure_count = sum(bool(find_failure(label_checks, [trace])) for trace in case.traces)
        # The values in a wrong output are not evidence, so then only the label is expected.
        if not proposal.failure_count:
            with suppress(UnusableRecordError):
                candidates = _list_candidate_checks(case, suite)
                proposal.checks = [check for check in candidates if not find_failure([check])]
        proposal.checks += [check for check in label_checks if check not in proposal.checks]
        return proposal

    reason = "its outputs had nothing in common"
    for check in _list_candidate_checks(case, suite):
        failure = find_failure([*proposal.checks, check])
        if failure is None:
            proposal.checks.append(check)
        elif check.grader != "refusal":
            reason = failure
    if not proposal.checks:
        raise UnusableRecordError(reason)
    return proposal


def _describe_first_failure(traces: list[Trace], contract: Contract) -> str | None:
    for trace in traces:
        grade = graders.grade_trace(trace, contract)
        if grade.failure_type == "truncated":
            return "an output was truncated at the token limit"
        if grade.failure_type:
            return f"an output failed as `{grade.failure_type}`"  # `grade.reason` would quote the output
    return None


def _list_candidate_checks(case: CaseOutputs, suite: SuiteValues) -> list[Check]:
    checks = _build_tool_checks(case, suite)
    if case.is_always_present(JSON_ROOT):
        return checks + _build_json_checks(case, suite)
    if case.is_always_present(TEXT_ROOT):
        return checks + _build_text_checks(case, suite)
    if checks:
        return checks
    if all(output.refused or output.finish_reason == "content_filter" for output in case.outputs):
        return [Check("refusal", True)]
    if any(output.finish_reason == "length" for output in case.outputs):
        raise UnusableRecordError("an output was truncated at the token limit")
    output_count = len(case.outputs)
    tool_call_count = sum(bool(output.tool_calls) for output in case.outputs)
    if tool_call_count:
        raise UnusableRecordError(f"no single tool was called in all {output_count} outputs")
    json_count = len(case.list_values(JSON_ROOT))
    raise UnusableRecordError(
        f"only {json_count} of {output_count} outputs were JSON" if json_count else "an output was empty"
    )


def _build_tool_checks(case: CaseOutputs, suite: SuiteValues) -> list[Check]:
    calls = []
    for path in case.common_paths:
        if path[:-1] == TOOL_ROOT and suite.is_safe_to_write(path[-1]):
            call: dict[str, Json] = {"name": path[-1]}
            arguments = _build_stable_object(path, case, suite)
            if arguments:
                call["arguments"] = arguments
            calls.append(call)
    if not calls:
        return []
    has_no_other_calls = all(len(output.tool_calls) == len(calls) for output in case.outputs)
    return [Check("tool_call", calls, {"only": True} if has_no_other_calls else {})]


def _build_json_checks(case: CaseOutputs, suite: SuiteValues) -> list[Check]:
    paths = [path for path in case.common_paths if path[:1] == JSON_ROOT and path != JSON_ROOT]
    paths = [path for path in paths if all(map(suite.is_safe_to_write, path))]
    checks = []
    if paths:
        types = {_format_json_path(path): _infer_type_names(path, case, suite) for path in paths}
        checks.append(Check("json_fields", {"types": types}))
    else:
        checks += [Check("json_schema", {"type": value_type}) for value_type in ("object", "array")]
    stable = _build_stable_object(JSON_ROOT, case, suite)
    if stable:
        has_list = any(isinstance(value, list) for value in case.values[0].values())
        checks.append(Check("contains", stable, {"any_order": True} if has_list else {}))
    for path in paths:
        labels = suite.find_labels(path)
        if labels and suite.find_stable_value(path, case) is None:
            checks.append(Check("one_of", labels, {"field": _format_json_path(path)}))
    return checks


def _format_json_path(path: FieldPath) -> str:
    """Return the JSONPath of `path`, in dot notation where the keys allow it."""
    json_path = ""
    for step in path[len(JSON_ROOT) :]:
        is_identifier = isinstance(step, str) and re.fullmatch(r"[A-Za-z_]\w*", step, re.ASCII)
        json_path += f".{step}" if is_identifier else f"[{format_value(step)}]"
    return json_path.removeprefix(".")


def _infer_type_names(path: FieldPath, case: CaseOutputs, suite: SuiteValues) -> Json:
    """Return the type names for `path`. A field that is a float in any case, or of varying type, is widened."""
    types = {type(value) for value in case.list_values(path)}
    if len(types) > 1:
        types |= suite.collect_types(path) & {type(None), float}
    if int in types and float in suite.collect_types(path):
        types = types - {int} | {float}
    names = sorted(_TYPE_NAMES.get(value_type, value_type.__name__) for value_type in types)
    return names[0] if len(names) == 1 else names


def _build_stable_object(path: FieldPath, case: CaseOutputs, suite: SuiteValues) -> dict[str, Json]:
    """Return the stable values of the object at `path`, with their nesting preserved."""
    stable = {}
    for child_path in case.common_paths:
        key = child_path[-1]
        if child_path[:-1] != path or not isinstance(key, str) or not suite.is_safe_to_write(key):
            continue
        value = _build_stable_object(child_path, case, suite) or suite.find_stable_value(child_path, case)
        if value is not None:
            stable[key] = value
    return stable


def _build_text_checks(case: CaseOutputs, suite: SuiteValues) -> list[Check]:
    texts = case.list_values(TEXT_ROOT)
    stable = suite.find_stable_value(TEXT_ROOT, case)
    if stable is not None:
        return [Check("exact", stable)]
    labels = suite.find_labels(TEXT_ROOT)
    if labels and set(texts) <= set(labels):
        return [Check("one_of", labels)]
    if all(re.fullmatch(_NUMBER_PATTERN, text) for text in texts):
        return [Check("regex", _NUMBER_PATTERN)]
    checks = [Check("refusal", True), Check("refusal", False)]
    if all(text.startswith("<") for text in texts):
        checks.append(Check("xml", True))
    min_length = min(map(len, texts)) // LENGTH_TOLERANCE_FACTOR
    max_length = max(map(len, texts)) * LENGTH_TOLERANCE_FACTOR + LENGTH_MARGIN
    return [*checks, Check("length", {"min": max(1, min_length), "max": max_length})]
