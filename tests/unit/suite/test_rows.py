"""Datasets in their published formats, and other files in a case directory."""

import csv
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.loading import (
    build_single_case_files,
    get_turns,
    load_cases,
    load_single_problem,
    load_suite_from_files,
)

MESSAGES = [{"role": "system", "content": "S"}, {"role": "user", "content": "Hi {{ x }}"}]
TOOL = {"name": "f", "parameters": {"type": "object"}}
VALID_CASE = {"id": "a", "prompt": "Hi", "grader": "exact", "expect": "ok"}

DATASET_LAYOUTS = {
    "no id": ("d.jsonl", '{"q": "Hi", "a": "ok"}', {}),
    "lines named .json": ("d.json", '{"q": "Hi", "a": "ok"}\n{"q": "Ho", "a": "no"}', {}),
    "an array named .jsonl": ("d.jsonl", '[\n{"q": "Hi", "a": "ok"}\n]', {}),
    "under a key": ("d.json", '{"canary": "x", "examples": [{"q": "Hi", "a": "ok"}]}', {}),
    "under a named key": ("d.json#x.test", '{"x": {"train": [{}], "test": [{"q": "Hi", "a": "ok"}]}}', {}),
    "testData": ("d.yml", "messages: [{role: user}]\ntestData: [{q: Hi, a: ok}]", {}),
    "lists": ("d.json", '[["Hi", "ok"]]', {"columns": ["q", "a"]}),
    "no header": ("d.tsv", "Hi\tok\n", {"columns": ["q", "a"]}),
    "pandas index": ("d.csv", ",q,a\n0,Hi,ok\n", {}),
    "unicode text": ("d.txt", "q\ta\r\nHi\tok\r\n".encode("utf-16"), {}),
    "dotted column": ("d.csv", "input.question,input.x,a\nHi,,ok", {"prompt": "{{ input.question }}"}),
    "dotted key": ("d.jsonl", '{"input.question": "Hi", "a": "ok"}', {"prompt": "{{ input.question }}"}),
    "spaced key": ("d.jsonl", '{"The Question": "Hi", "a": "ok"}', {"prompt": "{{ the_question }}"}),
    "punctuation": ("d.csv", "Question (EN),a\nHi,ok", {"prompt": "{{ question_en }}"}),
    "a name of Jinja's": ("d.csv", "range,a\nHi,ok", {"prompt": "{{ range }}"}),
    "plain beside dotted": ("d.csv", "q,q.lang,a\nHi,en,ok", {}),
}


@pytest.mark.parametrize(("rows", "content", "keys"), DATASET_LAYOUTS.values(), ids=DATASET_LAYOUTS)
def test_dataset_loads_in_every_layout(rows, content, keys):
    keys = {"rows": rows, "prompt": "{{ q }}", "expect": "{{ a }}"} | keys
    case = load_cases(build_single_case_files({rows.partition("#")[0]: content}, **keys))[0]
    assert (get_turns(case), case.contract.checks[0].expect) == ([("user", "Hi")], "ok")
    assert case.id.startswith("d-")


def load_row_ids(rows, prompt="{{ q }}"):
    return [case.id for case in load_cases(build_single_case_files({"d.jsonl": rows}, rows="d.jsonl", prompt=prompt))]


@settings(max_examples=25)
@given(st.lists(st.sampled_from("abcd"), min_size=1, max_size=6), st.sampled_from("abcdz"), st.integers(0, 6))
def test_neither_inserting_a_row_nor_editing_the_prompt_renames_a_row(texts, new_text, index):
    rows = [{"q": text, "context": "c"} for text in texts]
    before = load_row_ids(rows)
    rows.insert(index, {"q": new_text, "context": "c"})
    assert len(before) == len(texts)
    assert set(before) < set(load_row_ids(rows, "{{ context }}: {{ q }}"))


def test_row_ids_stored_in_baselines_are_stable():
    assert load_row_ids([{"q": "Hi"}, {"q": "Hi"}]) == ["d-82b855356b", "d-82b855356b-2"]


@settings(max_examples=25)
@given(st.lists(st.tuples(st.sampled_from(["a", "1", 1, 1.0]), st.sampled_from("xy")), min_size=2, max_size=6))
def test_a_row_has_the_contract_that_it_has_alone(cells):
    graders = [{"grader": "contains", "expect": {"label": "{{ label }}"}}, {"grader": "regex", "expect": "^{{ word }}"}]

    def load_digests(rows):
        entry = {"rows": "d.jsonl", "prompt": "{{ q }}", "graders": graders}
        return [case.contract.digest for case in load_cases({"evals/a.yml": [entry], "d.jsonl": rows})]

    rows = [{"q": f"q{index}", "label": label, "word": word} for index, (label, word) in enumerate(cells)]
    assert load_digests(rows) == [load_digests([row])[0] for row in rows]


def test_two_cases_can_share_rows():
    entry = {"rows": [{"q": "Hi"}], "grader": "exact", "expect": "ok"}
    assert len(load_cases({"evals/a.yml": [entry | {"prompt": "{{ q }}"}, entry | {"prompt": "{{ q }}!"}]})) == 2


@pytest.mark.parametrize("key", ["messages", "prompt"])
def test_a_conversation_tools_params_and_tags_come_from_a_row(key):
    row = {"input": MESSAGES, "tools": [TOOL], "params": {"seed": 1}, "tags": ["x", "y"]}
    keys = {key: "{{ input }}", "tools": "{{ tools }}", "params": "{{ params }}", "tags": "{{ tags }}"}
    full, bare = load_cases(
        build_single_case_files(rows=[row, {"input": MESSAGES, "tools": [], "params": None, "tags": None}], **keys)
    )
    assert (full.messages, full.params, full.tags) == (MESSAGES, {"seed": 1}, ("x", "y"))
    assert full.tools == [{"type": "function", "function": TOOL}]
    assert (bare.tools, bare.params, bare.tags) == (None, {}, ())


def test_cells_fill_params_tags_and_tools():
    keys = {"params": {"temperature": "{{ t }}", "user": "{{ t }}"}, "tags": ["all", "{{ labels }}"]}
    keys["tools"] = [{"name": "f", "description": "For {{ q }}"}]
    table = {"d.csv": 'q,t,labels\nHi,0.5,"x, y"\nHo,,'}
    hi, ho = load_cases(build_single_case_files(table, rows="d.csv", prompt="{{ q }}", why="Of {{ q }}", **keys))
    assert (hi.params, hi.tags, hi.why) == ({"temperature": 0.5, "user": "0.5"}, ("all", "x", "y"), "Of Hi")
    assert (ho.params, ho.tags, ho.tools[0]["description"]) == ({}, ("all",), "For Ho")


CELLS = st.text("{}[]\"',:1.0a \\\n%#é", min_size=1, max_size=12) | st.sampled_from(['{"a":1.50}', "[1,2]", "{{ q }}"])


@settings(max_examples=60)
@given(st.lists(CELLS.map(str.strip).filter(bool), min_size=1, max_size=5))
def test_cell_is_sent_verbatim(cells):
    table = io.StringIO()
    csv.writer(table).writerows([["q", "n"], *([cell, "1"] for cell in cells)])
    cases = load_cases(build_single_case_files({"d.csv": table.getvalue()}, rows="d.csv", prompt="{{ q }}"))
    assert [case.messages[0]["content"] for case in cases] == cells


def test_quote_in_plain_tsv_is_literal():
    (case,) = load_cases(build_single_case_files({"d.tsv": 'q\ta\n"No" he said\tok'}, rows="d.tsv", prompt="{{ q }}"))
    assert get_turns(case) == [("user", '"No" he said')]


def test_dataset_group_and_known_failure():
    entry = {"rows": "d.csv", "group": "{{ team }}", "prompt": "{{ q }}", "grader": "exact", "expect": "ok"}
    files = {"evals/a.yml": {"defaults": {"dataset": "tickets"}, "cases": [entry]}}
    before = load_cases(files | {"d.csv": "q,team\nHi,billing\nHo,"})
    after = load_cases(files | {"d.csv": "q,team,Known failure\nHi,billing,Too short\nHo,,"})
    labels = [(case.dataset, case.group, case.known_failure) for case in after]
    assert labels == [("tickets", "billing", "Too short"), ("tickets", None, None)]
    assert [(case.id, case.variables) for case in before] == [(case.id, case.variables) for case in after]


def test_known_failure_from_a_named_key_or_a_column_of_cases():
    rows = [{"q": "a", "bug": "Sarcasm"}, {"q": "b"}, {"q": "c", "bug": None}]
    table = {"evals/b.csv": "id,prompt,grader,expect,known_failure\nx,p,exact,ok,[old] model\ny,p,exact,ok,"}
    cases = load_cases(build_single_case_files(table, rows=rows, prompt="{{ q }}", known_failure="{{ bug }}"))
    assert [case.known_failure for case in cases] == ["Sarcasm", None, None, "[old] model", None]


INVALID_ROWS = [
    ({"rows": "d.json"}, {"d.json": '{"train": [{}], "test": [{}]}'}, "as in `d.json#train`"),
    ({"rows": "d.json#dev"}, {"d.json": '{"test": [{}]}'}, "has no key `dev`"),
    ({"rows": "d.json"}, {"d.json": "[]"}, "contains no row"),
    ({"rows": "d.json"}, {"d.json": '[["Hi", "ok"]]'}, "columns: [text, label]"),
    ({"rows": "d.tsv"}, {"d.tsv": "Hi\tok"}, "name its `columns`"),
    ({"rows": "d.csv", "columns": ["q", "a"]}, {"d.csv": "q,a\nHi,ok"}, "omit `columns`"),
    ({"rows": "d.xlsx"}, {"d.xlsx": b"PK\x03\x04\xff"}, "as CSV"),
    ({"rows": "d.csv", "expect": "{{ a }}"}, {"d.csv": "q,a\nHi,{'n': true}"}, "looks like JSON"),
    ({"rows": [{"q": [MESSAGES]}]}, {}, "choose one"),
    ({"rows": [{"q": [{"from": "human", "value": "Hi"}]}]}, {}, "`role` is missing"),
    ({"rows": [{"q": "Hi"}], "messages": "{{ q }}"}, {}, "must be a list"),
    ({"rows": [{"q": "Hi", "p": {"model": "x"}}], "params": "{{ p }}"}, {}, "other than `model`"),
    ({"rows": [{"q": "Hi"}], "group": "g"}, {}, "needs `dataset`"),
    ({"rows": [{"q": "Hi", "known_failure": "FALSE"}]}, {}, "needs a reason"),
    ({"rows": [{"q": "Hi", "known_failure": True}]}, {}, "needs a reason"),
    ({"rows": [{"x": 1}, {"x": 2}], "vars": {"q": "Hi"}}, {}, "every row would send the same request"),
    ({"id": "a", "known_failure": True}, {}, "the reason why"),
    ({"id": "a", "known_failure": " "}, {}, "the reason why"),
    ({"id": "a", "tools": "{{ t }}"}, {}, "needs `vars` or `rows`"),
]


@pytest.mark.parametrize(("keys", "files", "cause"), INVALID_ROWS, ids=[item[2] for item in INVALID_ROWS])
def test_invalid_rows_are_rejected(keys, files, cause):
    assert cause in load_single_problem(build_single_case_files(files, prompt="{{ q }}", **keys))


def format_two_rows(row):
    return f"{json.dumps(row)}\n" * 2


USER_TURN = {"role": "user", "content": "Hi"}
# By file name: the content, the columns that the error lists, and the expressions for the input and expected output.
DATASETS = {
    "maths.jsonl": (format_two_rows({"question": "Hi", "answer": "ok"}), "question, answer", "question", "answer"),
    "with ids.jsonl": (
        format_two_rows({"id": 1, "input": "Hi", "expected": "ok"}),
        "id, input, expected",
        "input",
        "expected",
    ),
    "turns.jsonl": (format_two_rows({"input": [USER_TURN], "ideal": "ok"}), "input, ideal", "input", "ideal"),
    "tuning.jsonl": (
        format_two_rows({"messages": [USER_TURN, {"role": "assistant", "content": "ok"}]}),
        "messages",
        "messages[:-1]",
        "messages[-1].content",
    ),
    "intents.csv": ("Text;Best Label\nHi;ok\nHo;no", "text, best_label", "text", "best_label"),
    "goldens.csv": (
        "input,expected_output,name\nHi,ok,a\nHo,no,b",
        "input, expected_output, name",
        "input",
        "expected_output",
    ),
    "splits.json": ('{"train": [["Hi", "ok"]], "test": [["Ho", "no"]]}', "column_1, column_2", "column_1", "column_2"),
    "a.prompt.yml": (
        "name: A\nmessages: [{role: user, content: '{{input}}'}]\ntestData: [{input: Hi, expected: ok}]",
        "input, expected",
        "",
        "expected",
    ),
}


@pytest.mark.parametrize("name", DATASETS)
def test_dataset_in_case_directory_gets_one_error_with_columns_and_working_case(name):
    content, columns, input_expression, expected_expression = DATASETS[name]
    files = {f"evals/{name}": content}
    message, _, template = load_single_problem(files).partition("check its grader: ")
    assert f"its columns are: {columns}. " in message
    pasted = template.replace("INPUT", input_expression).replace("EXPECTED", expected_expression)
    case = load_cases(files | {"evals/pasted.yml": pasted})[0]
    assert (get_turns(case), case.contract.checks[0].expect) == ([("user", "Hi")], "ok")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("more.xlsx", b"PK\x03\x04"),
        ("a.xlsx", b"PK\x03\x04"),
        ("more.jsonl.gz", b"\x1f\x8b"),
        ("more.yml.txt", "- id: b\n  prompt: p\n  grader: exact"),
        ("more.jsonc", json.dumps(VALID_CASE)),
        ("more.toml", '[[cases]]\nprompt = "p"\ngrader = "exact"'),
        ("more", "id,prompt,grader,expect\n"),
    ],
)
def test_cases_in_unsupported_format_are_reported(name, content):
    problem = load_single_problem({"evals/a.yml": [VALID_CASE], f"evals/{name}": content})
    assert problem.startswith(f"evals/{name}:1: ") and "is not read" in problem


def test_unrelated_files_in_case_directory_are_ignored():
    quoted = "prompt: p\ngrader: exact"
    others = {"a.xlsx": b"PK", "a.csv.bak": "id,prompt,grader", "README.md": quoted, "p.txt": quoted, "n.txt": "a\tb"}
    files = {f"evals/{name}": content for name, content in others.items()}
    assert len(load_cases(files | {"evals/a.csv": "id,prompt_file,grader,expect\na,evals/p.txt,exact,ok"})) == 1


@pytest.mark.parametrize("name", ["a.txt", "a.tsv", "a.csv"])
@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_unicode_text_from_excel_loads(name, encoding):
    content = "\ufeffid\tprompt\tgrader\texpect\r\na\tRenée\texact\tok\r\n".encode(encoding)
    assert get_turns(load_cases({f"evals/{name}": content})[0]) == [("user", "Renée")]


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-32", "cp1252"])
def test_prompt_in_unsupported_encoding_is_rejected(encoding):
    text = "Hi" if encoding != "cp1252" else "Renée"
    assert "save it as UTF-8" in load_single_problem(
        build_single_case_files({"p.txt": text.encode(encoding)}, id="a", prompt_file="p.txt")
    )


@pytest.mark.parametrize("rest", ["cases:\n- {<<: *s, id: a}", "<<: *s\nid: a", "---\n- {<<: *s, id: a}"])
def test_extension_keys_can_define_anchors(rest):
    text = "x-shared: &s {prompt: Hi, grader: exact, expect: ok}\n" + rest
    assert get_turns(load_cases({"evals/a.yml": text})[0]) == [("user", "Hi")]


def test_config_accepts_extension_keys():
    assert len(load_cases({"evalharness.yml": "x-where: &w tests/\ncases: *w", "tests/a.jsonl": [VALID_CASE]})) == 1


def test_extension_key_does_not_hide_misspelled_key():
    causes = [
        problem.cause
        for problem in load_suite_from_files({"evals/a.yml": {"x-a": 1, "default": {}, "cases": [VALID_CASE]}}).problems
    ]
    assert causes == ["unknown key `default`; did you mean `defaults`?"]


def test_fine_tuning_rows_can_supply_expected_tool_calls():
    assistant_turn = {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": "{}"}}]}
    files = {
        "d.jsonl": format_two_rows(
            {"messages": [*MESSAGES, assistant_turn], "tools": [{"type": "function", "function": TOOL}]}
        )
    }
    keys = {"messages": "{{ messages[:-1] }}", "tools": "{{ tools }}", "grader": "tool_call"}
    case = load_cases(
        build_single_case_files(files, rows="d.jsonl", expect="{{ messages[-1].tool_calls[0].function.name }}", **keys)
    )[0]
    assert (case.messages, case.contract.checks[0][:2]) == (MESSAGES, ("tool_call", "f"))
    assert case.tools[0]["function"] == TOOL


def test_error_on_every_line_is_reported_once():
    assert load_single_problem({"evals/a.jsonl": "{'a': 1}\n" * 500}).endswith("(and 499 more like this)")
