"""The command line. A command's module is imported only when it runs, which keeps `--help` fast."""

import atexit
import gc
import io
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING

from evalharness.cli.parser import build_parser
from evalharness.console import print_line
from evalharness.errors import EXIT_INCONCLUSIVE, EXIT_USAGE, UsageError

if TYPE_CHECKING:
    from evalharness.model.runtime import Runtime


def _handle_uncaught_exception(_: object, error: BaseException, __: object) -> None:
    """Exit as inconclusive: Python's default status of 1 would report a bug in evalharness as a regression."""
    import traceback

    print_line(
        "".join([*traceback.format_exception(error), "This is a bug in evalharness, not a verdict."]), sys.stderr
    )
    os._exit(EXIT_INCONCLUSIVE)


def _configure_logging(verbose: bool) -> None:
    from evalharness.secrets import log

    log.configure_logging(verbose=verbose or os.environ.get("RUNNER_DEBUG") == "1")  # GitHub's "Enable debug logging"


def main(argv: Sequence[str] | None = None, runtime: "Runtime | None" = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    arguments = build_parser().parse_args(argv)
    arguments.runtime = runtime
    # PID 1 in a container ignores SIGTERM unless it has a handler.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # `nohup` ignores it
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    gc.set_threshold(300_000)  # loading makes many objects and few cycles
    atexit.register(gc.freeze)  # saves 0.1 s of garbage collection at exit
    sys.excepthook = _handle_uncaught_exception
    _configure_logging(arguments.verbose)
    module, _, function = arguments.handler.partition(":")
    try:
        return int(getattr(import_module(f"evalharness.{module}"), function)(arguments))
    except UsageError as error:
        print_line("\n".join(f"error: {line}" for line in str(error).split("\n")), sys.stderr)
        return EXIT_USAGE
    except KeyboardInterrupt:
        print_line("Interrupted before there was a verdict.", sys.stderr)
        return EXIT_INCONCLUSIVE
