"""The example suite on a real model: REAL_MODEL_URL=http://127.0.0.1:8080/v1 make real-model

REAL_MODEL names the model, OPENAI_API_KEY is forwarded if set, and REAL_MODEL_RUNS is the number of
harmless runs (default 2); half as many test a breaking edit. Each run starts with no history.
REAL_MODEL_KINDS lists the protocols to try (default: openai).
"""

import os
import shutil

import pytest

from tests.support.repo import ROOT

pytestmark = pytest.mark.real_model
RUNS = int(os.environ.get("REAL_MODEL_RUNS", "2"))
MODEL = ["--model", os.environ["REAL_MODEL"]] if "REAL_MODEL" in os.environ else []
ENV = {name: value for name, value in os.environ.items() if name.upper().endswith(("_API_KEY", "_PROXY", "_BUNDLE"))}


@pytest.fixture
def example(repo):
    shutil.copytree(ROOT / "examples/order-intake", repo.path, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".*"))
    repo.commit()
    return repo


def replace_text(repo, name, before, after):
    text = (repo.path / name).read_text()
    assert before in text
    repo.write(name, text.replace(before, after))


def run_check(repo, label):
    result = repo.measure("check", "--base-url", os.environ["REAL_MODEL_URL"], *MODEL, env=ENV)
    statuses = list(result.statuses.values())
    counts = {status: statuses.count(status) for status in sorted(set(statuses))}
    print(f"\n{label}: {result.verdict}, {result.report['calls']} calls, {result.report['retries']} retries, {counts}")
    return result


@pytest.mark.parametrize("kind", os.environ.get("REAL_MODEL_KINDS", "openai").split())
def test_each_supported_wire_protocol(example, kind):
    limit = "max_output_tokens" if kind == "openai-responses" else "max_tokens"
    for tokens, failure_types in ((40, {}), (3, {"truncated": 1})):
        params = {"temperature": 0, limit: tokens}
        example.configure(os.environ["REAL_MODEL_URL"], {"kind": kind, "params": params})
        report = example.measure("run", "--case", "plain_order", *MODEL, env=ENV).report
        assert (report["cases"][0]["head"]["valid"], report["cases"][0]["head"]["kinds"]) == (1, failure_types)
        assert report["tokens_out"] > 0


@pytest.mark.parametrize("run", range(RUNS))
def test_a_harmless_edit_passes(example, run):
    replace_text(example, "prompts/system.txt", "You take orders for", "You handle orders for")
    assert run_check(example, "harmless").verdict == "pass"


@pytest.mark.parametrize("run", range(max(1, RUNS // 2)))
def test_a_changed_type_is_a_regression(example, run):
    replace_text(example, "prompts/system.txt", "as a number", "as a string")
    for quantity in (20, 7):
        replace_text(example, "prompts/examples.yml", f'"qty": {quantity}', f'"qty": "{quantity}"')
    result = run_check(example, "break")
    assert result.code == 1
    assert any(
        "wrong_type" in case["head"]["kinds"] for case in result.report["cases"] if case["status"] == "regression"
    )
