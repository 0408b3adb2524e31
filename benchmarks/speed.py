"""`make bench`: evalharness as a ratio to a bare loop, and to each peer that is installed, in one run.

Peers are promptfoo on PATH, and inspect-ai, pydantic-evals and deepeval in the Python that PEER_PYTHON names.
CONTAINER_ENGINE adds the image.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from base64 import b64encode
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from http.client import HTTPConnection
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

import certifi
import trustme

from benchmarks.environment import (
    BENCHMARK_DIRECTORY,
    EVALHARNESS,
    REPORT_FLAGS,
    SYSTEM_PROMPT,
    BenchmarkEnvironment,
    ProcessMeasurement,
    create_environment,
    print_table,
    run_benchmarks,
)
from benchmarks.interfaces import ENGINE, IMAGE, build_action_env, build_image, measure_in_image, measure_on_host
from evalharness.gate.policy import BUDGET
from evalharness.targets.recorder.recording import Recorder

ROUNDS = 5
# So that the benchmark ends within ten minutes, slow peers run once, and only the first job has all peers.
PEERS = ("inspect_ai", "pydantic_evals", "deepeval", "promptfoo")
SLOW_PEERS = ("inspect_ai", "deepeval", "promptfoo")
FASTEST_PEERS = ("pydantic_evals", "deepeval")
EVALHARNESS_COMMANDS = ("run", "check")  # `run` does the same work as the peers; `check` also imports and calls base
WITH_HISTORY = "evalharness, with history"
PEER_PYTHON = os.environ.get("PEER_PYTHON", sys.executable)
PEER_ENV = {
    **dict.fromkeys(("PROMPTFOO_DISABLE_TELEMETRY", "PROMPTFOO_DISABLE_UPDATE", "DEEPEVAL_TELEMETRY_OPT_OUT"), "1"),
    "PROMPTFOO_CONFIG_DIR": ".promptfoo",
    "OPENAI_API_KEY": "unused",
}
CA_VARIABLES = ("REQUESTS_CA_BUNDLE", "SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS")
APPLICATION = """
from openai import OpenAI

client = OpenAI()


def route(ticket):
    messages = [{"role": "system", "content": "Route it."}, {"role": "user", "content": ticket}]
    return client.chat.completions.create(model="m", messages=messages).choices[0].message.content
"""


def find_installed_peers(names: Sequence[str]) -> dict[str, str]:
    """Return the Python executable that launches each of the peers `names` that is installed."""
    probe_script = "import importlib.util, sys; sys.exit(not importlib.util.find_spec(sys.argv[1]))"
    peers = {}
    for name in names:
        if name == "promptfoo":
            if shutil.which(name):
                peers[name] = sys.executable
        elif not subprocess.run([PEER_PYTHON, "-c", probe_script, name]).returncode:
            peers[name] = PEER_PYTHON
    return peers


def measure_medians(
    jobs: dict[str, Callable[[], ProcessMeasurement]], rounds: int = ROUNDS
) -> dict[str, ProcessMeasurement]:
    """Return each job's median measurement. Jobs are interleaved, so that machine load affects all equally."""
    measurements: dict[str, list[ProcessMeasurement]] = {name: [] for name in jobs}
    for round_index in range(rounds):
        for name, job in jobs.items():
            if not round_index or name not in SLOW_PEERS:
                measurements[name].append(job())
    median_values = {
        name: [statistics.median(float(result[index]) for result in results) for index in range(3)]
        for name, results in measurements.items()
    }
    return {
        name: ProcessMeasurement(wall_seconds, cpu_seconds, peak_megabytes, 0, "")
        for name, (wall_seconds, cpu_seconds, peak_megabytes) in median_values.items()
    }


def write_certificate(directory: Path) -> Path:
    """Write the endpoint's certificate. Its CA is appended to certifi's bundle, whose load time clients must pay."""
    authority = trustme.CA()
    (directory / "bundle.pem").write_bytes(Path(certifi.where()).read_bytes() + authority.cert_pem.bytes())
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(directory / "endpoint.pem")
    return directory / "endpoint.pem"


def build_job(
    environment: BenchmarkEnvironment, case_count: int, env: dict[str, str], *command: object
) -> Callable[[], ProcessMeasurement]:
    """Return a job that asserts 3 calls per case, or 4 for a `check` with no history, which also calls base."""
    calls_per_case = 4 if "check" in command else 3

    def run_job() -> ProcessMeasurement:
        shutil.rmtree(environment.directory / ".evalharness", ignore_errors=True)
        initial_count = environment.get_server_count("responses")
        measurement = environment.measure(*command, env=env)
        assert environment.get_server_count("responses") - initial_count == calls_per_case * case_count, command
        return measurement

    return run_job


def build_job_with_history(
    environment: BenchmarkEnvironment, case_count: int, env: dict[str, str], *command: object
) -> Callable[[], ProcessMeasurement]:
    """Return a `check` job that starts from a previous run's ledger, and so calls base only to compare cost."""
    ledger = environment.directory / ".evalharness/ledger.sqlite"
    build_job(environment, case_count, env, *command)()
    history = ledger.read_bytes()

    def run_job() -> ProcessMeasurement:
        ledger.parent.mkdir(exist_ok=True)
        ledger.write_bytes(history)
        initial_count = environment.get_server_count("responses")
        measurement = environment.measure(*command, env=env)
        assert environment.get_server_count("responses") - initial_count == 3 * case_count + BUDGET.display_pairs, (
            command
        )
        return measurement

    return run_job


def compare_tools(
    case_count: int, script: str, concurrency: list[int], peers: Sequence[str], *, secure: bool = False
) -> dict[str, ProcessMeasurement]:
    with (
        TemporaryDirectory() as directory,
        create_environment(write_certificate(Path(directory)) if secure else None) as environment,
    ):
        env = PEER_ENV | (dict.fromkeys(CA_VARIABLES, f"{directory}/bundle.pem") if secure else {})
        environment.create_suite(case_count)
        url = environment.build_url(script)

        build_counted_job = partial(build_job, environment, case_count, env)

        check = (*EVALHARNESS, "check", "--base-url", url, *REPORT_FLAGS, *(f"--concurrency={n}" for n in concurrency))
        jobs = {
            "evalharness": build_counted_job(*check),
            WITH_HISTORY: build_job_with_history(environment, case_count, env, *check),
            "bare loop": build_counted_job(sys.executable, BENCHMARK_DIRECTORY / "peers.py", "bare", url, 3),
        }
        launchers = {"http_client": sys.executable, **find_installed_peers(peers)}
        for name, python in launchers.items():
            jobs[name] = build_counted_job(python, BENCHMARK_DIRECTORY / "peers.py", name, url, 3, *concurrency)
        return measure_medians(jobs)


def print_ratios(columns: dict[str, tuple[dict[str, ProcessMeasurement], str]]) -> None:
    def format_cell(name: str, measurements: dict[str, ProcessMeasurement], metric: str) -> str:
        if name not in measurements:
            return ""
        value = getattr(measurements[name], metric)
        display_text = f"{value:.0f} MB" if metric == "peak_megabytes" else f"{value:.2f} s"
        own_names = [own_name for own_name in ("evalharness", WITH_HISTORY) if own_name in measurements]
        ratios = "; ".join(f"{getattr(measurements[own_name], metric) / value:.2f}" for own_name in own_names)
        return display_text if name in own_names else f"{display_text} ({ratios})"

    names, _ = next(iter(columns.values()))
    print_table(
        ["(evalharness / this tool)", *columns],
        [[name, *(format_cell(name, *column) for column in columns.values())] for name in names],
    )


def measure_calls() -> None:
    small = compare_tools(50, "delay=0.2", [], PEERS)
    large = compare_tools(1000, "plain", [32], (*FASTEST_PEERS, "promptfoo"))  # inspect_ai takes up to two minutes
    print_ratios(
        {
            "50 x 3 at 200 ms: wall": (small, "wall_seconds"),
            "1,000 x 3, 32 concurrent: CPU": (large, "cpu_seconds"),
            "The same: peak memory": (large, "peak_megabytes"),
        }
    )


def measure_https() -> None:
    measurements = compare_tools(50, "delay=0.2", [], FASTEST_PEERS, secure=True)
    print_ratios(
        {
            "50 x 3 at 200 ms, HTTPS: wall": (measurements, "wall_seconds"),
            "CPU": (measurements, "cpu_seconds"),
            "Peak memory": (measurements, "peak_megabytes"),
        }
    )


def build_application_jobs(
    environment: BenchmarkEnvironment, case_count: int, script: str, concurrency: list[int]
) -> dict[str, Callable[[], ProcessMeasurement]]:
    """Return jobs for a function that uses the OpenAI SDK, and whose prompt is edited in its source."""
    environment.create_suite(case_count)
    (environment.directory / "evalharness.yml").write_text("target: {kind: function, function: 'app.py:route'}\n")
    (environment.directory / "app.py").write_text(APPLICATION)
    environment.run_git("add", "app.py")
    environment.commit_suite()
    (environment.directory / "app.py").write_text(APPLICATION.replace("Route it.", SYSTEM_PROMPT))
    url = environment.build_url(script)
    env = PEER_ENV | {"OPENAI_BASE_URL": url}
    flags = (*REPORT_FLAGS, "--repeats=3", *(f"--concurrency={n}" for n in concurrency))
    jobs = {name: build_job(environment, case_count, env, *EVALHARNESS, name, *flags) for name in EVALHARNESS_COMMANDS}
    for name, python in {"bare": sys.executable, **find_installed_peers(FASTEST_PEERS)}.items():
        command = (python, BENCHMARK_DIRECTORY / "peers.py", f"application_{name}", url, 3, *concurrency)
        jobs["bare pool" if name == "bare" else name] = build_job(environment, case_count, env, *command)
    return jobs


def select_command(command: str, measurements: dict[str, ProcessMeasurement]) -> dict[str, ProcessMeasurement]:
    return {"evalharness": measurements[command]} | {
        name: measurement for name, measurement in measurements.items() if name not in EVALHARNESS_COMMANDS
    }


def measure_application() -> None:
    with create_environment() as environment:
        small = measure_medians(build_application_jobs(environment, 50, "delay=0.2", []))
    print_ratios(
        {
            f"A function, 50 x 3 at 200 ms: {name}": (select_command(name, small), "wall_seconds")
            for name in EVALHARNESS_COMMANDS
        }
    )
    with create_environment() as environment:
        jobs = build_application_jobs(environment, 1000, "delay=0.2", [64])
        large = measure_medians({name: jobs[name] for name in (*EVALHARNESS_COMMANDS, "bare pool")}, 1)
    print_ratios(
        {
            f"1,000 x 3, 64 concurrent: {name}": (select_command(name, large), "wall_seconds")
            for name in EVALHARNESS_COMMANDS
        }
    )


def measure_recorder() -> None:
    """Measure the recorder's overhead per call, including parsing it into a step, with interleaved direct calls."""
    body = json.dumps({"model": "m", "messages": [{"role": "user", "content": SYSTEM_PROMPT * 40}]})

    def send_request(url: str, connection: HTTPConnection) -> None:
        connection.request("POST", urlsplit(url).path + "/chat/completions", body)
        connection.getresponse().read()

    with (
        create_environment() as environment,
        closing(Recorder({"OPENAI_BASE_URL": environment.build_url()}, environment.directory)) as recorder,
    ):
        direct = HTTPConnection(urlsplit(environment.build_url()).netloc)
        proxy = urlsplit(recorder.build_variables()["http_proxy"])
        credentials = b64encode(f"{proxy.username}:{proxy.password}".encode()).decode()
        relayed = HTTPConnection("127.0.0.1", proxy.port)
        relayed.set_tunnel(direct.host, direct.port, {"Proxy-Authorization": f"Basic {credentials}"})
        overheads_ms = []
        for _ in range(2000):
            started = time.perf_counter()
            send_request(environment.build_url(), direct)
            direct_end_time = time.perf_counter()
            tag = recorder.begin_attempt()
            send_request(environment.build_url(), relayed)
            assert len(recorder.end_attempt(tag).steps) == 1
            overheads_ms.append(1000 * ((time.perf_counter() - direct_end_time) - (direct_end_time - started)))
    metrics = (
        statistics.median(overheads_ms),
        statistics.mean(overheads_ms),
        statistics.quantiles(overheads_ms, n=20)[-1],
    )
    print_table(
        ["", "median", "mean", "95th percentile"],
        [["the recorder adds", *(f"{milliseconds:.2f} ms" for milliseconds in metrics)]],
    )


def measure_startup() -> None:
    with create_environment() as environment:
        environment.create_suite(50)
        environment.commit_suite()
        env = build_action_env(environment, "pull_request") | {"INPUT_BASE-URL": environment.build_url("delay=0.2")}
        jobs: dict[str, Callable[[], ProcessMeasurement]] = {
            "evalharness --help": partial(measure_on_host, environment, ["--help"], {}),
            "the action, start to comment (50 x 3 at 200 ms)": partial(measure_on_host, environment, ["action"], env),
        }
        rows = [["installed, with dependencies", f"{count_installed_bytes() / 1e6:.0f} MB"]]
        if ENGINE:
            build = build_image(environment, "--no-cache")
            image_bytes, base_image_bytes = (
                int(environment.measure(ENGINE, "image", "inspect", "-f", "{{.Size}}", name, env=os.environ).output)
                for name in (IMAGE, "python:3.13-slim")
            )
            rows += [
                ["the image: uncached build", f"{build.wall_seconds:.0f} s"],
                ["the image: size above its base", f"{(image_bytes - base_image_bytes) / 1e6:.0f} MB"],
            ]
            jobs["the same in the image"] = partial(measure_in_image, environment, ["action"], env)
        print_table(
            ["", ""],
            [[name, f"{measurement.wall_seconds:.2f} s"] for name, measurement in measure_medians(jobs).items()] + rows,
        )
        assert environment.get_server_count("comments") >= ROUNDS


def count_installed_bytes() -> int:
    package_names = [
        line.partition("==")[0]
        for line in (BENCHMARK_DIRECTORY.parent / "requirements.txt").read_text().splitlines()
        if "==" in line
    ]
    package_files = {Path(str(file.locate())) for name in package_names for file in metadata.files(name) or []}
    return sum(
        path.stat().st_size
        for path in {*package_files, *(BENCHMARK_DIRECTORY.parent / "evalharness").rglob("*")}
        if path.is_file()
    )


if __name__ == "__main__":
    run_benchmarks(
        {
            "calls": measure_calls,
            "https": measure_https,
            "startup": measure_startup,
            "application": measure_application,
            "recorder": measure_recorder,
        }
    )
