"""A check loaded from a case file has its intended meaning, or is rejected at load time."""

import json
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalharness.git.trees import WorkingTree
from evalharness.graders import grade_trace
from evalharness.model import Check, Contract, Output, Trace
from evalharness.suite.cases import CaseFile
from evalharness.suite.files import FileLoader
from tests.unit.graders.test_graders import EXPECT_BY_GRADER, grade_output


def load_case_file(directory, contract_yaml):
    """Write and load a file with one case, whose contract is `contract_yaml`."""
    (directory / "a.yml").write_text(
        f"id: a\nprompt: Hi {{{{ word }}}}\n{contract_yaml}"
        if "vars" in contract_yaml
        else f"id: a\nprompt: Hi\n{contract_yaml}"
    )
    tree = WorkingTree(directory)
    return CaseFile("a.yml", FileLoader(tree, "")).read(tree)


def grade_with_contract(directory, contract_yaml, output):
    case_file = load_case_file(directory, contract_yaml)
    assert case_file.problems == []
    return grade_trace(Trace(Output(output, "stop")), case_file.cases[0].contract)


NOT_CONTAINS = "grader: not_contains\nexpect: "
CONTAINS = "grader: contains\nexpect: "
REGEX = "grader: regex\nexpect: "
NOT_REGEX = "grader: regex\nmatch: none\nexpect: "
NONE_OF = "grader: one_of\nmatch: none\nexpect: "
NOT_STARTS_WITH = "grader: starts_with\nmatch: none\nexpect: "


@pytest.mark.parametrize(
    ("contract_yaml", "failing_output", "passing_output"),
    [
        (NOT_CONTAINS + "|\n  refund\n", "Have a refund now.", "Have a voucher."),
        (NOT_CONTAINS + ">\n  a full\n  refund\n", "Have a full refund.", "Have a refund."),
        (NOT_CONTAINS + "I can't", "I can\u2019t say.", "I can say."),
        (NOT_CONTAINS + "I can\u2019t", "I can't say.", "I can say."),
        (NOT_CONTAINS + "30 days", "In 30\u00a0days.", "In 31 days."),
        (NOT_CONTAINS + "30 days", "In 30\n days.", "In 30 weekdays."),
        (NOT_CONTAINS + "Renée", "Rene\u0301e", "Renee"),
        (NOT_CONTAINS + "Renée", '{"name": "Ren\\u00e9e"}', '{"name": "Rene"}'),
        (NOT_CONTAINS + "a.com/x", '```json\n{"url": "a.com\\/x"}\n```', "a.com"),
        (NOT_CONTAINS + "refund", "re\u200bfund", "re fund"),
        (NOT_CONTAINS + "refund", "r\u0435fund", "\u0440\u0435"),
        (NOT_CONTAINS + "cop", "\uff43\uff4f\uff50", "\u0441\u043e\u0440"),
        (NOT_CONTAINS + "e-mail", "e\u2011mail", "email"),
        (NOT_CONTAINS + "1000", "It is 1,000.", "It is 1,00."),
        (NOT_CONTAINS + "'4111'", "4111111111111111", "4112"),
        (NOT_CONTAINS + "'refund '", "A refund.", "Refunds and refunds."),
        (NOT_CONTAINS + "' cat '", "cat!", "concatenate"),
        (NOT_CONTAINS + "\u2014", "a\u2014b", "a-b"),
        (NOT_CONTAINS + "'-'", "a-b", "a\u2014b"),
        (NOT_CONTAINS + "\u2019", '["it\\u2019s"]', "it's"),
        (NOT_CONTAINS + '"\\n- "', "List:\n- a", "a - b"),
        (NOT_CONTAINS + "['refund, voucher']", "A refund, voucher or gift.", "A refund."),
        (NOT_CONTAINS + "Sorry, I can't", "Sorry, I can't.", "Sorry."),
        (NOT_CONTAINS + "Paris\nfield: a", '{"a": "Pa\\u00adris"}', '{"a": "x", "b": "Paris"}'),
        (NOT_CONTAINS + "secret", "<think>No.</think>The secret.", "<think>The secret?</think>No."),
        (NOT_CONTAINS + "<think>", "<think>Hm.</think>Yes", "Yes"),
        (NOT_STARTS_WITH + "|\n  Sure\n", "Sure, here.", "Here, sure."),
        (NOT_STARTS_WITH + "' Sure'", "Sure, here.", "Here. Sure."),
        (NOT_STARTS_WITH + "I'm sorry", "\ufeffI\u2019m sorry.", "Yes. I'm sorry."),
        (NOT_STARTS_WITH + "Sure", "<think>Hm.</think>Sure.", "<think>Sure.</think>No."),
        (NOT_REGEX + "|\n  \\brefund\\b\n", "A refund now.", "Refunds."),
        (NOT_REGEX + "'\\d{3}-\\d{4}'", "555\u20111234", "555 1234"),
        (NOT_REGEX + "can't|won't", "I won\u2019t.", "I will."),
        (NOT_REGEX + "can\u2019t", "I can't.", "I can."),
        (NOT_REGEX + "Renée", '"Ren\\u00e9e"', "Rene"),
        (NOT_REGEX + "'--'", "a--b", "a\u2014\u2014b"),
        (NOT_REGEX + "'^\\s*-|:$'", "Here:", "Here."),
        (NOT_REGEX + "'\\$\\d'", "$5", "5"),
        (NOT_REGEX + '"[\\0-\\b]"', "a\x08b", "ab"),
        (NOT_REGEX + "'\\p{Script=Han}'", "a\u4e16", "a"),
        (NONE_OF + "[I don't know]", "I don\u2019t  know", "I know"),
        (NONE_OF + "['0']\nfield: n", '{"n": 0}', '{"n": 10}'),
        (NONE_OF + "[0]\nfield: n", '{"n": "0"}', '{"n": 10}'),
        (NONE_OF + '["other\\n"]\nfield: n', '{"n": "other"}', '{"n": "billing"}'),
        (CONTAINS + "Paris", "<think>Paris? No.</think>Lyon", "<think>Lyon? No.</think>Paris"),
        (CONTAINS + "Paris", "Paris? No.\n</think>\n\nLyon", "Paris ends with `</think>`."),
        (CONTAINS + "Paris", "<think>a</think> <THINKING>Paris</THINKING>Lyon", "Paris <think>a</think>"),
        (CONTAINS + "Paris", "<think>It is Paris", '{"Paris": "a</think>"}'),
        (CONTAINS + "|\n  Paris\n", "Lyon", "It is Paris."),
        (CONTAINS + "5", "25", "25, or 5."),
        (CONTAINS + "'5'", "52, 0.5, .5, 5.5, -5 or 5,000", "$5.00"),
        (CONTAINS + "5", "5.01", "[3,5,7]"),
        (CONTAINS + "5", "15-50", "3-5"),
        (CONTAINS + "500", "1,500", "1, 500"),
        (CONTAINS + "1.5", "1.55 or 11.5", "1.50"),
        (CONTAINS + "30 days", "130 days", "30 days"),
        (CONTAINS + "ORD-12", "ORD-123", "ORD-12."),
        (CONTAINS + "{errors: {}}", '{"errors": {"a": 1}}', '{"errors": {}, "b": 1}'),
        ("grader: starts_with\nexpect: 5", "52 apples", "5 apples"),
        ("grader: starts_with\nexpect: '+47'", "+4612", "+4712"),
        (REGEX + "'^(?!.*refund)'", "A refund.", "A voucher."),
        (REGEX + "'(?<!\\.)$'", "Done.", "Done"),
        (REGEX + "'^<think>.+</think>'", "Yes", "<think>Hm.</think>Yes"),
        (REGEX + "'^yes$|^no$'", "yes, no", "no"),
        (REGEX + "'^\\d+$'", "<think>Hm.</think>42", "42"),
        ("grader: length\nexpect: {min: 3, unit: words}", "<think>a b c</think>d", "a b c"),
        ("grader: length\nexpect: {max: 3, unit: words}", "\u4e16\u754c\u4f60\u597d", "\u4f60\u597d\u3002 é"),
        ("grader: xml", "<think>Hm.</think>", "<a/>"),
        ("grader: xml\nformat: think_block", "<think><a/></think>no", "<think>Hm.</think><a/>"),
        ("grader: exact\nexpect: Lyon", "<think>Hm.</think>Lyon", "Lyon"),
        ("grader: exact\nexpect: Lyon\nformat: think_block", "<think>Lyon</think>", "<think>Hm.</think>\nLyon"),
        ("grader: exact\nexpect: [1]\nformat: think_block", "<think></think>```\n[1]\n```", "<think>[2]</think>[1]"),
        ("grader: exact\nexpect: [1]\nformat: fenced_json", "<think></think>```\n[1]\n```", "```\n[1]\n```"),
        ("grader: exact\nexpect: [1]\nformat: [fenced_json, think_block]", "So [1]", "<think></think>```\n[1]\n```"),
        (
            "grader: refusal\nexpect: true",
            "<think>I can't help.</think>Here.",
            f"<think>{'a' * 400}</think>I can't help.",
        ),
    ],
    ids=lambda value: ascii(value)[-30:],
)
def test_check_distinguishes_similar_outputs(tmp_path, contract_yaml, failing_output, passing_output):
    assert not grade_with_contract(tmp_path, contract_yaml, failing_output).passed
    assert grade_with_contract(tmp_path, contract_yaml, passing_output).reason == ""


@pytest.mark.parametrize(
    ("contract_yaml", "expected_message"),
    [
        (NOT_REGEX + '"\\brefund\\b"', "use single quotes"),
        (NOT_REGEX + "'\\\\brefund\\\\b'", "doubled backslashes"),
        (NOT_REGEX + "/refund/i", "between slashes"),
        (NOT_REGEX + "'costs $\\d+'", "for a dollar"),
        (NOT_REGEX + "'$[0-9]+'", "for a dollar"),
        (NOT_REGEX + "x^2", "for a caret"),
        (NOT_REGEX + "'\\d{3, 4}'", "space in a quantifier"),
        (NOT_REGEX + "'[[:digit:]]'", "not supported"),
        (NOT_REGEX + "|\n  refund\n  voucher\n", "several lines"),
        (NOT_REGEX + "'{{ word }}'", "unfilled placeholder"),
        (NOT_REGEX + "'\\p{Letterz}'", "not a Unicode property"),
        (REGEX + "'[yes|no]'", "write `(yes|no)`"),
        (REGEX + "'^yes|no$'", "only to its first alternative"),
        (REGEX + "'(?!.*refund)'", "matches any output"),
        (REGEX + "'(?<!refund)'", "matches any output"),
        (REGEX + "|\n  \\d*\n", "matches any output"),
        (NOT_CONTAINS + '"\\brefund\\b"', "use single quotes"),
        (NOT_CONTAINS + "'\\brefund\\b'", "looks like a pattern"),
        (NOT_CONTAINS + "refund|voucher", "looks like a pattern"),
        (NOT_CONTAINS + "refund, voucher", "several strings"),
        (NOT_CONTAINS + "Refund; Voucher", "several strings"),
        (NOT_CONTAINS + "|\n  a refund\n  Store credit\n", "several strings"),
        (NOT_CONTAINS + "'{{ word }}'\nvars: {word: 'refund, voucher'}", "several strings"),
        (NOT_CONTAINS + "'{{ word }}'", "unfilled placeholder"),
        (NOT_CONTAINS + "'{word}'\nvars: {word: refund}", "write `{{ word }}`"),
        (CONTAINS + "refund, voucher\nmatch: none", "several strings"),
        (NOT_STARTS_WITH + "Sure, Certainly, Of course", "several strings"),
        (NONE_OF + "['']", "is empty"),
        ("grader: exact\nexpect: 'no'\nmax_edits: 2", "any short output"),
        ("grader: one_of\nexpect: [billing, tax]\nmax_edits: 3", "any short output"),
        ("grader: numeric\nexpect: {target: 0.01}", "set `tolerance`"),
        ("grader: numeric\nexpect: {target: 0.9, tolerance: 5}", "not a percentage"),
        ("grader: xml\nformat: think", "did you mean `think_block`"),
    ],
    ids=lambda value: ascii(value)[-30:],
)
def test_check_that_cannot_fail_is_rejected(tmp_path, contract_yaml, expected_message):
    (problem,) = load_case_file(tmp_path, contract_yaml).problems
    assert expected_message in problem.cause


@pytest.mark.parametrize(
    ("grader", "expect", "output", "expected_message"),
    [
        ("exact", "Renée", "Rene\u0301e", "E WITH ACUTE, got U+0065 LATIN SMALL LETTER E and U+0301 COMBINING"),
        ("exact", {"a": "1 m"}, '{"a": "1\\u00a0m"}', "U+00A0 NO-BREAK SPACE"),
        ("exact", "a", "a\u200b", "expected the end of the text, got U+200B"),
        ("one_of", ["it's", "b"], "it\u2019s", "U+2019"),
        ("contains", "Renée", '"Ren\\u00e9e"', "look-alike characters or JSON escapes"),
        ("contains", 5, "25", "except as part of another number"),
        ("numeric", {"target": 1000}, "1,000", "not JSON: a number has a comma in it"),
        ("exact", [1], "[1] is it", "more text follows the value, at line 1, column 5"),
        ("exact", [1], "It is [1]", "it starts with plain text"),
        ("exact", [1], "[1,", "unexpected end of input"),
        ("exact", [1], "<think>Hm.</think>[1]", "a <think> block comes before the output; `format: think_block`"),
        ("exact", [1], "<think>[1]", "a <think> block, and no output after it"),
    ],
)
def test_reason_explains_non_obvious_mismatch(grader, expect, output, expected_message):
    assert expected_message in grade_output(grader, expect, output).reason


def test_formats_serialize_distinctly():
    checks = (Check("exact", 1),)
    contracts = [Contract(checks, fenced, None, think) for fenced in (False, True) for think in (False, True)]
    formats = [contract.to_json().get("format") for contract in contracts]
    assert formats == [None, "think_block", "fenced_json", ["fenced_json", "think_block"]]


PHRASES = st.lists(st.text("abcéñüÅ'-", min_size=1, max_size=6).map("x{}y".format), min_size=1, max_size=3).map(
    " ".join
)
UNICODE_TRANSFORMS = [
    lambda text: unicodedata.normalize("NFD", text),
    lambda text: text.replace("'", "\u2019").replace("-", "\u2011"),
    lambda text: text.replace(" ", "\u202f"),
    lambda text: text.replace("x", "x\u200b"),
    lambda text: text.replace("y", "\uff59"),
]


@given(PHRASES, st.lists(st.sampled_from(UNICODE_TRANSFORMS), max_size=3), st.booleans())
def test_forbidden_phrase_matches_after_normalization(phrase, transforms, as_json):
    output = f"So {phrase}."
    for transform in transforms:
        output = transform(output)
    output = json.dumps({"reply": output}) if as_json else output
    assert grade_output("not_contains", phrase, output).failure_type == "forbidden_text"
    assert grade_output("regex", phrase, output, match="none").failure_type == "forbidden_text"


@given(
    st.integers(-2000, 2000), st.integers(-20_000, 20_000), st.sampled_from(["{}", "It is {}.", "({:,})", "{}.0 kg"])
)
def test_number_does_not_match_inside_another_number(expected, other, sentence):
    assert grade_output("contains", other, sentence.format(other).replace(",", "")).passed
    assert expected == other or not grade_output("contains", expected, sentence.format(other)).passed


@given(
    st.sampled_from(sorted(EXPECT_BY_GRADER)), st.text(), st.sampled_from(["a", "b", "[1]", "<a/>", '{"p": 0.9}', ""])
)
def test_reasoning_does_not_affect_grade_with_think_block_format(grader, reasoning, text):
    contract = Contract((Check(grader, EXPECT_BY_GRADER[grader]),), think_block=True)
    after_reasoning = f"<think>{reasoning.replace('</', '')}</think>\n{text}"
    assert (
        grade_trace(Trace(Output(after_reasoning)), contract).failure_type
        == grade_trace(Trace(Output(text)), contract).failure_type
    )
