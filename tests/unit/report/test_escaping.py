"""Case text and outputs are never interpreted as markup or runner commands."""

import re
from html.parser import HTMLParser

from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from evalharness.console import sanitize_log_text
from evalharness.github.runner_commands import ActionsRunner
from evalharness.model import Counts, ModelId
from evalharness.model.counts import OutputSample
from evalharness.model.diagnostics import Code
from evalharness.model.edits import Attribution, AttributionKind, DiffSegment, DiffTag, Edit
from evalharness.model.evidence import Command, Row, SuiteChange
from evalharness.model.results import CaseResult, Confusion, DatasetResult, RunResult, Status, Verdict
from evalharness.model.turns import Role, Turn
from evalharness.report import markdown, terminal
from evalharness.report.escaping import format_code, format_code_block, format_prose

FRAGMENTS = [
    "`",
    "```",
    "~~~",
    "|",
    "\\",
    "\n",
    "\r",
    "\u2028",
    " ",
    "a",
    "@dev",
    "#1",
    "<img src=x>",
    "![a](http://x/y)",
    "</details>",
    "<!--",
]
FRAGMENTS += [
    "::error::x",
    "##[group]",
    "\x1b[2J",
    "http://x.org",
    "www.x.org",
    "*",
    "_",
    "# ",
    "- ",
    "1. ",
    "&#64;dev",
    "$$",
    "\ud800",
]
MARKUP_TEXT = st.lists(st.sampled_from(FRAGMENTS), max_size=8).map("".join)


def build_result_with(text):
    head = Counts(0, 3, samples=[OutputSample(f"a{text}", f"a{text}")])
    expected = {"graders": [{"grader": "exact", "expect": text}]}
    edit = Edit(
        f"a{text}", [DiffSegment(DiffTag.REMOVED, f"a{text}"), DiffSegment(DiffTag.ADDED, f"b{text}")], f"a{text}", 1
    )
    case = CaseResult(
        f"{text}a",
        head,
        Counts(3, 3),
        status=Status.REGRESSION,
        file=f"a{text}",
        owner=f"a{text}",
        why=f"{text}a",
        expected=expected,
        edits=[edit, Edit(f"a{text}", note=f"a{text}")],
        attribution=Attribution(AttributionKind.ONE, [edit], [f"{text}a"], note=f"a{text}"),
        shifts=[f"a{text}"],
    )
    dataset = DatasetResult(f"a{text}a", status=Status.REGRESSION, confusions=[Confusion(f"a{text}", f"b{text}", 1)])
    row = CaseResult(
        f"a{text}", head, status=Status.BROKEN, row=Row(dataset.name), request_turns=[Turn(Role.USER, f"a{text}")]
    )
    change = SuiteChange(f"a{text}", "removed", f"a{text}", f"a{text}", f"a{text}", f"a{text}")
    return RunResult(
        Command.CHECK,
        ModelId(f"a{text}", "h"),
        verdict=Verdict.REGRESSION,
        cases=[case, row],
        diagnostics=[Code.STORED_NOTE(text=f"{text}a"), Code.STORED_BLOCKING(text=f"a{text}")],
        changes=[change],
        datasets=[dataset],
        reproduce_command="x",
    )


class MarkdownOutline(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.prose, self._in_code = [], "", False
        self.feed(MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(text))

    def handle_starttag(self, tag, _):
        self._in_code = tag == "code"
        self.tags += [] if tag in ("code", "span") else [tag]

    def handle_endtag(self, tag):
        self._in_code = False

    def handle_data(self, data):
        self.prose += "" if self._in_code else data


@given(MARKUP_TEXT)
def test_no_text_changes_the_shape_of_a_comment_or_mentions_anyone(text):
    outline = MarkdownOutline(markdown.render(build_result_with(text)))
    assert outline.tags == MarkdownOutline(markdown.render(build_result_with(""))).tags
    assert not re.search(r"@\w|#\d|://|www\.", outline.prose)


def test_dollar_signs_do_not_become_math():
    assert format_prose("$5 and `a` and $6") == "<span>\\$</span>5 and `a` and <span>\\$</span>6"
    assert format_prose("only $5") == "only \\$5"


def test_arabic_with_a_latin_word_is_isolated_except_in_a_command():
    mixed = "سعر X1 مئة"
    assert format_code(f'expected "نعم", got "{mixed}"') == f'`expected "نعم", got "\u2067{mixed}\u2069"`'
    assert "\u2067" in format_code_block(mixed, "diff") and "\u2067" not in format_code_block(mixed, "sh")


def is_runner_command(line):
    return line.strip().startswith("::") or "##[" in line


@given(MARKUP_TEXT)
def test_no_text_issues_a_runner_command_or_controls_a_terminal(text):
    for log in (sanitize_log_text(text), sanitize_log_text(terminal.render(build_result_with(text)))):
        assert not any(map(is_runner_command, log.splitlines())) and "\x1b" not in log


def test_an_annotation_stays_one_command(capsys):
    ActionsRunner({}).annotate("error", "100%\n::stop-commands::x ##[a]", file="a,b:c")
    assert capsys.readouterr().out == "::error file=a%2Cb%3Ac::100%25%0A: :stop-commands::x ## [a]\n"
