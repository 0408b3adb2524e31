"""The projects from which a released version wrote the files in stored/. Editing one changes its hashes."""

import json
from pathlib import Path

from tests.support.repo import build_cases

STORED = Path(__file__).with_name("stored")

# A request hash includes the URL, so the host name is fixed and a loopback proxy serves it.
PROVIDER_URL = "http://provider.test/v1"

APPLICATION = """import os


def answer(prompt):
    return "bad" if prompt.split("-")[0] in os.environ.get("DRIFTED", "").split() else "ok"
"""
FUNCTION_TARGET = {"kind": "function", "function": "app.py:answer", "paths": ["app.py"], "record": False}

_CASE = {"id": "a", "system": "Be brief.", "prompt": "a", "grader": "exact", "expect": "ok"}
_MODEL = {"base-url": PROVIDER_URL, "model": "m1"}
_TOOLS = [{"type": "function", "function": {"name": "look_up", "parameters": {"type": "object", "properties": {}}}}]
_AGENT_CASE = _CASE | {"tools": _TOOLS, "tool_results": {"look_up": "found"}}
_CONVERSATION = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": [{"type": "text", "text": "Hello"}]},
    {"role": "assistant", "content": "Hi"},
    {"role": "user", "content": "a"},
]
_CONVERSATION_CASE = {"id": "a", "messages": _CONVERSATION, "tools": _TOOLS, "grader": "contains", "expect": "ok"}

# By name: a config, and its only case.
HASHED_SUITES = {
    "openai": ({"target": _MODEL | {"params": {"temperature": 0, "seed": 1}}}, _CASE),
    "openai agent": ({"target": _MODEL}, _AGENT_CASE),
    "openai conversation": ({"target": _MODEL}, _CONVERSATION_CASE),
    "anthropic conversation": (
        {"target": _MODEL | {"kind": "anthropic", "params": {"max_tokens": 9}}},
        _CONVERSATION_CASE,
    ),
    "responses conversation": ({"target": _MODEL | {"kind": "openai-responses"}}, _CONVERSATION_CASE),
    "judge": ({"target": _MODEL, "judge": {"model": "j1"}}, _CASE | {"grader": "judge", "expect": "It is polite."}),
    "contract options": (
        {"target": _MODEL, "refusal-pattern": "never"},
        {
            "id": "a",
            "prompt": "a",
            "format": "fenced_json",
            "graders": [
                {"grader": "contains", "expect": ["ok"], "ignore_case": True},
                {"grader": "refusal", "expect": False},
                {"grader": "python", "expect": "app.py:answer"},
            ],
        },
    ),
    "function": ({"target": FUNCTION_TARGET}, _CASE),
    "function with every setting": (
        {
            "target": FUNCTION_TARGET
            | {
                "prices": {"input": 1, "output": 2.5},
                "setup": [["true"]],
                "interpreter": ["python3"],
                "paths": "app.py",
            }
        },
        _CASE,
    ),
    "command": (
        {"target": {"kind": "command", "command": ["cat"], "paths": ["*.py"], "base-side": {"setup": []}}},
        _CASE,
    ),
    "service": (
        {"target": {"kind": "http", "url": PROVIDER_URL, "paths": ["**/*.py"], "request": {"q": "{{ prompt }}"}}},
        _CASE,
    ),
}


def compute_hashes(repo, proxy, name):
    """Return the request and contract hashes that `run` stores for one of HASHED_SUITES."""
    config, case = HASHED_SUITES[name]
    repo.write("evalharness.yml", config)
    repo.write("evals/cases.jsonl", [case])
    repo.write("app.py", APPLICATION)
    repo.write(".gitignore", "__pycache__\n")
    repo.commit()
    result = repo.run_cli("run", env={"http_proxy": proxy.root})
    assert result.code != 2, result.err
    return repo.query_ledger("SELECT head_key FROM results")[0]["head_key"]


def build_rows(dataset, row_count):
    return [case | {"dataset": dataset} for case in build_cases(*(f"{dataset}-{n}" for n in range(row_count)))]


def write_application_project(repo):
    repo.write("evalharness.yml", {"target": FUNCTION_TARGET})
    repo.write("app.py", APPLICATION)
    repo.write("prompt.txt", "good")
    repo.write("evals/cases.jsonl", build_cases("a", "b", "c") + build_rows("rows", 12))
    repo.write(".gitignore", "__pycache__\n")
    repo.commit()


def write_prompt_project(repo):
    repo.commit_suite(PROVIDER_URL, build_cases("a", "b", "c") + build_rows("rows", 24))


def respond_with_regression(request):
    """Fail case `a` and every row under the edited prompt."""
    return "bad" if request.system == "bad" and request.prompt not in ("b", "c") else "ok"


def read_stored_json(name):
    return json.loads((STORED / name).read_text())
