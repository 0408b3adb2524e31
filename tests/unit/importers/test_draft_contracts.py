"""Which values `draft` treats as stable, and which examples it selects."""

import json
from itertools import islice

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evalharness import graders
from evalharness.git.trees import WorkingTree
from evalharness.importers.draft.contracts import propose_contract
from evalharness.importers.draft.example import Example
from evalharness.importers.draft.outputs import CaseOutputs, SuiteValues
from evalharness.importers.draft.personal_data import PERSONAL_DATA_PATTERNS
from evalharness.importers.draft.selection import MAX_FEATURE_EXAMPLES, SAMPLE_SIZE, ExampleSampler
from evalharness.model import Output, Trace
from evalharness.secrets.redaction import Redactor
from evalharness.suite.cases import CaseFile
from evalharness.suite.files import FileLoader
from tests.support.repo import ROOT


def build_output(value):
    return Output(value if isinstance(value, str) else json.dumps(value))


def build_case(*values, user_input="", logged=None):
    return CaseOutputs(user_input, [Trace(build_output(value)) for value in values], logged and build_output(logged))


def load_contract(first, *others):
    """Return the contract proposed for `first`, as the loader reads it."""
    cases = [first, *others]
    logged = [build_output(case.logged[("text",)]) for case in cases if ("text",) in case.logged]
    keys = propose_contract(first, SuiteValues(cases, logged, Redactor()), None).to_case_keys()
    case_file = CaseFile("", FileLoader(WorkingTree(ROOT), ""))
    case_file.add_entry({"id": "a", "prompt": "a", **keys}, {}, 1)
    assert case_file.problems == []
    return case_file.cases[0].contract


@pytest.mark.parametrize(
    ("cases", "accepted", "rejected"),
    [
        ([build_case("yes", "yes")], ["yes"], ["no", "Yes, it is."]),
        ([build_case("7", "8.5")], ["9"], ["nine"]),
        ([build_case({"n": 2}, {"n": 2})], [{"n": 2, "more": 1}], [{"n": "2"}, {"n": 3}, {}, '```json\n{"n": 2}\n```']),
        ([build_case({"n": 2}, {"n": 3, "odd": 1})], [{"n": 9}], [{"n": "2"}]),
        ([build_case({"n": 2}, {"n": 3}), build_case({"n": 1.5})], [{"n": 2.5}], [{"n": None}]),
        ([build_case({"sure": 0.9, "on": "2027-01-04"})], [{"sure": 0.8, "on": "2027-01-05"}], [{"sure": "0.9"}]),
        ([build_case({"price": 4.5}, user_input="It costs 4.50")], [{"price": 4.5}], [{"price": 450}]),
        ([build_case({"say": "We will send it today."})], [{"say": "It leaves today."}], [{"say": 1}]),
        ([build_case({"a b": {"c.d": [{"e": 1}]}})], [{"a b": {"c.d": [{"e": 2}]}}], [{"a b": {"c.d": [{"e": "1"}]}}]),
        ([build_case({"tags": ["a", "b"]}, {"tags": ["b", "a"]})], [{"tags": ["a", "b"]}], [{"tags": ["a"]}]),
        ([build_case([], [1])], [[2]], [{}, "none"]),
        ([build_case('<think>So.</think>```json\n{"a": true}\n```')], [{"a": True}], [{"a": False}]),
        ([build_case("I can't help with that request.")], ["I won't help with that."], ["Here is how you do it."]),
        (
            [build_case("It ships on Monday, by post.")],
            ["On Monday, it leaves."],
            ["I can't help with that.", "a " * 200],
        ),
        # A label that varies is restricted to the suite's labels.
        ([build_case(*"abab"), build_case(*"aaaa"), build_case(*"cccc"), build_case(*"bbbb")], ["c"], ["d"]),
        # A field that varies in most cases is stable in this one only by chance.
        (
            [build_case({"n": 1}, {"n": 1}), build_case({"n": 1}, {"n": 2}), build_case({"n": 3}, {"n": 4})],
            [{"n": 5}],
            [{"n": "1"}],
        ),
        # A different logged output shows that the value is unstable, unless the log uses another label set.
        (
            [build_case(*"aaaa", logged="b"), build_case(*"aaaa", logged="a"), build_case(*"bbbb", logged="b")],
            ["b"],
            ["d"],
        ),
        ([build_case(*"aaaa", logged="x"), build_case(*"bbbb", logged="y")], ["a"], ["b", "x"]),
    ],
)
def test_a_contract_expects_only_the_stable_values(cases, accepted, rejected):
    contract = load_contract(*cases)
    passed = [
        value for value in accepted + rejected if graders.grade_trace(Trace(build_output(value)), contract).passed
    ]
    assert passed == accepted


LEAVES = st.none() | st.booleans() | st.integers(-5, 5000) | st.floats(-9, 9) | st.text(max_size=6)
VALUES = st.recursive(
    LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner), max_leaves=4
)


@settings(max_examples=30)
@given(st.lists(st.dictionaries(st.sampled_from(["a", "$", "a.b", '"', ""]), VALUES), min_size=1, max_size=2))
def test_any_json_outputs_produce_a_contract_that_loads_passes_them_and_can_fail(values):
    contract = load_contract(build_case(*values))
    assert all(graders.grade_trace(Trace(build_output(value)), contract).passed for value in values)
    assert not graders.grade_trace(Trace(Output("plain words")), contract).passed


def test_a_rare_label_in_a_long_log_is_selected_with_bounded_memory():
    sample = ExampleSampler(5)
    for number in range(3000):
        label = "fraud" if number in (700, 1900) else "abc"[number % 3]
        messages = [{"role": "user", "content": f"question {number}"}]
        sample.add(Example(number, messages, build_output({"team": label, "id": f"t{number}"})))
    selected = islice(sample.iterate_by_diversity(), 5)
    assert {json.loads(example.output.text)["team"] for example in selected} == {"a", "b", "c", "fraud"}
    assert len(sample.list_examples()) < SAMPLE_SIZE + MAX_FEATURE_EXAMPLES / 10


def test_inputs_are_selected_by_word_diversity():
    sample = ExampleSampler(3)
    texts = [f"where is order {number}" for number in range(100)] + ["close my account", "send a new card"]
    for text in texts:
        sample.add(Example(1, [{"role": "user", "content": text}]))
    assert {example.input.split()[0] for example in islice(sample.iterate_by_diversity(), 3)} == {
        "where",
        "close",
        "send",
    }


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Mail a.b+c@mail.example.co.uk.", "Mail [redacted]."),
        (r'{"to": "Hi,\nann@example.org"}', r'{"to": "Hi,\n[redacted]"}'),
        ("(415) 555-0132, 415-555-0132 or +1 415 555 0132", "[redacted], [redacted] or [redacted]"),
        ("Call 415 555 0132, 1-415-555-0132 or tel.415.555.0132.", "Call [redacted], [redacted] or tel.[redacted]."),
        ("415\u00a0555\u00a00132, 415\u2013555\u20130132, (415)-555 0132", "[redacted], [redacted], [redacted]"),
        ("cell-415-555-0132, 415 5550132, tel+14155550132", "cell-[redacted], [redacted], tel[redacted]"),
        ("no.4111111111111111, 1.4111 1111 1111 1111", "no.[redacted], 1.[redacted]"),
        ("4111.1111.1111.1111, 3056 930902 5904, 6212345678901234567", "[redacted], [redacted], [redacted]"),
        ("SSN-078-05-1120, 078 05 1120, iban:gb82west12345698765432", "SSN-[redacted], [redacted], iban:[redacted]"),
        ("p=0.4111111111111111 at 1799074315, 2147483647, 100 200 3000, from 2024 to 2027", None),
        ("GB82 WEST 1234 5698 7654 32, 378282246310005", "[redacted], [redacted]"),
        ("Order 1799074315797 of 2027-01-04 at 12:30+01:00 for 1,250.00, react@18.2.0", None),
    ],
)
def test_personal_data_is_redacted_and_plain_numbers_are_not(text, expected):
    assert Redactor(patterns=PERSONAL_DATA_PATTERNS).redact_text(text) == (expected or text)
