"""The commands that decide from what is stored, with no calls."""

from argparse import Namespace
from pathlib import Path

from evalharness.cli.arguments import build_options, prepare_report_paths, report_result
from evalharness.commands import compare, merge, regrade
from evalharness.console import print_line
from evalharness.errors import EXIT_INCONCLUSIVE
from evalharness.locations import find_ledger
from evalharness.project import Project
from evalharness.project.files import get_working_tree, read_config


def handle_compare(arguments: Namespace) -> int:
    options = build_options(arguments)
    paths = prepare_report_paths(arguments)
    result = compare.compare_runs(
        find_ledger(options.directory, options.ledger),
        arguments.before,
        arguments.after,
        read_config(get_working_tree(options), options).gate,
        allow_model_change=arguments.allow_model_change,
    )
    return report_result(result, paths)


def handle_regrade(arguments: Namespace) -> int:
    project = Project.load(build_options(arguments))
    paths = prepare_report_paths(arguments)
    return report_result(regrade.regrade_run(project, arguments.run), paths)


def handle_merge(arguments: Namespace) -> int:
    shards = merge.read_shards([Path(path) for path in arguments.reports])
    if not shards:
        print_line("Inconclusive: no shard's report was found.")
        return EXIT_INCONCLUSIVE
    return report_result(merge.merge_shards(shards), prepare_report_paths(arguments))
