"""The `judge` command and its report."""

import json
from argparse import Namespace

from evalharness.cli.arguments import build_options, prepare_report_paths, print_summary, write_report
from evalharness.commands.judge_agreement import Agreement, Disagreement, measure_agreement
from evalharness.errors import EXIT_INCONCLUSIVE, EXIT_PASS
from evalharness.model import Json, PassCounts, Usage
from evalharness.model.results import truncate_text
from evalharness.serialization.records import RecordFormat

MAX_DISAGREEMENTS = 20
MAX_LINE_LENGTH = 200
_RATE_LABELS = {
    "agreement": "Agreement:",
    "right_answers_failed": "Correct outputs failed:",
    "wrong_answers_passed": "Incorrect outputs passed:",
}
JUDGE_REPORT = RecordFormat()
JUDGE_REPORT.register_keys(
    Usage,
    tokens_in="tokens_in",
    tokens_out="tokens_out",
    cost="cost",
    tokens_cached="tokens_cached",
    tokens_reasoning="tokens_reasoning",
    unmetered_calls="unmetered_calls",
    unpriced_calls="unpriced_calls",
    priced_models=None,
)
JUDGE_REPORT.register_keys(
    Disagreement, location="place", passes="passes", expect="expect", prompt="prompt", output="answer", reason="reason"
)


def run_judge(arguments: Namespace) -> int:
    paths = prepare_report_paths(arguments)
    agreement = measure_agreement(build_options(arguments))
    if "json" in paths:
        write_report(paths["json"], [json.dumps(_serialize_agreement(agreement), indent=1), "\n"])
    print_summary(
        "\n".join(
            [*_format_disagreements(agreement), *_format_missing_verdicts(agreement), *_format_summary(agreement)]
        ),
        paths,
    )
    return EXIT_INCONCLUSIVE if agreement.no_verdict else EXIT_PASS


def _compute_rates(agreement: Agreement) -> dict[str, PassCounts]:
    correct = agreement.correct_outputs
    incorrect = agreement.incorrect_outputs
    return {
        "agreement": PassCounts(correct.passed + incorrect.failed, correct.valid + incorrect.valid),
        "right_answers_failed": PassCounts(correct.failed, correct.valid),
        "wrong_answers_passed": incorrect,
    }


def _serialize_agreement(agreement: Agreement) -> Json:
    report: Json = {"judge": agreement.judge}
    for name, counts in _compute_rates(agreement).items():
        rate = counts.rate if counts.valid else None
        report[name] = {"count": counts.passed, "of": counts.valid, "rate": rate, "interval": counts.interval}
    report["disagreements"] = list(map(JUDGE_REPORT.serialize, agreement.disagreements))
    report["no_verdict"] = [{"place": location, "reason": reason} for location, reason in agreement.no_verdict]
    report["spend"] = {"calls": agreement.calls, **JUDGE_REPORT.serialize(agreement.usage)}
    return report


def _format_disagreements(agreement: Agreement) -> list[str]:
    lines = []
    for disagreement in agreement.disagreements[:MAX_DISAGREEMENTS]:
        mistake = "failed a correct output" if disagreement.passes else "passed an incorrect output"
        lines.append(f"{disagreement.location}: the judge {mistake}")
        texts = {
            "expect": disagreement.expect,
            "prompt": disagreement.prompt,
            "output": disagreement.output,
            "reason": disagreement.reason,
        }
        for name, text in texts.items():
            lines.append(f"  {name}: {truncate_text(' '.join(text.split()), MAX_LINE_LENGTH)}")
        lines.append("")
    if len(agreement.disagreements) > MAX_DISAGREEMENTS:
        lines += [f"`--json` has the other {len(agreement.disagreements) - MAX_DISAGREEMENTS} disagreements.", ""]
    return lines


def _format_missing_verdicts(agreement: Agreement) -> list[str]:
    if not agreement.no_verdict:
        return []
    location, reason = agreement.no_verdict[0]
    return [f"No verdict on {len(agreement.no_verdict)}, which the rates exclude. {location}: {reason}", ""]


def _format_summary(agreement: Agreement) -> list[str]:
    lines = [f"The judge is {agreement.judge}."]
    for name, counts in _compute_rates(agreement).items():
        label = _RATE_LABELS[name]
        low, high = counts.interval
        fraction = f"{counts.passed} of {counts.valid}"
        interval = f"95% interval {low:.0%} to {high:.0%}"
        value = f"{fraction}, {counts.rate:.0%} ({interval})" if counts.valid else "not measured"
        lines.append(f"{label:<26}{value}")
    usage = agreement.usage
    cost = f" · ${usage.cost:.4f}" if usage.cost else ""
    return [*lines, f"{agreement.calls:,} calls · {usage.tokens:,} tokens{cost}"]
