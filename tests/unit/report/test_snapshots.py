"""Each text format, rendered from a released JSON report, matches its snapshot.

After an intended change, run these tests with UPDATE_SNAPSHOTS=1 and review the diff of `snapshots/`.
"""

import os
from pathlib import Path

import pytest

from evalharness.report import json_report, junit, markdown, terminal
from tests.compat.projects import read_stored_json

SNAPSHOT_DIRECTORY = Path(__file__).with_name("snapshots")


@pytest.fixture
def result():
    return json_report.read(read_stored_json("report-1.json"))


def assert_matches_snapshot(text, file_name):
    path = SNAPSHOT_DIRECTORY / file_name
    if os.environ.get("UPDATE_SNAPSHOTS") == "1":
        path.write_text(text, encoding="utf-8")
    assert text == path.read_text(encoding="utf-8")


def test_the_terminal_report_matches_its_snapshot(result):
    assert_matches_snapshot(terminal.render(result) + "\n", "terminal.txt")


def test_the_markdown_report_matches_its_snapshot(result):
    assert_matches_snapshot(markdown.render(result), "report.md")


def test_the_junit_report_matches_its_snapshot(result):
    assert_matches_snapshot("".join(junit.render(result)), "junit.xml")
