"""`python -m benchmarks.scaled SPEED ARGUMENTS...`: run the CLI on a clock that is SPEED times as fast.

Timeouts, backoff delays and the deadline keep their defaults, so an hour with a slow provider takes a minute.
"""

import sys
import threading
import time


def scale_clock(speed: float) -> None:
    real_clock = time.monotonic
    real_wait = threading.Condition.wait  # events and timers wait through this too

    def wait_scaled(condition: threading.Condition, timeout: float | None = None) -> bool:
        return real_wait(condition, None if timeout is None else timeout / speed)

    time.monotonic = lambda: real_clock() * speed
    threading.Condition.wait = wait_scaled


if __name__ == "__main__":
    from evalharness.cli import main

    scale_clock(float(sys.argv[1]))
    sys.exit(main(sys.argv[2:]))
