"""The pytest plugin and the Python API, installed in a project outside the checkout."""

import shutil
import sys

import pytest

from tests.outside.conftest import run_command
from tests.outside.test_packaging import ENV, create_virtualenv
from tests.support.repo import ROOT, Repo
from tests.support.responders import break_cases

pytestmark = pytest.mark.outside
SCRIPT = """
import importlib.resources, evalharness
is_typed = importlib.resources.files("evalharness").joinpath("py.typed").is_file()
print(is_typed, evalharness.check().verdict, evalharness.run(case="b").verdict)
"""


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_plugin_and_the_api_work_once_installed(tmp_path, repo, endpoint, source):
    copy = Repo.create(tmp_path / "source")
    shutil.copytree(ROOT / "evalharness", copy.path / "evalharness", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, copy.path)
    copy.commit()
    requirement = f"git+file://{copy.path}"
    if source == "wheel":
        run_command(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", tmp_path / "dist", copy.path, env=ENV)
        (requirement,) = (tmp_path / "dist").glob("*.whl")
    programs = create_virtualenv(tmp_path / "venv", requirement, "pytest")
    shutil.rmtree(copy.path)

    repo.write("tests/test_unit.py", "def test_unit(): assert 1 + 1 == 2")
    repo.write("pytest.ini", "[pytest]\ntestpaths = tests\nfilterwarnings = error\n")
    repo.commit_suite(endpoint.url)
    repo.write("prompt.txt", "bad")
    endpoint.respond = break_cases("a")
    options = {"cwd": repo.path, "env": ENV}
    assert "1 passed" in run_command(programs / "pytest", **options).stdout and endpoint.requests == []
    output = run_command(programs / "pytest", "--evalharness", expected_code=1, **options).stdout
    assert "FAILED evals/cases.jsonl::a" in output and "2 failed, 3 passed" in output
    assert "True regression pass" in run_command(programs / "python", "-c", SCRIPT, **options).stdout
