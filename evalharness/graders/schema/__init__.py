"""The json_schema grader."""

import json
from functools import cache

from jsonschema.exceptions import best_match
from jsonschema.protocols import Validator
from referencing import Registry

from evalharness.graders.grader import Grader, MismatchError
from evalharness.graders.parsed_output import ParsedOutput
from evalharness.graders.patterns import compile_pattern
from evalharness.graders.schema.formats import FORMATS, PYDANTIC_FORMATS
from evalharness.graders.schema.keywords import validator_class
from evalharness.graders.schema.parts import IN_PLACE, Part, draft_of, parts_of
from evalharness.graders.schema.slips import KEYWORDS, KEYWORDS_OF_TYPE, refuse_slips
from evalharness.model import Check, Json
from evalharness.strict_json import describe_value, is_number

_KINDS = {"required": "missing_field", "additionalProperties": "extra_field"}
# pydantic leaves its own names for these in a field that also has a validator.
_PYDANTIC_BOUNDS = {"ge": "minimum", "le": "maximum", "gt": "exclusiveMinimum", "lt": "exclusiveMaximum"}


@cache
def _validator(schema_text: str) -> Validator:
    """A validator for the schema as its author meant it. Raises BadValue for a slip in it."""
    schema = json.loads(schema_text)  # a copy, which is ours to change
    draft = draft_of(schema)
    parts = parts_of(schema, draft)
    refuse_slips(parts)
    formats = PYDANTIC_FORMATS if _is_from_pydantic(schema, parts) else FORMATS
    for part in parts:
        _translate(part.schema)
    if schema.keys() & {"required", "properties"}:
        schema.setdefault("type", "object")
    _add_implied_types(schema)
    # With `$schema` left in, a `$ref` to the root would bring the standard validator back.
    schema.pop("$schema", None)
    # An empty registry has no way to fetch a remote `$ref`.
    validator: Validator = validator_class(draft)(schema, registry=Registry(), format_checker=formats)
    return validator


def _is_from_pydantic(schema: Json, parts: list[Part]) -> bool:
    """pydantic names no draft, and gives a title to every model and, from its name, to every field."""
    if "$schema" in schema:
        return False
    has_a_made_up_title = False
    for part in parts:
        fields = part.schema.get("properties", {})
        if fields and "title" not in part.schema:
            return False
        for name, field in fields.items():
            if not isinstance(field, dict):
                return False
            if "title" not in field and "$ref" not in json.dumps(field):  # a model has its own title
                return False
            if field.get("title") == name.title().replace("_", " ").strip():
                has_a_made_up_title = True
    return has_a_made_up_title


def _translate(schema: Json) -> None:
    """Respell what generators write and jsonschema would not understand."""
    for name, keyword in _PYDANTIC_BOUNDS.items():
        if is_number(schema.get(name)):
            schema.setdefault(keyword, schema[name])
    # Up to draft 7, the standard ignores whatever stands beside a `$ref`.
    if "$ref" in schema and len(KEYWORDS & schema.keys()) > 1:
        schema["allOf"] = [*schema.get("allOf", []), {"$ref": schema.pop("$ref")}]
    if "patternProperties" in schema:
        written = schema["patternProperties"]
        schema["patternProperties"] = {compile_pattern(key).pattern: written[key] for key in written}


def _add_implied_types(schema: Json) -> None:
    """Give a schema, its fields and its items the type that their keywords are for.

    By the standard, `minimum` holds of any text and `items` of any object. No author means that.
    """
    if not isinstance(schema, dict):
        return
    implied = [name for name, keywords in KEYWORDS_OF_TYPE.items() if keywords & schema.keys()]
    typed_elsewhere = schema.keys() & {"$ref", "enum", "const", *IN_PLACE}
    if len(implied) == 1 and not typed_elsewhere:
        schema.setdefault("type", implied[0])
    for inner in [*schema.get("properties", {}).values(), schema.get("items")]:
        _add_implied_types(inner)


def _grade(answer: ParsedOutput, check: Check) -> None:
    validator = _validator(json.dumps(check.expect))
    error = best_match(validator.iter_errors(answer.value(check)))
    if error is None:
        return
    path = check.options.get("field", "") + error.json_path.removeprefix("$")
    prefix = f"{path.lstrip('.')}: " if path else ""
    if error.validator == "type":
        reason = f"expected {error.validator_value}, got {describe_value(error.instance)}"
        raise MismatchError("wrong_type", prefix + reason)
    raise MismatchError(_KINDS.get(str(error.validator), "wrong_value"), prefix + error.message)


def _validate(check: Check) -> None:
    _validator(json.dumps(check.expect))


_SCHEMA_OR_FILE = {
    "type": ["object", "string"],
    "properties": {"$schema": {"type": "string"}},
    "description": "a JSON Schema, or the path of a file that holds one",
}
JSON_SCHEMA = Grader(_grade, _SCHEMA_OR_FILE, ("field",), _validate)
