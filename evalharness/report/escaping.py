"""Escaping of untrusted text in Markdown, so that it cannot break a table or add a mention, link or image."""

import html
import re

from evalharness.console import escape_control_characters
from evalharness.model.results import truncate_text

_PUNCTUATION = re.compile(r"[\\`*_\[\]<>|~$&!#]|^[-+=]|(?<=[0-9])[.)](?= )")
# GitHub finds mentions, references and bare links after unescaping, so these are broken up.
_AUTOLINK = re.compile(r"@|#(?=[0-9])|:(?=//)|(?<=www)(?=\.)|(?<=gh)(?=-[0-9])", re.IGNORECASE)
_CODE_SPAN = re.compile(r"(?<!`)`([^`|]+)`(?!`)")
_RIGHT_TO_LEFT_SPAN = re.compile(r'[\u0590-\u08ff](?:[^"\n]*[\u0590-\u08ff])?')
_ZERO_WIDTH_SPACE = "\u200b"


def _collapse_whitespace(text: str) -> str:
    return escape_control_characters(" ".join(text.split()))


def _isolate_right_to_left(text: str) -> str:
    """Mark Arabic or Hebrew that contains a Latin word as right-to-left, or its halves would swap."""

    def isolate_span(span: re.Match[str]) -> str:
        has_latin = re.search("[A-Za-z]", span[0])
        return f"\N{RIGHT-TO-LEFT ISOLATE}{span[0]}\N{POP DIRECTIONAL ISOLATE}" if has_latin else span[0]

    return _RIGHT_TO_LEFT_SPAN.sub(isolate_span, text)


def _build_fence(text: str, min_length: int) -> str:
    """Return at least `min_length` backticks, and more than the longest run of them in `text`."""
    longest_run = max(map(len, re.findall("`+", text)), default=0)
    return "`" * max(min_length, longest_run + 1)


def _escape_markup(text: str, *, may_be_math: bool) -> str:
    unlinked = _AUTOLINK.sub(rf"\g<0>{_ZERO_WIDTH_SPACE}", text)
    escaped = _PUNCTUATION.sub(r"\\\g<0>", unlinked)
    # GitHub renders math between two dollar signs, escaped or not, unless they are in spans.
    return escaped.replace(r"\$", r"<span>\$</span>") if may_be_math else escaped


def escape_text(text: str) -> str:
    return _escape_markup(_collapse_whitespace(text), may_be_math=text.count("$") > 1)


def format_code(text: str, max_length: int = 200) -> str:
    text = _isolate_right_to_left(truncate_text(_collapse_whitespace(text), max_length))
    if not text:
        return ""
    fence = _build_fence(text, 1)
    pad = " " if "`" in text else ""
    return f"{fence}{pad}{text}{pad}{fence}"


def format_code_cell(text: str, max_length: int = 200) -> str:
    return format_code(text, max_length).replace("|", "\\|")


def format_html_code(text: str, max_length: int = 200) -> str:
    """Format `text` as code inside an HTML tag, where Markdown is not parsed."""
    return f"<code>{html.escape(truncate_text(_collapse_whitespace(text), max_length))}</code>"


def format_prose(text: str, max_length: int = 600) -> str:
    """Format `text` as one line, valid in a table cell, in which only code spans keep their meaning."""
    line = truncate_text(_collapse_whitespace(text), max_length)
    may_be_math = line.count("$") > 1
    parts = []
    for index, part in enumerate(_CODE_SPAN.split(line)):
        is_code = index % 2 == 1
        parts.append(format_code(part, max_length) if is_code else _escape_markup(part, may_be_math=may_be_math))
    return "".join(parts)


def format_code_block(text: str, language: str = "text", max_length: int = 1200) -> str:
    if len(text) > max_length:
        prefix = text[:max_length].rpartition("\n")[0] or text[:max_length]
        omitted_count = text.count("\n", len(prefix))
        text = f"{prefix}\n…and {omitted_count:,} more lines, in the HTML report" if omitted_count else f"{prefix}…"
    text = escape_control_characters(text)
    if language != "sh":  # a command must stay copyable
        text = _isolate_right_to_left(text)
    fence = _build_fence(text, 3)
    return f"{fence}{language}\n{text}\n{fence}"
