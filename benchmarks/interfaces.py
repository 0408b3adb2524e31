"""Every command through the command line, the action and the image. CONTAINER_ENGINE adds the image."""

import json
import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from benchmarks.environment import (
    BENCHMARK_DIRECTORY,
    EVALHARNESS,
    REPORT_FLAGS,
    BenchmarkEnvironment,
    ProcessMeasurement,
    create_environment,
    list_prompts,
    print_table,
)

ENGINE = os.environ.get("CONTAINER_ENGINE")
IMAGE = "evalharness-bench"
# In this order, each command finds the ledger and reports that it needs.
COMMANDS = {
    "validate": ("validate",),
    "check --dry-run": ("check", "--base=HEAD~1", "--dry-run"),
    "check": ("check", "--base=HEAD~1", "--repeats=1", *REPORT_FLAGS),
    "merge": ("merge", "out/r.json", "--html=out/merged.html"),
    "run": ("run", "--repeats=1", *REPORT_FLAGS),
    "record": ("record", "--label=a", "--repeats=1"),
    "compare": ("compare", "a", "a"),
    "regrade": ("regrade", "a"),
    "nightly": ("nightly", "--memory=branch", "--repeats=1", *REPORT_FLAGS),
    "accept": ("accept", "c7", "--memory=branch", "--reason=correct"),
    "show": ("show", "c7"),
    "history": ("history", "--memory=branch"),
    "quarantine": ("quarantine",),
    "prune": ("prune", "--older-than=0"),
    "import": ("import", "inputs/promptfoo/promptfooconfig.yaml"),
    "draft": ("draft", "inputs/calls.jsonl", "--config=inputs/draft/evalharness.yml"),
    "judge": ("judge", "--config=inputs/judge/evalharness.yml"),
    "init": ("init", "--model=m"),
    "demo": ("demo",),
    "check, as one dataset": ("check", "--base=HEAD~1", "--config=dataset/evalharness.yml", *REPORT_FLAGS),
}
EXIT_CODES = {"compare": 3}  # one repeat is too few for it to conclude
# The event and inputs with which the action does a command's work.
ACTION_JOBS: Mapping[str, tuple[str, Mapping[str, str]]] = {
    "check": ("pull_request", {}),
    "merge": ("pull_request", {"INPUT_MERGE": "out/r.json"}),
    "nightly": ("schedule", {"INPUT_COMMENT": "false"}),
    "accept": ("workflow_dispatch", {"INPUT_COMMENT": "false", "INPUT_ACCEPT": "c7", "INPUT_REASON": "correct"}),
}
Launcher = Callable[[Sequence[str], Mapping[str, str], int], ProcessMeasurement]


def build_image(environment: BenchmarkEnvironment, *options: str) -> ProcessMeasurement:
    command = ("build", *options, "--network=host", "-t", IMAGE, BENCHMARK_DIRECTORY.parent)
    return environment.measure(ENGINE, *command, env=os.environ)


def measure_on_host(
    environment: BenchmarkEnvironment, arguments: Sequence[str], env: Mapping[str, str], exit_code: int = 0
) -> ProcessMeasurement:
    return environment.measure(*EVALHARNESS, *arguments, env=env, expected_exit_code=exit_code)


def measure_in_image(
    environment: BenchmarkEnvironment, arguments: Sequence[str], env: Mapping[str, str], exit_code: int = 0
) -> ProcessMeasurement:
    """Only the wall time is meaningful, because the container is not the engine's child process."""
    directory = environment.directory
    options = ["--rm", "--network=host", f"--volume={directory}:{directory}", f"--workdir={directory}"]
    options += [f"--env={name}={value}" for name, value in env.items()]
    return environment.measure(ENGINE, "run", *options, IMAGE, *arguments, env=os.environ, expected_exit_code=exit_code)


def build_action_env(environment: BenchmarkEnvironment, event_name: str) -> dict[str, str]:
    """Return a runner's variables, with the endpoint as the GitHub API."""
    payload = {"pull_request": {"number": 1}} if event_name == "pull_request" else {}
    event_path = environment.directory / f".git/{event_name}.json"
    event_path.write_text(json.dumps(payload | {"repository": {"default_branch": "main"}}))
    return {
        "GITHUB_EVENT_NAME": event_name,
        "GITHUB_EVENT_PATH": str(event_path),
        "GITHUB_REF": "refs/heads/main",
        "GITHUB_REPOSITORY": "a/b",
        "GITHUB_API_URL": f"{environment.root_url}/github=1",
        "INPUT_GITHUB-TOKEN": "not-a-token",
    }


def write_files(environment: BenchmarkEnvironment, files: Mapping[str, str]) -> None:
    for name, text in files.items():
        (environment.directory / name).parent.mkdir(parents=True, exist_ok=True)
        (environment.directory / name).write_text(text)


def write_inputs(environment: BenchmarkEnvironment, count: int) -> None:
    """Write `count` promptfoo tests, logged calls and judge examples, and remove what commands made of them."""
    shutil.rmtree(environment.directory / "inputs", ignore_errors=True)
    prompts = list_prompts(count)
    tests = (f"- vars: {{text: {prompt}}}\n  assert: [{{type: contains, value: billing}}]\n" for prompt in prompts)
    calls = ({"model": "m", "messages": [{"role": "user", "content": prompt}]} for prompt in prompts)
    examples = ({"expect": "It names a team.", "prompt": text, "answer": "billing", "passes": True} for text in prompts)
    judge = f"judge: {{model: m, base-url: '{environment.build_url('verdict=1')}', examples: examples.jsonl}}\n"
    write_files(
        environment,
        {
            "inputs/promptfoo/promptfooconfig.yaml": "providers: [openai:m]\nprompts: ['{{text}}']\ntests:\n"
            + "".join(tests),
            "inputs/calls.jsonl": "\n".join(map(json.dumps, calls)),
            "inputs/draft/evalharness.yml": environment.build_config() + "cases: [drafted]\n",
            "inputs/judge/evalharness.yml": environment.build_config() + judge,
            "inputs/judge/examples.jsonl": "\n".join(map(json.dumps, examples)),
        },
    )


def stage_dataset(environment: BenchmarkEnvironment, row_count: int) -> None:
    """Add a second suite to git's index, with the same prompt file and inputs as the rows of one dataset."""
    case = {"dataset": "orders", "rows": "rows.jsonl", "system_file": "prompt.txt", "prompt": "{{ text }}"}
    write_files(
        environment,
        {
            "dataset/evalharness.yml": environment.build_config() + "cases: [cases.json]\n",
            "dataset/cases.json": json.dumps([case | {"grader": "contains", "expect": {"team": "billing"}}]),
            "dataset/rows.jsonl": "\n".join(json.dumps({"text": prompt}) for prompt in list_prompts(row_count)),
        },
    )
    environment.run_git("init", "-b", "main")
    environment.run_git("add", "dataset")


def format_cell(measurement: ProcessMeasurement, *, has_memory: bool = True) -> str:
    memory = f", {measurement.peak_megabytes:.0f} MB" if has_memory else ""
    return f"{measurement.wall_seconds:.1f} s{memory}"


def _measure_commands(
    environment: BenchmarkEnvironment, case_count: int, launch: Launcher, *, has_memory: bool
) -> tuple[dict[str, str], dict[str, str]]:
    """Return the cells of the command line and of the action, by command."""
    shutil.rmtree(environment.directory / ".evalharness")
    write_inputs(environment, case_count)
    command_cells = {}
    action_cells = {}
    for name, arguments in COMMANDS.items():
        command_cells[name] = format_cell(launch(arguments, {}, EXIT_CODES.get(name, 0)), has_memory=has_memory)
        if name in ACTION_JOBS:
            event_name, inputs = ACTION_JOBS[name]
            env = {**build_action_env(environment, event_name), **inputs, "INPUT_REPEATS": "1"}
            action_cells[name] = format_cell(launch(["action"], env, 0), has_memory=has_memory)
    return command_cells, action_cells


def measure_interfaces(case_count: int) -> None:
    with create_environment() as environment:
        stage_dataset(environment, case_count)
        environment.create_suite(case_count)
        environment.commit_suite()
        environment.run_git("clone", "--bare", ".", ".git/origin.git")
        environment.run_git("remote", "add", "origin", f"file://{environment.directory}/.git/origin.git")
        first_nightly = measure_on_host(environment, ["nightly", "--memory=branch"], {})
        launch: Launcher = partial(measure_on_host, environment)
        columns = [*_measure_commands(environment, case_count, launch, has_memory=True)]
        if ENGINE:
            build_image(environment)
            launch = partial(measure_in_image, environment)
            columns += _measure_commands(environment, case_count, launch, has_memory=False)
    headers = [f"{case_count:,} cases", "Command line", "Action", "Command line in the image", "Action in the image"]
    rows = [[name, *(column.get(name, "") for column in columns)] for name in COMMANDS]
    rows.append(["the first nightly", format_cell(first_nightly)])
    print_table(headers[: 1 + len(columns)], rows)
