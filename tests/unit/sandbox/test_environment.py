"""The environment of a variant's processes."""

import pytest

from evalharness.sandbox.dependencies import find_shared_environment
from evalharness.sandbox.environment import enable_import_hook

SANDBOX_ENV = {"EVALHARNESS_COPY": "/copy", "PYTHONHASHSEED": "1", "PYTHONHOME": "/elsewhere"}


@pytest.mark.parametrize(
    ("command", "expected_command"),
    [
        ("python3.13 -I app.py -E", "python3.13 -s app.py -E"),
        ("uv run python -uEm app", "uv run python -u -m app"),
        (".venv/bin/python -Ic pass", ".venv/bin/python -s -c pass"),
    ],
)
def test_flags_that_ignore_the_import_hook_are_replaced(command, expected_command):
    argv, env = enable_import_hook(command.split(), SANDBOX_ENV)
    assert " ".join(argv) == expected_command
    assert "PYTHONHOME" not in env and env["PYTHONHASHSEED"] == "1" and env["PYTHONPATH"].endswith("import_hook")
    assert bool(env["PYTHONSAFEPATH"]) == ("-I" in command)


@pytest.mark.parametrize("command", ["python app.py -I", "python -m app -E", "grep -E x", "python -u"])
def test_other_commands_are_unchanged(command):
    assert enable_import_hook(command.split(), SANDBOX_ENV) == (command.split(), SANDBOX_ENV)


@pytest.mark.parametrize(
    ("command", "has_changed_manifests", "expected_option"),
    [
        ("uv pip install --system -r requirements.txt", True, "--system"),
        ("uv pip install --system -r requirements.txt", False, None),
        ("uv pip install --system -r ./requirements.txt", False, None),
        ("uv pip install --system .[llm]", False, "--system"),
        ("micromamba install -n app --file requirements.txt", True, "-n"),
        ("uv venv --system-site-packages && uv pip install .", True, None),
        ("pip install -e .", True, None),
    ],
)
def test_setup_that_names_its_environment(command, has_changed_manifests, expected_option):
    assert find_shared_environment([command.split()], has_changed_manifests=has_changed_manifests) == expected_option
