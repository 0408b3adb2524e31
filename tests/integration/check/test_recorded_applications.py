"""Recording of an application's model calls and provider errors."""

import json
import shutil
import sys
import venv

import pytest

from evalharness.model import ErrorCategory, Output
from evalharness.targets.applications.service import parse_reported_steps
from tests.support.programs import build_input, call_concurrently, format_result, open_client
from tests.support.provider import build_provider, open_tls_server
from tests.support.repo import ROOT
from tests.support.server import Response, build_error

APP = """
import json, os, sys, urllib.request

def route(prompt):
    body = json.dumps({"model": "m", "messages": [{"role": "user", "content": "Route: " + prompt}]}).encode()
    print("asking", file=sys.stderr)
    try:
        reply = json.load(urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body))
    except OSError:
        if prompt == "crashes":
            raise
        return "Sorry."
    return reply["choices"][0]["message"]["content"].lower()

if __name__ == "__main__":
    print(route(json.load(sys.stdin)["prompt"]), end="")
"""
KINDS = {"function": {"function": "app.py:route"}, "command": {"command": [sys.executable, "-S", "app.py"]}}


@pytest.mark.parametrize("kind", KINDS)
def test_provider_errors_are_not_attributed_to_the_application(repo, endpoint, kind):
    repo.write("app.py", APP)
    with open_client(repo.path, kind, {"OPENAI_BASE_URL": endpoint.url}, **KINDS[kind]) as client:
        reply = client.call(build_input("a"), 30)
        assert (format_result(reply), reply.log, reply.steps[0].request["model"]) == ("ok", "asking\n", "m")
        endpoint.respond = lambda request: build_error(429, type="insufficient_quota")
        assert [client.call(build_input(prompt), 30).result.error_type for prompt in ("crashes", "falls back")] == [
            "credit"
        ] * 2
        endpoint.respond = lambda request: build_error(400)
        assert (
            format_result(client.call(build_input("crashes"), 30)).startswith("crash")
            and format_result(client.call(build_input("a"), 30)) == "Sorry."
        )


@pytest.mark.parametrize("record", [True, False])
def test_url_in_code_is_recorded_unless_recording_is_disabled(repo, endpoint, record):
    repo.write("app.py", APP.replace('os.environ["OPENAI_BASE_URL"]', repr(endpoint.url)))
    with open_client(repo.path, record=record, **KINDS["function"]) as client:
        reply = client.call(build_input("a"), 30)
    assert (format_result(reply), len(reply.steps)) == ("ok", int(record))


CLIENTS = {
    "http.py": """
import http.client, json, ssl, urllib.parse
def route(prompt):
    context = ssl.create_default_context(cafile="ca.pem")
    connection = http.client.HTTPSConnection(urllib.parse.urlsplit("URL").netloc, context=context)
    connection.request("POST", "/v1/chat/completions", json.dumps({"model": prompt}))
    return json.load(connection.getresponse())["choices"][0]["message"]["content"]
""",
    "fetch.mjs": """
export async function route(prompt) {
  const response = await fetch("URL/chat/completions", {method: "POST", body: JSON.stringify({model: prompt})});
  return (await response.json()).choices[0].message.content;
}""",
    "https.mjs": """
import {request} from "node:https";
import {json} from "node:stream/consumers";
export async function route(prompt) {
  const response = await new Promise((resolve, reject) =>
    request("URL/chat/completions", {method: "POST"}, resolve).on("error", reject).end(JSON.stringify({model: prompt})));
  return (await json(response)).choices[0].message.content;
}""",
}


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node")
@pytest.mark.slow
@pytest.mark.parametrize("file", CLIENTS)
def test_clients_that_ignore_proxies_send_the_same_requests_when_recorded(repo, file):
    received = []
    with open_tls_server(repo.path / "ca.pem", lambda request: request.body["model"]) as server:
        repo.write(f"app_{file}", CLIENTS[file].replace("URL", server.url))
        env = {"NODE_EXTRA_CA_CERTS": str(repo.path / "ca.pem")}
        for record in (False, True):
            with open_client(repo.path, env=env, function=f"app_{file}:route", record=record) as client:
                replies = call_concurrently(client, "abc") + call_concurrently(client, "def")
            received.append(sorted((item.body["model"], item.path, item.headers.items()) for item in server.requests))
            server.requests.clear()
    assert [[step.output.text for step in reply.steps] for reply in replies] == [[prompt] for prompt in "abcdef"]
    assert received[0] == received[1]


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node")
def test_node_command_is_recorded_and_stubbed(repo, endpoint):
    source = f'process.stdout.write(await route("a") + await (await fetch("{endpoint.root}/refund")).text())'
    repo.write("app.mjs", CLIENTS["fetch.mjs"].replace("URL", endpoint.url) + source)
    stubs = [{"url": f"{endpoint.root}/refund", "body": "!"}]
    with open_client(repo.path, "command", command=["node", "app.mjs"], stubs=stubs) as client:
        reply = client.call(build_input("a"), 30)
    assert (format_result(reply), len(reply.steps), len(endpoint.requests)) == ("ok!", 1, 1)


def test_python_command_that_ignores_proxies_is_recorded(repo):
    with open_tls_server(repo.path / "ca.pem", lambda request: "ok") as server:
        repo.write("app.py", CLIENTS["http.py"].replace("URL", server.url) + "print(route('m'), end='')")
        env = {"SSL_CERT_FILE": str(repo.path / "ca.pem")}
        with open_client(repo.path, "command", env, command=[sys.executable, "app.py"]) as client:
            reply = client.call(build_input("a"), 30)
    assert (format_result(reply), len(reply.steps)) == ("ok", 1)


def test_rejected_key_is_inconclusive_even_if_the_output_passes(repo, endpoint):
    source = APP.replace('os.environ["OPENAI_BASE_URL"]', repr(endpoint.url)).replace('"Sorry."', "None")
    write_function_suite(repo, "app.py", source)
    repo.write("evals/a.jsonl", [{"id": "a", "prompt": "a", "grader": "not_contains", "expect": "refund"}])
    repo.commit()
    repo.write("app.py", source.replace("Route", "Sort"))
    endpoint.respond = lambda request: build_error(401)
    assert repo.measure("check").verdict == "inconclusive"


def test_key_from_a_file_is_redacted(repo, endpoint):
    key = "9f8e7d6c5b4a"
    source = f"""
import urllib.request
def route(prompt):
    key = "{key[::-1]}"[::-1]
    print(key)
    urllib.request.urlopen(urllib.request.Request("{endpoint.url}/search", headers={{"Api-Key": key}}))
    return key
"""
    write_function_suite(repo, "app.py", source)
    result = repo.measure("run")
    assert f"127.0.0.1:{endpoint.server_port} ({len(endpoint.requests)})" in result.markdown
    assert endpoint.requests and key not in f"{result}" and key.encode() not in repo.ledger.read_bytes()


@pytest.mark.parametrize("match", ["none", "any"])
def test_tool_call_is_invalid_without_a_recorded_call(repo, match):
    write_function_suite(repo, "app.py", "def route(prompt): return 'ok'")
    repo.write("evals/a.jsonl", [{"id": "a", "prompt": "a", "grader": "tool_call", "expect": "x", "match": match}])
    assert repo.measure("run").verdict == "inconclusive"


@pytest.mark.slow
@pytest.mark.parametrize("is_stubbed", [False, True])
def test_proxy_in_code_does_not_bypass_a_stub(repo, endpoint, is_stubbed):
    request = f"requests.post('https://127.0.0.1:1/refunds', proxies={{'https': {endpoint.root!r}}})"
    repo.write("app.py", f"import requests\ndef route(prompt): return {request}.text")
    endpoint.respond = lambda request: build_error(403)
    stubs = [{"url": "https://127.0.0.1:1/refunds", "body": "ok"}] if is_stubbed else []
    with open_client(repo.path, stubs=stubs, **KINDS["function"]) as client:
        assert "ProxyError" in format_result(client.call(build_input("a"), 30))
    assert [request.method for request in endpoint.requests] == ([] if is_stubbed else ["CONNECT"])


def write_function_suite(repo, file, source, **target):
    repo.write(file, source)
    repo.write("evalharness.yml", {"target": {"kind": "function", "function": f"{file}:route", **target}})
    repo.write("evals/a.jsonl", [{"id": "a", "prompt": "a", "grader": "exact", "expect": "ok"}])
    repo.commit()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("edit", "expected_text"), [(".upper()", "OK"), (".lowr()", "AttributeError"), (".lower(", "could not be imported")]
)
def test_broken_code_is_a_regression_despite_equal_requests(repo, endpoint, edit, expected_text):
    write_function_suite(repo, "app.py", APP)
    repo.write("app.py", APP.replace(".lower()", edit))
    result = repo.measure("check", env={"OPENAI_BASE_URL": endpoint.url})
    assert result.code == 1 and expected_text in result.markdown


@pytest.mark.slow
def test_what_an_application_prints_and_sends_is_redacted(repo, endpoint):
    key = "key-of-the-test-0123"
    leaky = APP.replace('"Route: "', 'os.environ["OPENAI_API_KEY"]').replace('"asking"', "dict(os.environ)")
    write_function_suite(repo, "app.py", APP)
    repo.write("app.py", leaky.replace(".lower()", ".upper()"))
    result = repo.measure("check", env={"OPENAI_BASE_URL": endpoint.url, "OPENAI_API_KEY": key})
    assert result.code == 1 and any(key in request.prompt for request in endpoint.requests)
    assert key not in f"{result}" and key.encode() not in repo.ledger.read_bytes()


def test_provider_timeout_is_not_a_function_timeout(repo, endpoint):
    repo.write("app.py", APP)
    endpoint.respond = lambda request: endpoint.closing.wait(30) and None
    with open_client(repo.path, env={"OPENAI_BASE_URL": endpoint.url}, **KINDS["function"]) as client:
        assert client.call(build_input("a"), 1).result.category is ErrorCategory.TIMEOUT


@pytest.mark.slow
def test_each_variant_runs_setup_in_its_own_copy(repo):
    write_function_suite(repo, "app.py", "def route(_): return open('built').read()", setup=["cp", "source", "built"])
    repo.write("source", "ok")
    repo.commit()
    repo.write("source", "wrong")
    assert repo.measure("check").statuses == {"a": "regression"} and not (repo.path / "built").exists()


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("node"), reason="needs Node")
@pytest.mark.parametrize(
    "target",
    [
        {"kind": "command", "command": [".venv/bin/python", "app.py"], "base-side": {"setup": []}},
        {"kind": "function", "function": "app.py:route", "interpreter": [".venv/bin/python"]},
    ],
)
def test_base_shares_the_virtualenv_that_the_target_names(repo, target):
    repo.write(".gitignore", ".venv")
    venv.create(repo.path / ".venv", symlinks=True)
    source = "def route(prompt): return 'ok'\nprint(route(''), end='')"
    write_function_suite(repo, "app.py", source)
    repo.write("evalharness.yml", {"target": target})
    repo.commit()
    repo.write("app.py", source.replace("ok", "wrong"))
    assert repo.measure("check").statuses == {"a": "regression"}


@pytest.mark.slow
def test_base_shares_installed_node_packages_but_not_workspace_packages(repo):
    repo.write(".gitignore", "node_modules\n")
    repo.write("node_modules/@outside/o/index.js", "module.exports = 'o'")
    repo.write("packages/k/index.js", "module.exports = 'k'")
    (repo.path / "node_modules/k").symlink_to("../packages/k")
    write_function_suite(repo, "app.cjs", "exports.route = () => require('@outside/o') + require('k')")
    repo.write("packages/k/index.js", "module.exports = 'wrong'")
    assert repo.measure("check").statuses == {"a": "regression"}


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ({"name": "refund", "arguments": {"cents": 4}}, ("refund", '{"cents": 4}')),
        ({"type": "function", "function": {"name": "refund", "arguments": "{}"}}, ("refund", "{}")),
        ({"name": "refund", "args": {"cents": 4}}, ("refund", '{"cents": 4}')),
        ("refund", ("refund", "{}")),
        ({"tool": "refund"}, ("(unnamed)", '{"tool": "refund"}')),
    ],
)
def test_service_tool_call_formats(call, expected):
    step, _ = parse_reported_steps(Output("done"), {"tool_calls": [call], "usage": "high"})
    assert step.output.tool_calls == (expected,)


def test_a_services_tool_calls_are_graded_in_order_and_its_tokens_counted(repo, endpoint):
    repo.write("evalharness.yml", {"target": {"kind": "http", "url": endpoint.url, "answer": "text"}})
    orders = ("xy", "yx", "z")
    repo.write(
        "evals/a.jsonl",
        [{"id": order, "prompt": "a", "grader": "tool_call", "expect": list(order)} for order in orders],
    )
    usage = {"input_tokens": 100, "output_tokens": 11}
    body = {"text": "done", "tool_calls": [{"name": "x"}, {"name": "y"}], "usage": usage}
    endpoint.respond = lambda request: Response(200, json.dumps(body))
    result = repo.measure("run")
    assert [result.get_case(order)["head"]["passed"] for order in orders] == [1, 0, 0] and "333 tokens" in result.out


@pytest.mark.slow
def test_example_agent_regresses_when_a_prompt_rule_is_removed(repo, endpoint):
    def simulate_agent(request_json):
        order = {"order": "A-12" if "A-12" in request_json else "B-7"}
        if "tool_call_id" not in request_json:
            return "look_up", order
        applies_rule = "only if it was delivered" in request_json and "shipping" in request_json
        return "Done." if applies_rule or "refunded" in request_json else ("refund", order)

    shutil.copytree(ROOT / "examples/support-agent", repo.path, dirs_exist_ok=True)
    repo.write("evalharness.yml", {"target": {"kind": "function", "function": "app.py:answer"}})  # with no install
    repo.commit()
    repo.write("app.py", (repo.path / "app.py").read_text().replace(" only if it was delivered", ""))
    endpoint.respond = build_provider(simulate_agent)
    result = repo.measure("check", env={"OPENAI_BASE_URL": endpoint.url, "OPENAI_API_KEY": "key-of-the-test"})
    assert result.statuses == {"delivered_order_is_refunded": "pass", "order_on_its_way_is_not": "regression"}
    assert "only if it was delivered" in result.markdown
