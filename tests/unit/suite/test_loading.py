import json
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalharness.config import load_config
from evalharness.errors import InvalidValueError
from evalharness.git.repository import Git
from evalharness.git.trees import CommitTree, WorkingTree
from evalharness.importers.promptfoo import dump_yaml
from evalharness.suite.files import parse_documents
from evalharness.suite.loading import load_suite
from evalharness.suite.readers.yaml_reader import read_yaml
from tests.support.repo import MINIMAL_ENV
from tests.unit.graders.test_graders import OBJECTS

VALID_CASE = {"id": "a", "prompt": "Hi", "grader": "exact", "expect": "ok"}


def load_default_suite(tree):
    return load_suite(tree, load_config(tree, "evalharness.yml"))


def load_case_file(repo, name, content):
    repo.write(f"evals/{name}", content)
    suite = load_default_suite(WorkingTree(repo.path))
    assert suite.problems == []
    return suite.cases


def get_prompt(case):
    return case.messages[-1]["content"]


EQUIVALENT_CASE_FILES = {
    "a.jsonl": '{"id": "w", "system": "S", "prompt": "3 g, salt", "grader": "exact", "expect": {"n": 3}}\n',
    "b.jsonl": '\ufeff\r\n{"name": "w", "system": "S", "input": "3 g, salt", "grader": "exact", "expected": {"n": 3}}\r\n',
    "c.json": '{"defaults": {"system": "S"},\n\t"cases": [{"id": "w", "prompt": "3 g, salt", "grader": "exact", "expect": {"n": 3}}]}',
    "d.yml": "- {id: w, system: S, prompt: '3 g, salt', grader: exact, expect: {n: 3}}",
    "e.yaml": "id: w\nsystem: S\nprompt: '{{ n }} g, salt'\nvars: {n: 3}\ngrader: exact\nexpect: {n: '{{ n }}'}",
    "f.csv": 'id,system,prompt,grader,expect\nw,S,"3 g, salt",exact,"{""n"": 3}"\n',
    "g.CSV": '\ufeffOur cases;;;;\r\n\r\nID;System; Prompt ;GRADER;Expect\r\n;;;;\r\nw;S;3 g, salt;exact;"{""n"": 3}"\r\n',
    "notes.csv": 'id,system,prompt,grader,expect,Remarks\nw,S,"3 g, salt",Exact,"{""n"": 3}",ask Sam\n',
    "h.tsv": 'name\tsystem\tinput\tgrader\texpected\nw\tS\t3 g, salt\texact\t{"n": 3}\n',
}


@pytest.mark.parametrize("name", EQUIVALENT_CASE_FILES)
def test_all_formats_and_key_aliases_load_the_same_case(repo, name):
    case = load_case_file(repo, name, EQUIVALENT_CASE_FILES[name])["w"]
    assert case.messages == [{"role": "system", "content": "S"}, {"role": "user", "content": "3 g, salt"}]
    assert case.contract.to_json() == {"graders": [{"grader": "exact", "expect": {"n": 3}}]}


@pytest.mark.parametrize("scalar", ["no", "on", "NO", "12:30", "2024-01-05", "007", "0x1F", "1_000", "+49", ".inf"])
def test_ambiguous_yaml_scalars_remain_strings(scalar):
    assert read_yaml(f"key: {scalar}")[0] == {"key": scalar}


def test_numbers_render_as_their_source_text(repo):
    text = "- {id: 1.10, prompt: 'v{{ v }} {{ on }}', vars: {v: 2.50, on: true}, grader: contains, expect: 1.50}"
    assert get_prompt(load_case_file(repo, "a.yml", text)["1.10"]) == "v2.50 true"


def test_csv_cells_are_strings_unless_json_object_or_array(repo):
    cases = load_case_file(
        repo, "a.csv", "id,prompt,grader,expect\n1,[1],exact,007\n2,p,exact,true\n3,p,exact,[1]\n4,p,refusal,TRUE"
    )
    assert [case.contract.checks[0].expect for case in cases.values()] == ["007", "true", [1], True]
    assert get_prompt(cases["1"]) == "[1]"


def test_templates_require_vars_and_are_rendered_once(repo):
    raw = [
        VALID_CASE | {"prompt": "{{ x }}"},
        VALID_CASE | {"id": "b", "prompt": "<{{ x }}>", "vars": {"x": "{{ 7 * 7 }}"}},
    ]
    assert list(map(get_prompt, load_case_file(repo, "a.jsonl", raw).values())) == ["{{ x }}", "<{{ 7 * 7 }}>"]


def test_rows_table_expands_to_one_case_per_row(repo):
    repo.write("evals/rows.csv", "Name;Text;Qty;Remarks\nfew;two pens;2;[\nmany;ten pens;10;\n")
    template = {"id": "o_{{ name }}", "rows": "evals/rows.csv", "prompt": "{{ text }}", "grader": "exact"}
    cases = load_case_file(repo, "a.yml", [template | {"expect": {"qty": "{{ qty | int }}"}}])
    actual = {case.id: (get_prompt(case), case.contract.checks[0].expect) for case in cases.values()}
    assert actual == {"o_few": ("two pens", {"qty": 2}), "o_many": ("ten pens", {"qty": 10})}


def test_case_keys_are_merged_over_defaults(repo):
    defaults = {"system": "S", "tags": ["x"], "params": {"a": 1}, "grader": "contains", "ignore_case": True}
    defaults["graders"] = [{"grader": "refusal", "expect": False}]
    repo.write("own.txt", "own")
    overriding = VALID_CASE | {"id": "b", "system_file": "own.txt", "tags": "y", "params": {"b": 2}}
    inheriting, overriding = load_case_file(
        repo, "a.yml", {"defaults": defaults, "cases": [{"id": "a", "prompt": "p", "expect": "e"}, overriding]}
    ).values()
    assert inheriting.contract.checks == (("contains", "e", {"ignore_case": True}), ("refusal", False, {}))
    assert overriding.contract.checks == (("exact", "ok", {}), ("refusal", False, {}))
    assert (overriding.messages[0]["content"], overriding.tags, overriding.params) == (
        "own",
        ("x", "y"),
        {"a": 1, "b": 2},
    )


def test_few_shot_file_and_images_are_loaded(repo):
    turns = [{"role": "user", "content": "{{ q }}"}, {"role": "assistant", "content": "a"}]
    repo.write("evals/turns.yml", turns)
    repo.write("dot.png", b"\x89PNG")
    case = load_case_file(
        repo, "a.jsonl", [VALID_CASE | {"few_shot_file": "evals/turns.yml", "images": "dot.png", "vars": {}}]
    )["a"]
    assert case.messages[:2] == turns
    assert get_prompt(case)[1]["image_url"]["url"] == "data:image/png;base64,iVBORw=="


def format_case_line(**changes):
    return json.dumps({key: value for key, value in (VALID_CASE | changes).items() if value is not ...})


ALIAS_BOMB = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12))
INVALID_FILES = [
    ("a.jsonl", format_case_line() + '\n\n{"id": "b",', 3, "not valid JSON"),
    ("a.jsonl", format_case_line() + "\n" + format_case_line(), 2, "already used at evals/a.jsonl:1"),
    ("a.jsonl", '{"id": "a", "id": "b"}', 1, "repeated"),
    ("a.jsonl", format_case_line(promt="x"), 1, "did you mean `prompt`"),
    ("a.jsonl", format_case_line(grader="exakt"), 1, "did you mean `exact`"),
    ("a.jsonl", format_case_line(grader=..., expect=...), 1, "no `grader`"),
    ("a.jsonl", format_case_line(expect=...), 1, "needs a value"),
    ("a.jsonl", format_case_line(expected="x"), 1, "not both"),
    ("a.jsonl", format_case_line(prompt=...), 1, "needs a `prompt`"),
    ("a.jsonl", format_case_line(id="a\nb"), 1, "one line"),
    ("a.jsonl", format_case_line(system_file="gone.txt"), 1, "no file `gone.txt`"),
    ("a.jsonl", format_case_line(system_file="../../etc/passwd"), 1, "outside the repository"),
    ("a.jsonl", format_case_line(system_file="/etc/passwd"), 1, "outside the repository"),
    ("a.jsonl", format_case_line(prompt=..., prompt_file="evals/../.git/config"), 1, "into .git"),
    ("a.jsonl", format_case_line(grader="contains", expect=""), 1, "not empty"),
    ("a.jsonl", format_case_line(grader="contains", expect={}), 1, "not empty"),
    ("a.jsonl", format_case_line(grader="not_contains", expect=[]), 1, "not empty"),
    ("a.jsonl", format_case_line(grader="json_fields", expect={"required": []}), 1, "checks nothing"),
    ("a.jsonl", format_case_line(grader="json_fields", expect={"types": {"a": "integr"}}), 1, "did you mean `integer`"),
    ("a.jsonl", format_case_line(grader="regex", expect=".*"), 1, "matches any output"),
    ("a.jsonl", format_case_line(grader="regex", expect="a|"), 1, "matches any output"),
    ("a.jsonl", format_case_line(grader="regex", expect="("), 1, "not a regular expression"),
    ("a.jsonl", format_case_line(grader="length", expect={"min": 0}), 1, "cannot fail"),
    ("a.jsonl", format_case_line(grader="json_schema", expect={"title": "x"}), 1, "cannot fail"),
    (
        "a.jsonl",
        format_case_line(grader="json_schema", expect={"type": "object", "requird": ["a"]}),
        1,
        "did you mean `required`",
    ),
    (
        "a.jsonl",
        format_case_line(grader="json_schema", expect={"$ref": "http://127.0.0.1:9/s.json"}),
        1,
        "does not point inside",
    ),
    *(
        ("a.jsonl", format_case_line(grader="json_schema", expect=schema), 1, cause)
        for schema, cause in [
            (
                {
                    "$schema": "http://json-schema.org/draft-07/schema#",
                    "items": {"$schema": "https://json-schema.org/draft/2020-12/schema", "prefixItems": [{"typ": 1}]},
                },
                "did you mean `type`",
            ),
            ({"$ref": ""}, "leads back to itself"),
            ({"anyOf": [{"type": "null"}, {"$dynamicRef": "#"}]}, "leads back to itself"),
            ({"items": {"$ref": "#/$defs/a"}, "$defs": {"a": {"not": {"$ref": "#/items"}}}}, "leads back to itself"),
            ({"$ref": "#/required", "required": ["a"]}, "does not point to a JSON Schema"),
            ({"$ref": "#/minimum/a", "minimum": 1}, "does not point inside"),
            ({"$ref": "#/required/a", "required": ["a"]}, "does not point inside"),
            ({"$ref": "#/components/a", "components": {"a": {"$ref": "#/b"}}}, "does not point inside"),
            ({"$ref": "#/components/a", "components": {"a": {"type": "strng"}}}, "does not point to a JSON Schema"),
            ({"$ref": "#/components/a", "components": {"a": {"requird": ["a"]}}}, "did you mean `required`"),
        ]
    ),
    ("a.jsonl", format_case_line(grader="python", expect="evals/a.jsonl"), 1, "like `graders/"),
    ("a.jsonl", format_case_line(field="a[*]"), 1, "several values"),
    ("a.jsonl", format_case_line(grader="refusal", expect=True, field="a"), 1, "takes no `field`"),
    ("a.jsonl", format_case_line(prompt="{{ nmae }}", vars={"name": 1}), 1, "'nmae' is undefined"),
    ("a.jsonl", format_case_line(prompt="{{ x.__class__.__mro__ }}", vars={"x": 1}), 1, "unsafe"),
    ("a.jsonl", format_case_line(prompt="{{ 'a' * 10**10 }}", vars={}), 1, "over 10 MB"),
    ("a.jsonl", format_case_line(expect="{{ x | int }}", vars={"x": "many"}), 1, "invalid literal"),
    ("a.jsonl", format_case_line(id="{{ x }}", rows=[{"x": 1}, {"x": 1}]), 1, "row 2 repeats the id"),
    ("a.jsonl", "[" * 100_000, 1, "levels deep"),
    ("a.jsonl", "\n", 1, "contains no case"),
    ("a.jsonl", b"\n\xe9", 2, "not UTF-8"),
    ("a.json", f"[\n{format_case_line()},\n{format_case_line(id='b', grader=3)}]", 3, "`grader` cannot be 3"),
    ("a.yml", "- id: a\n  prompt: p\n  grader: exact\n  expect: x\n  expect: y", 5, "repeated"),
    ("a.yml", "- id: a\n  prompt: p\n  grader: contains\n  expect:\n  team: billing", 5, "unknown key `team`"),
    ("a.yml", "- id: a\n  prompt: p\n   grader: exact", 3, "not valid YAML"),
    ("a.yml", "- id: a\n  prompt: 'open\n  grader: exact", 2, "not valid YAML"),
    ("a.yml", "- id: a\n  prompt: {{ x }}", 2, "quote a value"),
    ("a.yml", "- id: a # fine\n  prompt: Où est #12?", 2, "truncate this string"),
    ("a.yml", "- id: a\n  vars: {text: one, two}", 2, "`two` has no value"),
    ("a.yml", "cases:\n- id: a\ngrader: exact", 3, "unknown key `grader`"),
    ("a.yml", "- !!python/object/apply:os.getcwd []", 1, "not supported"),
    ("a.yml", "[" * 150 + "]" * 150, 1, "levels deep"),
    ("a.yml", ALIAS_BOMB, 8, "aliases expand"),
    ("a.csv", "id,prompt,grader,expect\na,Hi, you,exact,ok", 2, "5 cells under 4 headers"),
    ("a.csv", 'id,prompt,grader,expect\n"a","two\nlines",exact,ok\nb,exact,ok', 4, "3 cells under 4 headers"),
    ("a.csv", "id,prompt,grader,expect\na,p,exact,{'n': true}", 2, "looks like JSON"),
    ("a.csv", "id,prompt,Prompt\n", 1, "repeated"),
    ("a.csv", 'id,prompt,grader,expect\na,"open,exact,ok\nb,p,exact,ok', 2, "not valid CSV"),
]


@pytest.mark.parametrize(
    ("name", "content", "line_number", "cause"), INVALID_FILES, ids=[invalid_file[3] for invalid_file in INVALID_FILES]
)
def test_invalid_case_reports_file_line_and_cause_before_any_call(repo, endpoint, name, content, line_number, cause):
    repo.configure(endpoint.url)
    repo.write(f"evals/{name}", content)
    result = repo.run_cli("run")
    assert result.code == 2
    assert f"evals/{name}:{line_number}: " in result.err and cause in result.err
    assert endpoint.requests == []


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (
            "gate:\n  false_alarm: 0.1",
            "evalharness.yml:2: unknown key `false_alarm` in `gate`; did you mean `false-alarm`",
        ),
        ("cases:\n- evals/\n- more/*.yml", "evalharness.yml:3: `more/*.yml` matches no case file"),
        ("lanes: {smoke: {repeats: 0}}", "evalharness.yml:1: `lanes.smoke.repeats`"),
        ("lanes: {smoke: {tags: [smok]}}", "no case has the tag `smok`"),
        ("redact: ['(']", "not a regular expression"),
        ("target: {base-url: 'localhost:80'}", "must look like https://host/v1"),
        ("target: {api-key: hunter2-secret}", "never read from a file"),
        ("target: {api-key-env: hunter2-secret}", "never read from a file"),
        ("target: {headers: {Authorization: Bearer hunter2-secret}}", "never read from a file"),
        ("target: {api-key-env: GITHUB_TOKEN}", "runner's own variable"),
        ("target: {kind: http}", "needs `url`"),
        ("target: {kind: anthropic}", "needs `max_tokens`"),
    ],
)
def test_invalid_config_is_rejected(repo, config, message):
    repo.write("evalharness.yml", config)
    repo.write("evals/a.jsonl", [VALID_CASE])
    result = repo.run_cli("validate")
    assert result.code == 2 and message in result.err
    assert "hunter2" not in result.err


def test_config_values_keep_their_parsed_types(repo):
    target = {
        "kind": "command",
        "command": ["app", 1],
        "prices": {"input": 1, "output": 2.5},
        "base-side": {"setup": ["a"]},
    }
    repo.write("evalharness.yml", {"target": target, "timeout": 30, "gate": {"budgets": {"tokens": 2}}})
    config = load_config(WorkingTree(repo.path), "evalharness.yml")
    settings = config.lanes["smoke"].target
    values = [settings.command, settings.prices.input, settings.base_side.setup, settings.setup]
    assert repr([*values, config.timeout, config.gate.budgets]) == "[['app', 1], 1, ['a'], (), 30, {'tokens': 2}]"


def test_validate_lists_every_error_at_once(repo):
    repo.write("evals/a.jsonl", "\n".join(["{", format_case_line(promt=1), format_case_line(id="b", grader="x")]))
    repo.write("evals/b.yml", "- id: c")
    assert len(repo.run_cli("validate").err.splitlines()) == 4


@pytest.fixture
def both_trees(repo, tmp_path):
    def load_both():
        with closing(CommitTree(Git(repo.path, tmp_path, MINIMAL_ENV), repo.commit())) as commit:
            return load_default_suite(WorkingTree(repo.path)), load_default_suite(commit)

    return load_both


def test_commit_and_working_tree_load_the_same_cases(repo, both_trees):
    repo.write("evalharness.yml", {"cases": ["evals/**/*.jsonl", "evals/"]})
    repo.write("real/ü prompt.txt", "\ufeffone\r\ntwo")
    (repo.path / "prompts").symlink_to("real")
    repo.write("evals/deep/er/a.jsonl", [VALID_CASE | {"system_file": "prompts/ü prompt.txt"}])
    repo.write("evals/.hidden/b.jsonl", "not read")
    (repo.path / "evals/deep/loop").symlink_to("..")
    working, committed = both_trees()
    assert working.cases == committed.cases and not working.problems
    assert working.cases["a"].messages[0]["content"] == "one\ntwo"


@pytest.mark.parametrize(
    ("target", "cause"), [("/etc/hostname", "outside"), ("..", "outside"), (".git/HEAD", ".git"), ("link", "loop")]
)
def test_symlink_cannot_escape_repository(repo, both_trees, target, cause):
    (repo.path / "link").symlink_to(target)
    repo.write("evals/a.jsonl", [VALID_CASE | {"system_file": "link"}])
    for suite in both_trees():
        assert cause in suite.problems[0].cause and not suite.cases


@given(OBJECTS)
def test_yaml_and_json_round_trip(value):
    assert parse_documents("a.yml", dump_yaml(value))[0] == value
    assert parse_documents("a.json", json.dumps(value, indent=1))[0] == value


@given(
    st.sampled_from(["a.yml", "a.json", "a.jsonl", "a.csv"]),
    st.text('{}[]":,;-&*!|>#\n\t \x00aid1', max_size=30),
)
def test_any_text_parses_or_raises_with_line_number(name, text):
    try:
        assert isinstance(parse_documents(name, text, ["id"]), list)
    except InvalidValueError as error:
        assert 1 <= error.line <= text.count("\n") + 2
