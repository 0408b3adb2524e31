"""The edits that a change makes to the suite itself."""

from collections import Counter
from collections.abc import Iterator, Mapping

from evalharness.bounds import LANES
from evalharness.model import Case, Config, Counts
from evalharness.model.config import JudgeSettings, Lane
from evalharness.model.evidence import SuiteChange
from evalharness.model.results import truncate_text
from evalharness.project import Project, selection
from evalharness.project.options import Options
from evalharness.project.variants import BaseRef, Variants
from evalharness.report.wording import DISPLAY_LENGTH, format_contract, format_count, trim_to_difference
from evalharness.runner.judge import hash_judge
from evalharness.secrets.redaction import Redactor
from evalharness.strict_json import format_value


def list_suite_changes(
    project: Project, ref: BaseRef, variants: Variants, head_counts: Mapping[str, Counts]
) -> list[SuiteChange]:
    """Return the edits to the gate's settings, the judge and the cases, in both lanes.

    No pull request runs the nightly lane, so edits to it are reported only here.
    """
    base_config = variants.base_suite.config
    changes: list[SuiteChange] = []
    if base_config.exists:
        changes += _find_loosened_limits(base_config, project.config)
        changes += _find_reduced_coverage(base_config.lanes[project.options.lane], project.lane, project.options.lane)
    changes += _diff_judge(base_config.judge, project.config.judge, project.redactor)
    changes += _find_lowered_workflow_repeats(base_config, project, ref.options or project.options)
    changes += _list_case_changes(project, variants, head_counts)
    for case in project.cases:
        if case.known_failure and case.id not in variants.base_ids:
            changes.append(_build_known_failure_change(case, case.owner, project.redactor))
    return changes


def _list_case_changes(project: Project, variants: Variants, head_counts: Mapping[str, Counts]) -> list[SuiteChange]:
    """Return the edits to base's cases. Edits to a dataset's rows are counted, not listed."""
    options = project.options
    head_ids = {base_id: head_id for head_id, base_id in variants.base_ids.items()}
    changes: list[SuiteChange] = []
    row_change_counts = Counter[tuple[str, str]]()
    for before in variants.base_suite.cases.values():
        after = project.suite.cases.get(head_ids.get(before.id, ""))
        current_case = after or before
        if not selection.is_selected(current_case, options):
            continue
        # Every shard counts all rows, so that shards produce identical entries, which `merge` deduplicates.
        if not before.dataset and not options.is_in_shard(current_case):
            continue
        counts = head_counts.get(current_case.id, Counts())
        for change in _diff_case(before, after, variants.base_suite.config, project, counts):
            if not before.dataset:
                changes.append(change)
            elif change.description != "renamed":
                row_change_counts[before.dataset, change.description] += 1
    for (dataset, description), row_count in row_change_counts.items():
        changes.append(SuiteChange(dataset, f"{format_count(row_count, 'row')}: {description}", "", ""))
    return changes


def _diff_case(
    before: Case, after: Case | None, base_config: Config, project: Project, head_counts: Counts
) -> Iterator[SuiteChange]:
    redactor = project.redactor
    if after is None:
        contract = truncate_text(_format_case_contract(before, redactor), DISPLAY_LENGTH)
        yield SuiteChange(before.id, "removed", contract, "", before.owner)
        return
    owner = before.owner or after.owner  # prefer base's owner, as the change could replace it
    if before.id != after.id:
        yield SuiteChange(after.id, "renamed", before.id, after.id, owner)
    old_lanes = _list_case_lanes(before, base_config)
    new_lanes = _list_case_lanes(after, project.config)
    removed_lanes = [lane for lane in old_lanes if lane not in new_lanes]
    if removed_lanes:
        description = f"taken out of {' and '.join(removed_lanes)}"
        yield SuiteChange(after.id, description, ", ".join(old_lanes), ", ".join(new_lanes), owner)
    if before.contract.digest != after.contract.digest:
        old, new = trim_to_difference(_format_case_contract(before, redactor), _format_case_contract(after, redactor))
        yield SuiteChange(after.id, "contract edited", old, new, owner, _describe_contract_effect(head_counts))
    if after.dataset and not before.dataset:
        yield SuiteChange(after.id, "no longer a must-pass case", "", f"a row of {after.dataset}", owner)
    if after.known_failure and not before.known_failure:
        yield _build_known_failure_change(after, owner, redactor)


def _build_known_failure_change(case: Case, owner: str | None, redactor: Redactor) -> SuiteChange:
    reason = truncate_text(redactor.redact_text(case.known_failure or ""), DISPLAY_LENGTH)
    return SuiteChange(case.id, "marked as a known failure", "", reason, owner)


def _list_case_lanes(case: Case, config: Config) -> list[str]:
    return [lane for lane in LANES if selection.has_any_tag(case, config.lanes[lane].tags)]


def _format_case_contract(case: Case, redactor: Redactor) -> str:
    """Return the redacted contract of `case`, with the source of its custom graders."""
    parts = [format_contract(case.contract.to_json(sources=False))]
    for check in case.contract.checks:
        if check.grader in ("python", "javascript"):
            parts.append(check.expect["source"])
    return redactor.redact_content("\n".join(parts))


def _describe_contract_effect(head: Counts) -> str | None:
    """Describe the results of head's outputs under the old contract, if it graded them too."""
    if head.old_contract_passed is None:
        return None
    old_contract_summary = f"{head.old_contract_passed}/{head.valid} under the old one"
    if head.passed > head.old_contract_passed:
        return f"passes only because its contract changed: {old_contract_summary}"
    return f"{head.passed}/{head.valid} under the new contract, and {old_contract_summary}"


def _diff_judge(base: JudgeSettings | None, head: JudgeSettings | None, redactor: Redactor) -> Iterator[SuiteChange]:
    if base is None or head is None:
        return  # the cases that gain or lose it are listed
    if hash_judge(base) != hash_judge(head):
        old, new = trim_to_difference(
            redactor.redact_text(_describe_judge(base)), redactor.redact_text(_describe_judge(head))
        )
        yield SuiteChange("judge", "changed", old, new, effect="the new judge grades both sides")
    if base.examples and not head.examples:
        yield SuiteChange("judge.examples", "removed", base.examples, "")


def _describe_judge(judge: JudgeSettings) -> str:
    target = judge.target
    parts = [str(target.model)]
    if not judge.shares_host:
        parts.append(f"at {(target.url or target.kind).partition('?')[0]}")
    if target.params:
        parts.append(f"with {format_value(target.params)}")
    return " ".join(parts)


def _find_loosened_limits(base: Config, head: Config) -> Iterator[SuiteChange]:
    """Yield the settings that now let more regressions pass."""
    old = base.gate.false_alarm
    new = head.gate.false_alarm
    if new != old:  # higher admits more noise; lower confirms a regression more slowly
        description = "more false alarms allowed" if new > old else "harder to confirm a drop"
        yield SuiteChange("gate.false-alarm", description, f"{old:g}", f"{new:g}")
    if head.gate.min_effect > base.gate.min_effect:
        yield SuiteChange("gate.min-effect", "loosened", f"{base.gate.min_effect:g}", f"{head.gate.min_effect:g}")
    if head.gate.margin > base.gate.margin:
        yield SuiteChange("gate.margin", "loosened", f"{base.gate.margin:g}", f"{head.gate.margin:g}")
    for lane in LANES:
        before = base.lanes[lane]
        after = head.lanes[lane]
        yield from _find_lowered_limit(f"lanes.{lane}.repeats", before.repeats, after.repeats)
        yield from _find_lowered_limit(f"lanes.{lane}.max-calls", before.max_calls, after.max_calls)
    for name, budget in base.gate.budgets.items():
        head_budget = head.gate.budgets.get(name)
        if head_budget is None or head_budget > budget:
            display_value = f"{head_budget:g}" if head_budget else "none"
            yield SuiteChange(f"gate.budgets.{name}", "loosened", f"{budget:g}", display_value)
    yield from _find_lowered_limit("gate.max-calls", base.gate.max_calls, head.gate.max_calls)


def _find_reduced_coverage(base: Lane, head: Lane, lane: str) -> Iterator[SuiteChange]:
    """Yield the settings that leave more future changes untested."""
    if head.unchanged == "skip" and base.unchanged != "skip":
        yield SuiteChange(f"lanes.{lane}.unchanged", "loosened", "run", "skip")
    old = base.target.paths
    new = head.target.paths
    if new and (not old or not set(old).issubset(new)):
        before = truncate_text(", ".join(old) or "all files", DISPLAY_LENGTH)
        yield SuiteChange("target.paths", "loosened", before, truncate_text(", ".join(new), DISPLAY_LENGTH))


def _find_lowered_workflow_repeats(base: Config, project: Project, base_options: Options) -> Iterator[SuiteChange]:
    if base_options.repeats != project.options.repeats:
        before = base_options.repeats or base.lanes[project.options.lane].repeats
        yield from _find_lowered_limit("the workflow's repeats", before, project.repeats)


def _find_lowered_limit(name: str, old: int | None, new: int | None) -> Iterator[SuiteChange]:
    """Yield a change if a limit was lowered or newly set. None is the default, which is unlimited."""
    if new is not None and (old is None or new < old):
        yield SuiteChange(name, "loosened", "default" if old is None else str(old), str(new))
