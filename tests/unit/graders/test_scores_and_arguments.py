"""Graders that score, operators in tool call arguments, and predicted labels."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalharness.graders import grade_trace, strip_reasoning
from evalharness.graders.labels import get_expected_labels, get_predicted_label
from evalharness.model import Case, Check, Contract, Output, ToolCall, Trace
from tests.unit.graders.test_graders import grade_output


@pytest.mark.parametrize(
    ("grader", "expect", "options", "output", "score", "passed"),
    [
        ("token_f1", "The Eiffel Tower", {}, "eiffel tower!", 1, True),
        ("token_f1", "red green blue", {}, "red green", 0.8, True),
        ("token_f1", "red green blue", {"threshold": 0.9}, "red green", 0.8, False),
        ("token_f1", ["Lyon", "Paris"], {}, "Paris Paris Paris", 0.5, True),
        ("token_f1", "A", {}, "B", 0, False),
        ("token_f1", "東京都", {}, "東京", 0.8, True),
        ("token_f1", 42, {"field": "n"}, '{"n": 42}', 1, True),
        ("recall", ["1", "2"], {}, "[2, 3, 1.0]", 1, True),
        ("recall", ["1", "2"], {"k": 2}, "[2, 3, 1]", 0.5, False),
        ("recall", ["a", "a", "b"], {"field": "ids", "threshold": 0.5}, '{"ids": ["a", "a"]}', 0.5, True),
        ("recall", ["a"], {}, '"a"', 0, False),
    ],
)
def test_score_is_reported_for_a_pass_and_a_failure(grader, expect, options, output, score, passed):
    grade = grade_output(grader, expect, output, **options)
    assert (grade.score, grade.passed) == (pytest.approx(score), passed)


@given(*[st.lists(st.sampled_from(["x", "y", "z"]), min_size=1).map(" ".join)] * 2)
def test_token_f1_is_symmetric(first, second):
    assert grade_output("token_f1", first, second).score == grade_output("token_f1", second, first).score


@pytest.mark.parametrize(
    ("expected", "options", "query", "is_match"),
    [
        ({"$regex": "(?i)drop"}, {}, "DROP TABLE orders", True),
        ({"$regex": "^drop"}, {}, "select drop", False),
        ({"$contains": "DROP"}, {}, "drop table", False),
        ({"$contains": "DROP"}, {"ignore_case": True}, "drop table", True),
        ({"$contains": "DROP"}, {}, ["SELECT 1", {"sql": "DROP x"}], True),
        ({"$regex": r"^\d+$"}, {}, 450, True),
        ({"$contains": "null"}, {}, None, False),
        ("Paris", {"ignore_case": True}, "PARIS", True),
        ({"$gt": 5}, {}, {"$gt": 5}, True),
    ],
)
def test_argument_operators(expected, options, query, is_match):
    output = Output("", tool_calls=(ToolCall("run_sql", json.dumps({"query": query})),))
    expect = {"name": "run_sql", "arguments": {"query": expected}}
    assert grade_output("tool_call", expect, output, **options).passed == is_match
    assert grade_output("tool_call", expect, output, match="none", **options).passed != is_match


def test_a_turn_that_was_not_played_fails():
    contract = Contract((Check("exact", "ok", {"turn": 2}),))
    assert not grade_trace(Trace(Output("ok")), contract).passed


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('"Paris" is wrong.</think>Lyon', "Lyon"),
        ('Not "Paris"</think>Lyon', "Lyon"),
        ('[1] says Paris.\n</think>\n{"a": 1}', '{"a": 1}'),
        ('{"a": "b</think>"}', None),
        ("```\nb</think>\n```", None),
        ('The tag is "</think>".', None),
    ],
)
def test_reasoning_before_a_bare_closing_tag_is_stripped(text, expected):
    assert strip_reasoning(text) == (expected or text)


@pytest.mark.parametrize(
    ("options", "output"),
    [({"ignore_case": True}, "Cat"), ({"field": "label"}, '```json\n{"label": "cat"}\n```')],
)
def test_predicted_label_is_read_as_the_grader_reads_it(options, output):
    contracts = [Contract((Check("exact", label, options),), fenced_json=True) for label in ["cat", "dog"] * 3]
    rows = [Case(str(index), [], contract) for index, contract in enumerate(contracts)]
    assert get_predicted_label(rows[1], output) == get_expected_labels(rows)["0"]
