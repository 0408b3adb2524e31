"""The Python API. Import its names from `evalharness`."""

import signal
from dataclasses import replace
from pathlib import Path
from typing import Literal, Unpack

from evalharness import bounds
from evalharness.api.arguments import Arguments, build_options, prepare_report_paths, validate_choice, validate_number
from evalharness.api.results import CaseResult, DatasetResult, Result, convert_result
from evalharness.commands.check import run_check
from evalharness.commands.local import open_check, resolve_threshold
from evalharness.commands.score import score_suite
from evalharness.errors import GitError, InvalidFilesError, UsageError
from evalharness.model.diagnostics import Code
from evalharness.model.results import RunResult, Status, Verdict
from evalharness.project import Project
from evalharness.project.options import Shard
from evalharness.report import files
from evalharness.secrets.log import configure_logging

__all__ = [
    "CaseResult",
    "DatasetResult",
    "GitError",
    "InvalidFilesError",
    "Result",
    "Status",
    "UsageError",
    "Verdict",
    "check",
    "run",
]


def check(
    *,
    base: str | None = None,
    head_model: str | None = None,
    memory: Literal["ledger", "branch"] | None = None,
    name: str | None = None,
    shard: str | None = None,
    **arguments: Unpack[Arguments],
) -> Result:
    """Test the working tree against the commit `base`, as `evalharness check` does.

    Each keyword argument is the command's flag of the same name, and `directory` replaces the current directory.
    A regression or an outage is a verdict in the result, not an exception.

    Raises:
        UsageError: An argument or the configuration is invalid. Its subclass `InvalidFilesError` lists the problems
            in the config and the case files, and its subclass `GitError` means that git could not provide `base`.
    """
    options = replace(build_options(arguments), name=name, shard=Shard.parse(shard) if shard else None)
    store_name = validate_choice("memory", memory or "ledger", ("ledger", "branch"))
    configure_logging(verbose=arguments.get("verbose", False))
    with open_check(options, base, head_model, store_name) as (project, ref, store):
        paths = prepare_report_paths(arguments, options.directory)
        result = run_check(project, ref, store)
    return _finish_run(result, paths)


def run(*, threshold: float | None = None, **arguments: Unpack[Arguments]) -> Result:
    """Score the working tree against the minimum mean score `threshold`, as `evalharness run` does.

    Each keyword argument is the command's flag of the same name, and `directory` replaces the current directory.
    A score under `threshold` gives the verdict `regression`, not an exception.

    Raises:
        UsageError: An argument or the configuration is invalid. Its subclass `InvalidFilesError` lists the problems
            in the config and the case files.
    """
    options = build_options(arguments)
    threshold = resolve_threshold(validate_number("threshold", threshold, bounds.FRACTION))
    configure_logging(verbose=arguments.get("verbose", False))
    project = Project.load(options)
    paths = prepare_report_paths(arguments, options.directory)
    return _finish_run(score_suite(project, threshold), paths)


def _finish_run(result: RunResult, paths: dict[str, Path]) -> Result:
    for name, path in paths.items():
        files.write(path, files.FORMATS[name](result))
    _forward_signal(result)
    return convert_result(result)


def _forward_signal(result: RunResult) -> None:
    """Raise the signal that aborted the run, if any. The executor consumed it, but it is meant for the caller too."""
    for diagnostic in result.diagnostics:
        if diagnostic.code is Code.RUN_ABORTED:
            last_word = diagnostic.message.rpartition(" ")[2]
            if last_word in signal.Signals.__members__:
                signal.raise_signal(signal.Signals[last_word])
