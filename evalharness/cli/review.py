"""The commands that read and maintain the ledger. They need no cases and no model."""

import getpass
import json
import sqlite3
from argparse import Namespace
from contextlib import AbstractContextManager
from pathlib import Path

from evalharness.cli.show import render_case, render_dataset
from evalharness.console import print_line
from evalharness.errors import EXIT_PASS, UsageError
from evalharness.ledger import review, runs
from evalharness.ledger.database import open_ledger
from evalharness.locations import find_ledger
from evalharness.model import ModelId
from evalharness.model.counts import format_failure_types
from evalharness.model.results import CaseResult
from evalharness.model.runtime import Runtime
from evalharness.report import descriptions, wording
from evalharness.report.metrics import describe_dataset
from evalharness.report.terminal import format_table


def _open_selected_ledger(arguments: Namespace) -> AbstractContextManager[sqlite3.Connection]:
    return open_ledger(find_ledger(Path.cwd(), Path(arguments.ledger) if arguments.ledger else None), create=False)


def run_show(arguments: Namespace) -> int:
    with _open_selected_ledger(arguments) as db:
        run_id = runs.find_run(db, arguments.run) if arguments.run else None
        if dataset_results := review.list_dataset_results(db, arguments.case_id, 1, run_id):
            print_line(render_dataset(db, *dataset_results[0]))
        else:
            ((run, case),) = review.list_case_results(db, arguments.case_id, 1, run_id)
            print_line(render_case(db, run, case, full=arguments.full))
    return EXIT_PASS


def run_history(arguments: Namespace) -> int:
    if arguments.memory or arguments.html:
        from evalharness.cli.history import print_nightly_history  # deferred: it imports the config and git

        return print_nightly_history(arguments)
    rows = []
    with _open_selected_ledger(arguments) as db:
        if arguments.case_id and (results := review.list_dataset_results(db, arguments.case_id, arguments.limit)):
            headers = ["Status", "Result"]
            rows = [[*_format_run_cells(run), dataset.status, describe_dataset(dataset)] for run, dataset in results]
        elif arguments.case_id:
            headers = ["Status", "Passed", "Request", "Contract", "Failures"]
            for run, case in review.list_case_results(db, arguments.case_id, arguments.limit):
                failures = format_failure_types(case.head.failure_types)
                rows.append(
                    [
                        *_format_run_cells(run),
                        case.status,
                        wording.format_variant_counts(case.head),
                        *_format_hash_cells(run["head_key"]),
                        failures,
                    ]
                )
        else:
            headers = ["Verdict", "Score", "Calls", "Model"]
            for run in review.list_recent_runs(db, arguments.limit):
                rows.append([*_format_run_cells(run), *_format_outcome_cells(run)])
    print_line(format_table(["Run", "Started", "Command", *headers], rows) or "The ledger contains no runs.")
    return EXIT_PASS


def _format_run_cells(run: sqlite3.Row) -> list[str]:
    started = run["started"][:16].replace("T", " ")
    return [str(run["id"]), started, wording.join_nonempty(" ", [run["command"], run["label"]])]


def _format_hash_cells(key: str | None) -> list[str]:
    return [digest[:8] for digest in (key or ":").split(":")]


def _format_outcome_cells(run: sqlite3.Row) -> list[str]:
    if not run["verdict"]:
        return ["unfinished", "", "", ""]
    summary = json.loads(run["summary"])
    score = "" if summary["score"] is None else f"{summary['score']:.3f}"
    return [run["verdict"], score, f"{summary['calls']:,}", str(ModelId(**summary["head_stamp"]))]


def run_quarantine(arguments: Namespace) -> int:
    if arguments.action:
        return _record_review(arguments)
    with _open_selected_ledger(arguments) as db:
        rows = []
        for case in sorted(review.list_quarantined_cases(db), key=_get_quarantine_sort_key):
            record = descriptions.format_quarantine_cells(case, (arguments.runtime or Runtime()).get_timestamp()[:10])
            rows.append([case.id, case.owner or "", *record, _format_last_review(db, case.id)])
    print_line(
        format_table(["Case", "Owner", "Passed", "Failures", "For", "Review"], rows) or "No case is in quarantine."
    )
    return EXIT_PASS


def _get_quarantine_sort_key(case: CaseResult) -> tuple[str, str]:
    assert case.quarantine
    return case.quarantine.since, case.owner or ""


def _format_last_review(db: sqlite3.Connection, case_id: str) -> str:
    reviews = review.list_reviews(db, case_id)
    if not reviews:
        return ""
    last = reviews[-1]
    return f"{last['decision']} ({last['reviewer']}): {last['note']}"


def _record_review(arguments: Namespace) -> int:
    # Only this command needs the config, for its redaction patterns, and the config is slow to import.
    from evalharness.cli.arguments import build_options
    from evalharness.project import build_redactor
    from evalharness.project.files import get_working_tree, read_config

    if not arguments.case_id or not (arguments.note or "").strip():
        raise UsageError("a review requires a case id and a note: `quarantine review CASE --note TEXT`")
    options = build_options(arguments)
    note = build_redactor(read_config(get_working_tree(options), options), options).redact_text(arguments.note)
    with _open_selected_ledger(arguments) as db:
        review.list_case_results(db, arguments.case_id, 1)  # raises UsageError for an unknown case
        review.add_review(
            db,
            arguments.case_id,
            options.runtime.get_timestamp(),
            arguments.by or getpass.getuser(),
            arguments.decision,
            note,
        )
    print_line(
        f"Recorded for {arguments.case_id}: {arguments.decision}. Only its own results take a case out of quarantine."
    )
    return EXIT_PASS


def run_prune(arguments: Namespace) -> int:
    with _open_selected_ledger(arguments) as db:
        deleted_count = review.prune_runs(db, arguments.older_than)
    print_line(f"Deleted {wording.format_count(deleted_count, 'run')}. Baselines, reviews and labelled runs are kept.")
    return EXIT_PASS
