"""A CPU time limit for regexes and templates. It uses a signal, so it applies only on Unix, in the main thread."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache


class TimeLimitError(Exception):
    """The block inside `limit_time` exceeded its CPU time limit."""


_HAS_INTERVAL_TIMER = hasattr(signal, "setitimer")


def _raise_time_limit_error(*_: object) -> None:
    raise TimeLimitError("stopped at the CPU time limit")


@cache
def _install_signal_handler() -> None:
    signal.signal(signal.SIGVTALRM, _raise_time_limit_error)


@contextmanager
def limit_time(seconds: float) -> Iterator[None]:
    """Raise TimeLimitError after `seconds` of CPU time, so that machine load does not affect the limit."""
    if not _HAS_INTERVAL_TIMER or threading.current_thread() is not threading.main_thread():
        yield
        return
    _install_signal_handler()
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
