"""Nightly runs on chosen dates, and the contents of the baseline branch."""

import json
from dataclasses import replace
from datetime import UTC, datetime

from evalharness.baseline.stores import BRANCH
from tests.support.server import build_error


def read_branch_files(repo, suffix):
    paths = [path for path in repo.run_git("ls-tree", "-r", "--name-only", BRANCH).split() if path.endswith(suffix)]
    return [repo.run_git("show", f"{BRANCH}:{path}") for path in paths]


def read_baselines(repo):
    return {line["id"]: line for line in map(json.loads, read_branch_files(repo, "pins.jsonl")[0].splitlines()[1:])}


def run_nightly_schedule(repo, endpoint, schedule):
    """Run `nightly` for each (day of January 2027, `respond`) in `schedule`, and return the last result."""
    for day, respond in schedule:
        repo.runtime = replace(repo.runtime, clock=lambda day=day: datetime(2027, 1, day, 3, tzinfo=UTC))
        endpoint.respond = respond
        result = repo.measure("nightly", "--html", "report.html")
    return result


def build_unstable_week():
    """Return a schedule with three runs on day 2, an outage on day 3, one failure on day 4, and drift on day 5."""
    first_output = iter(["wrong"])
    return [
        *((day, lambda request: "ok") for day in (1, 2, 2, 2)),
        (3, lambda request: build_error(401)),
        (4, lambda request: next(first_output, "ok")),
        (5, lambda request: "wrong"),
    ]
