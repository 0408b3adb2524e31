"""Graders that check constraints on an output's value or structure: numeric, json_fields, length and xml."""

import math
import re
from decimal import Decimal
from xml.parsers import expat

from evalharness.errors import InvalidValueError
from evalharness.graders.grader import Grader, MismatchError, ensure_list, format_field_prefix
from evalharness.graders.parsed_output import ParsedOutput, compile_path
from evalharness.model import Check
from evalharness.strict_json import describe_value, is_number

DEFAULT_TOLERANCE = 0.05
SCORE_DECAY_TOLERANCES = 4  # beyond the tolerance, the score decreases linearly to 0 over this many tolerances
MAX_TRACKED_MAGNITUDE = 1e100  # sums of squares of smaller values do not overflow a float

# Python and JSON type names, mapped to the parsed types that they accept.
_TYPES_BY_NAME: dict[str | None, tuple[type, ...]] = {
    "str": (str,),
    "string": (str,),
    "int": (int,),
    "integer": (int,),
    "float": (int, float),
    "number": (int, float),
    "bool": (bool,),
    "boolean": (bool,),
    "list": (list,),
    "array": (list,),
    "dict": (dict,),
    "object": (dict,),
    "null": (type(None),),
    None: (type(None),),  # YAML reads a bare null as None
}

# Chinese and Japanese have no spaces, so each character counts as a word. Otherwise `max` could not fail.
_CJK_RANGES = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(f"[{_CJK_RANGES}]|[^\\s\u3001\u3002\uff01\uff0c\uff1f{_CJK_RANGES}]+")


def _to_decimal(number: float) -> Decimal:
    """Convert `number` to its shortest decimal form. In binary floating point, 0.93 - 0.9 exceeds 0.03."""
    return Decimal(repr(number))


def _grade_numeric(parsed: ParsedOutput, check: Check) -> None:
    name = check.expect.get("field", "answer")
    value = parsed.get_field(name) if "field" in check.expect else parsed.json
    if not is_number(value):
        raise MismatchError("wrong_type", f"{name}: expected a number, got {describe_value(value)}")
    if abs(value) < MAX_TRACKED_MAGNITUDE:
        parsed.numeric_values[name] = float(value)
    target = _to_decimal(check.expect["target"])
    tolerance = _to_decimal(check.expect.get("tolerance", DEFAULT_TOLERANCE))
    excess = abs(_to_decimal(value) - target) - tolerance
    if excess <= 0:
        return
    score = 0.0
    if excess < SCORE_DECAY_TOLERANCES * tolerance:
        score = float(1 - excess / (SCORE_DECAY_TOLERANCES * tolerance))
    raise MismatchError("out_of_tolerance", f"{name}: expected {target} ± {tolerance}, got {value}", score)


def _validate_numeric(check: Check) -> None:
    compile_path(check.expect.get("field", "answer"))
    target = _to_decimal(check.expect["target"])
    tolerance = _to_decimal(check.expect.get("tolerance", DEFAULT_TOLERANCE))
    if not target.is_finite() or not tolerance.is_finite():
        raise InvalidValueError("`target` and `tolerance` must be finite numbers")
    if "tolerance" not in check.expect and 0 < abs(target) <= tolerance:
        raise InvalidValueError(f"the default tolerance of {tolerance} would pass 0 for {target}; set `tolerance`")
    if 0 < target < 1 and target - tolerance <= 0 and target + tolerance >= 1:
        raise InvalidValueError(
            f"{target} ± {tolerance} passes every number from 0 to 1; `tolerance` is a distance, not a percentage"
        )


_NUMERIC_SCHEMA = {
    "type": "object",
    "required": ["target"],
    "properties": {
        "field": {"type": "string", "minLength": 1},
        "target": {"type": "number"},
        "tolerance": {"type": "number", "minimum": 0},
    },
    "additionalProperties": False,
}
NUMERIC = Grader(_grade_numeric, _NUMERIC_SCHEMA, validate=_validate_numeric)


def _list_field_paths(check: Check) -> list[str]:
    return [*check.expect.get("required", []), *check.expect.get("types", {})]


def _grade_json_fields(parsed: ParsedOutput, check: Check) -> None:
    values = {path: parsed.get_field(path) for path in _list_field_paths(check)}
    for path, allowed in check.expect.get("types", {}).items():
        type_names = ensure_list(allowed)
        value = values[path]
        if not any(type(value) in _TYPES_BY_NAME[name] for name in type_names):
            expected = " or ".join(name or "null" for name in type_names)
            raise MismatchError("wrong_type", f"{path}: expected {expected}, got {describe_value(value)}")


def _validate_json_fields(check: Check) -> None:
    if not _list_field_paths(check):
        raise InvalidValueError("`json_fields` needs `required` or `types`; without them it checks nothing")
    for path in _list_field_paths(check):
        compile_path(path)


_TYPE_SCHEMA = {"enum": list(_TYPES_BY_NAME)}
_TYPE_OR_TYPES_SCHEMA = {"if": {"type": "array"}, "then": {"items": _TYPE_SCHEMA, "minItems": 1}, "else": _TYPE_SCHEMA}
_PATH_SCHEMA = {"type": "string", "minLength": 1}
_JSON_FIELDS_SCHEMA = {
    "type": "object",
    "properties": {
        "required": {"type": "array", "items": _PATH_SCHEMA},
        "types": {"type": "object", "propertyNames": _PATH_SCHEMA, "additionalProperties": _TYPE_OR_TYPES_SCHEMA},
    },
    "additionalProperties": False,
}
JSON_FIELDS = Grader(_grade_json_fields, _JSON_FIELDS_SCHEMA, validate=_validate_json_fields)


def _grade_length(parsed: ParsedOutput, check: Check) -> None:
    unit = check.expect.get("unit", "characters")
    length = _measure_length(parsed, check, unit)
    prefix = f"{format_field_prefix(check)}{length} {unit}"
    if length < check.expect.get("min", 0):
        raise MismatchError("wrong_length", f"{prefix}, under {check.expect['min']}")
    if length > check.expect.get("max", math.inf):
        raise MismatchError("wrong_length", f"{prefix}, over {check.expect['max']}")


def _measure_length(parsed: ParsedOutput, check: Check, unit: str) -> int:
    if unit == "items":
        items = parsed.get_value(check)
        if not isinstance(items, list):
            raise MismatchError("wrong_type", f"{format_field_prefix(check)}expected list, got {describe_value(items)}")
        return len(items)
    text = parsed.get_text(check)
    if unit == "characters":
        return len(text)
    return len(text.split() if text.isascii() else _WORD.findall(text))


def _validate_length(check: Check) -> None:
    if not check.expect.get("min") and "max" not in check.expect:
        raise InvalidValueError("`length` needs a `max`, or a `min` above 0; without one it cannot fail")
    if check.expect.get("min", 0) > check.expect.get("max", math.inf):
        raise InvalidValueError(f"`min: {check.expect['min']}` is greater than `max: {check.expect['max']}`")


def _grade_xml(parsed: ParsedOutput, check: Check) -> None:
    def reject_entity(*_: object) -> None:
        raise MismatchError("not_xml", f"{format_field_prefix(check)}the XML declares an entity")

    parser = expat.ParserCreate()
    parser.EntityDeclHandler = reject_entity
    try:
        parser.Parse(parsed.get_text(check, forbid_reasoning=True), True)
    except (expat.ExpatError, ValueError) as error:
        raise MismatchError("not_xml", f"{format_field_prefix(check)}not well-formed XML: {error}") from None


_COUNT_SCHEMA = {"type": "integer", "minimum": 0}
_LENGTH_SCHEMA = {
    "type": "object",
    "properties": {"min": _COUNT_SCHEMA, "max": _COUNT_SCHEMA, "unit": {"enum": ["characters", "words", "items"]}},
    "additionalProperties": False,
}
LENGTH = Grader(_grade_length, _LENGTH_SCHEMA, ("field",), _validate_length)
XML = Grader(_grade_xml, {"const": True, "description": "true"}, ("field",))
