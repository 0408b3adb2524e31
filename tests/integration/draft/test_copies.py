"""A case that `draft` or `import` wrote cannot pass after the file that its prompt was copied from changes."""

import re

import pytest

from tests.integration.draft.test_draft import build_call, read_drafted_cases

INSTRUCTIONS = "You route support messages for {}. Reply with the name of a team."


def assert_edit_is_rejected(repo, name, *arguments):
    assert repo.run_cli("validate").code == 0
    repo.commit()
    repo.write(name, "Be friendly.")
    result = repo.run_cli("check", *arguments)
    assert result.code == 2 and name in result.err and "copied_from" in result.err
    return result


@pytest.mark.parametrize("role", ["system", "user"])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("prompt.txt", INSTRUCTIONS.format("{shop}")),
        ("prompt.j2", INSTRUCTIONS.format("{{ shop.name | title }}")),
        (
            "app.py",
            'PROMPT = (\n    f"You route support messages for {shop}. Reply with "\n    "the name of a team."\n)',
        ),
    ],
)
def test_draft_records_the_source_of_a_copied_prompt(repo, endpoint, role, name, content):
    repo.write(name, content)
    repo.write("README.md", INSTRUCTIONS.format("you"))
    repo.write("faq.md", "I was charged twice for one order")
    text = INSTRUCTIONS.format("Acme")
    inputs = ["I was charged twice for one order", "My parcel is late"]
    log = [build_call(line, text) if role == "system" else build_call(f"{text}\n{line}") for line in inputs]
    repo.write("log.jsonl", log)
    assert repo.run_cli("draft", "log.jsonl", "--base-url", endpoint.url).code == 0
    assert [list(case["copied_from"]) for case in read_drafted_cases(repo)] == [[name]] * 2

    result = assert_edit_is_rejected(repo, name)
    cases_file = repo.path / "evals/draft.yml"
    cases_file.write_text(re.sub(r"sha256:\w+", re.search(r"sha256:\w+", result.err)[0], cases_file.read_text()))
    assert repo.run_cli("validate").code == 0


@pytest.mark.parametrize(
    ("content", "prompt", "test"),
    [
        ("First {{ q }}\n---\nSecond {{ q }}", "file://source.txt", {}),
        ("Answer {{ q | dump }}", "file://source.txt", {}),
        ("Answer {{ q }}", "file://source.txt", {"options": {"prefix": "Please: "}}),
        ("Answer briefly.", "{{ q }}", {"vars": {"q": "file://source.txt"}}),
    ],
)
def test_import_records_the_source_of_a_copied_prompt(repo, endpoint, content, prompt, test):
    repo.write("source.txt", content)
    tests = [{"vars": {"q": "a"}, "assert": [{"type": "contains", "value": "a"}], **test}]
    repo.write("promptfooconfig.yaml", {"prompts": [prompt], "providers": ["openai:gpt-4o-mini"], "tests": tests})
    assert repo.run_cli("import", "promptfooconfig.yaml").code == 0
    assert_edit_is_rejected(repo, "source.txt", "--base-url", endpoint.url)
