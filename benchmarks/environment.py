"""Shared benchmark setup: a mock endpoint, a suite in a git repository, and process measurement."""

import csv
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any, NamedTuple
from urllib.request import urlopen

from tabulate import tabulate

BENCHMARK_DIRECTORY = Path(__file__).parent
EVALHARNESS = (sys.executable, "-m", "evalharness")
CLOCK_SPEED = 60
SCALED_EVALHARNESS = (sys.executable, "-m", "benchmarks.scaled", CLOCK_SPEED)
REPORT_FLAGS = ("--json", "out/r.json", "--markdown", "out/r.md", "--html", "out/r.html", "--junit", "out/r.xml")
SYSTEM_PROMPT = "You route support messages. Reply with JSON only."
BASE_ENV = {
    "PATH": os.environ["PATH"],
    "HOME": os.environ.get("HOME", ""),
    "PYTHONPATH": str(BENCHMARK_DIRECTORY.parent),
}


class ProcessMeasurement(NamedTuple):
    wall_seconds: float
    cpu_seconds: float
    peak_megabytes: float
    exit_code: int
    output: str


@dataclass(frozen=True)
class BenchmarkEnvironment:
    directory: Path
    root_url: str
    secure_url: str | None = None

    def build_url(self, script: str = "plain") -> str:
        return f"{self.secure_url or self.root_url}/{script}/v1"

    def build_config(self) -> str:
        return f"target: {{model: m, base-url: '{self.build_url()}'}}\n"

    def get_server_count(self, counter_name: str) -> int:
        with urlopen(self.root_url, timeout=10) as response:
            return int(json.load(response).get(counter_name, 0))

    def run_git(self, *arguments: str) -> None:
        identity = ("-c", "user.name=bench", "-c", "user.email=bench@example.com")
        subprocess.run(
            ["git", *identity, *arguments], cwd=self.directory, env=BASE_ENV, check=True, capture_output=True
        )

    def write_cases(self, prompts: Sequence[str], suffix: str = "jsonl") -> None:
        common_keys = {"system_file": "prompt.txt", "grader": "contains", "expect": {"team": "billing"}}
        cases = [{"id": f"c{index}", "prompt": prompt, **common_keys} for index, prompt in enumerate(prompts)]
        (self.directory / "evals").mkdir(exist_ok=True)
        with (self.directory / f"evals/cases.{suffix}").open("w", newline="") as file:
            if suffix == "csv":
                rows = [(case | {"expect": json.dumps(case["expect"])}).values() for case in cases]
                csv.writer(file).writerows([cases[0].keys(), *rows])
            elif suffix == "yml":
                file.writelines("-" + "".join(f"\n  {key}: {case[key]}" for key in case) + "\n" for case in cases)
            else:
                file.write(json.dumps(cases, indent=1) if suffix == "json" else "\n".join(map(json.dumps, cases)))

    def create_suite(self, case_count: int, suffix: str = "jsonl") -> None:
        """Commit a suite of `case_count` cases, then edit its prompt as a pull request would."""
        self.write_cases(list_prompts(case_count), suffix)
        (self.directory / "evalharness.yml").write_text(self.build_config())
        (self.directory / "prompt.txt").write_text("Route it.")
        self.commit_suite()
        (self.directory / "prompt.txt").write_text(SYSTEM_PROMPT)

    def commit_suite(self) -> None:
        self.run_git("init", "-b", "main")
        self.run_git("add", "evals", "evalharness.yml", "prompt.txt")
        self.run_git("commit", "--allow-empty", "-m", "Change")

    def start_process(
        self, *command: object, env: Mapping[str, str] | None = None, output: Any = subprocess.DEVNULL
    ) -> Any:
        arguments = list(map(str, command))
        return subprocess.Popen(
            arguments, cwd=self.directory, env={**BASE_ENV, **(env or {})}, stdout=output, stderr=output
        )

    def measure(
        self, *command: object, env: Mapping[str, str] | None = None, expected_exit_code: int | None = 0
    ) -> ProcessMeasurement:
        # A child inherits its parent's peak RSS, so a minimal process launches the command.
        with TemporaryFile("w+") as output:
            self.start_process(
                sys.executable, "-S", BENCHMARK_DIRECTORY / "timed.py", *command, env=env, output=output
            ).wait()
            output.seek(0)
            text, _, last_line = output.read().rstrip().rpartition("\n")
        wall_seconds, cpu_seconds, peak_megabytes, exit_code = json.loads(last_line)
        measurement = ProcessMeasurement(wall_seconds, cpu_seconds, peak_megabytes, exit_code, text)
        if expected_exit_code is not None and measurement.exit_code != expected_exit_code:
            raise SystemExit(f"{command} exited with {measurement.exit_code}:\n{text[-2000:]}")
        return measurement

    def read_report(self) -> Any:
        return json.loads((self.directory / "out/r.json").read_text())


def list_prompts(count: int) -> list[str]:
    return [f"I was charged twice for order {index}." for index in range(count)]


@contextmanager
def create_environment(certificate: Path | None = None) -> Iterator[BenchmarkEnvironment]:
    command = [sys.executable, str(BENCHMARK_DIRECTORY / "endpoint.py"), *([str(certificate)] if certificate else [])]
    with TemporaryDirectory() as directory, subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            assert server.stdout
            ports = zip(("http", "https"), server.stdout.readline().split(), strict=False)
            yield BenchmarkEnvironment(
                Path(directory).resolve(), *(f"{scheme}://127.0.0.1:{int(port)}" for scheme, port in ports)
            )
        finally:
            server.kill()


def print_table(headers: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    print(tabulate(rows, headers, "github", disable_numparse=True), end="\n\n", flush=True)


def run_benchmarks(benchmarks: Mapping[str, Any]) -> None:
    """Run the `benchmarks` named on the command line, or all of them."""
    started = time.monotonic()
    for name in sys.argv[1:] or benchmarks:
        benchmarks[name]()
    print(f"Took {time.monotonic() - started:.0f} s.")
