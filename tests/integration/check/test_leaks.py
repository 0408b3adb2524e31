"""Secrets that a run does not send, but could still print."""

import json

import pytest

from tests.integration.check.test_keys import read_all_output, run_check_with_reports
from tests.support.jobs import TOKEN
from tests.support.repo import build_cases
from tests.support.server import Response
from tests.unit.secrets.test_redaction import TOKENS

CARD = "4111111111111111"


def read_published_text(step, github):
    """Return the comments, the log, the job summary and every report file, including the ledger, as one string."""
    files = (step.workspace.path / step.outputs["report"]).iterdir()
    texts = [path.read_bytes().decode("latin-1") for path in files]
    return "\n".join([step.log, step.summary, *(comment["body"] for comment in github.comments), *texts])


def test_environment_printed_by_crashing_application_is_redacted(jobs, repo, github):
    repo.write(
        "evalharness.yml", {"target": {"kind": "command", "command": ["sh", "app.sh"], "base-side": {"setup": []}}}
    )
    repo.write("app.sh", "echo ok")
    repo.commit()
    env = {"DATABASE_URL": "postgres://app:tr0ub4dor@db/app", "GROQ_API_KEY": "Zq9Zq9Zq9Zq9", "KEY_FILE": "/etc/keys"}
    step = jobs.run_pull_request({"app.sh": 'echo "$DATABASE_URL $GROQ_API_KEY $KEY_FILE" >&2; exit 1'}, env=env)
    text = read_published_text(step, github)
    assert "postgres://app:[redacted]@db/app [redacted] /etc/keys" in text
    assert "tr0ub4dor" not in text and "Zq9Zq9" not in text


def test_removed_pattern_still_redacts_removed_case(jobs, repo, endpoint, github):
    retained, removed = build_cases("a", "b")
    repo.commit_suite(
        endpoint.url, [retained, removed | {"prompt": f"card {CARD}", "expect": CARD}], redact=[r"\b\d{16}\b"]
    )
    config = {"target": {"base-url": endpoint.url, "model": "m1"}}
    step = jobs.run_pull_request({"evalharness.yml": config, "evals/cases.jsonl": [retained]})
    text = read_published_text(step, github)
    assert step.statuses["b"] == "removed" and "[redacted]" in text and CARD not in text


def test_key_referenced_only_by_base_is_redacted(repo, endpoint):
    repo.commit_suite(endpoint.url, ["a"], target={"api-key-env": "OLD"})
    repo.configure(endpoint.url, {"model": "m2"})
    endpoint.respond = lambda request: f"you sent {request.headers.get('Authorization')}"
    text = read_all_output(repo, run_check_with_reports(repo, env={"OLD": "Zq9Zq9Zq9Zq9"}))
    assert "Bearer [redacted]" in text and "Zq9Zq9" not in text


@pytest.mark.parametrize("slash", ["/", "&#x2F;"])
def test_echoed_path_of_input_url_is_redacted(jobs, endpoint, github, slash):
    endpoint.respond = lambda request: Response(404, f"Cannot POST {request.path.replace('/', slash)}")
    step = jobs.run_pull_request({"prompt.txt": "new"}, inputs={"base-url": f"{endpoint.root}/t/Zq9Zq9Zq9Zq9/v1"})
    text = read_published_text(step, github)
    assert "Cannot POST" in text and "Zq9Zq9" not in text


def test_tokens_in_output_are_redacted(jobs, endpoint, github):
    secrets = [TOKEN, TOKENS["GitHub App"], TOKENS["AWS"]]
    endpoint.respond = lambda request: " ".join(secrets) if request.system == "bad" else "ok"
    text = read_published_text(jobs.run_pull_request({"prompt.txt": "bad"}), github)
    assert "[redacted] [redacted] [redacted]" in text
    assert [secret for secret in secrets if secret[:9] in text or secret[-12:] in text] == []


def test_env_file_secrets_are_redacted(repo):
    repo.write("evalharness.yml", {"target": {"kind": "command", "command": ["sh", "app.sh"]}})
    repo.write("evals/cases.jsonl", [{"id": "a", "prompt": "p", "grader": "exact", "expect": "ok"}])
    repo.write("app.sh", '. ./.env; . ./.env.local; echo "$MY_API_KEY $DB_PASSWORD $REGION your-key-here"')
    repo.write(".env", "export MY_API_KEY=d41d8cd98f00b204 # rotated\nREGION=eu-west-1\n")
    repo.write(".env.local", "DB_PASSWORD='tr0ub4dor # 3'\n")
    repo.write(".env.example", "MY_API_KEY=your-key-here\n")
    (sample,) = repo.measure("run").get_case("a")["head"]["samples"]
    assert sample["text"].strip() == "[redacted] [redacted] eu-west-1 your-key-here"


@pytest.mark.parametrize(
    ("env_file", "value"),
    [
        (r'DB_PASSWORD="ab\"cdefgh12"', 'ab"cdefgh12'),
        (r'DB_PASSWORD="Zq9Zq9\"cdefgh12"', 'Zq9Zq9"cdefgh12'),
        (r"export DB_PASSWORD='ab\'cdefgh12' # rotated", "ab'cdefgh12"),
        ('\ufeffDB_PASSWORD="a\\\\b\r\ncdefgh12"\r\n', "a\\b\ncdefgh12"),
    ],
)
def test_escaped_env_file_secret_is_absent_from_every_output(repo, endpoint, env_file, value):
    repo.commit_suite(endpoint.url, ["text", "json"])
    repo.write(".env", env_file)
    repo.write("prompt.txt", "bad")
    outputs = {"text": f"password {value}!", "json": json.dumps({"password": value})}
    endpoint.respond = lambda request: outputs[request.prompt] if request.system == "bad" else "ok"
    result = run_check_with_reports(repo)
    text = read_all_output(repo, result, repo.run_cli("show", "text"), repo.run_cli("show", "json"))
    assert result.code == 1 and "cdefgh12" not in text and "Zq9Zq9" not in text
    assert "password [redacted]!" in (repo.path / ".evalharness/r.json").read_text()
    assert "password [redacted]!" in (repo.path / ".evalharness/ledger.sqlite").read_bytes().decode("latin-1")
