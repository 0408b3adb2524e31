"""Base and head differ by the change, and by nothing else."""

import os
import signal
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

from evalharness.sandbox import directories, ignored_files
from evalharness.sandbox.dependencies import extract_dependencies
from evalharness.sandbox.sandbox import Sandbox
from evalharness.sandbox.spec import SandboxSpec
from tests.support.programs import build_input, open_client
from tests.support.repo import MINIMAL_ENV, snapshot_directory

slow = pytest.mark.slow
READ_FILE = "def route(prompt): return open({!r}).read()"
RETURN_OK = "def route(prompt): return 'ok'"


def commit_function(repo, source, files=None, config=None, case_ids="a", **target):
    for path, content in {"app.py": source, **(files or {})}.items():
        repo.write(path, content)
    target = {"kind": "function", "function": "app.py:route", "record": False, **target}
    repo.write("evalharness.yml", {"target": target, **(config or {})})
    repo.write("evals/a.jsonl", [{"id": name, "prompt": name, "grader": "exact", "expect": "ok"} for name in case_ids])
    repo.commit()


def create_sandbox(repo, replaced_files=None, env=None, **settings):
    sandbox = Sandbox(SandboxSpec(repo.path, "", MINIMAL_ENV | (env or {}), **settings), replaced_files)
    sandbox.prepare(lambda command, _: f"{command[0]} was run")
    return closing(sandbox)


def test_a_copy_is_restored_and_its_reads_are_observed(repo):
    commit_function(repo, RETURN_OK, {"read.txt": "1", "edited.txt": "2", "deep/removed.txt": "3"})
    with create_sandbox(repo) as sandbox:
        copy, program = sandbox.acquire_copy()
        (program.directory / "read.txt").read_text()
        assert sandbox.list_read_paths() == {"read.txt"} and not copy.is_modified()
        script = "echo 9 >edited.txt; rm -r deep; mkdir new; touch new/file $HOME/cache $TMPDIR/x; git rev-parse HEAD"
        output = subprocess.check_output(["sh", "-c", script], cwd=program.directory, env=program.env, text=True)
        assert output.strip() == repo.run_git("rev-parse", "HEAD") and copy.is_modified()
        sandbox.release_copy(copy)
        assert sandbox.acquire_copy()[0] is copy
        assert snapshot_directory(copy.root).keys() == {
            copy.root / path.relative_to(copy.root.with_name("template"))
            for path in snapshot_directory(copy.root.with_name("template"))
        }
        assert (program.directory / "edited.txt").read_text() == "2"
    assert not copy.root.parent.exists()


def test_replaced_files_apply_to_the_copy_and_its_dependencies(repo):
    commit_function(repo, RETURN_OK, {"a.txt": "head", "b.txt": "head"})
    with create_sandbox(repo, {"a.txt": b"base", "b.txt": None}) as sandbox:
        directory = sandbox.acquire_copy()[1].directory
        assert {path.name: path.read_text() for path in directory.glob("*.txt")} == {"a.txt": "base"}
    with pytest.raises(Exception, match=r"package-lock\.json"):
        create_sandbox(repo, {"package-lock.json": b"{}"})


def test_interrupted_removal_is_finished_by_the_next_run(tmp_path, monkeypatch):
    def remove_until_secret(path):
        if path.name == "secret":
            raise KeyboardInterrupt
        path.unlink()

    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(directories, "_try_lock", lambda path: os.open(path, os.O_RDONLY))
    directory = directories.LockedDirectory()
    (directory.path / "secret").touch()
    with monkeypatch.context() as patch:
        patch.setattr(directories, "remove_path", remove_until_secret)
        with pytest.raises(KeyboardInterrupt):
            directory.remove()
    directories.remove_abandoned_directories()
    assert not directory.path.exists()


def test_home_has_only_credentials_and_shared_paths(repo, tmp_path):
    for path in (".aws/credentials", ".cache/outputs/a", ".cache/embeddings/a"):
        (tmp_path / "home" / path).parent.mkdir(parents=True)
        (tmp_path / "home" / path).touch()
    with create_sandbox(repo, env={"HOME": str(tmp_path / "home")}, shared=["~/.cache/embeddings"]) as sandbox:
        home = Path(sandbox.acquire_copy()[1].env["HOME"])
        assert (home / ".aws/credentials").exists() and (home / ".cache/embeddings/a").exists()
        assert not (home / ".cache/outputs").exists()
        assert not (home / ".cache/huggingface").resolve(strict=True).is_relative_to(home)  # it outlasts a restore


@pytest.mark.parametrize(
    ("path", "base", "head", "is_equal"),
    [
        ("pyproject.toml", b"[tool.ruff]\nfix=true", b"[tool.ruff]\nfix=false", True),
        ("pyproject.toml", b"project.dependencies=['a==1']", b"project.dependencies=['a==2']", False),
        ("pyproject.toml", b"tool.poetry.group.x.dependencies.a='1'", b"", False),
        ("package.json", b'{"version": "1"}', b'{"version": "2"}', True),
        ("package.json", b'{"devDependencies": {"a": "1"}}', b"{}", False),
    ],
)
def test_only_dependency_settings_cause_an_install(path, base, head, is_equal):
    assert (extract_dependencies(path, base) == extract_dependencies(path, head)) is is_equal


def test_all_turns_of_a_session_reach_one_process(repo):
    repo.write("app.py", "import os\ndef route(prompt): return os._exit(1) if prompt == 'exit' else os.getpid()")
    with open_client(repo.path, function="app.py:route", record=False) as client:
        turn = build_input("a") | {"session_id": "s"}
        assert client.call(turn, 30).result.text == client.call(turn, 30).result.text
        client.call(build_input("exit"), 30)
        assert client.call(turn, 30).result.error_type == "session_lost"


@pytest.mark.parametrize("entry", ["/etc/hosts", "~", "~/", "~/../other", "data/*.db"])
def test_invalid_shared_entry_is_rejected(repo, entry):
    commit_function(repo, RETURN_OK, shared=[entry])
    assert repo.run_cli("validate").code == 2


def test_quiet_check_starts_at_most_one_process_per_variant(repo, tmp_path):
    source = f"open({str(tmp_path / 'starts')!r}, 'a').write('x')\n{RETURN_OK}"
    commit_function(repo, source, {".gitignore": "build/", "build/unused.js": ""}, case_ids="abc")
    repo.write("README.md", "edited")
    assert repo.measure("check").verdict == "pass"
    assert (tmp_path / "starts").read_text() in ("x", "xx")


@slow
@pytest.mark.parametrize("max_bytes", [1, 10**6])
def test_ignored_index_needs_setup_or_shared(repo, monkeypatch, max_bytes):
    monkeypatch.setattr(ignored_files, "MAX_COPIED_BYTES", max_bytes)
    files = {".gitignore": "index/", "source": "ok", "index/data": "ok"}
    commit_function(repo, READ_FILE.format("index/data"), files)
    repo.write("README.md", "edited")
    result = repo.measure("check")
    assert result.verdict == "inconclusive" and "ignored_file_read" in result.codes and "shared: [index]" in result.out
    commit_function(repo, READ_FILE.format("index/data"), shared=["index"])
    assert repo.measure("check").verdict == "pass"
    commit_function(repo, READ_FILE.format("index/data"), setup=["sh", "-c", "mkdir index; cp source index/data"])
    repo.write("source", "wrong")
    assert repo.measure("check").verdict == "regression"


@slow
def test_large_ignored_file_that_only_head_reads_is_not_a_regression(repo, monkeypatch):
    monkeypatch.setattr(ignored_files, "MAX_COPIED_BYTES", 1)
    commit_function(repo, RETURN_OK, {".gitignore": "index", "index": "ok"})
    repo.write("app.py", READ_FILE.format("index"))
    result = repo.measure("check")
    assert result.verdict == "inconclusive" and "ignored_file_read" in result.codes


@slow
def test_stale_ignored_file_is_not_reported_as_drift(repo):
    commit_function(repo, READ_FILE.format("index"), {".gitignore": "index", "index": "ok"})
    assert repo.measure("nightly").verdict == "pass"
    repo.write("index", "wrong")
    result = repo.measure("check", "--lane", "nightly")
    assert result.verdict == "inconclusive" and result.statuses["a"] != "drift"


@slow
def test_one_time_action_is_measured_in_fresh_state(repo):
    source = "orders = ['A']\ndef route(prompt): return 'ok' if orders and orders.pop() else 'no'"
    commit_function(repo, source)
    assert repo.measure("run", "--repeats", 3).statuses == {"a": "pass"}
    repo.write("app.py", source.replace("['A']", "[]"))
    assert repo.measure("check").verdict == "regression"


@slow
def test_pairs_share_a_hash_seed_and_do_not_write_the_checkout(repo, tmp_path):
    source = f"""import os
OUTPUT = "ok"
def route(prompt):
    with open({str(tmp_path / "seeds")!r}, "a") as log:
        log.write(f"{{OUTPUT}} {{os.environ['PYTHONHASHSEED']}}\\n")
    open("state.db", "a").write("x")
    return OUTPUT
"""
    commit_function(repo, source, {"state.db": ""})
    # With one edited line, attribution makes no attempt, so every logged seed is the gate's.
    repo.write("app.py", source.replace('"ok"', '"no"'))
    assert repo.measure("check").verdict == "regression"
    calls = [line.split() for line in (tmp_path / "seeds").read_text().splitlines()]
    base_seeds = [seed for output, seed in calls if output == "ok"]
    assert len(set(base_seeds)) == len(base_seeds) > 3
    assert set(base_seeds) <= {seed for output, seed in calls if output == "no"}
    assert (repo.path / "state.db").read_text() == ""


@slow
@pytest.mark.parametrize("unchanged", ["run", "skip"])
def test_file_omitted_from_paths_is_tested(repo, unchanged):
    config = {"lanes": {"smoke": {"unchanged": "skip"}}} if unchanged == "skip" else {}
    source = "TEXT = open('prompt.txt').read()\ndef route(prompt): return TEXT"
    commit_function(repo, source, {"prompt.txt": "ok"}, config, paths=["app.py"])
    repo.write("prompt.txt", "wrong")
    assert repo.measure("check").verdict == "regression"


@slow
def test_dependencies_that_cannot_be_installed_block_the_run(repo):
    commit_function(repo, RETURN_OK, {"Pipfile.lock": "1"})
    repo.write("Pipfile.lock", "2")
    result = repo.measure("check")
    assert result.verdict == "inconclusive" and "dependencies_not_installed" in result.codes


@slow
def test_setup_keeps_the_projects_interpreter(repo):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", repo.path / ".venv"], check=True)
    (next(repo.path.glob(".venv/lib/*/site-packages")) / "sdk.py").write_text("TEXT = 'ok'")
    commit_function(repo, "import sdk\ndef route(prompt): return sdk.TEXT", {".gitignore": ".venv"}, setup=["true"])
    assert repo.measure("check").statuses == {"a": "pass"}


@slow
def test_base_gets_the_env_of_its_workflow(repo, jobs):
    def build_workflow(model):
        return {"jobs": {"evals": {"env": {"APP_MODEL": model}, "steps": [{"uses": "dev/evalharness@v2"}]}}}

    path = ".github/workflows/evals.yml"
    repo.write("evals/cases.jsonl", [{"id": "b", "prompt": "b", "grader": "exact", "expect": "ok"}])
    source = "import os\ndef route(prompt): return os.environ['APP_MODEL']"
    commit_function(repo, source, {path: build_workflow("ok")}, paths=["app.py"])
    assert jobs.run_pull_request({path: build_workflow("small")}, env={"APP_MODEL": "small"}).code == 1


@slow
@pytest.mark.parametrize(("edited_file", "status"), [("README.md", "drift"), ("prompt.txt", "regression")])
def test_nightly_blames_only_a_commit_that_edits_a_file_that_is_read(repo, edited_file, status):
    source = "import os\nopen('prompt.txt').read()\ndef route(prompt): return os.environ['REPLY']"
    commit_function(repo, source, {"prompt.txt": "1"})
    assert repo.measure("nightly", env={"REPLY": "ok"}).verdict == "pass"
    repo.write(edited_file, "2")
    repo.commit()
    assert repo.measure("nightly", env={"REPLY": "no"}).statuses == {"a": status}


@slow
@pytest.mark.parametrize("signal_number", [signal.SIGHUP, signal.SIGKILL])
def test_no_copy_outlives_a_signal_and_the_next_run(repo, tmp_path, signal_number):
    marker = tmp_path / "pid"
    source = f"import os, time\ndef route(prompt): open({str(marker)!r}, 'w').write(str(os.getpid())); time.sleep(60)"
    commit_function(repo, source, {".gitignore": ".env", ".env": "NAME=value"})
    temp_directory = tmp_path / "temp"
    temp_directory.mkdir()
    env = {"TMPDIR": str(temp_directory)}
    process = repo.start("check", env=env)
    deadline = time.monotonic() + 60
    while not (marker.exists() and marker.read_text()) and time.monotonic() < deadline:
        time.sleep(0.05)
    process.send_signal(signal_number)
    process.communicate(timeout=60)
    if signal_number == signal.SIGKILL:
        assert list(temp_directory.rglob(".env"))
        repo.write("app.py", RETURN_OK)
        repo.start("run", env=env).communicate(timeout=60)
    else:
        assert not list(temp_directory.iterdir())
        with pytest.raises(ProcessLookupError):
            os.kill(int(marker.read_text()), 0)
    assert not list(temp_directory.rglob(".env"))


@slow
@pytest.mark.parametrize("flags", [["-I"], ["-uE"], ["-B", "-I"]])
def test_base_imports_its_own_editable_package_despite_isolation_flags(repo, flags):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", repo.path / ".venv"], check=True)
    (next(repo.path.glob(".venv/lib/*/site-packages")) / "shop.pth").write_text(str(repo.path / "src"))
    files = {".gitignore": ".venv", "src/shop.py": "TEXT = 'ok'"}
    source = "import shop\ndef route(prompt): return shop.TEXT"
    commit_function(repo, source, files, interpreter=[".venv/bin/python", *flags])
    repo.write("src/shop.py", "TEXT = 'wrong'")
    assert repo.measure("check").statuses == {"a": "regression"}


@slow
def test_setup_that_installs_both_variants_into_one_environment_is_not_a_pass(repo):
    setup = ["echo", "uv", "pip", "install", "--system", "-r", "requirements.txt"]
    commit_function(repo, RETURN_OK, {"requirements.txt": "sdk==1"}, setup=setup)
    assert repo.measure("check").verdict == "pass"
    repo.write("requirements.txt", "sdk==2")
    result = repo.measure("check")
    assert result.verdict == "inconclusive" and "environment_shared" in result.codes
