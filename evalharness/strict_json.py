"""Strict JSON parsing. Python's parser also accepts NaN and duplicate keys."""

import json
import math
import re
from collections import Counter

from evalharness.model import Json

MAX_DEPTH = 100
_NUMBER_WITH_COMMAS = re.compile(r"-?[0-9][0-9.]*(,[0-9.]+)+")
_TYPE_NAMES = ((bool, "boolean"), (int, "integer"), (float, "float"), (str, "string"), (list, "list"))


def _build_object(pairs: list[tuple[str, Json]]) -> dict[str, Json]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        duplicate_key, _ = Counter(key for key, _ in pairs).most_common(1)[0]
        raise ValueError(f"the key {format_value(duplicate_key)} is repeated")
    return mapping


def _parse_finite_float(text: str) -> float:
    number = float(text)
    if not math.isfinite(number):
        raise ValueError(f"{text} is not a JSON number")
    return number


_DECODER = json.JSONDecoder(
    object_pairs_hook=_build_object, parse_constant=_parse_finite_float, parse_float=_parse_finite_float
)
_TOO_DEEP_MESSAGE = f"nested more than {MAX_DEPTH} levels deep"


def loads(text: str) -> Json:
    """Parse `text` as JSON. Raise ValueError for invalid JSON, duplicate keys, NaN or nesting beyond MAX_DEPTH."""
    try:
        value = _DECODER.decode(text)
    except RecursionError:
        raise ValueError(_TOO_DEEP_MESSAGE) from None
    could_be_deep = text.count("[") + text.count("{") > MAX_DEPTH
    if could_be_deep and isinstance(value, dict | list) and _is_too_deep(value):
        raise ValueError(_TOO_DEEP_MESSAGE)
    return value


def _is_too_deep(value: Json) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH):
        next_level = []
        for container in level:
            children = container.values() if isinstance(container, dict) else container
            next_level += [child for child in children if isinstance(child, dict | list)]
        level = next_level
    return bool(level)


def explain_error(error: ValueError) -> str:
    """Describe an `error` from `loads` for a user who can see the input."""
    if not isinstance(error, json.JSONDecodeError):
        return str(error)
    text = error.doc
    if _NUMBER_WITH_COMMAS.fullmatch(text.strip()):
        return "a number has a comma in it"
    if not text[error.pos :].strip():
        return "unexpected end of input"
    # The input is not quoted: an excerpt could truncate a secret so that no redaction pattern matches it.
    location = f"line {error.lineno}, column {error.colno}"
    if error.msg == "Extra data":
        return f"more text follows the value, at {location}"
    if not text[: error.pos].strip() and error.msg == "Expecting value":
        return "it starts with plain text"
    return f"{error.msg.removesuffix(' at')} at {location}"


def format_value(value: Json) -> str:
    """Format `value` as JSON for a message."""
    return json.dumps(value, ensure_ascii=False)


def is_number(value: Json) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def describe_value(value: Json) -> str:
    """Format `value` with its type for a message."""
    if value is None:
        return "null"
    for value_type, name in _TYPE_NAMES:
        if isinstance(value, value_type):
            return f"the {name} {format_value(value)}"
    return f"the object {format_value(value)}"
