"""`evalharness.check` and `evalharness.run`."""

import json
import os
import runpy
import signal
import subprocess
import sys
from contextlib import chdir
from inspect import signature
from unittest import mock

import pytest

import evalharness
from evalharness import api
from evalharness.api.arguments import Arguments
from evalharness.cli.parser import build_parser
from evalharness.pytest_plugin import CHECK_OPTIONS
from tests.integration.test_docs import list_code_blocks, list_code_words
from tests.support.repo import MINIMAL_ENV, build_cases
from tests.support.responders import break_cases
from tests.support.server import build_error


@pytest.fixture(autouse=True)
def isolate_environment():
    with mock.patch.dict(os.environ, MINIMAL_ENV, clear=True):
        yield


@pytest.fixture
def directory(repo, endpoint):
    repo.commit_suite(endpoint.url)
    repo.write("prompt.txt", "bad")
    return repo.path


def test_check_returns_a_regression_with_both_outputs(directory, endpoint, capsys):
    endpoint.respond = break_cases("a")
    result = evalharness.check(directory=directory, base="main", json="out/report.json")
    assert (bool(result), result.verdict, result.exit_status) == (False, evalharness.Verdict.REGRESSION, 1)
    assert {name: case.status for name, case in result.cases.items()} == {"a": "regression", "b": "pass", "c": "pass"}
    case = result.cases["a"]
    assert (case.base_output, case.head_output, case.base_pass_rate, case.head_pass_rate) == ("ok", "wrong", 1, 0)
    assert json.loads((directory / "out/report.json").read_text())["calls"] == result.calls == len(endpoint.requests)
    assert capsys.readouterr().out == ""


def test_run_applies_the_threshold_to_the_selected_cases(directory, endpoint):
    endpoint.respond = break_cases("a")
    result = evalharness.run(directory=directory, case=["a", "b"], threshold=0.5)
    assert (bool(result), result.score, list(result.cases)) == (True, 0.5, ["a", "b"])
    assert not evalharness.run(directory=directory, case="a")


def test_an_outage_is_falsy_and_the_result_has_no_key(directory, endpoint):
    key = os.environ["LLM_API_KEY"] = "key-0123456789abcdef"
    endpoint.respond = lambda request: build_error(401, f"invalid key {key}")
    result = evalharness.run(directory=directory)
    assert (bool(result), result.verdict, result.exit_status) == (False, "inconclusive", 3)
    assert key not in repr([result, result.report, result.cases, [case.details for case in result.cases.values()]])


@pytest.mark.parametrize(
    ("arguments", "error_type"),
    [
        ({"repeats": 0}, evalharness.UsageError),
        ({"repeats": 1.5}, evalharness.UsageError),
        ({"lane": "weekly"}, evalharness.UsageError),
        ({"memory": "disk"}, evalharness.UsageError),
        ({"case": []}, evalharness.UsageError),
        ({"case": "missing"}, evalharness.UsageError),
        ({"json": "prompt.txt/report.json"}, evalharness.UsageError),
        ({"base": "missing"}, evalharness.GitError),
        ({"cases": "missing.yml"}, evalharness.InvalidFilesError),
        ({"threshold": 0.5}, TypeError),
    ],
    ids=str,
)
def test_an_invalid_argument_raises_before_any_call(directory, endpoint, arguments, error_type):
    with pytest.raises(error_type):
        evalharness.check(directory=directory, **arguments)
    assert endpoint.requests == []


def test_sigint_reaches_the_caller_after_the_reports_are_written(directory, endpoint):
    def interrupt(request):
        os.kill(os.getpid(), signal.SIGINT)
        request.handler.server.closing.wait(5)

    endpoint.respond = interrupt
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            evalharness.run(directory=directory, case="a", json="report.json")
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    assert json.loads((directory / "report.json").read_text())["verdict"] == "inconclusive"


@pytest.mark.parametrize("command", ["check", "run"])
def test_the_keyword_arguments_mirror_the_flags(command):
    flags = set(vars(build_parser().parse_args([command]))) - {"handler", "dry_run", "update"}
    keywords = {*signature(getattr(evalharness, command)).parameters, *Arguments.__annotations__}
    assert keywords - {"arguments", "directory"} == flags


@pytest.mark.parametrize(
    "block", list_code_blocks(lambda block: block.page == "python.md" and block.path), ids=lambda block: block.path
)
def test_a_documented_script_runs(repo, endpoint, capsys, block):
    repo.commit_suite(endpoint.url, [build_cases("order_total")[0] | {"tags": ["billing"]}])
    repo.write(block.path, block.text)
    with chdir(repo.path):
        runpy.run_path(block.path)
    assert capsys.readouterr().out


def test_the_docs_name_every_public_name_argument_field_and_option():
    result_types = (evalharness.Result, evalharness.CaseResult, evalharness.DatasetResult)
    names = {name for type_ in (Arguments, *result_types) for name in type_.__annotations__}
    options = {f"--evalharness-{name.replace('_', '-')}" for name in CHECK_OPTIONS}
    assert {*evalharness.__all__, *names, *options} - list_code_words("python.md") == set()


def test_the_public_names_are_imported_lazily():
    assert evalharness.__all__ == api.__all__ and set(api.__all__) <= set(dir(evalharness))
    script = "import sys; before = set(sys.modules); import evalharness; print(*set(sys.modules) - before)"
    assert subprocess.check_output([sys.executable, "-S", "-c", script], text=True).split() == ["evalharness"]
