"""Graders that search for phrases: not_contains, starts_with, and contains when `expect` has strings."""

import re
from functools import lru_cache

from evalharness.errors import InvalidValueError
from evalharness.graders import normalization
from evalharness.graders.grader import Grader, MismatchError, ensure_list, format_field_prefix, is_negated
from evalharness.graders.parsed_output import ParsedOutput
from evalharness.graders.patterns import reject_control_characters
from evalharness.model import Check
from evalharness.strict_json import format_value

_PHRASE_SCHEMA = {"type": ["string", "number"], "pattern": r"\S"}
PHRASES_SCHEMA = {
    "anyOf": [_PHRASE_SCHEMA, {"type": "array", "items": _PHRASE_SCHEMA, "minItems": 1}],
    "description": "a string or a list of strings, and not empty (`field` goes beside `expect`)",
}
_PLACEHOLDER = re.compile(r"\{\{\s*[\w.]+[^{}]*\}\}")
_PATTERN_SYNTAX = re.compile(r"\w\|\w|\w \| \w|\\[bdsw](?![a-z])|\(\?i\)|\.\*|^\^\w|^/.+/i$")
_LIST_SEPARATOR = re.compile(r"[,;\n]")
_MAX_LIST_ITEM_WORDS = 3

_NUMBER = re.compile(r"-?[0-9]+(?:[.,][0-9]+)*")
_THOUSANDS_COMMA = re.compile(r",(?<=[0-9],)(?=[0-9]{3}(?![0-9]))")
_DIGITS = frozenset("0123456789")
_DIGIT_RUN = re.compile(r"[0-9]+")
_LOOKAHEAD_LENGTH = 30  # characters after a match that are searched for more digits

# A hyphen after a word or a number, as in 3-5, is not a minus sign.
_NUMBER_BEFORE = re.compile(r"(?:[0-9]\.?|(?<![\w-])[-\u2212]|(?<![\w.])\.)\Z")
# Trailing decimal zeros do not change a number: 5.00 is 5, and 1.50 is 1.5.
_INTEGER_CONTINUATION = re.compile(r"[0-9]|\.0*[1-9]")
_DECIMAL_CONTINUATION = re.compile(r"0*[1-9]")
_ENDS_IN_DECIMALS = re.compile(r"\.[0-9]+\Z")


def _list_phrases(check: Check) -> list[str]:
    """Return the phrases in `check.expect`, without the trailing newline of a YAML block scalar."""
    return [str(phrase).removesuffix("\n") for phrase in ensure_list(check.expect)]


def _fold_case(text: str, check: Check) -> str:
    return text.casefold() if check.options.get("ignore_case") else text


def grade_contains(parsed: ParsedOutput, check: Check) -> None:
    if is_negated(check):
        _forbid_phrases(parsed, check, at_start=False)
        return
    text = parsed.get_text(check)
    folded_text = _fold_case(text, check)
    phrases = _list_phrases(check)
    missing = [phrase for phrase in phrases if _find_with_number_boundaries(folded_text, _fold_case(phrase, check)) < 0]
    match_any = check.options.get("match") == "any"
    if not missing or (match_any and len(missing) < len(phrases)):
        return
    missing_text = " or ".join(map(format_value, missing))
    hint = _explain_near_match(text, missing[0], check, at_start=False)
    raise MismatchError("missing_text", f"{format_field_prefix(check)}does not contain {missing_text}{hint}")


def _grade_starts_with(parsed: ParsedOutput, check: Check) -> None:
    if is_negated(check):
        _forbid_phrases(parsed, check, at_start=True)
        return
    text = parsed.get_text(check, forbid_reasoning=True)
    folded_text = _fold_case(text, check)
    phrases = _list_phrases(check)
    for phrase in phrases:
        if not folded_text.startswith(_fold_case(phrase, check)):
            continue
        # `5` is not a prefix of the number 52, but `+47` and `ORD-20` are ordinary prefixes.
        if not _NUMBER.fullmatch(phrase) or _find_with_number_boundaries(folded_text, phrase) == 0:
            return
    hint = _explain_near_match(text, phrases[0], check, at_start=True)
    reason = f"does not start with {format_value(check.expect)}{hint}"
    raise MismatchError("missing_text", format_field_prefix(check) + reason)


def _explain_near_match(text: str, phrase: str, check: Check, *, at_start: bool) -> str:
    """Return a reason suffix that explains why `phrase` matches `text` only approximately, or an empty string."""
    if len(text) > normalization.MAX_HINT_INPUT_LENGTH or not _find_first_phrase(
        text, [phrase], check, at_start=at_start
    ):
        return ""
    if _fold_case(phrase, check) in _fold_case(text, check):
        return ", except as part of another number" if re.search(r"\d", phrase) else ""
    return ", except with other spacing, separators, look-alike characters or JSON escapes"


def _forbid_phrases(parsed: ParsedOutput, check: Check, *, at_start: bool) -> None:
    forbidden_phrase = _find_first_phrase(parsed.get_text(check), _list_phrases(check), check, at_start=at_start)
    if forbidden_phrase:
        verb = "starts with" if at_start else "contains"
        raise MismatchError("forbidden_text", f"{format_field_prefix(check)}{verb} {format_value(forbidden_phrase)}")


def _find_first_phrase(text: str, phrases: list[str], check: Check, *, at_start: bool) -> str | None:
    """Return the first of `phrases` that occurs in `text`, literally or after normalization."""
    decoded_text = normalization.decode_json_escapes(text)
    literal_texts = {_fold_case(text, check), _fold_case(decoded_text, check)}
    normalized_text = _fold_case(normalization.normalize_text(decoded_text), check)
    normalized_texts = {normalized_text, _strip_thousands_separators(normalized_text)}
    for phrase in phrases:
        literal = _fold_case(phrase, check)
        for candidate in literal_texts:
            if candidate.startswith(literal.lstrip()) if at_start else literal in candidate:
                return phrase
        if not normalization.has_alphanumeric(phrase):
            continue
        pattern = _compile_phrase_pattern(_fold_case(normalization.normalize_text(phrase), check))
        for candidate in normalized_texts:
            if pattern.match(candidate.lstrip()) if at_start else pattern.search(candidate):
                return phrase
    return None


@lru_cache(maxsize=10_000)
def _compile_phrase_pattern(phrase: str) -> re.Pattern[str]:
    """Compile a pattern that matches `phrase` with any whitespace between its words.

    A leading or trailing space becomes a word boundary.
    """
    start_boundary = r"\b" if re.match(r" +\w", phrase) else ""
    end_boundary = r"\b" if phrase.endswith(" ") and phrase.rstrip(" ")[-1:].isalnum() else ""
    if start_boundary:
        phrase = phrase.lstrip(" ")
    if end_boundary:
        phrase = phrase.rstrip(" ")
    words = re.split(r"(?<=\S) (?=\S)", phrase)
    return re.compile(start_boundary + r"\s+".join(map(re.escape, words)) + end_boundary)


def validate_phrases(check: Check) -> None:
    """Reject a forbidden string that is probably a list, a pattern or a template, and so would never match.

    If `check.expect` is a list, its items are accepted as literals.
    """
    for phrase in _list_phrases(check):
        reject_control_characters(phrase)
    if not is_negated(check) or not isinstance(check.expect, str):
        return
    phrase = check.expect.strip()
    if _PLACEHOLDER.search(phrase):
        problem = "has an unfilled placeholder: set `vars` in the case"
    elif _PATTERN_SYNTAX.search(phrase):
        problem = "looks like a pattern: use `regex` with `match: none`"
    elif _is_probable_list(phrase):
        problem = 'looks like several strings: write them as a list, like ["one", "two"]'
    else:
        return
    raise InvalidValueError(
        f"{format_value(phrase)} {problem}. To forbid this literal string, write [{format_value(phrase)}]"
    )


def _is_probable_list(phrase: str) -> bool:
    """Return True for `refund, voucher` and for short lines, but not for `Sorry, I can't` or `1,000,000`."""
    items = [item.strip() for item in _LIST_SEPARATOR.split(phrase) if item.strip()]
    if len(items) < 2:
        return False
    for item in items:
        if len(item.split()) > _MAX_LIST_ITEM_WORDS or not re.search(r"[^\W\d]", item):
            return False
    if len(items) > 2 or "\n" in phrase or phrase.startswith("["):
        return True
    first, second = items
    single_words = " " not in first and " " not in second
    return phrase.islower() or (single_words and first[0].isupper() == second[0].isupper())


NOT_CONTAINS = Grader(grade_contains, PHRASES_SCHEMA, ("field", "ignore_case"), validate_phrases)
STARTS_WITH = Grader(_grade_starts_with, PHRASES_SCHEMA, ("field", "ignore_case", "match"), validate_phrases)


def _find_with_number_boundaries(text: str, phrase: str) -> int:
    """Return the index of `phrase` in `text`, or -1. Skip matches inside a longer number, such as 5 in 25 or 0.5."""
    start = text.find(phrase)
    while start >= 0 and _is_inside_number(text, phrase, start):
        # No match can start inside the following run of digits.
        digits = _DIGIT_RUN.match(text, start)
        start = text.find(phrase, digits.end() if digits else start + 1)
    return start


def _is_inside_number(text: str, phrase: str, start: int) -> bool:
    end = start + len(phrase)
    if phrase[0] in _DIGITS and start > 0:
        if _NUMBER_BEFORE.search(text, max(0, start - 2), start):
            return True
        if _THOUSANDS_COMMA.match(text, start - 1):
            return True
    if phrase[-1] not in _DIGITS:
        return False
    if _ENDS_IN_DECIMALS.search(phrase):
        return bool(_DECIMAL_CONTINUATION.match(text, end, end + _LOOKAHEAD_LENGTH))
    if _THOUSANDS_COMMA.match(text, end):
        return True
    return bool(_INTEGER_CONTINUATION.match(text, end, end + _LOOKAHEAD_LENGTH))


def _strip_thousands_separators(text: str) -> str:
    return _THOUSANDS_COMMA.sub("", text)
