"""`make endurance`: the CLI against a rate-limited, failing or noisy endpoint, and under SIGKILL."""

import contextlib
import io
import signal
import sqlite3
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from random import Random
from typing import Any

from benchmarks import must_pass, scenarios
from benchmarks.environment import (
    CLOCK_SPEED,
    EVALHARNESS,
    REPORT_FLAGS,
    SCALED_EVALHARNESS,
    BenchmarkEnvironment,
    create_environment,
    print_table,
    run_benchmarks,
)
from evalharness.cli import main

CLI_RUN_COUNT = 100
SLOW_PROVIDERS = {
    "60 to 120 s a call": "delay=60,upto=120",
    "25 to 40 s a call, and 1 in 20 hangs": "delay=25,upto=40,hangs=0.05",
    "18 s a call, and 429 above 4 concurrent requests": "delay=18,cap=4",
    "2 s a call, and 15 requests a minute": "delay=2,minute=15",
}
SLOW_CASE_COUNT = 50
BROKEN_CASE_INDEX = 7
MAX_NIGHTLY_RUNS = 4


def read_ledger_value(environment: BenchmarkEnvironment, sql: str) -> Any:
    with closing(sqlite3.connect(environment.directory / ".evalharness/ledger.sqlite")) as db:
        return db.execute(sql).fetchone()[0]


def measure_rate_limits() -> None:
    scripts = {
        "20 a second, in bursts of 20": ("limit=20", 20, 200),
        "20 a second, in bursts of 20, with Retry-After: 1": ("limit=20,wait=1", 20, 200),
        "20 a second, in bursts of 2": ("limit=20,burst=2", 20, 200),
        "20 a second, at 200 ms a call": ("limit=20,delay=0.2", 20, 200),
        "one slot, 2 s a call": ("slot=2", 0.5, 12),
    }

    def measure_row(name: str) -> list[object]:
        script, rate, case_count = scripts[name]
        with create_environment() as environment:
            environment.create_suite(case_count)
            environment.measure(*EVALHARNESS, "check", "--base-url", environment.build_url(script), *REPORT_FLAGS)
            report = environment.read_report()
        invalid_count = sum(case["head"]["invalid"] for case in report["cases"])
        return [name, f"{report['calls'] / report['seconds'] / rate:.0%}", report["retries"], invalid_count]

    with ThreadPoolExecutor(2) as pool:
        print_table(
            ["Endpoint", "Rate limit utilization", "Retries", "Invalid attempts"], list(pool.map(measure_row, scripts))
        )


def measure_hang(name: str, script: str, exit_code: int) -> list[object]:
    with create_environment() as environment:
        environment.create_suite(50)
        environment.measure(
            *SCALED_EVALHARNESS,
            "check",
            "--base-url",
            environment.build_url(script),
            *REPORT_FLAGS,
            expected_exit_code=exit_code,
        )
        return [
            f"{name} (scaled time)",
            f"{environment.read_report()['seconds']:.0f} s",
            environment.get_server_count("requests"),
        ]


def measure_errors() -> None:
    scripts = {
        "an invalid key": "always=key",
        "exhausted quota": "always=credit",
        "Retry-After: 3600": "always=429,wait=3600",
        "429 on every request": "always=429",
        "500 on every request": "always=500",
        "resets on every request": "always=reset",
    }

    def measure_row(name: str) -> list[object]:
        with create_environment() as environment:
            environment.create_suite(50)
            measurement = environment.measure(
                *EVALHARNESS, "check", "--base-url", environment.build_url(scripts[name]), expected_exit_code=3
            )
            return [name, f"{measurement.wall_seconds:.1f} s", environment.get_server_count("requests")]

    with ThreadPoolExecutor(2) as pool:
        rows = list(pool.map(measure_row, scripts))
    rows.append(measure_hang("hangs on every request", "always=hang", exit_code=3))
    rows.append(measure_hang("hangs only on head, reported as a regression", "head=hang", exit_code=1))
    with create_environment() as environment:
        environment.create_suite(1000)
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            process = environment.start_process(
                *EVALHARNESS, "check", "--base-url", environment.build_url("delay=0.2"), *REPORT_FLAGS
            )
            time.sleep(3)
            process.send_signal(signal_number)
            signal_time = time.monotonic()
            assert process.wait() == 3 and signal_number.name in environment.read_report()["obstacles"][0]
            rows.append([f"{signal_number.name}, 1,000 cases", f"{time.monotonic() - signal_time:.1f} s", ""])
    print_table(["Error", "Time to exit", "Requests"], rows)


def measure_slow_check(name: str) -> list[object]:
    with create_environment() as environment:
        environment.create_suite(SLOW_CASE_COUNT)
        url = environment.build_url(f"{SLOW_PROVIDERS[name]},breaks={BROKEN_CASE_INDEX},speed={CLOCK_SPEED}")
        environment.measure(*SCALED_EVALHARNESS, "check", "--base-url", url, *REPORT_FLAGS, expected_exit_code=None)
        report = environment.read_report()
    regressed_ids = [case["id"] for case in report["cases"] if case["status"] == "regression"]
    invalid_count = sum(case["head"]["invalid"] for case in report["cases"])
    minutes = f"{report['seconds'] / 60:.1f}"
    return [
        name,
        report["verdict"],
        ", ".join(regressed_ids),
        minutes,
        report["calls"],
        report["retries"],
        invalid_count,
    ]


def measure_slow_nightly_runs(name: str) -> list[object]:
    """Report how many cases have a baseline after each nightly run, until all do."""
    summaries = []
    with create_environment() as environment:
        environment.create_suite(SLOW_CASE_COUNT)
        environment.commit_suite()
        url = environment.build_url(f"{SLOW_PROVIDERS[name]},speed={CLOCK_SPEED}")
        for _ in range(MAX_NIGHTLY_RUNS):
            environment.measure(
                *SCALED_EVALHARNESS, "nightly", "--base-url", url, *REPORT_FLAGS, expected_exit_code=None
            )
            baseline_content = read_ledger_value(
                environment, "SELECT max(content) FROM memory WHERE path LIKE '%pins.jsonl'"
            )
            baseline_count = len((baseline_content or "").splitlines()[1:])  # the first line is a header
            summaries.append(f"{baseline_count} in {environment.read_report()['seconds'] / 60:.0f} min")
            if baseline_count == SLOW_CASE_COUNT:
                break
    return [name, "; ".join(summaries)]


def measure_slow_checks() -> None:
    """Check a change that breaks one case, with default settings, on a clock scaled by CLOCK_SPEED."""
    with ThreadPoolExecutor(2) as pool:
        rows = list(pool.map(measure_slow_check, SLOW_PROVIDERS))
    print_table(["Provider", "Verdict", "Regressions", "Minutes", "Calls", "Retries", "Invalid attempts"], rows)


def measure_nightly_runs() -> None:
    with ThreadPoolExecutor(2) as pool:
        print_table(
            ["Provider", f"Baselines of {SLOW_CASE_COUNT}, after each nightly run"],
            list(pool.map(measure_slow_nightly_runs, SLOW_PROVIDERS)),
        )


def measure_kills() -> None:
    """Kill runs at random times between startup and the last write. Each run uses the previous run's ledger."""
    rng = Random(0)
    corrupt_count = partial_baseline_count = data_loss_count = finished_count = 0
    with create_environment() as environment:
        environment.create_suite(20)
        command = (*EVALHARNESS, "nightly", "--base-url", environment.build_url("delay=0.02"), "--concurrency=8")
        run_seconds = environment.measure(*command).wall_seconds
        for run_index in range(400):
            if run_index - finished_count == 100:  # a run that finished first was not killed
                break
            time.sleep(0.3)  # let the endpoint finish the previous run's requests
            initial_attempt_count, initial_response_count = (
                read_ledger_value(environment, "SELECT count(*) FROM attempts"),
                environment.get_server_count("responses"),
            )
            process, kill_delay = (
                environment.start_process(*command, f"--name=n{run_index}"),
                rng.uniform(0, run_seconds * 1.05),
            )
            time.sleep(max(0, kill_delay - 1))
            expected_attempt_count = environment.get_server_count("responses") - initial_response_count
            time.sleep(min(1, kill_delay))
            process.kill()
            finished_count += process.wait() == 0
            corrupt_count += read_ledger_value(environment, "PRAGMA integrity_check") != "ok"
            new_attempt_count = read_ledger_value(environment, "SELECT count(*) FROM attempts") - initial_attempt_count
            data_loss_count += new_attempt_count < expected_attempt_count
            partial_baseline_count += (
                new_attempt_count < 400
                and read_ledger_value(environment, f"SELECT count(*) FROM memory WHERE path LIKE 'n{run_index}/%'") > 0
            )
    print_table(
        ["Kills", "Corrupt ledgers", "Partial runs stored as baselines", "Over 1 s of attempts lost"],
        [[run_index - finished_count, corrupt_count, partial_baseline_count, data_loss_count]],
    )


def run_soak_test() -> None:
    with create_environment() as environment:
        environment.create_suite(1000)
        process = environment.start_process(
            *EVALHARNESS,
            "record",
            "--label=soak",
            "--repeats=100",
            "--timeout=5",
            "--base-url",
            environment.build_url("faulty=0.1"),
            *REPORT_FLAGS,
        )
        memory_samples = []
        while process.poll() is None:
            memory_samples.append(int(Path(f"/proc/{process.pid}/statm").read_text().split()[1]) * 4096 / 1e6)
            time.sleep(0.5)
        report = environment.read_report()
        rows = [
            [
                "valid attempts, and invalid ones",
                "{:,} and {:,}".format(
                    *(sum(case["head"][key] for case in report["cases"]) for key in ("valid", "invalid"))
                ),
            ],
            ["mean score", report["score"]],
            ["rows in the ledger", f"{read_ledger_value(environment, 'SELECT count(*) FROM attempts'):,}"],
            ["requests by the ledger", f"{read_ledger_value(environment, 'SELECT sum(1 + retries) FROM attempts'):,}"],
            ["requests by the endpoint", f"{environment.get_server_count('requests'):,}"],
            [
                "memory at each fifth of the run",
                ", ".join(f"{memory_samples[len(memory_samples) * n // 5]:.0f}" for n in range(1, 5)) + " MB",
            ],
        ]
    print_table(["Soak", ""], rows)


def simulate_cli_runs(name: str, script: str) -> str:
    rng, exit_codes, calls = Random(name + script), [], 0
    with create_environment() as environment, contextlib.chdir(environment.directory):
        environment.create_suite(1)
        for run in range(CLI_RUN_COUNT):
            base, head = must_pass.REFERENCE[name][0](scenarios.build_suite()(rng))
            environment.write_cases([f"rate={rate} on base" for rate in base])
            environment.commit_suite()
            environment.write_cases([f"rate={rate} on head" for rate in head])
            with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
                exit_codes.append(
                    main(["check", f"--base-url={environment.build_url(script)}", f"--ledger={run}.sqlite"])
                )
        calls = environment.get_server_count("requests")
    return f"{exit_codes.count(1)} failed, {exit_codes.count(3)} inconclusive, {calls / len(exit_codes):.0f} calls"


def measure_detection_rates() -> None:
    scripts = {"Failures return first": "right=0.01", "Failures return last": "wrong=0.01"}
    with ProcessPoolExecutor() as pool:
        cells = {
            name: [pool.submit(simulate_cli_runs, name, script) for script in scripts.values()]
            for name in must_pass.REFERENCE
        }
        print_table(
            [f"Of {CLI_RUN_COUNT} runs", *scripts],
            [[name, *(future.result() for future in row)] for name, row in cells.items()],
        )


if __name__ == "__main__":
    run_benchmarks(
        {
            "limits": measure_rate_limits,
            "faults": measure_errors,
            "slow": measure_slow_checks,
            "nights": measure_nightly_runs,
            "kills": measure_kills,
            "soak": run_soak_test,
            "rates": measure_detection_rates,
        }
    )
