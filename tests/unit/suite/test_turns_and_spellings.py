"""Loading `turns`, and values as other tools write them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalharness.baseline.matching import hash_input
from evalharness.model import TargetSettings
from evalharness.suite.readers.csv_reader import parse_cell
from evalharness.targets import KINDS
from tests.support.loading import build_single_case_files, get_turns, load_cases, load_single_problem


def load_case(**keys):
    (case,) = load_cases(build_single_case_files(id="a", **keys))
    return case


def test_every_turn_counts_in_the_hashes():
    messages = [{"role": "user", "content": text} for text in "ab"]
    cases = [load_case(turns=["a", "b"]), load_case(turns=["c", "b"]), load_case(messages=messages)]
    target = KINDS["openai"](TargetSettings(), "m1")
    assert len({target.prepare(case).request_hash for case in cases}) == len(set(map(hash_input, cases))) == 3
    checked = {"prompt": "a", "grader": "exact", "expect": "x"}
    assert load_case(turns=[checked, "a"]).contract.digest != load_case(turns=["a", checked]).contract.digest


def test_turns_from_a_row_are_not_rendered_again():
    case = load_case(turns="{{ questions }}", vars={"questions": ["a", "{{ b }}"]})
    assert get_turns(case) == [("user", "a"), ("user", "{{ b }}")]


@pytest.mark.parametrize(
    "content",
    [
        "- {id: a, turns: [{prompt: b, grader: exact, expect: c}]}",
        "{id: a, turns: [{prompt: b, grader: exact, expect: c}]}",
        "defaults: {prompt: x, grader: contains}\ncases: [{id: a, turns: [{prompt: b, grader: exact, expect: c}]}]",
        "- {rows: [{q: b}], turns: [{prompt: '{{ q }}', grader: exact, expect: c}]}",
    ],
)
def test_a_grader_on_a_turn_is_enough(content):
    (case,) = load_cases({"evals/a.yml": content})
    assert (get_turns(case), len(case.contract.checks)) == ([("user", "b")], 1)


@pytest.mark.parametrize(
    ("line", "key"),
    [
        ("turns: [a, b]", "grader"),
        ("turns: [{grader: exact, expect: b}]", "prompt"),
        ("turns: [{prompt: a, grader: exact, expcet: b}]", "expcet"),
        ("turns: [{prompt: a, expect: b}, {prompt: a, grader: xml}]", "grader"),
        ('turns: [{prompt: "a\\ngrader: xml"}, {prompt: a, grader: xml}]', "grader"),
        ("prompt: a, turns: [b], grader: xml", "turns"),
        ("prompt: a, grader: judge, expect: b, context: $.contexts", "context_field"),
        ("prompt: a, grader: one_of, expect: [1,000, 2,500]", "1,000"),
        ("prompt: a, grader: one_of, expect: [$2,500]", "$2,500"),
        ("prompt: a, grader: recall, expect: 'a, b'", "a, b"),
        ("prompt: a, grader: token_f1, expect: b, threshold: 50", "threshold"),
        ("prompt: a, grader: token_f1, expect: b, threshold: 0", "threshold"),
        ("prompt: a, grader: tool_call, expect: {name: f, arguments: {q: {$regexp: b}}}", "$regex"),
        ("prompt: a, grader: tool_call, expect: {name: f, arguments: {q: {$regex: b, $options: i}}}", "$options"),
    ],
)
def test_invalid_cases_name_the_cause(line, key):
    assert key in load_single_problem({"evals/a.yml": f"- {{id: a, {line}}}"})


def test_a_file_of_conversations_is_not_taken_for_a_dataset():
    turns = [{"prompt": "a", "grader": "exact", "expect": "b"}]
    assert len(load_cases({"evals/a.jsonl": [{"id": name, "turns": turns} for name in "ab"]})) == 2


@pytest.mark.parametrize("cells", ["0.5,5", "5E-01,5.0", '"0,5",5'])
def test_numeric_options_load_from_a_table(cells):
    (case,) = load_cases({"evals/a.csv": f"id,prompt,grader,expect,threshold,k\na,p,recall,d1,{cells}"})
    assert case.contract.checks[0].options == {"threshold": 0.5, "k": 5}


def test_unambiguous_compact_lists_load():
    (case,) = load_cases({"evals/a.yml": "- {id: a, prompt: a, grader: one_of, expect: [1,2,300, 400]}"})
    assert case.contract.checks[0].expect == [1, 2, 300, 400]


@pytest.mark.parametrize(
    "call",
    [
        {"name": "f", "arguments": '{"a": 1}'},
        {"name": "f", "args": {"a": 1}, "id": "c", "type": "tool_call"},
        {"id": "c", "type": "function", "function": {"name": "f", "arguments": '{"a": 1}'}},
    ],
)
def test_logged_tool_calls_are_usable_as_expectations(call):
    case = load_case(prompt="a", grader="tool_call", expect=[call])
    assert case.contract.checks[0].expect == [{"name": "f", "arguments": {"a": 1}}]


def test_a_constant_id_is_the_prefix_of_row_ids():
    cases = load_cases(build_single_case_files(id="faq", prompt="{{ q }}", rows=[{"q": "a"}, {"q": "b"}]))
    assert [case.id.partition("-")[0] for case in cases] == ["faq", "faq"]


@given(st.lists(st.text(), min_size=1))
def test_list_cells_load_as_pandas_writes_them(items):
    assert parse_cell("ids", repr(items)) == items


@pytest.mark.parametrize("cell", ["['a' 'b']", "['a'\n 'b']", "{'a': 1, 'a': 2}", "['a', {1}]", "['a', f()]"])
def test_other_python_cells_are_not_misread(cell):
    assert parse_cell("ids", cell) == cell
