"""The action, run as a runner would run it: from a fresh shallow checkout, with the runner's variables."""

import json
from dataclasses import dataclass
from itertools import count

from tests.support.repo import Repo, collect_codes

TOKEN = "job-token-0123456789"


@dataclass
class Step:
    code: int
    log: str
    outputs: dict
    summary: str
    workspace: Repo

    @property
    def report(self):
        return json.loads((self.workspace.path / self.outputs["report"] / "report.json").read_text())

    @property
    def statuses(self):
        return {case["id"]: case["status"] for case in self.report["cases"]}

    @property
    def codes(self):
        return collect_codes(self.report)


class Jobs:
    """Runs jobs against the remote repository `origin` and the fake API `github`."""

    def __init__(self, origin, github):
        self.origin, self.github = origin, github
        self._run_ids = count(1)

    def prepare(self, event, payload=None, ref="refs/heads/main", inputs=None, env=None):
        run_id = next(self._run_ids)
        directory = self.origin.path.with_name(f"job{run_id}")
        workspace = Repo.create(directory / "workspace")
        workspace.run_git("remote", "add", "origin", f"file://{self.origin.path}")
        workspace.run_git("fetch", "-q", "--depth=1", "origin", ref)
        workspace.run_git("checkout", "-q", "--detach", "FETCH_HEAD")
        (directory / "event.json").write_text(json.dumps(payload or {}))
        variables = {
            "GITHUB_EVENT_NAME": event,
            "GITHUB_EVENT_PATH": str(directory / "event.json"),
            "GITHUB_WORKSPACE": str(workspace.path),
            "GITHUB_OUTPUT": str(directory / "output"),
            "GITHUB_STEP_SUMMARY": str(directory / "summary"),
            "GITHUB_API_URL": self.github.root,
            "GITHUB_SERVER_URL": self.github.root,
            "GITHUB_REPOSITORY": "dev/demo",
            "GITHUB_REF": ref,
            "GITHUB_RUN_ID": str(run_id),
            "GITHUB_ACTOR": "dev",
            "GITHUB_JOB": "evals",
            **{f"INPUT_{name.upper()}": value for name, value in {"github-token": TOKEN, **(inputs or {})}.items()},
        }
        return workspace, variables | (env or {})

    def run(self, *arguments, **options):
        return self.execute(*self.prepare(*arguments, **options))

    def execute(self, workspace, variables):
        result = workspace.run_cli("action", env=variables)
        output, summary = (workspace.path.with_name(name).read_text() for name in ("output", "summary"))
        outputs = dict(line.split("=", 1) for line in output.splitlines())
        return Step(result.code, result.out + result.err, outputs, summary, workspace)

    def push(self, files):
        """Commit `files` to the pull request's branch, create its merge commit, and return the event payload."""
        origin = self.origin
        base = origin.run_git("rev-parse", "main")
        origin.run_git("switch", "-q", *([] if origin.run_git("branch", "--list", "topic") else ["-c"]), "topic")
        for name, content in files.items():
            origin.write(name, content)
        self.github.head_sha = head = origin.commit()
        origin.run_git("switch", "-q", "--detach", "main")
        origin.run_git("merge", "-q", "--no-ff", "--no-edit", "topic")
        origin.run_git("update-ref", "refs/pull/1/merge", "HEAD")
        origin.run_git("switch", "-q", "main")
        return {
            "pull_request": {
                "number": 1,
                "head": {"sha": head, "repo": {"full_name": "dev/demo"}},
                "base": {"sha": base},
            }
        }

    def run_pull_request(self, files, **options):
        return self.run("pull_request", self.push(files), "refs/pull/1/merge", **options)

    def dispatch(self, ref="refs/heads/main", **inputs):
        return self.run("workflow_dispatch", {"repository": {"default_branch": "main"}}, ref, inputs)
