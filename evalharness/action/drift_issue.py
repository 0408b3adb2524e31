"""The nightly lane's tracking issue. It stays open until each case's drift has ended, and says how."""

from collections import defaultdict

from evalharness.action.events import Event
from evalharness.github.comment import MAX_BODY_BYTES
from evalharness.github.tracking_issue import TrackingIssue
from evalharness.model.evidence import Command
from evalharness.model.results import RunResult, Verdict
from evalharness.report import markdown
from evalharness.report.escaping import format_code, format_prose
from evalharness.report.headline import build_headline
from evalharness.serialization.baselines import encode_reported_drift

MAX_NAMED_CASES = 20
_HOW_TO_CLOSE = (
    "This issue closes by itself when the outputs recover. If the new behaviour is right, run the workflow by hand "
    "with `accept` set to the cases (`*` for all) and a `reason`. Marking a case with `known_failure`, or removing it, "
    "also ends its drift."
)


def track_drift(issue: TrackingIssue, result: RunResult, suite: str | None, event: Event, reason: str) -> None:
    """Open, update or close the issue. `reason` is used if this run accepted new baselines."""
    if result.verdict in (Verdict.DRIFT, Verdict.REGRESSION):
        state = encode_reported_drift(result)
        report = markdown.render(result, MAX_BODY_BYTES - len(state) - 2 * len(_HOW_TO_CLOSE), suite, event.run_url)
        title = "LLM evals have fallen below their baseline" + (f" ({suite})" if suite else "")
        issue.open_or_update(title, f"{state}\n{report}\n{_HOW_TO_CLOSE}\n")

    paragraphs = _describe_transitions(result)
    if result.command is Command.ACCEPT and result.verdict is Verdict.PASS:
        paragraphs.append(
            f"{format_prose(build_headline(result))} Accepted by {format_code(event.actor)}: {format_prose(reason)}"
        )
    is_resolved = result.verdict is Verdict.PASS and not result.has_open_drift
    if is_resolved:
        paragraphs.append(f"No drift is left as of {result.date}.")
    if paragraphs:
        issue.post_comment("\n\n".join(paragraphs), close=is_resolved)


def _describe_transitions(result: RunResult) -> list[str]:
    names_by_transition = defaultdict(list)
    for case_id, transition in result.drift_ended.items():
        names_by_transition[transition].append(format_code(case_id))
    lines = []
    for transition, names in names_by_transition.items():
        more = f" and {len(names) - MAX_NAMED_CASES:,} more" if len(names) > MAX_NAMED_CASES else ""
        lines.append(f"{transition.capitalize()}: {', '.join(names[:MAX_NAMED_CASES])}{more}.")
    return lines
