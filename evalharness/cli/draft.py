"""`draft`: generate a first suite from inputs or logged calls."""

from argparse import Namespace

from evalharness.cli.arguments import build_options
from evalharness.console import print_line
from evalharness.errors import EXIT_INCONCLUSIVE, EXIT_PASS, UsageError
from evalharness.importers.draft.attempts import make_attempts
from evalharness.importers.draft.plan import make_plan
from evalharness.importers.draft.reading import Reader
from evalharness.importers.draft.requests import build_case_redactor
from evalharness.importers.draft.result import (
    build_result,
    summarize_omissions,
    summarize_plan,
    summarize_result,
    write_files,
)
from evalharness.project.files import get_working_tree, read_config


def draft(arguments: Namespace) -> int:
    options = build_options(arguments)
    redactor = build_case_redactor(read_config(get_working_tree(options), options), options)

    def print_redacted(lines: list[str]) -> None:
        for line in lines:
            print_line(redactor.redact_text(line))

    try:
        reader = Reader(arguments.file, arguments.column, arguments.label_column)
        plan = make_plan(options, reader, arguments.count, arguments.system_file)
    except UsageError as error:
        raise UsageError(redactor.redact_text(str(error))) from None
    print_redacted(summarize_plan(plan))

    attempts = make_attempts(plan.project)
    result = build_result(plan, attempts)
    print_redacted(summarize_omissions(plan, attempts, result))
    if not result.entries:
        print_line("No case could be drafted, so nothing was written. Fix the cause above, and draft again.")
        return EXIT_INCONCLUSIVE
    write_files(plan, result)
    print_redacted(summarize_result(plan, attempts, result))
    return EXIT_PASS
