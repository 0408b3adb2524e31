"""Conversion of parsed arguments to `Options`, and of a result to reports and an exit status."""

import os
import sys
from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path

from evalharness.commands.exit_status import get_exit_status
from evalharness.console import print_line, write_stdout
from evalharness.model.results import RunResult, Verdict
from evalharness.model.runtime import Runtime
from evalharness.project.keys import Overrides
from evalharness.project.options import Options, Shard
from evalharness.report import files, terminal

STANDARD_OUTPUT = Path("-")


def prepare_report_paths(arguments: Namespace) -> dict[str, Path]:
    """Return the requested report paths by format, after checking that they are writable."""
    paths = {}
    for name in files.FORMATS:
        if getattr(arguments, name, None):
            paths[name] = Path(getattr(arguments, name))
            if paths[name] != STANDARD_OUTPUT:
                files.check_writable(paths[name])
    return paths


def write_report(path: Path, chunks: Iterable[str]) -> None:
    if path == STANDARD_OUTPUT:
        write_stdout("".join(chunks))
    else:
        files.write(path, chunks)


def print_summary(text: str, paths: dict[str, Path]) -> None:
    """Print `text` to stdout, or to stderr if one of `paths` is stdout."""
    print_line(text, sys.stderr if STANDARD_OUTPUT in paths.values() else sys.stdout)


def report_result(result: RunResult, paths: dict[str, Path]) -> int:
    """Write the reports, print the summary, and return the exit status."""
    for name, path in paths.items():
        write_report(path, files.FORMATS[name](result))
    print_summary(terminal.render(result), paths)
    return get_exit_status(result.verdict, {*result.failing_verdicts, Verdict.INCONCLUSIVE})


def build_options(arguments: Namespace, default_lane: str = "smoke") -> Options:
    get_argument = vars(arguments).get
    return Options(
        Path.cwd(),
        Overrides(os.environ, get_argument("model"), get_argument("base_url")),
        lane=get_argument("lane") or default_lane,
        config=get_argument("config"),
        cases=tuple(get_argument("cases") or ()),
        case_ids=(*(get_argument("accepted") or ()), *(get_argument("case") or ())),
        tags=tuple(get_argument("tag") or ()),
        shard=Shard.parse(arguments.shard) if get_argument("shard") else None,
        name=get_argument("name"),
        repeats=get_argument("repeats"),
        max_calls=get_argument("max_calls"),
        concurrency=get_argument("concurrency"),
        timeout=get_argument("timeout"),
        ledger=Path(arguments.ledger) if get_argument("ledger") else None,
        runtime=arguments.runtime or Runtime(),
    )
