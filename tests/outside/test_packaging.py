import os
import shutil
import sys

import pytest

from tests.outside.conftest import run_command
from tests.support import router
from tests.support.repo import ROOT, Repo

pytestmark = pytest.mark.outside
ENV = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


def create_virtualenv(directory, *install):
    run_command(sys.executable, "-m", "venv", directory, env=ENV)
    run_command(directory / "bin/pip", "install", "--quiet", *install, env=ENV)
    return directory / "bin"


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_once_installed_outside_the_checkout(tmp_path, source):
    copy = Repo.create(tmp_path / "source")
    shutil.copytree(
        ROOT, copy.path, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".*", "*.egg-info", "build", "__pycache__")
    )
    copy.commit()
    requirement = f"git+file://{copy.path}"
    if source == "wheel":
        run_command(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", copy.path, env=ENV)
        (requirement,) = (tmp_path / "dist").glob("*.whl")
    command = create_virtualenv(tmp_path / "venv", requirement) / "evalharness"
    shutil.rmtree(copy.path)
    assert "Regression confirmed" in run_command(command, "demo", cwd=tmp_path, env=ENV).stdout
    run_command(command, "init", "--base-url", "http://127.0.0.1:9/v1", cwd=tmp_path, env=ENV)
    run_command(command, "run", "--html", "report.html", cwd=tmp_path, env=ENV, expected_code=3)
    assert "</html>" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("layout", ["src", "mapped"])
def test_base_runs_its_own_code_when_head_is_installed_editable(repo, endpoint, layout):
    router.copy_example(repo, endpoint)
    if layout == "mapped":  # which setuptools serves by an import hook instead of a path
        text = (repo.path / "pyproject.toml").read_text()
        repo.write(
            "pyproject.toml",
            text
            + '[tool.setuptools]\npackages = ["ticket_router"]\npackage-dir = {ticket_router = "src/ticket_router"}\n',
        )
        repo.write(
            "evalharness.yml", "target: {kind: command, command: [python3, -m, ticket_router], base-side: {setup: []}}"
        )
        repo.commit()
    programs = create_virtualenv(repo.path / ".venv", "--editable", repo.path)
    env = ENV | {"PATH": f"{programs}:{ENV['PATH']}", "ROUTER_URL": endpoint.url}
    router.apply_edit(repo, "wrong")
    assert repo.measure("check", env=env).statuses == {"double_charge": "regression", "late_parcel": "pass"}
    module_path = run_command(
        programs / "python", "-c", "import ticket_router; print(ticket_router.__file__)", env=ENV
    ).stdout
    assert module_path.strip() == str(repo.path / router.SOURCE_PATH)
