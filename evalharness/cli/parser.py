"""The argument parser: every command and flag.

A handler is named as `module:function` and imported only when it runs, which keeps `--help` fast.
"""

from argparse import ArgumentParser, ArgumentTypeError, RawDescriptionHelpFormatter
from collections.abc import Callable
from functools import cache
from typing import Any

from evalharness import __version__, bounds

EXIT_STATUSES = """exit status:
  0  pass
  1  a confirmed regression, drift in a nightly run, or a score under the threshold
  2  invalid usage or invalid files
  3  inconclusive: something could not be measured"""
Subparsers = Any  # what `add_subparsers` returns, whose type argparse keeps private
AddArgument = Callable[..., object]  # the `add_argument` of a command, or of a group of its flags


@cache
def build_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="evalharness",
        description="Catches regressions in LLM features, and fails only on a confirmed one.",
        epilog=EXIT_STATUSES,
        formatter_class=RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"evalharness {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    _add_sampling_commands(commands)
    _add_stored_run_commands(commands)
    _add_setup_commands(commands)
    return parser


def _add_sampling_commands(commands: Subparsers) -> None:
    _add_check_command(commands)
    _add_run_command(commands)
    _add_record_command(commands)
    _add_nightly_command(commands)
    _add_accept_command(commands)
    _add_judge_command(commands)


def _add_check_command(commands: Subparsers) -> None:
    command = _add_command(commands, "check", "cli.check:handle_check", "test the working tree against a base commit")
    _add_sampling_flags(command, "attempts per case in the screening stage (default: the lane's, or 3)")
    _add_baseline_flags(command)
    add = command.add_argument
    add("--base", metavar="REF", help="default: the merge base with the default branch")
    add("--head-model", metavar="NAME", help="a candidate model for head alone, to compare with the configured one")
    add("--dry-run", action="store_true", help="list the changed cases and the calls to expect; make none")
    add("--update", action="store_true", help="rewrite `expect` of the regressed cases to head's stable output")


def _add_run_command(commands: Subparsers) -> None:
    command = _add_command(commands, "run", "cli.score:handle_run", "score the suite once, against a threshold")
    _add_sampling_flags(command, "attempts per case (default: 1)")
    add = command.add_argument
    threshold_help = "the minimum mean score to pass (default: $THRESHOLD, or 0.9)"
    add("--threshold", metavar="SCORE", type=_build_bounded_type(bounds.FRACTION), help=threshold_help)


def _add_record_command(commands: Subparsers) -> None:
    command = _add_command(
        commands, "record --label LABEL", "cli.score:handle_record", "store a labelled run, for `compare`"
    )
    _add_sampling_flags(command, "attempts per case (default: 5)")
    add = command.add_argument
    add("--label", required=True, help="the name to find the run by")


def _add_nightly_command(commands: Subparsers) -> None:
    command = _add_command(
        commands, "nightly", "cli.nightly:handle_nightly", "test the suite against its stored baseline"
    )
    _add_sampling_flags(command, "attempts per case that has a baseline (default: the lane's, or 5)")
    _add_baseline_flags(command)


def _add_accept_command(commands: Subparsers) -> None:
    command = _add_command(
        commands, "accept CASE... --reason TEXT", "cli.nightly:handle_accept", "store a new baseline for some cases"
    )
    _add_sampling_flags(command, "has no effect: a baseline always takes 20 attempts")
    _add_baseline_flags(command)
    add = command.add_argument
    add("accepted", metavar="CASE", nargs="+", help="an id, as for --case; * matches anything")
    add("--reason", metavar="TEXT", required=True, help="why the new behaviour is correct")
    add("--by", metavar="NAME", help="who accepts it (default: git's user.name)")


def _add_judge_command(commands: Subparsers) -> None:
    command = _add_command(
        commands, "judge", "cli.judge:run_judge", "measure how well the judge agrees with your labelled examples"
    )
    add = command.add_argument
    add("--config", metavar="FILE", help="default: the nearest evalharness.yml")
    add("--model", help="overrides the judge's setting")
    add("--base-url", metavar="URL", help="overrides the judge's setting")
    _add_concurrency_and_timeout(add)
    add("--json", metavar="FILE", help="the whole result; - is standard output")


def _add_stored_run_commands(commands: Subparsers) -> None:
    _add_compare_command(commands)
    _add_regrade_command(commands)
    _add_merge_command(commands)
    _add_show_command(commands)
    _add_history_command(commands)
    _add_quarantine_command(commands)
    _add_prune_command(commands)


def _add_compare_command(commands: Subparsers) -> None:
    command = _add_command(
        commands, "compare A B", "cli.stored:handle_compare", "triage two stored runs, with no calls"
    )
    _add_ledger_flag(command)
    _add_report_flags(command)
    add = command.add_argument
    add("before", metavar="A", help="the earlier run's label or number")
    add("after", metavar="B", help="the later run's")
    add("--config", metavar="FILE", help="for its min-effect (default: the nearest evalharness.yml)")
    add("--allow-model-change", action="store_true", help="compare runs of different models or hosts")


def _add_regrade_command(commands: Subparsers) -> None:
    command = _add_command(commands, "regrade RUN", "cli.stored:handle_regrade", "grade a run's stored outputs again")
    _add_suite_flags(command)
    _add_ledger_flag(command)
    _add_report_flags(command)
    add = command.add_argument
    add("run", metavar="RUN", help="a run's label or number, or `latest`")


def _add_merge_command(commands: Subparsers) -> None:
    command = _add_command(
        commands, "merge PATH...", "cli.stored:handle_merge", "merge the shards' reports into one verdict"
    )
    _add_report_flags(command)
    add = command.add_argument
    add(
        "reports",
        metavar="PATH",
        nargs="+",
        help="a shard's JSON report, or a directory that contains report.json files",
    )


def _add_show_command(commands: Subparsers) -> None:
    command = _add_command(
        commands, "show CASE", "cli.review:run_show", "print a case's requests, outputs and diagnosis"
    )
    _add_ledger_flag(command)
    add = command.add_argument
    add("case_id", metavar="CASE", help="a case's id, or a dataset's name")
    add("--run", help="a run's label or number (default: the case's latest)")
    add("--full", action="store_true", help="do not shorten long texts")


def _add_history_command(commands: Subparsers) -> None:
    command = _add_command(commands, "history [CASE]", "cli.review:run_history", "list the runs, or one case over time")
    _add_ledger_flag(command)
    add = command.add_argument
    add("--memory", choices=("ledger", "branch"), help="list the nightly runs in this baseline store instead")
    add("--html", metavar="FILE", help="chart the nightly runs, in one file")
    add("--config", metavar="FILE", help="the suite of the nightly runs (default: the nearest evalharness.yml)")
    add("--cases", metavar="PATH", action="extend", nargs="+", help="as given to the nightly runs")
    add("--name", help="as given to the nightly runs")
    add("--lane", choices=bounds.LANES, help="default: nightly")
    add("case_id", metavar="CASE", nargs="?", help="a case's id, or a dataset's name")
    add(
        "--limit",
        metavar="N",
        type=_build_bounded_type(bounds.CALLS),
        default=30,
        help="the number of most recent runs to list (default: 30)",
    )


def _add_quarantine_command(commands: Subparsers) -> None:
    command = _add_command(
        commands,
        "quarantine [review CASE --note TEXT]",
        "cli.review:run_quarantine",
        "list the flaky cases, or record a review of one",
    )
    _add_ledger_flag(command)
    add = command.add_argument
    add("action", metavar="review", choices=["review"], nargs="?", help="record a review")
    add("case_id", metavar="CASE", nargs="?", help="the id of the case reviewed")
    decisions = ("underspecified", "unstable", "grader", "undecided")
    add("--decision", choices=decisions, default="undecided", help="the cause of the flakiness (default: undecided)")
    add("--note", metavar="TEXT", help="the review's findings; required for a review")
    add("--by", metavar="NAME", help="who reviewed it (default: your user name)")


def _add_prune_command(commands: Subparsers) -> None:
    command = _add_command(
        commands,
        "prune --older-than DAYS",
        "cli.review:run_prune",
        "delete old runs; baselines, reviews and labelled runs are kept",
    )
    _add_ledger_flag(command)
    add = command.add_argument
    add(
        "--older-than",
        metavar="DAYS",
        type=_build_bounded_type(bounds.DAYS),
        required=True,
        help="0 deletes runs of any age",
    )


def _add_setup_commands(commands: Subparsers) -> None:
    _add_init_command(commands)
    _add_draft_command(commands)
    _add_validate_command(commands)
    _add_import_command(commands)
    _add_demo_command(commands)
    _add_action_command(commands)


def _add_init_command(commands: Subparsers) -> None:
    command = _add_command(commands, "init", "cli.init:init", "write a workflow, a config and starter cases")
    add = command.add_argument
    add("--function", metavar="TARGET", help="the entry point, such as app.py:answer (default: detect it)")
    add("--model", help=f"write a sample suite for this model instead (default: {bounds.STARTER_MODEL})")
    add("--base-url", metavar="URL", help="write a sample suite for this endpoint instead (default: OpenAI's)")
    add("--uses", metavar="OWNER/REPO@REF", default="OWNER/evalharness@main", help="the action's repository and ref")


def _add_draft_command(commands: Subparsers) -> None:
    command = _add_command(commands, "draft FILE", "cli.draft:draft", "write a first suite from inputs or logged calls")
    add = command.add_argument
    add("file", metavar="FILE", help="inputs (text, CSV, JSON Lines), logged calls, spans, or a Langfuse export")
    add(
        "--count",
        metavar="N",
        type=_build_bounded_type(bounds.CALLS),
        default=20,
        help="the maximum number of cases to write (default: 20)",
    )
    add("--system-file", metavar="FILE", help="the system prompt, for inputs that come with none")
    add("--column", metavar="NAME", help="the column, key or dotted path of the input, if it cannot be inferred")
    add("--label-column", metavar="NAME", help="the column, key or dotted path of the correct output")
    add("--config", metavar="FILE", help="default: the nearest evalharness.yml, or a new one")
    add("--model", help="overrides LLM_MODEL, the config and the log")
    add("--base-url", metavar="URL", help="overrides OPENAI_BASE_URL and the config")


def _add_validate_command(commands: Subparsers) -> None:
    command = _add_command(commands, "validate", "cli.setup:validate", "check the config and the cases, with no calls")
    _add_suite_flags(command)
    add = command.add_argument
    add("--redact", metavar="TEXT", help="print this text after redaction; - reads standard input")


def _add_import_command(commands: Subparsers) -> None:
    command = _add_command(
        commands, "import FILE", "cli.setup:import_suite", "convert a promptfoo suite, and list what is omitted"
    )
    add = command.add_argument
    add("file", metavar="FILE", help="its promptfooconfig.yaml; the cases and the config are written beside it")


def _add_demo_command(commands: Subparsers) -> None:
    command = _add_command(commands, "demo", "demo:main", "see a check catch a regression, with no key")
    command.add_argument("--serve", type=int, metavar="PORT", help="only serve the scripted model, for the tutorial")


def _add_action_command(commands: Subparsers) -> None:
    _add_command(
        commands, "action", "action:main", "run as the GitHub Action in a `run:` step; its inputs are INPUT_* variables"
    )


def _add_command(commands: Subparsers, usage: str, handler: str, summary: str) -> ArgumentParser:
    """Add a command, whose name is the first word of `usage`."""
    command: ArgumentParser = commands.add_parser(
        usage.split()[0],
        usage=f"evalharness {usage} [options]",
        help=summary,
        description=f"{summary[0].upper()}{summary[1:]}.",
        allow_abbrev=False,
    )
    command.set_defaults(handler=handler)
    command.add_argument("--verbose", action="store_true", help="log progress, and why a call is delayed or retried")
    return command


def _build_bounded_type(limits: bounds.Bounds[Any]) -> Callable[[str], object]:
    """Return an argparse `type` for a number within `limits`."""

    def parse_number(text: str) -> object:
        try:
            return limits.parse(text)
        except ValueError as error:
            raise ArgumentTypeError(f"must be {error}") from None

    return parse_number


def _add_sampling_flags(command: ArgumentParser, repeats_help: str) -> None:
    """Add the flags of every command that calls the target."""
    _add_ledger_flag(command)
    _add_suite_flags(command)
    _add_call_flags(command, repeats_help)
    _add_report_flags(command)


def _add_ledger_flag(command: ArgumentParser) -> None:
    help_text = "the ledger, or a report directory that contains one (default: .evalharness/ledger.sqlite)"
    command.add_argument("--ledger", metavar="FILE", help=help_text)


def _add_suite_flags(command: ArgumentParser) -> None:
    add = command.add_argument_group("case selection").add_argument
    add("--config", metavar="FILE", help="default: the nearest evalharness.yml")
    add("--cases", metavar="PATH", action="extend", nargs="+", help="files, directories or globs; overrides the config")
    add("--lane", choices=bounds.LANES, help="the lane whose tags, repeats and target are used")
    add("--case", metavar="ID", action="append", help="only this case; may be repeated, and * matches anything")
    add("--tag", action="append", help="only cases with this tag; may be repeated")


def _add_call_flags(command: ArgumentParser, repeats_help: str) -> None:
    add = command.add_argument_group("calls").add_argument
    add("--model", help="overrides LLM_MODEL and the config")
    add("--base-url", metavar="URL", help="overrides OPENAI_BASE_URL and the config")
    add("--repeats", metavar="N", type=_build_bounded_type(bounds.REPEATS), help=repeats_help)
    add("--max-calls", metavar="N", type=_build_bounded_type(bounds.CALLS), help="the maximum number of attempts")
    _add_concurrency_and_timeout(add)


def _add_concurrency_and_timeout(add: AddArgument) -> None:
    add(
        "--concurrency",
        metavar="N",
        type=_build_bounded_type(bounds.CONCURRENCY),
        help="concurrent calls (default: up to 64)",
    )
    add(
        "--timeout",
        metavar="SECONDS",
        type=_build_bounded_type(bounds.SECONDS),
        help="the total time limit per call (default: 300)",
    )


def _add_report_flags(command: ArgumentParser) -> None:
    add = command.add_argument_group("reports").add_argument
    add("--json", metavar="FILE", help="the whole result; - is standard output, for any report")
    add("--markdown", metavar="FILE", help="the pull-request comment")
    add("--html", metavar="FILE", help="a page with the evidence, in one file")
    add("--junit", metavar="FILE", help="JUnit XML")


def _add_baseline_flags(command: ArgumentParser) -> None:
    add = command.add_argument_group("baselines and shards").add_argument
    add("--memory", choices=("ledger", "branch"), default="ledger", help="the baseline store (default: ledger)")
    add("--name", help="distinguishes this suite's baselines from those of another with the same config")
    add("--shard", metavar="2/8", help="run this shard of the cases, for `merge`")
