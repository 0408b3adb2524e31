"""`history --memory` and `history --html`: the trend of the nightly runs in a baseline store."""

import os
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from evalharness.baseline.stores import BranchStore, LedgerStore, Store, load_nightly_runs
from evalharness.cli.arguments import build_options, prepare_report_paths, print_summary, write_report
from evalharness.errors import EXIT_PASS, UsageError
from evalharness.git.repository import Git
from evalharness.ledger.database import open_ledger
from evalharness.locations import find_ledger, find_repository_root
from evalharness.project.files import get_suite_name
from evalharness.project.options import Options
from evalharness.report import history
from evalharness.report.terminal import format_table
from evalharness.serialization.history import NightlyRecord


def print_nightly_history(arguments: Namespace) -> int:
    options = build_options(arguments, "nightly")
    paths = prepare_report_paths(arguments)
    suite = get_suite_name(options)
    with _open_store(arguments.memory, options) as store:
        runs = load_nightly_runs(store, suite, options.lane, arguments.limit)
    case_id = arguments.case_id
    if case_id:
        runs = [
            NightlyRecord(run.timestamp, run.commit, run.cases[case_id], {}) for run in runs if case_id in run.cases
        ]
        if not runs:
            raise UsageError(f"no stored nightly run has a must-pass case or a dataset `{case_id}`")
    if "html" in paths:
        write_report(paths["html"], history.render_html(runs, case_id or suite))
    table = format_table(history.HEADERS, history.build_rows(runs))
    empty_message = f"The {arguments.memory or 'ledger'} store has no nightly run of `{suite}/{options.lane}`."
    print_summary(table or empty_message, paths)
    return EXIT_PASS


@contextmanager
def _open_store(memory: str | None, options: Options) -> Iterator[Store]:
    if memory != "branch":
        with open_ledger(find_ledger(options.directory, options.ledger), create=False) as db:
            yield LedgerStore(db)
        return
    root = find_repository_root(options.directory)
    if not root:
        raise UsageError("`--memory branch` reads a branch of the remote, and this is not a git repository")
    with TemporaryDirectory(prefix="evalharness-") as scratch:
        yield BranchStore(Git(root, Path(scratch), os.environ), is_writable=False)
