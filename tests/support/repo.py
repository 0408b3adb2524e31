"""A real git repository in which tests run the CLI."""

import io
import json
import os
import sqlite3
import subprocess
import sys
from contextlib import chdir, closing, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import yaml

from evalharness.cli import main
from evalharness.model.runtime import RetryPolicy, Runtime

ROOT = Path(__file__).parents[2]
# The default retry counts with shorter waits, and the same random choices in every run.
TEST_RUNTIME = Runtime(RetryPolicy(0.004, 0.05, 1.0, 1.0), seed=0)
MINIMAL_ENV = {
    "PATH": os.environ["PATH"],
    "PYTHONPATH": str(ROOT),
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    **{f"GIT_{role}_NAME": "dev" for role in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{role}_EMAIL": "dev@example.com" for role in ("AUTHOR", "COMMITTER")},
}


def collect_codes(report):
    """Return the diagnostic codes of the run, the cases and the datasets in a JSON `report`."""
    units = (*report["cases"], *report["datasets"])
    diagnostics = [*report["diagnostics"], *(unit["diagnostic"] for unit in units if unit["diagnostic"])]
    return {diagnostic["code"] for diagnostic in diagnostics}


@dataclass
class Result:
    code: int
    out: str
    err: str
    report: dict | None = None
    markdown: str = ""

    @property
    def verdict(self):
        return self.report["verdict"]

    @property
    def statuses(self):
        return {case["id"]: case["status"] for case in self.report["cases"]}

    @property
    def codes(self):
        return collect_codes(self.report)

    def get_case(self, case_id):
        return next(case for case in self.report["cases"] if case["id"] == case_id)


def build_cases(*ids):
    """Build one case per id. Each sends its id with prompt.txt as the system prompt, and expects "ok"."""
    return [
        {"id": case_id, "system_file": "prompt.txt", "prompt": case_id, "grader": "exact", "expect": "ok"}
        for case_id in ids
    ]


def snapshot_directory(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


class Repo:
    def __init__(self, path):
        self.path = path
        self.runtime = TEST_RUNTIME

    @classmethod
    def create(cls, path):
        path.mkdir(parents=True, exist_ok=True)
        repo = cls(path)
        repo.run_git("init", "-q", "--template=", "-b", "main")
        return repo

    def run_git(self, *arguments):
        process = subprocess.run(
            ["git", *map(str, arguments)], cwd=self.path, env=MINIMAL_ENV, capture_output=True, text=True
        )
        assert process.returncode == 0, process.stderr
        return process.stdout.strip()

    def write(self, name, content):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if not isinstance(content, str | bytes):
            is_json_lines = name.endswith(".jsonl")
            content = (
                "".join(json.dumps(record) + "\n" for record in content)
                if is_json_lines
                else yaml.safe_dump(content, sort_keys=False)
            )
        path.write_bytes(content.encode() if isinstance(content, str) else content)

    def configure(self, url, target=None, directory=".", **config):
        self.write(
            f"{directory}/evalharness.yml", {"target": {"base-url": url, "model": "m1", **(target or {})}, **config}
        )

    def commit_suite(self, url, cases=("a", "b", "c"), **config):
        self.configure(url, **config)
        self.write("prompt.txt", "good")
        self.write("evals/cases.jsonl", build_cases(*cases) if isinstance(cases[0], str) else cases)
        return self.commit()

    def commit(self, message="change"):
        self.run_git("add", "-A")
        self.run_git("commit", "-q", "--allow-empty", "-m", message)
        return self.run_git("rev-parse", "HEAD")

    def run_cli(self, *arguments, env=None, directory="."):
        """Run the CLI in this process, which is many times faster than a subprocess."""
        out, err = io.StringIO(), io.StringIO()
        environment = mock.patch.dict(os.environ, MINIMAL_ENV | (env or {}), clear=True)
        with environment, chdir(self.path / directory), redirect_stdout(out), redirect_stderr(err):
            try:
                code = main(list(map(str, arguments)), self.runtime)
            except SystemExit as exit_request:
                code = exit_request.code
        return Result(code, out.getvalue(), err.getvalue())

    def measure(self, *arguments, **options):
        """Run a command, and load its JSON and Markdown reports into the result."""
        paths = [self.path.with_name(f"{self.path.name}-report.{extension}") for extension in ("json", "md")]
        for path in paths:
            path.unlink(missing_ok=True)
        result = self.run_cli(*arguments, "--json", paths[0], "--markdown", paths[1], **options)
        result.report = json.loads(paths[0].read_text()) if paths[0].exists() else None
        result.markdown = paths[1].read_text() if paths[1].exists() else ""
        return result

    def start(self, *arguments, env=None, **options):
        command = [sys.executable, "-m", "evalharness", *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(command, cwd=self.path, env=MINIMAL_ENV | (env or {}), **pipes | options)

    @property
    def ledger(self):
        return self.path / ".evalharness/ledger.sqlite"

    def query_ledger(self, sql):
        with closing(sqlite3.connect(self.ledger)) as db, db:
            db.row_factory = sqlite3.Row
            return [dict(row) for row in db.execute(sql)]
