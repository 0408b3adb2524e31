"""The history of nightly runs, on the command line and in the step summary."""

import json

import pytest

from evalharness.baseline.stores import load_nightly_runs
from evalharness.errors import UsageError
from evalharness.model import PassCounts
from evalharness.report import history

OLD_RUN = {
    "format": 1,
    "at": "2026-01-01T03:17:00Z",
    "command": "nightly",
    "commit": "<b>abcd",
    "served": [],
    "cases": {"a": [4, 5, "pass"]},
    "datasets": {"rows": [1, 5]},
}


class MemoryStore:
    def __init__(self, *runs):
        self._files = {f"default/nightly/nights/{index}.json": json.dumps(run) for index, run in enumerate(runs)}

    def list_files(self, directory):
        return list(self._files)

    def read(self, path):
        return self._files[path]


def load_runs(*runs, limit=30):
    return load_nightly_runs(MemoryStore(*runs), "default", "nightly", limit)


def test_older_files_are_read_and_shards_are_merged():
    first = OLD_RUN | {"score": 1.0, "scored": 3, "tokens": 10, "cost": 0.5, "shard": "1/2"}
    second = first | {"score": 0.0, "scored": 1, "shard": "2/2"}
    files = [OLD_RUN, OLD_RUN | {"command": "accept"}, first, second, second, first]
    old, merged, _ = runs = load_runs(*files)
    assert (old.counts, old.score, old.tokens, old.cost) == (PassCounts(5, 10), None, None, None)
    assert (merged.counts, merged.score, merged.tokens, merged.cost) == (PassCounts(10, 20), 0.75, 20, 1.0)
    assert load_runs(*files, limit=1) == runs[-1:]
    page = "".join(history.render_html(runs, "<b>"))
    assert page.count("<circle") == 3 + 3 * 2 and "<b>" not in page


@pytest.mark.parametrize("run", [[], OLD_RUN | {"format": 99}, OLD_RUN | {"cases": {"a": "x"}}])
def test_an_unreadable_file_is_named(run):
    with pytest.raises(UsageError, match=r"nights/0\.json"):
        load_runs(run)


@pytest.mark.slow
def test_the_branch_has_the_trend_for_the_summary_and_the_command(jobs):
    assert "xychart" not in jobs.run("schedule").summary
    step = jobs.run("schedule")
    assert 'y-axis "Pass rate"' in step.summary and 'y-axis "Tokens"' in step.summary
    result = step.workspace.run_cli("history", "--memory", "branch", "--html", "history.html")
    rows = [line.split()[3:] for line in result.out.splitlines()[2:]]
    assert sorted(rows) == [["15/15", "100.0%", "1.000", "225"], ["60/60", "100.0%", "1.000", "900"]]
    assert (step.workspace.path / "history.html").read_text().count("<svg") == 3
    assert "5/5" in step.workspace.run_cli("history", "a", "--memory", "branch").out
    assert step.workspace.run_cli("history", "unknown", "--memory", "branch").code == 2


def test_the_ledger_has_the_trend_of_local_runs(repo, endpoint):
    repo.commit_suite(endpoint.url, ["a"])
    repo.run_cli("nightly")
    assert "20/20" in repo.run_cli("history", "--html", "history.html").out
    assert "Tokens by nightly run" in (repo.path / "history.html").read_text()
