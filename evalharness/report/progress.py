"""Progress output during a run."""

import sys
import time
from typing import TYPE_CHECKING, NoReturn

from evalharness.console import print_line
from evalharness.report.wording import format_count

if TYPE_CHECKING:
    from tqdm import tqdm

LOG_INTERVAL_SECONDS = 10.0


class Progress:
    """A progress bar on a terminal, otherwise a periodic log line. The total grows with each batch."""

    def __init__(self) -> None:
        self._completed = 0
        self._total = 0
        self._last_log_time = time.monotonic()
        self._bar: tqdm[NoReturn] | None = None

    def expect(self, call_count: int) -> None:
        if not self._total and sys.stderr.isatty():
            from tqdm import tqdm

            self._bar = tqdm(total=call_count, unit=" calls", leave=False, dynamic_ncols=True)
        elif not self._total:
            print_line(f"Starting with {format_count(call_count, 'call')}.", sys.stderr)
        self._total = self._completed + call_count
        if self._bar is not None:
            self._bar.total = self._total

    def advance(self) -> None:
        self._completed += 1
        if self._bar is not None:
            self._bar.update()
        elif time.monotonic() - self._last_log_time > LOG_INTERVAL_SECONDS:
            self._last_log_time = time.monotonic()
            print_line(f"{self._completed:,} of {self._total:,} calls made.", sys.stderr)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
