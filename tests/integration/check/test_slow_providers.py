"""Commands against providers that fail for one variant, honour a seed, or serve from several backends."""

from itertools import count

import pytest

from tests.support.responders import block_until_closed
from tests.support.server import build_completion, build_error

CASES = [f"c{number}" for number in range(20)]


def test_setting_rejected_only_on_head_is_a_regression(repo, endpoint):
    repo.commit_suite(endpoint.url, CASES)
    repo.configure(endpoint.url, {"params": {"temperature": 0}})
    rejected = build_error(400, "Unsupported value", param="temperature")
    endpoint.respond = lambda request: rejected if "temperature" in request.body else "ok"
    result = repo.measure("check")
    assert result.code == 1 and "`temperature`" in result.out


@pytest.mark.parametrize(
    "respond_with_error",
    [block_until_closed, lambda _: build_error(403), lambda _: build_error(500)],
    ids=["hang", "403", "500"],
)
def test_error_caused_by_new_case_params_is_a_regression(repo, endpoint, respond_with_error):
    case = {"id": "a", "prompt": "a", "grader": "exact", "expect": "ok"}
    repo.commit_suite(endpoint.url, [case])
    repo.write("evals/cases.jsonl", [case | {"params": {"max_tokens": 99_999}}])
    endpoint.respond = lambda request: respond_with_error(request) if "max_tokens" in request.body else "ok"
    assert repo.measure("check", "--timeout", 0.5 if respond_with_error is block_until_closed else 20).code == 1


@pytest.mark.parametrize("name", ["seed", "random_seed"])
def test_a_fixed_seed_is_advanced_for_each_attempt(repo, endpoint, name):
    repo.commit_suite(endpoint.url, ["a"], target={"params": {name: 42}})
    repo.run_cli("run", "--repeats", 3)
    assert sorted(request.body[name] for request in endpoint.requests) == [42, 43, 44]


def test_alternating_fingerprints_are_not_a_model_change(repo, endpoint):
    repo.commit_suite(endpoint.url, ["a"])
    request_numbers = count()
    endpoint.respond = lambda request: build_completion("ok", system_fingerprint=f"fp_{next(request_numbers) % 3}")
    for _ in range(4):
        assert "served model" not in repo.run_cli("nightly", "--concurrency", 1).out
        next(request_numbers)
    endpoint.respond = lambda request: build_completion("ok", system_fingerprint="fp_new")
    assert "served model" in repo.run_cli("nightly").out
