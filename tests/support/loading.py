"""Loads a suite from a mapping of file contents, without git or the command line."""

import tempfile
from pathlib import Path

from evalharness.config import load_config
from evalharness.git.trees import WorkingTree
from evalharness.suite.loading import load_suite
from tests.support.repo import Repo


def load_suite_from_files(files):
    with tempfile.TemporaryDirectory() as directory:
        for name, content in files.items():
            Repo(Path(directory)).write(name, content)
        tree = WorkingTree(Path(directory))
        return load_suite(tree, load_config(tree, "evalharness.yml"))


def load_cases(files):
    suite = load_suite_from_files(files)
    assert suite.problems == suite.unmatched_patterns == []
    return list(suite.cases.values())


def load_single_problem(files):
    (problem,) = load_suite_from_files(files).problems
    return str(problem)


def build_single_case_files(files=None, **keys):
    """Return `files` plus a case file with one entry, which expects "ok" unless `keys` overrides that."""
    return {"evals/a.yml": [{"grader": "exact", "expect": "ok", **keys}], **(files or {})}


def get_turns(case):
    return [(message["role"], message["content"]) for message in case.messages]
