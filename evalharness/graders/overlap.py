"""Graders that score the overlap with a reference from 0 to 1, and pass at `threshold`: token_f1 and recall."""

import re
import unicodedata
from collections import Counter

from evalharness.errors import InvalidValueError
from evalharness.graders.grader import Grader, MismatchError, ensure_list, format_field_prefix
from evalharness.graders.parsed_output import ParsedOutput
from evalharness.model import Check, Json
from evalharness.strict_json import describe_value, format_value, is_number

DEFAULT_F1_THRESHOLD = 0.5
DEFAULT_RECALL_THRESHOLD = 1.0
_ARTICLES = ("a", "an", "the")
_SYMBOL = re.compile(r"[^\w\s]|_")
_TOKEN = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\s\u3040-\u30ff\u3400-\u9fff]+")


def _record_score(parsed: ParsedOutput, check: Check, score: float, default_threshold: float, detail: str) -> None:
    threshold = check.options.get("threshold", default_threshold)
    if score < threshold:
        reason = f"{format_field_prefix(check)}{check.grader} is {score:.3g}, below {threshold:g}; {detail}"
        raise MismatchError("low_score", reason, score)
    parsed.score = min(parsed.score, score)


def _remove_punctuation(match: re.Match[str]) -> str:
    return "" if match[0].isascii() or unicodedata.category(match[0]).startswith("P") else match[0]


def _count_tokens(text: str) -> Counter[str]:
    """Count the words of `text`, ignoring case, punctuation and English articles, as SQuAD's metric does.

    A Chinese or Japanese character is a word. Articles count if there is no other word, as in the choice "A".
    """
    words = _TOKEN.findall(_SYMBOL.sub(_remove_punctuation, unicodedata.normalize("NFKC", text).casefold()))
    return Counter([word for word in words if word not in _ARTICLES] or words)


def _compute_f1(expected: Counter[str], actual: Counter[str]) -> float:
    shared_count = (expected & actual).total()
    return 2 * shared_count / (expected.total() + actual.total()) if shared_count else 0.0


def _grade_token_f1(parsed: ParsedOutput, check: Check) -> None:
    is_numeric_field = "field" in check.options and is_number(parsed.get_value(check))
    actual = _count_tokens(str(parsed.get_value(check)) if is_numeric_field else parsed.get_text(check))
    score = max(_compute_f1(_count_tokens(str(reference)), actual) for reference in ensure_list(check.expect))
    _record_score(parsed, check, score, DEFAULT_F1_THRESHOLD, f"expected {format_value(check.expect)}")


def _validate_token_f1(check: Check) -> None:
    for reference in ensure_list(check.expect):
        if not _count_tokens(str(reference)):
            raise InvalidValueError(f"the reference {format_value(reference)} has no word, so every score would be 0")


def _format_id(value: Json) -> str:
    """Return the ID `value` as a string, since a table's cell is "7" where an application returns 7."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def _grade_recall(parsed: ParsedOutput, check: Check) -> None:
    retrieved = parsed.get_value(check)
    if not isinstance(retrieved, list) or not all(isinstance(item, str) or is_number(item) for item in retrieved):
        reason = f"expected a list of strings or numbers, got {describe_value(retrieved)}"
        raise MismatchError("wrong_type", format_field_prefix(check) + reason)
    retrieved_ids = set(map(_format_id, retrieved[: check.options.get("k")]))
    relevant_ids = dict.fromkeys(map(_format_id, ensure_list(check.expect)))
    missing_ids = [item for item in relevant_ids if item not in retrieved_ids]
    score = (len(relevant_ids) - len(missing_ids)) / len(relevant_ids)
    _record_score(parsed, check, score, DEFAULT_RECALL_THRESHOLD, f"missing {format_value(missing_ids)}")


def _validate_recall(check: Check) -> None:
    if isinstance(check.expect, str) and re.search(r"[,;|\n]|^\[", check.expect):
        raise InvalidValueError(f'{format_value(check.expect)} may be several IDs; write a list, as in ["a", "b"]')
    relevant_ids = set(map(_format_id, ensure_list(check.expect)))
    if "" in relevant_ids:
        raise InvalidValueError("`expect` has an empty ID")


def _build_values_schema(description: str) -> Json:
    scalar_types = ["string", "number"]
    return {
        "type": [*scalar_types, "array"],
        "minItems": 1,
        "items": {"type": scalar_types},
        "description": description,
    }


TOKEN_F1 = Grader(
    _grade_token_f1,
    _build_values_schema("a reference text, or a list of them"),
    ("field", "threshold"),
    _validate_token_f1,
)
RECALL = Grader(
    _grade_recall, _build_values_schema("a list of one or more IDs"), ("field", "k", "threshold"), _validate_recall
)
