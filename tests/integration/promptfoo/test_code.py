"""Configs with code pass and fail the same outputs in promptfoo and here, as each test's description states."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

CONFIGS = Path(__file__).with_name("configs")
RESULT_COUNTS = {"code": 92, "providers": 10, "loopback": 12}  # per config, across all its suites
needs_node = pytest.mark.skipif(not shutil.which("node"), reason="needs Node")


def set_up_suite(repo, endpoint, name):
    shutil.copytree(CONFIGS / name, repo.path / "suite")
    config = repo.path / "suite/promptfooconfig.yaml"
    config.write_text(config.read_text().replace("ENDPOINT", endpoint.url))
    endpoint.respond = lambda request: request.prompt


def assert_as_described(results, name):
    assert [result for result in results if result[0].startswith("passes") != result[1]] == []
    assert len(results) == RESULT_COUNTS[name]


@pytest.mark.slow
@needs_node
@pytest.mark.parametrize("name", RESULT_COUNTS)
def test_the_import_passes_and_fails_as_described(repo, endpoint, name):
    set_up_suite(repo, endpoint, name)
    imported = repo.run_cli("import", "suite/promptfooconfig.yaml")
    assert imported.code == 0 and "Not converted" not in imported.out, imported.out
    results = []
    for config in sorted(repo.path.glob("suite/evalharness*.yml")):
        report = repo.measure("run", "--config", str(config), "--repeats", "1").report
        assert [case["id"] for case in report["cases"] if case["head"]["valid"] != 1] == []
        results += [(case["id"], case["head"]["passed"] == 1) for case in report["cases"]]
    assert_as_described(results, name)


@pytest.mark.outside
@pytest.mark.skipif(not shutil.which("promptfoo"), reason="needs promptfoo on PATH")
@pytest.mark.parametrize("name", RESULT_COUNTS)
def test_promptfoo_passes_and_fails_as_described(repo, endpoint, other_endpoint, name):
    set_up_suite(repo, endpoint, name)
    disabled_features = ("TELEMETRY", "UPDATE", "SHARING", "REMOTE_GENERATION")
    env = {f"PROMPTFOO_DISABLE_{feature}": "1" for feature in disabled_features}
    env |= {"PATH": os.environ["PATH"], "PROMPTFOO_PYTHON": sys.executable, "PROMPTFOO_CONFIG_DIR": ".promptfoo"}
    # Any other request goes to a local mock server, which forwards nothing.
    env |= {"HTTPS_PROXY": other_endpoint.root, "NO_PROXY": "127.0.0.1"}
    command = ["promptfoo", "eval", "--no-cache", "--no-table", "--output", "results.json"]
    subprocess.run(command, cwd=repo.path / "suite", env=env, timeout=300, check=False)
    rows = json.loads((repo.path / "suite/results.json").read_text())["results"]["results"]
    assert_as_described([(row["testCase"]["description"], row["success"]) for row in rows], name)
