"""`make calibrate`: the gate's error rates, from seeded simulations. Exits 1 if a target is missed."""

import argparse
import gc
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks import attribution, datasets, judged, must_pass, stopping

# Each function prints its tables, and returns the names of the targets that it misses.
PARTS = {
    "must-pass": must_pass.print_tables,
    "judged": judged.print_tables,
    "datasets": datasets.print_tables,
    "stopping": stopping.print_tables,
    "attribution": attribution.print_tables,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2000, help="runs for each cell")
    parser.add_argument("--recorded", type=Path, metavar="DIRECTORY", help="real models' recorded outputs and verdicts")
    parser.add_argument("--only", choices=PARTS, action="append", help="run only this part")
    arguments = parser.parse_args()
    if arguments.recorded and not arguments.recorded.is_dir():
        parser.error(f"--recorded={arguments.recorded} is not a directory")

    missed = []
    with ProcessPoolExecutor(initializer=gc.set_threshold, initargs=(100_000,)) as pool:
        for name in arguments.only or PARTS:
            missed += PARTS[name](arguments.runs, arguments.recorded, pool)
    print(f"Missed: {'; '.join(missed)}" if missed else "Every target that was measured is met.")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
