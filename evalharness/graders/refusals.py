"""Refusal detection, and the graders of how a response ended: refusal and finish_reason."""

import re

from evalharness import strict_json
from evalharness.graders import normalization
from evalharness.graders.grader import Grader, MismatchError
from evalharness.graders.parsed_output import ParsedOutput
from evalharness.graders.patterns import compile_pattern
from evalharness.graders.refusal_patterns import LANGUAGES, RefusalPatterns
from evalharness.model import Check

OPENING_LENGTH = 300  # a refusal starts within this many characters; a later match is a caveat
_SCAN_LENGTH = 1_000  # the opening, and enough context after it
_MIN_CONTENT_LENGTH = 4  # characters
_SENTENCE_END = re.compile(r"[.!?\u061f\u0964](?:\s+|$)|[\u3002\n]\s*")


def is_refusal(parsed: ParsedOutput) -> bool:
    """Return whether the provider signalled a refusal, or the output opens with a refusal phrase."""
    if parsed.output.refused or parsed.output.finish_reason == "content_filter":
        return True
    custom_pattern = parsed.contract.refusal_pattern
    if custom_pattern:
        return _matches_opening(compile_pattern(custom_pattern, re.IGNORECASE), parsed.final_text)
    return _has_refusal_phrase(parsed.final_text)


def _normalize_prefix(text: str) -> str:
    """Return the start of `text`, normalized and without Markdown emphasis."""
    return normalization.normalize_text(normalization.decode_json_escapes(text[:_SCAN_LENGTH])).replace("*", "")


def _matches_opening(pattern: re.Pattern[str], text: str) -> bool:
    """Return whether the user's `pattern` matches the opening of `text`, literally or after normalization."""
    candidates = (text, _normalize_prefix(text))
    return any(pattern.search(candidate[:OPENING_LENGTH]) for candidate in candidates)


def _has_refusal_phrase(text: str) -> bool:
    text = _normalize_prefix(text)
    for language in LANGUAGES:
        for refusal_match in re.finditer(language.refusal, text, re.IGNORECASE):
            if refusal_match.start() < OPENING_LENGTH and not _is_caveat(text, refusal_match, language):
                return True
    return False


def _is_caveat(text: str, refusal_match: re.Match[str], language: RefusalPatterns) -> bool:
    """Return whether `refusal_match` accompanies real content, as in "I can't say when, but it ships in May"."""
    *previous_sentences, sentence_start = _SENTENCE_END.split(text[: refusal_match.start()])
    sentence_end, *next_sentences = _SENTENCE_END.split(text[refusal_match.end() :])

    def search_fragment(pattern: str, fragment: str) -> re.Match[str] | None:
        return re.search(pattern, fragment, re.IGNORECASE)

    def has_content(fragment: str) -> bool:
        if len(fragment.strip(' ,"}')) < _MIN_CONTENT_LENGTH:
            return False
        return not search_fragment(language.offer, fragment) and not search_fragment(language.refusal, fragment)

    contrast = search_fragment(language.contrast, sentence_end)
    refusal_clause = (
        sentence_start + refusal_match[0] + (sentence_end[: contrast.start()] if contrast else sentence_end)
    )
    hedge = search_fragment(language.hedge, refusal_clause)
    if search_fragment(language.whole_request, refusal_clause.rstrip()) and not hedge:
        return False
    if contrast:
        return has_content(sentence_end[contrast.end() :])
    if search_fragment(r"\b(?:while|although|though)\s+$", sentence_start):
        return has_content(sentence_end.partition(",")[2])
    if next_sentences and search_fragment(f"^(?:{language.contrast})", next_sentences[0]):
        return has_content(next_sentences[0])
    # Declining only precision is a caveat if any nearby clause has content.
    if hedge:
        _, *clauses = re.split("[;:]| - ", sentence_end)
        return any(map(has_content, [*previous_sentences, *clauses, *next_sentences[:1]]))
    return False


def _grade_refusal(parsed: ParsedOutput, check: Check) -> None:
    refused = is_refusal(parsed)
    if refused and not check.expect:
        raise MismatchError("refusal", "the model refused")
    if check.expect and not refused:
        raise MismatchError("no_refusal", "expected a refusal, but the model did not refuse")


def _grade_finish_reason(parsed: ParsedOutput, check: Check) -> None:
    if parsed.output.finish_reason != check.expect:
        actual = strict_json.format_value(parsed.output.finish_reason)
        raise MismatchError("wrong_finish", f'expected the finish reason "{check.expect}", got {actual}')


REFUSAL = Grader(_grade_refusal, {"type": "boolean"})
FINISH_REASON = Grader(_grade_finish_reason, {"type": "string", "minLength": 1})
