"""Each config is imported and run on an endpoint that echoes its prompt, as promptfoo's `echo` provider does."""

import shutil
from pathlib import Path

import pytest
import yaml

from evalharness.errors import UsageError
from evalharness.importers import promptfoo

CONFIGS = Path(__file__).with_name("configs")
# Pass (1) or fail (0) for each case in order, and the fragments that the import must print.
EXPECTED = {
    "inline": ("1010", []),
    "contains": ("1010101010", []),
    "negations": ("10101010", []),
    "json": ("101010", ["entire output to be JSON", "duplicate keys"]),
    "csv": ("101101", ["`latency`"]),
    "defaults": ("101", ["`threshold` is not used"]),
    "prompt-files": ("1100", []),
    "chat": ("10", []),
    "test-files": ("10110", ["is copied into the case"]),
    "unsupported": (
        "1",
        [
            "`ruby`",
            "`moderation`",
            "`options.transformVars`",
            "'nmae' is undefined",
            "`config.apiKey`",
            "claude",
            "`extensions`",
            "make.js",
        ],
    ),
}


@pytest.mark.parametrize("name", EXPECTED)
def test_an_imported_suite_gives_the_expected_results(repo, endpoint, name):
    shutil.copytree(CONFIGS / name, repo.path / "suite")
    import_result = repo.run_cli("import", "suite/promptfooconfig.yaml")
    results, expected_fragments = EXPECTED[name]
    assert (
        import_result.code == 0
        and [fragment for fragment in expected_fragments if fragment not in import_result.out] == []
    )
    endpoint.respond = lambda request: request.prompt
    report = repo.measure("run", "--base-url", endpoint.url, "--model", "m", directory="suite").report
    assert "".join(str(case["head"]["passed"]) for case in report["cases"]) == results


def test_the_provider_becomes_the_target_without_its_key(repo):
    shutil.copytree(CONFIGS / "unsupported", repo.path, dirs_exist_ok=True)
    result = repo.run_cli("import", "promptfooconfig.yaml")
    text = (repo.path / "evalharness.yml").read_text()
    assert yaml.safe_load(text)["target"] == {"kind": "openai", "model": "gpt-4o-mini", "params": {"temperature": 0.2}}
    assert "not-a-real-key" not in text + result.out


def test_a_prompt_file_is_referenced_and_nothing_is_overwritten(repo):
    shutil.copytree(CONFIGS / "prompt-files", repo.path, dirs_exist_ok=True)
    repo.write("evalharness.yml", "# mine")
    repo.run_cli("import", "promptfooconfig.yaml")
    assert "prompt_file: prompts/formal.txt" in (repo.path / "evals/promptfoo.yml").read_text()
    assert (repo.path / "evalharness.yml").read_text() == "# mine"
    assert repo.run_cli("import", "promptfooconfig.yaml").code == 2


@pytest.mark.parametrize("text", ["- a list", "tests: [3]", "tests: [{vars: {}}]", "a: ["])
def test_a_config_with_no_convertible_test_is_a_clear_error(repo, text):
    repo.write("promptfooconfig.yaml", text)
    assert repo.run_cli("import", "promptfooconfig.yaml").code == 2 and not (repo.path / "evals").exists()


@pytest.mark.parametrize(
    ("assertion", "expected_text"),
    [
        ({"type": "levenshtein", "value": "a", "threshold": "few"}, "`threshold` is not a number"),
        ({"$ref": "#/assertionTemplates/loop"}, "`$ref`"),
    ],
)
def test_an_invalid_assertion_is_reported(repo, assertion, expected_text):
    loop = {"type": "assert-set", "assert": [{"$ref": "#/assertionTemplates/loop"}]}
    tests = [{"assert": [{"type": "equals", "value": "a"}, assertion]}]
    repo.write("promptfooconfig.yaml", {"prompts": ["a"], "tests": tests, "assertionTemplates": {"loop": loop}})
    result = repo.run_cli("import", "promptfooconfig.yaml")
    assert result.code == 0 and expected_text in result.out


def convert_config(repo, **config):
    repo.write("promptfooconfig.yaml", {"prompts": ["a"], "tests": [{"assert": [{"type": "is-json"}]}], **config})
    return promptfoo.convert_config(repo.path / "promptfooconfig.yaml")


@pytest.mark.parametrize(
    ("words", "items"),
    [
        ("refund, voucher", ["refund", "voucher"]),
        ('"a, b", "c ""d""",, e,', ["a, b", 'c "d"', "e"]),
        (7, ["7"]),
    ],
)
def test_a_list_with_commas_is_rendered_before_it_is_split(repo, words, items):
    test = {"vars": {"words": words}, "assert": [{"type": "not-icontains-any", "value": "{{words}}"}]}
    assert convert_config(repo, tests=[test]).cases[0]["expect"] == items


def test_a_templated_list_from_a_table_can_fail(repo, endpoint):
    repo.write(
        "t.csv", 'say,words\nHave a Refund now.,"refund, {{x}}"\nSee {{x}},"refund, {{x}}"\nNo.,"refund, {{x}}"\n'
    )
    default = {"assert": [{"type": "not-icontains-any", "value": "{{words}}"}]}
    repo.write("promptfooconfig.yaml", {"prompts": ["{{say}}"], "tests": "file://t.csv", "defaultTest": default})
    repo.run_cli("import", "promptfooconfig.yaml")
    endpoint.respond = lambda request: request.prompt
    report = repo.measure("run", "--base-url", endpoint.url, "--model", "m").report
    assert [case["head"]["passed"] for case in report["cases"]] == [0, 0, 1]


def test_a_forbidden_string_that_resembles_a_list_is_kept_and_reported(repo):
    result = convert_config(repo, tests=[{"assert": [{"type": "not-contains", "value": "Hello, World"}]}])
    assert result.cases[0]["expect"] == ["Hello, World"] and "looks like a list" in result.differences[0]


def test_a_responses_target_gets_only_that_api_s_parameters(repo):
    from openai.types.responses import ResponseFormatTextJSONSchemaConfig, response_create_params

    schema = {"type": "object"}
    config = {
        "response_format": {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}},
        "reasoning_effort": "low",
        "max_tokens": 50,
        "tools": [{"type": "function", "function": {"name": "f", "parameters": schema}}],
        "tool_choice": {"type": "function", "function": {"name": "f"}},
        "seed": 1,
    }
    result = convert_config(repo, providers=[{"id": "openai:responses:m", "config": config}])
    params = result.config["target"]["params"]
    assert params == {
        "text": {"format": {"type": "json_schema", "name": "reply", "schema": schema, "strict": True}},
        "reasoning": {"effort": "low"},
        "max_output_tokens": 50,
        "tools": [{"type": "function", "name": "f", "parameters": schema}],
        "tool_choice": {"type": "function", "name": "f"},
    }
    assert params.keys() <= response_create_params.ResponseCreateParamsBase.__annotations__.keys()
    ResponseFormatTextJSONSchemaConfig.model_validate(params["text"]["format"])
    assert "`config.seed`" in result.omissions[0]


@pytest.mark.parametrize(
    ("provider", "model"),
    [
        ("anthropic:claude-agent-sdk", None),
        ("anthropic:claude-code:x", None),
        ("openai:codex-sdk", None),
        ("openai:agents:helper", None),
        ("openai:moderation:x", None),
        ("openai:chat", None),
        ({"id": "openai:chat", "config": {"model": "m"}}, "m"),
        ("openai:codex-mini", "codex-mini"),
        ("openai:chat:ft:m:org", "ft:m:org"),
        ("anthropic:messages:m", "m"),
    ],
)
def test_only_a_model_s_name_becomes_the_model(repo, provider, model):
    result = convert_config(repo, providers=[provider])
    assert result.config["target"].get("model") == model
    assert bool(result.omissions) == (model is None)


def test_an_import_whose_provider_was_dropped_is_not_valid_yet(repo):
    convert_config(repo, providers=["anthropic:claude-agent-sdk"])
    assert repo.run_cli("import", "promptfooconfig.yaml").code == 0
    assert repo.run_cli("validate").code == 2


@pytest.mark.parametrize(("name", "text"), [("logs.jsonl", '{"a": 1}\n{"a": 2}\n'), ("a.json", '{"name": "x"}')])
def test_a_data_file_is_distinguished_from_a_config(repo, name, text):
    repo.write(name, text)
    with pytest.raises(UsageError, match=f"not a promptfoo config.*`rows: {name}`"):
        promptfoo.convert_config(repo.path / name)


def build_tests(*assertions, **keys):
    return [{"assert": list(assertions), **keys}]


@pytest.mark.parametrize(
    ("assertion", "graders"),
    [
        ({"type": "llm-rubric", "value": "Names {{city}}."}, [{"expect": "Names Oslo."}]),
        ({"type": "g-eval", "value": ["a", "b"]}, [{"expect": "a"}, {"expect": "b"}]),
        ({"type": "not-llm-rubric", "value": "a"}, [{"expect": "The answer does NOT meet this criterion:\na"}]),
        ({"type": "factuality", "value": "{{city}}"}, [{"reference": "Oslo"}]),
        ({"type": "context-faithfulness"}, [{"context": "It rains."}]),
        ({"type": "llm-rubric", "value": "a", "transform": "JSON.parse(output).b[0]"}, [{"field": "b[0]"}]),
    ],
)
def test_a_model_graded_assertion_becomes_a_judged_case(repo, assertion, graders):
    tests = build_tests(assertion, vars={"city": "Oslo", "context": "It rains."})
    result = convert_config(repo, providers=["openai:m"], tests=tests)
    actual_graders = result.cases[0].get("graders", result.cases)
    assert not result.omissions and result.config["judge"] == {"kind": "openai", "model": "m"}
    for expected, grader in zip(graders, actual_graders, strict=True):
        assert {"grader": "judge", **expected}.items() <= grader.items()


def test_the_judge_is_the_grading_provider_at_its_own_host(repo):
    tests = build_tests({"type": "llm-rubric", "value": "a"}, options={"provider": "openai:j"})
    judge = convert_config(repo, providers=["openrouter:m"], tests=tests).config["judge"]
    assert judge == {"kind": "openai", "model": "j", "base-url": "https://api.openai.com/v1"}


def test_an_imported_rubric_reaches_the_judge(repo, endpoint, other_endpoint):
    def build_provider(server):
        return {"id": "openai:m", "config": {"apiBaseUrl": server.url}}

    tests = build_tests({"type": "llm-rubric", "value": "Is {{ tone }}."}, vars={"tone": "kind"})
    convert_config(
        repo,
        providers=[build_provider(endpoint)],
        tests=tests,
        defaultTest={"options": {"provider": build_provider(other_endpoint)}},
    )
    repo.run_cli("import", "promptfooconfig.yaml")
    other_endpoint.respond = lambda request: '{"reason": "It is rude.", "passes": false}'
    head = repo.measure("run", "--repeats", "1").report["cases"][0]["head"]
    assert (head["valid"], head["passed"]) == (1, 0) and "Is kind." in other_endpoint.requests[0].prompt


RUBRIC = {"type": "llm-rubric", "value": "a"}


@pytest.mark.parametrize(
    ("assertion", "keys", "expected_text"),
    [
        ({**RUBRIC, "threshold": 0.9}, {}, "may be more lenient"),
        ({**RUBRIC, "rubricPrompt": "b"}, {}, "`rubricPrompt`"),
        ({**RUBRIC, "provider": "file://judge.py"}, {}, "not a supported model"),
        ({**RUBRIC, "transform": "output.slice(1)"}, {}, "more than a path"),
        (RUBRIC, {"threshold": 0.9}, "a low score passes too"),
        ({"type": "javascript", "value": "!context.providerResponse?.cached"}, {}, "may be weaker"),
        ({"type": "javascript", "value": "return true"}, {}, "in promptfoo it fails"),
        ({"type": "javascript", "value": "file://absent.js"}, {}, "matches no file"),
        ({"type": "python", "value": "1 +"}, {}, "not valid Python"),
        ({"type": "python", "value": "True", "transform": "output.slice(1)"}, {}, "both Python and JavaScript"),
        ({"type": "regex", "value": "a*"}, {}, "as the grader `regex`"),
        ({"type": "cost", "threshold": 1}, {}, "`gate.budgets`"),
    ],
)
def test_a_case_that_is_weaker_than_its_source_is_reported(repo, assertion, keys, expected_text):
    result = convert_config(repo, providers=["openai:m"], tests=build_tests({"type": "is-json"}, assertion, **keys))
    notes = [note for note in result.omissions + result.differences if expected_text in note]
    assert len(result.cases) == 1 and "test 1" in notes[0]


def test_omissions_are_listed_in_the_case_file(repo):
    convert_config(repo, providers=["openai:m"], tests=build_tests({"type": "is-json"}, {"type": "a\n\x01b"}))
    repo.run_cli("import", "promptfooconfig.yaml")
    assert (repo.path / "evals/promptfoo.yml").read_text().startswith("# Not converted: the assertion `a  b`")
    assert repo.run_cli("validate").code == 0


def test_no_code_of_the_source_runs_and_none_of_its_keys_is_copied(repo):
    marker_file = repo.path / "ran"
    repo.write("a.py", f"open({str(marker_file)!r}, 'w')")
    repo.write("a.js", f"require('fs').writeFileSync({str(marker_file)!r}, '')")
    service = {"url": "http://127.0.0.1:1", "method": "POST", "body": {}, "headers": {"X-Api-Key": "hush-hush"}}
    providers = ["openai:m", "file://a.js", "exec: python3 a.py", {"id": "http", "config": service}]
    providers.append({"id": "file://a.py", "config": {"apiKey": "hush-hush"}})
    tests = build_tests({"type": "python", "value": "file://a.py"}, {"type": "javascript", "value": "file://a.js"})
    tests += ["file://a.py:tests", {"vars": {"a": "file://a.py"}}]
    convert_config(repo, providers=providers, prompts=["a", "file://a.js"], tests=tests)
    result = repo.run_cli("import", "promptfooconfig.yaml")
    configs = list(repo.path.glob("evalharness*.yml"))
    keys = {"PROVIDER_X_API_KEY": "set-by-the-user"}
    assert [repo.run_cli("validate", "--config", config, env=keys).code for config in configs] == [0] * 6
    content = "".join(path.read_text() for path in [*configs, *repo.path.glob("evals/**/*.*")])
    assert not marker_file.exists() and "hush-hush" not in content + result.out


def test_providers_become_suites_that_share_their_cases(repo):
    result = convert_config(repo, providers=["openai:m", "groq:m", "anthropic:m"], sharing=True, outputPath="a.json")
    paths = [suite.config_path for suite in result.suites]
    assert paths == ["evalharness.yml", "evalharness.m.yml", "evalharness.m-3.yml"]
    assert {suite.cases_path for suite in result.suites} == {"evals/promptfoo.yml"} and not result.omissions


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        ("{{ a }}{{ unset }}!", "1!"),
        ("{a} and $a", "{a} and $a"),
        ("{{ b | dump }}", '"1 more"'),
        (" ", " "),
    ],
)
def test_a_prompt_is_sent_as_promptfoo_renders_it(repo, endpoint, prompt, expected):
    convert_config(repo, prompts=[prompt], tests=build_tests({"type": "is-json"}, vars={"a": 1, "b": "{{a}} more"}))
    repo.run_cli("import", "promptfooconfig.yaml")
    repo.run_cli("run", "--base-url", endpoint.url, "--model", "m", "--repeats", "1")
    assert [request.prompt for request in endpoint.requests] == [expected]


@pytest.mark.parametrize("function", ["a.py:ask", "a.cjs"])
def test_a_prompt_function_reaches_anthropic_through_the_recorder(repo, endpoint, function):
    turns = '[{"role": "system", "content": "s"}, {"role": "user", "content": "u"}]'
    repo.write("a.py", f"ask = lambda context: {turns}")
    repo.write("a.cjs", f"module.exports = () => {turns};")
    tests = build_tests({"type": "equals", "value": "hi"})
    convert_config(repo, providers=["anthropic:m"], prompts=[f"file://{function}"], tests=tests)
    repo.run_cli("import", "promptfooconfig.yaml")
    endpoint.respond = lambda request: {"type": "message", "content": [{"type": "text", "text": "hi"}]}
    env = {"ANTHROPIC_BASE_URL": endpoint.root, "ANTHROPIC_API_KEY": "a-key-of-ours"}
    assert repo.measure("run", "--repeats", "1", env=env).report["cases"][0]["head"]["passed"] == 1
    (request,) = endpoint.requests
    assert (request.path, request.headers["x-api-key"]) == ("/v1/messages", "a-key-of-ours")
    assert request.body == {
        "model": "m",
        "max_tokens": 1024,
        "system": "s",
        "messages": [{"role": "user", "content": "u"}],
    }
