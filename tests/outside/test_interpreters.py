"""A function in environments that the real uv and Poetry keep, with a dependency that only they have."""

import pytest

from tests.outside.conftest import run_command
from tests.outside.test_packaging import ENV
from tests.outside.test_real_tools import require_program

pytestmark = pytest.mark.outside
PROJECT = """
[project]
name = "shop"
version = "1"
requires-python = ">=3.11"
dependencies = ["cowsay"]
[build-system]
requires = ["setuptools"]
build-backend = "setuptools.build_meta"
"""


@pytest.mark.parametrize(
    ("install", "setup"),
    [
        (["uv", "sync"], None),
        (["uv", "lock"], None),
        (["uv", "lock"], ["uv", "sync", "--frozen"]),
        (["poetry", "install"], None),
        (["true"], ["pip", "install", "-e", "."]),
    ],
    ids=lambda words: " ".join(words or ["no setup"]),
)
def test_each_variant_runs_its_own_code_and_the_workspace_is_unchanged(repo, tmp_path, install, setup):
    require_program(install[0])
    env = {name: value for name, value in ENV.items() if name != "VIRTUAL_ENV"}
    env["POETRY_VIRTUALENVS_PATH"] = str(tmp_path / "poetry")
    repo.write("pyproject.toml", PROJECT)
    repo.write(".gitignore", ".venv\n*.egg-info\n")
    repo.write("src/shop/__init__.py", "WORD = 'ok'")
    repo.write("app.py", "import cowsay, shop\ndef route(_): return shop.WORD")
    target = {"kind": "function", "function": "app.py:route", **({"setup": setup} if setup else {})}
    repo.write("evalharness.yml", {"target": target})
    repo.write("evals/a.jsonl", [{"id": "a", "prompt": "a", "grader": "exact", "expect": "ok"}])
    run_command(*install, cwd=repo.path, env=env)
    repo.commit()
    repo.write("src/shop/__init__.py", "WORD = 'wrong'")
    before = repo.run_git("status", "--porcelain", "--ignored")
    result = repo.measure("check", "--ledger", tmp_path / "ledger.sqlite", env=env)
    assert result.statuses == {"a": "regression"} and "wrong" in result.markdown, result.out
    # With no `setup`, it is uv that installs the project, and setuptools then writes its metadata there.
    after = repo.run_git("status", "--porcelain", "--ignored")
    assert after == before or (not setup and after == f"{before}\n!! src/shop.egg-info/")
