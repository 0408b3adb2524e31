"""User-written regular expressions, in Python or JavaScript syntax: compilation, validation and the regex grader."""

import re
import string
import sys
import unicodedata
from functools import cache

from evalharness.errors import InvalidValueError
from evalharness.graders import normalization
from evalharness.graders.grader import Grader, MismatchError, format_field_prefix, is_negated
from evalharness.graders.parsed_output import ParsedOutput
from evalharness.model import Check
from evalharness.strict_json import format_value

# Tokenizes a pattern into escapes, character classes, named-group openers and single characters.
_ESCAPE = r"\\[pPu]\{[^{}]*\}|\\k<\w+>|\\."
PATTERN_TOKEN = re.compile(rf"{_ESCAPE}|\[\^\](?![^\[]*\])|\[\^?\]?(?:\\.|[^\]\\])*\]|\(\?<(?=\w)|.", re.DOTALL)
_CLASS_ESCAPE = re.compile(rf"\\[dsw]-|{_ESCAPE}", re.DOTALL)
_POSIX_CLASS = re.compile(r"\[:(alpha|digit|alnum|space|upper|lower|punct|xdigit):\]")
# The characters that `\b`, `\f` and `\a` denote in a double-quoted string.
_CONTROL_CHARACTERS = {"\b": r"\b", "\f": r"\f", "\a": r"\a"}

_ANCHORED_AT_START = re.compile(r"(\(\?[aisx]+\))?(\^|\\A)")
_CURLY_APOSTROPHE = re.compile("(?<=\\w)\u2019(?=\\w)")
# Dissimilar strings. A pattern that matches all of them tests nothing.
_SAMPLE_STRINGS = ("a", "-", "7", "\u4e16\n!", string.printable, "x" * 100_000)

# Errors that stop a forbidden pattern from ever matching: a detector for the source, and its message.
_SOURCE_ERRORS = {
    r"(?s)^/.+/[gimsu]*$": "is between slashes, which are matched too; drop them, or write `\\/`",
    r"\\\\b$|\\\\b\(|\\\\[dsw][+*{]": "has doubled backslashes, which match a backslash; write one",
    r"\{\{\s*[A-Za-z_][\w.]*\s*\}\}": "has an unfilled placeholder; set `vars`, or write `\\{`",
    r"(?s)^(?!\(\?\w*x)[^\n]+\n.+\n\Z": "has several lines, which must all match; join them with `|`",
}
# The same, with detectors for the result of `_simplify_pattern`.
_SIMPLIFIED_SOURCE_ERRORS = {
    r"\$\(*(\?:)?[\w.]|\$ ": "has a `$` before more text, so it cannot match; write `\\$` for a dollar sign",
    r"\w\^": "has a `^` after other text, so it cannot match; write `\\^` for a caret",
    r"\{\d*( ,|, ) *\d*\}": "has a space in a quantifier, which makes it literal; write it like `{1,3}`",
}


@cache  # `re` caches only 512 patterns
def compile_pattern(pattern: str, flags: int = 0) -> re.Pattern[str]:
    """Compile `pattern`. Raise InvalidValueError if it is invalid, or would not match what it appears to."""
    # A YAML block scalar has a trailing newline.
    tokens = PATTERN_TOKEN.findall(pattern.removesuffix("\n") if pattern.strip() else pattern)
    reject_control_characters("".join(token for token in tokens if not token.startswith("[")))
    posix_class = _POSIX_CLASS.search(pattern)
    if posix_class:
        raise InvalidValueError(f"`{posix_class[0]}` is not supported; use a class like `[a-z]` or `\\d`")
    try:
        return re.compile("".join(map(_translate_token, tokens)), flags)
    except (re.error, OverflowError, RecursionError, ValueError) as error:
        cause = getattr(error, "msg", error)
        raise InvalidValueError(f"`{pattern}` is not a regular expression: {cause}") from None


@cache
def compile_schema_pattern(pattern: str) -> re.Pattern[str]:
    """Compile a schema's `pattern`, in which `$` must not match before a trailing newline as it does in Python."""
    compiled = compile_pattern(pattern)
    if compiled.flags & re.MULTILINE:
        return compiled
    tokens = [r"\Z" if token == "$" else token for token in PATTERN_TOKEN.findall(compiled.pattern)]
    return re.compile("".join(tokens))


def reject_control_characters(text: str) -> None:
    for character, escape in _CONTROL_CHARACTERS.items():
        if character in text:
            raise InvalidValueError(
                f"{format_value(text)} contains a control character, which is what `{escape}` means between "
                "double quotes; use single quotes in YAML, or double the backslash"
            )


def _translate_token(token: str) -> str:
    """Translate a `token` that is specific to JavaScript or Rust into Python syntax."""
    if token == "[^]":
        return r"[\s\S]"
    if token == "(?<":
        return "(?P<"
    if token.startswith("["):
        return _CLASS_ESCAPE.sub(lambda match: _translate_class_escape(match[0]), token)
    if token.startswith(r"\k<"):
        return f"(?P={token[3:-1]})"
    if token.startswith((r"\p{", r"\P{", r"\u{")):
        return f"[{_translate_class_escape(token)}]"
    return r"\Z" if token == r"\z" else token


def _translate_class_escape(escape: str) -> str:
    if escape.startswith((r"\p{", r"\P{")):
        return _expand_unicode_property(escape)
    if escape.startswith(r"\u{"):
        return re.escape(chr(int(escape[3:-1], 16)))
    if escape in (r"\d-", r"\s-", r"\w-"):  # a literal hyphen, not a range
        return escape[:2] + r"\-"
    return escape


@cache
def _expand_unicode_property(unicode_property: str) -> str:
    r"""Return the character ranges of `unicode_property`, such as `\p{L}`, for use in a character class.

    Only the tables of `regex` are used, because jsonschema matches property names with `re`.
    """
    import regex

    all_characters = "".join(map(chr, range(sys.maxunicode + 1)))
    try:
        runs = list(regex.finditer(unicode_property + "+", all_characters))
    except regex.error:
        raise ValueError(f"`{unicode_property}` is not a Unicode property") from None
    return "".join(f"\\U{run.start():08x}-\\U{run.end() - 1:08x}" for run in runs)


def _get_flags(check: Check) -> int:
    return re.IGNORECASE if check.options.get("ignore_case") else 0


def _grade_regex(parsed: ParsedOutput, check: Check) -> None:
    prefix = format_field_prefix(check)
    display_pattern = f"/{check.expect}/"
    if is_negated(check):
        match = _search_normalized(check, parsed.get_text(check))
        if match:
            raise MismatchError("forbidden_text", f"{prefix}{format_value(match[0])} matches {display_pattern}")
        return
    text = parsed.get_text(check, forbid_reasoning=bool(_ANCHORED_AT_START.match(check.expect)))
    if not compile_pattern(check.expect, _get_flags(check)).search(text):
        raise MismatchError("no_match", f"{prefix}does not match {display_pattern}")


def _search_normalized(check: Check, text: str) -> re.Match[str] | None:
    pattern = compile_pattern(check.expect, _get_flags(check))
    decoded_text = normalization.decode_json_escapes(text)
    for candidate in dict.fromkeys([text, decoded_text]):
        match = pattern.search(candidate)
        if match:
            return match
    normalized_text = normalization.normalize_text(decoded_text)
    normalized_source = _CURLY_APOSTROPHE.sub("'", unicodedata.normalize("NFC", check.expect))
    if normalized_text == decoded_text and normalized_source == check.expect:
        return None
    for match in compile_pattern(normalized_source, _get_flags(check)).finditer(normalized_text):
        if normalization.has_alphanumeric(match[0]):
            return match
    return None


def _validate_regex(check: Check) -> None:
    _validate_pattern(check.expect, _get_flags(check), is_negated(check), "field" in check.options)


@cache
def _validate_pattern(source: str, flags: int, negated: bool, has_field: bool) -> None:
    pattern = compile_pattern(source, flags)
    if _matches_anything(pattern, has_field):
        raise InvalidValueError(f"`{source}` matches any output, so it tests nothing")
    problem = _find_overmatch_error(source, negated)
    if negated and not problem:
        problem = _find_unmatchable_error(source, verbose=bool(pattern.flags & re.VERBOSE))
    if problem:
        raise InvalidValueError(f"`{source.strip()}` {problem}")


def _matches_anything(pattern: re.Pattern[str], has_field: bool) -> bool:
    source = pattern.pattern
    samples = [*_SAMPLE_STRINGS, source]
    if has_field:  # an empty output fails before any check, but a field can be empty
        samples.append("")
    # The samples cannot exercise a negative lookaround. But nothing follows the end of a string
    # or precedes its start, so a pattern that matches at that position matches every string.
    has_lookahead = "(?!" in source
    has_lookbehind = "(?<!" in source
    if has_lookahead and has_lookbehind:
        return False
    if has_lookahead:
        return all(pattern.match(text, len(text)) for text in samples)
    if has_lookbehind:
        return "$" not in source and r"\Z" not in source and all(map(pattern.match, samples))
    return all(map(pattern.search, samples))


def _find_overmatch_error(source: str, negated: bool) -> str | None:
    for token in PATTERN_TOKEN.findall(source):
        if re.fullmatch(r"\[[^\W\d][\w ]*(\|[^\W\d][\w ]+)+\]", token):
            return f"matches any one letter of `{token}`; for alternative words, write `({token[1:-1]})`"
    alternatives = _split_alternatives(_simplify_pattern(source.strip()))
    first = alternatives[0]
    last = alternatives[-1]
    only_start_anchored = first.startswith("^") and not first.endswith("$")
    only_end_anchored = last.endswith("$") and not last.startswith("^")
    if only_start_anchored and only_end_anchored and not negated:
        return "applies `^` only to its first alternative, and `$` to its last; write it like `^(yes|no)$`"
    return None


def _find_unmatchable_error(source: str, *, verbose: bool) -> str | None:
    for detector, problem in _SOURCE_ERRORS.items():
        if re.search(detector, source):
            return problem
    if verbose:  # whitespace and comments are ignored
        return None
    for detector, problem in _SIMPLIFIED_SOURCE_ERRORS.items():
        if re.search(detector, _simplify_pattern(source)):
            return problem
    return None


def _simplify_pattern(source: str) -> str:
    """Replace each class or escape in `source` with `x` if it needs a visible character, and otherwise with `~`."""
    simplified = []
    for token in PATTERN_TOKEN.findall(source):
        if len(token) == 1 or token == "(?<":
            simplified.append(token)
        elif token in (r"\d", r"\w") or re.fullmatch(r"\[[\w.,-]+\]|\[\\d[.,]*\]", token):
            simplified.append("x")
        else:
            simplified.append("~")
    return "".join(simplified)


def _split_alternatives(simplified: str) -> list[str]:
    """Split `simplified` at each `|` outside a group."""
    alternatives = [""]
    depth = 0
    for character in simplified:
        depth += {"(": 1, ")": -1}.get(character, 0)
        if character == "|" and depth == 0:
            alternatives.append("")
        else:
            alternatives[-1] += character
    return alternatives


REGEX = Grader(
    _grade_regex,
    {"type": "string", "description": "a regular expression (`field` goes beside `expect`)"},
    ("field", "ignore_case", "match"),
    _validate_regex,
)
