"""The base variant with the real git-lfs, uv, Poetry and npm."""

import json
import shutil
import sys

import pytest

from tests.integration.check.test_base_copy import ONLY_A_REGRESSED, commit_application
from tests.outside.conftest import run_command
from tests.outside.test_packaging import ENV
from tests.support import router
from tests.support.repo import Repo, snapshot_directory
from tests.support.responders import break_cases

pytestmark = pytest.mark.outside


def require_program(program):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")


@pytest.mark.parametrize("uses", ["prompt", "application"])
def test_git_lfs_fetches_bases_content_into_a_temporary_directory(repo, endpoint, tmp_path, uses):
    require_program("git-lfs")
    endpoint.respond = break_cases("a")
    repo.run_git("lfs", "install", "--local")
    repo.run_git("lfs", "track", "prompt.txt")
    if uses == "prompt":
        repo.commit_suite(endpoint.url, ["a", "b"])
    else:
        commit_application(repo, "sed s/good/ok/ prompt.txt")
    repo.run_git("switch", "-c", "topic")
    repo.write("prompt.txt", "bad")
    repo.commit()
    repo.run_git("switch", "main")
    repo.run_git("clone", "--depth=1", "--branch=topic", f"file://{repo.path}", tmp_path / "clone")
    clone = Repo(tmp_path / "clone")
    assert clone.run_cli("check").code == 2  # it has only the pointer
    clone.run_git("lfs", "install", "--local")
    clone.run_git("lfs", "pull")
    before = snapshot_directory(clone.path / ".git")
    assert clone.measure("check").statuses == ONLY_A_REGRESSED
    assert snapshot_directory(clone.path / ".git") == before


@pytest.mark.parametrize(
    ("variable", "install", "launcher", "setup"),
    [
        ("UV_PROJECT_ENVIRONMENT", ["uv", "sync"], [], True),
        ("UV_PROJECT_ENVIRONMENT", ["uv", "sync"], ["uv", "run"], False),
        ("UV_PYTHON", ["uv", "pip", "install", "-e", "."], [], True),
        ("VIRTUAL_ENV", ["poetry", "install"], ["poetry", "run"], True),
    ],
)
def test_a_python_installer_on_base_does_not_modify_the_job_environment(
    repo, endpoint, tmp_path, variable, install, launcher, setup
):
    require_program(install[0])
    router.copy_example(repo, endpoint)
    job = tmp_path / "job"
    run_command(sys.executable, "-m", "venv", "--without-pip", job)
    env = ENV | {variable: str(job), "PATH": f"{job / 'bin'}:{ENV['PATH']}", "ROUTER_URL": endpoint.url}
    run_command(*install, cwd=repo.path, env=env)
    command = [*launcher, "python", "-m", "ticket_router"]
    base_settings = {"setup": install if setup else []}
    repo.write("evalharness.yml", {"target": {"kind": "command", "command": command, "base-side": base_settings}})
    repo.commit()
    router.apply_edit(repo, "wrong")
    assert repo.measure("check", env=env).statuses == {"double_charge": "regression", "late_parcel": "pass"}
    module_path = run_command(
        job / "bin/python", "-c", "import ticket_router; print(ticket_router.__file__)", env=ENV
    ).stdout
    assert module_path.strip() == str(repo.path / router.SOURCE_PATH)


def test_npm_link_on_base_does_not_modify_the_job_environment(repo, tmp_path):
    require_program("npm")
    repo.write("package.json", json.dumps({"name": "router", "version": "1.0.0", "bin": {"router": "router"}}))
    repo.write("router", "#!/bin/sh\necho ok\n")
    link = ["npm", "link", "--offline", "--no-audit"]
    commit_application(repo, "router", link)
    job = tmp_path / "job"
    env = ENV | {"NPM_CONFIG_PREFIX": str(job), "PATH": f"{job / 'bin'}:{ENV['PATH']}"}
    run_command(*link, cwd=repo.path, env=env)
    repo.write("router", "#!/bin/sh\necho wrong\n")
    assert repo.measure("check", env=env).statuses == ONLY_A_REGRESSED
    assert (job / "bin/router").resolve() == repo.path / "router"
