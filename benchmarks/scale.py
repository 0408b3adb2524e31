"""`make scale`: every command and interface, as the suite, the outputs, the ledger and the baseline branch grow.

SIZES="50 500" overrides the case counts. The largest default takes over an hour and 12 GB of disk.
"""

import json
import os
import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from benchmarks.environment import (
    BASE_ENV,
    EVALHARNESS,
    create_environment,
    print_table,
    run_benchmarks,
)
from benchmarks.interfaces import COMMANDS, format_cell, measure_interfaces, measure_on_host
from evalharness.baseline.stores import BRANCH, BranchStore, LaneStore
from evalharness.git.repository import Git

SIZES = tuple(map(int, os.environ.get("SIZES", "50 5000 50000").split()))
FORMATS = ("jsonl", "json", "yml", "csv")
LEDGER_PATH = ".evalharness/ledger.sqlite"
FORMAT_COMMANDS = ("validate", "check --dry-run", "run", "check")


def measure_format(case_count: int, suffix: str, script: str = "plain") -> list[str]:
    """Return a cell for each of `FORMAT_COMMANDS`, with the cases in a `suffix` file and an empty ledger."""
    with create_environment() as environment:
        environment.create_suite(case_count, suffix)
        environment.commit_suite()
        cells = []
        for name in FORMAT_COMMANDS:
            shutil.rmtree(environment.directory / ".evalharness", ignore_errors=True)
            env = {"OPENAI_BASE_URL": environment.build_url(script)}
            cells.append(format_cell(measure_on_host(environment, COMMANDS[name], env)))
        return cells


def measure_all_interfaces() -> None:
    for case_count in SIZES:
        measure_interfaces(case_count)


def measure_formats() -> None:
    for case_count in SIZES:
        rows = [[f".{suffix}", *measure_format(case_count, suffix)] for suffix in FORMATS]
        rows.append(["100 kB outputs", *measure_format(case_count, FORMATS[0], "size=100000")])
        print_table([f"{case_count:,} cases", *FORMAT_COMMANDS], rows)


def measure_ledger() -> None:
    """Measure queries on a million attempts, copied from one real run of 500 cases with 5 repeats."""
    with create_environment() as environment:
        environment.create_suite(500)
        environment.measure(*EVALHARNESS, "record", "--label=a")
        with closing(sqlite3.connect(environment.directory / LEDGER_PATH)) as db, db:
            for table in ("runs", "attempts", "results"):
                key, *other_columns = (row[1] for row in db.execute(f"PRAGMA table_info({table})"))
                copy = f"INSERT INTO {table} SELECT ?, {', '.join(other_columns)} FROM {table} WHERE {key} = 1"
                db.executemany(copy, [(run,) for run in range(2, 401)])
        queries = (("show", "c7"), ("history",), ("history", "c7"), ("quarantine",))
        print_table(
            ["A million attempts", ""],
            [
                [" ".join(arguments), f"{environment.measure(*EVALHARNESS, *arguments).wall_seconds:.2f} s"]
                for arguments in queries
            ],
        )


def measure_branch() -> None:
    """Measure loading the baseline branch after real nightly runs of 500 cases and a year of synthetic ones."""
    with create_environment() as environment, TemporaryDirectory() as clone:
        environment.create_suite(500)
        environment.commit_suite()
        environment.run_git("remote", "add", "origin", f"file://{environment.directory}")
        for _ in range(2):
            environment.measure(*EVALHARNESS, "nightly", "--memory=branch")
        environment.run_git("switch", BRANCH)
        directory, rng = environment.directory / "default/nightly", Random(0)
        baseline_path = directory / "pins.jsonl"
        baseline_path.write_text(baseline_path.read_text().replace('"recent":[[5,5]]', f'"recent":{[[5, 5]] * 30}'))
        for run_index in range(365):
            counts = {
                f"c{n}": [5, 5, "pass"] if rng.random() < 0.85 else [rng.randrange(5), 5, "quarantined"]
                for n in range(500)
            }
            (directory / f"nights/{run_index}.json").write_text(
                json.dumps({"format": 1, "cases": counts}, separators=(",", ":"))
            )
            environment.run_git("add", "default")
            environment.run_git("commit", "-m", "Night")
        environment.run_git("switch", "main")
        environment.run_git("clone", "--depth=1", f"file://{environment.directory}", f"{clone}/job")
        started = time.perf_counter()
        lane_store = LaneStore(
            BranchStore(Git(Path(clone, "job"), Path(clone), BASE_ENV), is_writable=False), "default", "nightly"
        )
        print_table(
            ["A year of nightly runs", ""],
            [[f"fetch and read {len(lane_store.state.entries)} baselines", f"{time.perf_counter() - started:.2f} s"]],
        )


if __name__ == "__main__":
    run_benchmarks(
        {
            "interfaces": measure_all_interfaces,
            "formats": measure_formats,
            "ledger": measure_ledger,
            "branch": measure_branch,
        }
    )
