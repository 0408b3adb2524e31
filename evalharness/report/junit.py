"""JUnit XML. A test is a failure only if it fails the check, and passed only if every attempt passed."""

from collections import Counter
from collections.abc import Iterator
from enum import StrEnum
from html import escape

from evalharness.console import escape_control_characters
from evalharness.model.results import CaseResult, DatasetResult, RunResult, Status, Verdict
from evalharness.report import descriptions, diffs, metrics
from evalharness.report.causes import build_shared_cause, list_dataset_causes
from evalharness.report.headline import build_headline
from evalharness.report.next_step import suggest_next_step
from evalharness.report.terminal import format_cause
from evalharness.report.wording import join_nonempty


class ResultTag(StrEnum):
    PASSED = ""
    FAILURE = "failure"
    ERROR = "error"
    SKIPPED = "skipped"


def render(result: RunResult) -> Iterator[str]:
    cases = result.must_pass
    case_tags = [_select_case_tag(result, case) for case in cases]
    dataset_tags = [_select_dataset_tag(result, dataset) for dataset in result.datasets]
    totals = Counter([*case_tags, *dataset_tags])
    # The suite can fail although no case does, and then gets its own testcase.
    suite_tag = _select_suite_tag(result)
    needs_suite_testcase = suite_tag is not ResultTag.PASSED and suite_tag not in totals
    if needs_suite_testcase:
        totals[suite_tag] += 1

    yield '<?xml version="1.0" encoding="UTF-8"?>\n<testsuites>\n'
    yield (
        f'<testsuite name="evalharness {result.command}" tests="{totals.total()}" '
        f'failures="{totals[ResultTag.FAILURE]}" '
        f'errors="{totals[ResultTag.ERROR]}" skipped="{totals[ResultTag.SKIPPED]}" time="{result.spend.seconds}">\n'
    )
    step = f"Next: {suggest_next_step(result)}"
    for case, tag in zip(cases, case_tags, strict=True):
        yield _render_case(case, tag, step if tag is suite_tag else "")
    for dataset, tag in zip(result.datasets, dataset_tags, strict=True):
        message = f"{dataset.status}: {metrics.describe_dataset(dataset)}"
        body = [*map(format_cause, list_dataset_causes(result, dataset)), step if tag is suite_tag else ""]
        yield _render_testcase(dataset.name, "data sets", _render_result(tag, message, body))
    if needs_suite_testcase:
        suite_element = _render_result(suite_tag, build_headline(result), [*result.blocking_messages, step])
        yield _render_testcase("the suite as a whole", "evalharness", suite_element)
    yield "</testsuite>\n</testsuites>\n"


def _select_case_tag(result: RunResult, case: CaseResult) -> ResultTag:
    if case.status in (Status.INVALID, Status.SUSPECT):
        return ResultTag.ERROR
    has_failed = case.head.pass_counts.failed > 0
    under_threshold = result.threshold is not None and result.verdict is Verdict.REGRESSION
    if case.status is Status.REGRESSION or (under_threshold and has_failed and not case.known_failure):
        return ResultTag.FAILURE
    if case.status is Status.DRIFT and Verdict.DRIFT in result.failing_verdicts:
        return ResultTag.FAILURE
    if case.status in (Status.PASS, Status.NEW, Status.IMPROVED) and not has_failed:
        return ResultTag.PASSED
    return ResultTag.SKIPPED


def _select_dataset_tag(result: RunResult, dataset: DatasetResult) -> ResultTag:
    if dataset.status in (Status.INVALID, Status.SUSPECT):
        return ResultTag.ERROR
    if dataset.status.value in result.failing_verdicts:
        return ResultTag.FAILURE
    return ResultTag.SKIPPED if dataset.status in (Status.UNCHANGED, Status.DRIFT) else ResultTag.PASSED


def _select_suite_tag(result: RunResult) -> ResultTag:
    if result.verdict in result.failing_verdicts:
        return ResultTag.FAILURE
    return ResultTag.ERROR if result.verdict is Verdict.INCONCLUSIVE else ResultTag.PASSED


def _render_case(case: CaseResult, tag: ResultTag, step: str) -> str:
    message = join_nonempty(": ", [case.status, descriptions.describe_outcome(case)])
    body = []
    if tag is not ResultTag.PASSED and case.head.failure:
        body.append(diffs.format_expected_and_actual(case))
    if case.edits:
        body.append(format_cause(build_shared_cause([case])))
    attributes = f' file="{_escape_xml(case.file)}" line="{case.line}" time="{case.head.seconds}"'
    return _render_testcase(case.id, case.file, _render_result(tag, message, [*body, step]), attributes)


def _render_result(tag: ResultTag, message: str, body: list[str]) -> str:
    if tag is ResultTag.PASSED:
        return ""
    text = join_nonempty("\n\n", body)
    return f'<{tag} message="{_escape_xml(message)}">{_escape_xml(text)}</{tag}>'


def _render_testcase(name: str, class_name: str, result_element: str, attributes: str = "") -> str:
    identity = f'name="{_escape_xml(name)}" classname="{_escape_xml(class_name)}"'
    return f"<testcase {identity}{attributes}>{result_element}</testcase>\n"


def _escape_xml(text: str) -> str:
    return escape(escape_control_characters(text))
