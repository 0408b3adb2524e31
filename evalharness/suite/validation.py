"""JSON Schema validation with actionable error messages."""

import re
from collections.abc import Iterable, Iterator
from difflib import get_close_matches

from jsonschema import Draft202012Validator, ValidationError, validators

from evalharness.model import Json, KeyPath
from evalharness.model.results import truncate_text
from evalharness.strict_json import describe_value, format_value

KeyProblem = tuple[KeyPath, str]  # the location in the value, and the error message

_TYPE_NAMES = {
    "string": "a string",
    "object": "a mapping",
    "array": "a list",
    "integer": "an integer",
    "number": "a number",
    "boolean": "true or false",
}
_Validator = validators.extend(  # type: ignore[no-untyped-call]
    Draft202012Validator,
    type_checker=Draft202012Validator.TYPE_CHECKER.redefine("integer", lambda _, value: type(value) is int),
)


def format_suggestion(word: str, choices: Iterable[str]) -> str:
    """Return a message suffix that suggests the closest of `choices` to `word`, or "" if none is close."""
    close_matches = get_close_matches(word.lower(), list(choices), 1)
    return f"; did you mean `{close_matches[0]}`?" if close_matches else ""


class Schema:
    """A JSON Schema that explains what is wrong with a value.

    jsonschema is slow and cases repeat most of their values, so a valid value is checked only once.
    """

    def __init__(self, schema: Json) -> None:
        self._validator = _Validator(schema)
        self._known_valid: set[str] = set()
        self._accepts_any_value = not schema
        simple_keywords = {"type", "pattern", "description"}
        self._accepts_nonblank_string = schema.get("pattern") == r"\S" and schema.keys() <= simple_keywords
        self._property_schemas: dict[str, Schema] = {}
        self._required_keys = frozenset(schema.get("required", ()))
        if schema.keys() - {"required"} == {"type", "properties", "additionalProperties"}:
            self._property_schemas = {key: Schema(part) for key, part in schema["properties"].items()}

    def find_problems(self, value: Json, name: str = "") -> list[KeyProblem]:
        """Return the problems in `value`. `name` is the root of the key paths in the messages."""
        problems: list[KeyProblem] = []
        if not self._is_valid(value):
            for error in self._validator.iter_errors(value):
                problems += _explain_error(error, name)
        return problems

    def _is_valid(self, value: Json) -> bool:
        if self._accepts_any_value:
            return True
        if self._accepts_nonblank_string and isinstance(value, str):
            return bool(value.strip())
        if self._property_schemas and isinstance(value, dict):
            for key, part in value.items():
                if key not in self._property_schemas or not self._property_schemas[key]._is_valid(part):
                    return False
            return value.keys() >= self._required_keys
        cache_key = repr(value)
        if cache_key not in self._known_valid and self._validator.is_valid(value):
            self._known_valid.add(cache_key)
        return cache_key in self._known_valid


def _explain_error(error: ValidationError, name: str) -> Iterator[KeyProblem]:
    path = tuple(error.absolute_path)
    schema: Json = error.schema
    value: Json = error.instance
    dotted_path = (name + error.json_path[1:]).lstrip(".")
    subject = f"`{dotted_path}`" if dotted_path else "this"
    location = f" in `{dotted_path}`" if dotted_path else ""
    expected = _describe_expected(str(error.validator), schema)
    if error.validator == "additionalProperties":
        for key in _find_unknown_keys(value, schema):
            hint = format_suggestion(key, schema["properties"])
            yield (*path, key), f"unknown key `{key}`{location}{hint}"
    elif error.validator == "required":
        for key in schema["required"]:
            if key not in value:
                yield path, f"`{key}` is missing{location}"
    elif error.validator == "enum":
        choices = [choice for choice in schema["enum"] if choice]
        hint = format_suggestion(str(value), choices) or f"; use one of: {', '.join(choices)}"
        yield path, f"{subject} cannot be {truncate_text(format_value(value), 60)}{hint}"
    elif expected:
        actual = "empty" if value is None else truncate_text(describe_value(value), 80)
        yield path, f"{subject} must be {expected}, but is {actual}"
    else:
        yield path, f"{subject}: {truncate_text(error.message, 200)}"


def _find_unknown_keys(value: Json, schema: Json) -> Iterator[str]:
    patterns = schema.get("patternProperties", {})
    for key in value:
        if key not in schema["properties"] and not any(re.search(pattern, key) for pattern in patterns):
            yield key


def _describe_expected(keyword: str, schema: Json) -> str | None:
    """Return the phrase that completes "must be …" for a violation of `keyword`."""
    if "description" in schema:
        return str(schema["description"])
    if keyword == "type":
        types = schema["type"] if isinstance(schema["type"], list) else [schema["type"]]
        return " or ".join(_TYPE_NAMES[name] for name in types if name != "null")
    return None
