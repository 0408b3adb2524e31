"""A cached application output is not a new sample."""

import time

import pytest

from tests.integration.check.test_recorded_applications import APP, write_function_suite
from tests.support.server import build_error

CACHED = APP.replace("def route", "import functools\n@functools.cache\ndef route")


def run_check(repo, endpoint):
    return repo.measure("check", "--concurrency", "1", env={"OPENAI_BASE_URL": endpoint.url})


@pytest.mark.slow
@pytest.mark.parametrize("output", ["wrong", build_error(503)])
def test_one_cached_failure_is_not_a_regression(repo, endpoint, output):
    write_function_suite(repo, "app.py", CACHED)
    repo.write("app.py", CACHED.replace("Route: ", "Route this: "))
    outputs = iter([output])
    endpoint.respond = lambda request: next(outputs, "ok") if "this" in request.prompt else "ok"
    assert run_check(repo, endpoint).verdict == "pass"


@pytest.mark.slow
def test_code_that_no_longer_calls_the_model_is_not_a_cache(repo, endpoint):
    write_function_suite(repo, "app.py", APP)
    repo.write("app.py", "def route(prompt): return 'wrong'")
    assert run_check(repo, endpoint).statuses == {"a": "regression"}


EXTERNALLY_CACHED = """
import pathlib
call_model = route
def route(prompt):
    file = pathlib.Path(os.environ["CACHE"], prompt)
    if file.exists():
        return file.read_text()
    output = call_model(prompt)
    if not file.exists():
        file.write_text(output)
    return output
"""


@pytest.mark.slow
@pytest.mark.parametrize("concurrency", [1, 64])
@pytest.mark.parametrize("slower_output", ["ok", "wrong"])
def test_cache_outside_the_sandbox_does_not_hide_a_regression(repo, endpoint, tmp_path, concurrency, slower_output):
    def respond(request):
        output = "wrong" if "this" in request.prompt else "ok"
        time.sleep(0.3 if output == slower_output else 0.1)
        return output

    write_function_suite(repo, "app.py", APP + EXTERNALLY_CACHED)
    repo.write("app.py", APP.replace("Route: ", "Route this: ") + EXTERNALLY_CACHED)
    endpoint.respond = respond
    env = {"OPENAI_BASE_URL": endpoint.url, "CACHE": str(tmp_path)}
    result = repo.measure("check", "--concurrency", concurrency, env=env)
    assert result.verdict == "inconclusive" and "cached_outputs" in result.codes, result.out


@pytest.mark.slow
@pytest.mark.parametrize("command", ["check", "nightly", "run"])
def test_cache_that_an_earlier_job_filled_is_not_a_pass(repo, endpoint, tmp_path, command):
    write_function_suite(repo, "app.py", APP + EXTERNALLY_CACHED)
    repo.write("app.py", APP.replace("Route: ", "Route this: ") + EXTERNALLY_CACHED)
    (tmp_path / "a").write_text("ok")
    endpoint.respond = lambda request: "wrong"
    result = repo.measure(command, env={"OPENAI_BASE_URL": endpoint.url, "CACHE": str(tmp_path)})
    assert (result.verdict, len(endpoint.requests)) == ("inconclusive", 1) and "served_from_cache" in result.codes


@pytest.mark.slow
def test_cases_that_a_rule_answers_are_not_cached(repo, endpoint):
    source = (
        APP + "call_model = route\ndef route(prompt): return 'ok' if prompt.startswith('a') else call_model(prompt)"
    )
    write_function_suite(repo, "app.py", source)
    repo.write("README.md", "Edited")
    result = repo.measure("check", env={"OPENAI_BASE_URL": endpoint.url})
    assert (result.verdict, endpoint.requests) == ("pass", []) and "no_call_recorded" in result.codes
