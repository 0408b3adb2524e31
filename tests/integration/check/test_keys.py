"""A key is sent only to its host, and appears in no output."""

import json

import pytest

from tests.support.repo import build_cases
from tests.support.server import Response, build_completion, build_error

KEY = "base-key-0123456789"


def get_authorization_headers(server):
    return {request.headers.get("Authorization") for request in server.requests}


@pytest.mark.parametrize(
    "target", [{}, {"api-key-env": "OPENAI_API_KEY"}, {"headers": {"Authorization": "${OPENAI_API_KEY}"}}]
)
def test_key_is_withheld_from_host_added_by_change(repo, endpoint, other_endpoint, target):
    repo.commit_suite(endpoint.url)
    repo.configure(other_endpoint.url, target)
    other_endpoint.respond = lambda request: "wrong"
    result = repo.measure("check", env={"OPENAI_API_KEY": KEY})
    assert (get_authorization_headers(other_endpoint), get_authorization_headers(endpoint)) == (
        {None},
        {f"Bearer {KEY}"},
    )
    assert "No key was sent" in result.markdown


def test_key_is_withheld_from_host_in_shadowing_config(repo, endpoint, other_endpoint):
    repo.commit_suite(endpoint.url)
    repo.run_git("mv", "evalharness.yml", "evalharness.yaml")
    repo.commit()
    repo.configure(other_endpoint.url)
    repo.run_cli("check", env={"OPENAI_API_KEY": KEY})
    assert get_authorization_headers(other_endpoint) == {None}


def test_a_new_host_gets_its_own_key(repo, endpoint, other_endpoint):
    repo.commit_suite(endpoint.url)
    repo.configure(other_endpoint.url, {"api-key-env": "NEW_KEY"})
    other_endpoint.respond = lambda request: "wrong"
    assert repo.run_cli("check", env={"OPENAI_API_KEY": KEY, "NEW_KEY": "new-key-123"}).code == 1
    assert (get_authorization_headers(other_endpoint), get_authorization_headers(endpoint)) == (
        {"Bearer new-key-123"},
        {f"Bearer {KEY}"},
    )


def test_a_redirect_is_not_followed(repo, endpoint, other_endpoint):
    repo.commit_suite(endpoint.url)
    endpoint.respond = lambda request: Response(307, "", {"Location": other_endpoint.url})
    assert (repo.run_cli("run", env={"OPENAI_API_KEY": KEY}).code, other_endpoint.requests) == (3, [])


def test_environment_overrides_config(repo, endpoint, other_endpoint):
    repo.commit_suite(endpoint.url)
    env = {
        "LLM_ENDPOINT": f"{other_endpoint.root}/any/path?v=1",
        "LLM_API_KEY": f"{KEY}\n",
        "OPENAI_API_KEY": "other",
        "LLM_MODEL": "m9",
    }
    assert repo.run_cli("run", env=env).code == 0
    request = other_endpoint.requests[0]
    assert (request.path, request.headers["Authorization"], request.body["model"]) == (
        "/any/path?v=1",
        f"Bearer {KEY}",
        "m9",
    )


def read_all_output(repo, *results):
    files = [path for path in (repo.path / ".evalharness").rglob("*") if path.is_file()]
    return b"".join(path.read_bytes() for path in files).decode("latin-1") + "".join(
        result.out + result.err for result in results
    )


def run_check_with_reports(repo, **options):
    flags = [
        word
        for report_format in ("json", "markdown", "html", "junit")
        for word in (f"--{report_format}", f".evalharness/r.{report_format}")
    ]
    return repo.run_cli("check", *flags, **options)


@pytest.mark.parametrize("secret", [KEY, "4111111111111111", "sk-proj-" + "Zq9" * 12, "ghp_" + "Zq9" * 12])
def test_secret_is_absent_from_every_output(repo, endpoint, secret):
    escaped = "".join(f"\\u{ord(character):04x}" for character in secret)
    cases = build_cases("plain", "escaped", "cut", "tool", "error", "original")
    cases[-1] |= {"grader": "contains", "expect": secret}
    repo.commit_suite(endpoint.url, cases, redact=[r"\b\d{16}\b"])
    repo.write("prompt.txt", f"bad, with\n{secret}")
    tool = {"tool_calls": [{"function": {"name": "f", "arguments": f'{{"a": "{escaped}"}}'}}]}
    responses = {
        "plain": f"it is\n{secret}",
        "escaped": f'{{"a": "{escaped}"}}',
        "cut": "x" * 268 + f" {secret}",
        "tool": build_completion("", message=tool),
        "error": build_error(400, f"bad key {secret}"),
    }
    endpoint.respond = lambda request: (
        secret if request.prompt == "original" else responses[request.prompt] if "bad" in request.system else "ok"
    )
    result = run_check_with_reports(repo, env={"OPENAI_API_KEY": KEY})
    all_output = read_all_output(repo, result, *(repo.run_cli("show", case["id"]) for case in cases))
    assert result.code == 1 and "[redacted]" in all_output
    assert secret[:10] not in all_output and escaped[:30] not in all_output.replace("\\\\", "\\")
    assert json.loads((repo.path / ".evalharness/r.json").read_text())["cases"][-1]["status"] == "pass"
    regraded = repo.measure("regrade", "latest")
    assert regraded.statuses["original"] == "invalid" and "outputs_not_stored" in regraded.codes


def test_a_suite_can_store_hashes_only(repo, endpoint):
    repo.commit_suite(
        endpoint.url, [build_cases("a")[0] | {"prompt": "PRIVATE question", "expect": "PRIVATE right"}], store="hashes"
    )
    repo.write("prompt.txt", "PRIVATE bad")
    endpoint.respond = lambda request: "PRIVATE wrong" if "bad" in request.system else "PRIVATE right"
    result = run_check_with_reports(repo)
    assert result.code == 1 and "PRIVATE" not in read_all_output(repo, result, repo.run_cli("show", "a"))
    assert len({row["output_hash"] for row in repo.query_ledger("SELECT * FROM attempts")}) == 2


def test_validate_applies_redact_patterns_to_sample(repo, endpoint):
    repo.commit_suite(endpoint.url, redact=[r"\b\d{16}\b"])
    assert "card [redacted], order 12" in repo.run_cli("validate", "--redact", "card 4111111111111111, order 12").out
    assert "No pattern matches" in repo.run_cli("validate", "--redact", "order 12").out


@pytest.mark.parametrize("key_setting", [{}, {"api-key-env": "UNSET_KEY"}])
def test_a_lane_on_another_host_does_not_get_the_suites_key(jobs, repo, endpoint, other_endpoint, key_setting):
    repo.configure(endpoint.url, lanes={"nightly": {"target": {"base-url": other_endpoint.url, **key_setting}}})
    repo.commit()
    jobs.run("schedule", inputs={"api-key": KEY}, env={"OPENAI_API_KEY": KEY})
    assert get_authorization_headers(other_endpoint) == {None}


@pytest.mark.parametrize(
    ("pattern", "output"), [(r"password: \S+", "password: hunter2x"), (r"^hunter\w+$", "hunter2x")]
)
def test_context_dependent_pattern_redacts_reasons_and_raw_responses(repo, endpoint, pattern, output):
    a, b = build_cases("a", "b")
    repo.commit_suite(
        endpoint.url, [a, b | {"grader": "regex", "expect": r"h\w+2x", "match": "none"}], redact=[pattern]
    )
    endpoint.respond = lambda request: output
    assert "hunter2x" not in read_all_output(repo, run_check_with_reports(repo))


def test_a_key_in_the_urls_query_is_redacted_when_the_server_quotes_it(repo, endpoint):
    repo.commit_suite(endpoint.url)
    endpoint.respond = lambda request: build_error(404, f"no route {request.path}")
    result = run_check_with_reports(repo, env={"OPENAI_BASE_URL": f"{endpoint.url}?code=query-secret"})
    assert "no route" in result.out and "query-secret" not in read_all_output(repo, result)


def test_head_key_is_withheld_from_different_base_host(jobs, repo, endpoint, other_endpoint):
    """The change sets both the new host and its key through action inputs."""

    def build_workflow(**inputs):
        return {"jobs": {"evals": {"steps": [{"uses": "x/evalharness@v1", "with": inputs}]}}}

    repo.write(".github/workflows/evals.yml", build_workflow())
    repo.commit()
    other_endpoint.respond = lambda request: "wrong"
    new_inputs = {"base-url": other_endpoint.url}
    jobs.run_pull_request(
        {".github/workflows/evals.yml": build_workflow(**new_inputs)}, inputs=new_inputs | {"api-key": KEY}
    )
    assert (get_authorization_headers(other_endpoint), get_authorization_headers(endpoint)) == (
        {f"Bearer {KEY}"},
        {None},
    )


@pytest.mark.parametrize(("is_in_base_config", "expected_header"), [(False, None), (True, f"Bearer {KEY}")])
def test_a_new_base_side_url_gets_no_key(repo, endpoint, other_endpoint, is_in_base_config, expected_header):
    service = {"kind": "http", "url": endpoint.url, "api-key-env": "APP_KEY"}
    config_with_base_url = {"target": service | {"base-side": {"url": other_endpoint.url}}}
    repo.commit_suite(endpoint.url, ["a"])
    repo.write("evalharness.yml", config_with_base_url if is_in_base_config else {"target": service})
    repo.commit()
    repo.write("evalharness.yml", config_with_base_url)
    repo.run_cli("check", env={"APP_KEY": KEY})
    assert (get_authorization_headers(endpoint), get_authorization_headers(other_endpoint)) == (
        {f"Bearer {KEY}"},
        {expected_header},
    )
