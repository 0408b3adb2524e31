"""Our assumptions checked against published specifications and recorded responses, and our files against linters."""

import json
import os
import re
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
from jsonschema import Draft4Validator

from evalharness.model import Output
from evalharness.targets import KINDS
from evalharness.targets.http.messages import Response
from evalharness.targets.providers.base import parse_provider_response
from tests.integration.test_docs import list_code_blocks
from tests.outside.conftest import run_command
from tests.support import sdk_apps
from tests.support.repo import ROOT
from tests.support.responders import simulate_drift

pytestmark = pytest.mark.outside
RECORDED = {
    **dict.fromkeys(["loading", "bad_json"], "TRANSIENT"),
    **dict.fromkeys(["normal", "unknown_model", "unicode"], "stop"),
    **dict.fromkeys(["max_tokens", "json_schema_truncated", "json_object", "tmpl_tool_truncated"], "length"),
    **dict.fromkeys(["overflow", "n3_np1", "wrong_path"], "BROKEN"),
    "wrong_key": "FATAL",
    "tmpl_tool_auto": "tool_calls",
}


def read_file_from_env(variable):
    if variable not in os.environ:
        pytest.skip(f"{variable} is not set")
    return Path(os.environ[variable]).read_text()


def test_responses_recorded_from_llama_cpp():
    records = map(json.loads, read_file_from_env("RECORDED_REPLIES").splitlines())
    parsed = {
        item["name"]: parse_provider_response(
            KINDS["openai"].protocol, Response(item["status"], dict(item["headers"]), item["body"])
        )
        for item in records
    }
    assert {
        name: item.finish_reason if isinstance(item, Output) else item.category.name for name, item in parsed.items()
    } == RECORDED
    assert "crêpes" in parsed["unicode"].text and not parsed["max_tokens"].from_cache
    assert parsed["tmpl_tool_auto"].tool_calls == (("get_weather", '{"city": "Paris"}'),)


class OpenApiDescription:
    def __init__(self, text):
        self.document = json.loads(text)

    def resolve_reference(self, node):
        for key in node["$ref"].split("/")[1:] if "$ref" in node else []:
            node = (self.document if key == "components" else node)[key]
        return node

    def find_operation(self, method, path):
        matching_paths = [
            template for template in self.document["paths"] if re.fullmatch(re.sub(r"\{\w+\}", "[^/]+", template), path)
        ]
        return self.document["paths"][min(matching_paths, key=lambda template: template.count("{"))][method.lower()]

    def matches_subset(self, schema, value):
        """Return whether each field in `value` is in `schema` with that type. The fake returns only fields in use."""
        schema = self.resolve_reference(schema)
        if choices := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):  # a subset matches one of them
            return any(self.matches_subset(choice, value) for choice in choices)
        if isinstance(value, dict):
            return all(
                key in schema.get("properties", {}) and self.matches_subset(schema["properties"][key], item)
                for key, item in value.items()
            )
        if isinstance(value, list):
            return all(self.matches_subset(schema["items"], item) for item in value)
        return Draft4Validator(schema).is_valid(value)


def test_the_fake_github_matches_the_openapi_description(jobs, github, endpoint):
    description = OpenApiDescription(read_file_from_env("GITHUB_OPENAPI"))
    github.login = "our-app[bot]"
    for _ in range(101):
        github.add(github.comments, "dev", body="a remark")
    for text in ("one", "two"):
        jobs.run_pull_request({"notes.txt": text})
    github.login = "github-actions[bot]"
    for ids in ((), ("a",), ("a",), ()):
        endpoint.respond = simulate_drift(*ids)
        jobs.run("schedule")
    used = set()
    for request, response in github.exchanges:
        url = urlsplit(request.path)
        operation = description.find_operation(request.method, url.path)
        used.add(operation["operationId"])
        assert parse_qs(url.query).keys() <= {
            description.resolve_reference(parameter)["name"] for parameter in operation.get("parameters", [])
        }
        if request.body:
            schema = operation["requestBody"]["content"]["application/json"]["schema"]
            assert Draft4Validator(schema).is_valid(request.body) and request.body.keys() <= schema["properties"].keys()
        documented = description.resolve_reference(operation["responses"][str(response.status)])
        assert response.headers.keys() <= documented.get("headers", {}).keys()
        assert not response.body or description.matches_subset(
            documented["content"]["application/json"]["schema"], response.body
        )
    issues = (
        "create",
        "update",
        "list-for-repo",
        "create-comment",
        "update-comment",
        "delete-comment",
        "list-comments",
    )
    assert used == {"users/get-authenticated", "pulls/get", *(f"issues/{name}" for name in issues)}


def test_linters_pass_on_our_files_and_generated_workflows(repo):
    repo.write(*sdk_apps.APPS["Node openai"])
    repo.run_cli("init")  # for an application on the runner
    repo.run_git("add", "--all")
    repo.run_git("mv", ".github/workflows/evals.yml", ".github/workflows/runner.yml")
    repo.run_git("rm", "--force", "app.mjs", "evalharness.yml")
    repo.run_cli("init")
    for index, block in enumerate(
        code_block for code_block in list_code_blocks() if code_block.path.startswith(".github/")
    ):
        repo.write(f".github/workflows/docs{index}.yml", block.text)
    for directory in (ROOT, repo.path):
        run_command(
            "actionlint", "-config-file", ROOT / ".github/actionlint.yaml", *directory.glob(".github/workflows/*.yml")
        )
    run_command(
        "zizmor",
        "--offline",
        "--config",
        ROOT / ".github/zizmor.yml",
        ROOT / ".github/workflows",
        ROOT / "action.yml",
        ROOT / "composite/action.yml",
        repo.path / ".github/workflows/evals.yml",
        repo.path / ".github/workflows/runner.yml",
    )
    run_command("hadolint", ROOT / "Dockerfile")
    run_command(
        "check-jsonschema",
        "--builtin-schema",
        "vendor.github-actions",
        ROOT / "action.yml",
        ROOT / "composite/action.yml",
    )
