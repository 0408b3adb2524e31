"""Load-time validation of a JSON Schema.

It rejects schemas that a validator cannot evaluate, and keywords that a validator would silently ignore.
"""

from collections import deque
from difflib import get_close_matches
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

from jsonschema import (
    Draft4Validator,
    Draft7Validator,
    Draft201909Validator,
    Draft202012Validator,
    SchemaError,
    validators,
)
from referencing import Registry, Specification
from referencing.exceptions import Unresolvable
from referencing.jsonschema import specification_with

from evalharness.errors import InvalidValueError
from evalharness.graders.grader import ensure_list
from evalharness.graders.patterns import compile_schema_pattern
from evalharness.graders.schema.formats import FORMAT_CHECKER
from evalharness.model import Json

_REFERENCE_KEYWORDS = ("$ref", "$dynamicRef", "$recursiveRef")
# Keywords whose subschemas apply to the instance itself, not to one of its properties or items.
SAME_INSTANCE_APPLICATORS = {"allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependentSchemas", "dependencies"}

# Keywords that constrain one type and accept every value of another.
KEYWORDS_BY_TYPE = {
    "object": {
        *("properties", "required", "additionalProperties", "patternProperties", "propertyNames"),
        *("minProperties", "maxProperties", "dependentRequired", "unevaluatedProperties"),
    },
    "array": {"items", "prefixItems", "minItems", "maxItems", "uniqueItems", "contains"},
    "string": {"minLength", "maxLength", "pattern"},
    "number": {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"},
}
# Keywords that a validator ignores without the given sibling.
_REQUIRED_SIBLINGS = {"then": "if", "else": "if", "minContains": "contains", "maxContains": "contains"}
KEYWORDS = {
    *Draft202012Validator.VALIDATORS,
    *Draft201909Validator.VALIDATORS,
    *Draft7Validator.VALIDATORS,
    *_REQUIRED_SIBLINGS,
}
_ANNOTATIONS = {
    *("title", "description", "default", "example", "examples", "deprecated", "id", "definitions"),
    *("readOnly", "writeOnly", "nullable", "discriminator", "xml", "externalDocs", "enumNames"),
    *("contentEncoding", "contentMediaType", "contentSchema", "propertyOrdering"),
}
# Other validation libraries' names for keywords.
_KEYWORD_SUGGESTIONS = {
    "min": "minimum`, `minLength` or `minItems",
    "max": "maximum`, `maxLength` or `maxItems",
    "length": "minLength` and `maxLength",
    "regex": "pattern",
    "choices": "enum",
    "values": "enum",
    "fields": "properties",
}
_TYPE_NAMES = ("string", "number", "integer", "boolean", "array", "object", "str", "int", "float", "bool")


class Subschema(NamedTuple):
    schema: Json
    draft: Any  # jsonschema's validator class for the subschema's draft


def detect_draft(schema: Json) -> Any:
    """Return the validator class of the draft that `schema` declares, or else of the newest in which it is valid.

    Schemas generated for OpenAPI 3.0 declare no draft, and use the keywords of draft 4.
    """
    declared_draft = validators.validator_for(schema, default=None)  # type: ignore[arg-type]
    errors = []
    for draft in [declared_draft] if declared_draft else [Draft202012Validator, Draft7Validator, Draft4Validator]:
        try:
            _require_valid_schema(schema, draft, "not a JSON Schema")
        except InvalidValueError as error:
            errors.append(error)
        else:
            return draft
    raise errors[0]


def _require_valid_schema(schema: Json, draft: Any, message_prefix: str) -> None:
    try:
        draft.check_schema(schema, format_checker=None)  # the format checker accepts only Python's regex syntax
    except SchemaError as error:
        raise InvalidValueError(f"{message_prefix}: at {error.json_path}, {error.message}") from None


def _get_specification(draft: Any) -> Specification[Json]:
    return specification_with(draft.ID_OF(draft.META_SCHEMA))


def collect_subschemas(schema: Json, draft: Any) -> list[Subschema]:
    """Return every subschema reachable from `schema`, root first. Raise InvalidValueError for an invalid `$ref`."""
    root = _get_specification(draft).create_resource(schema)
    pending = deque([(root, Registry[Json]().resolver_with_root(root), draft, "")])
    subschemas: dict[int, Subschema] = {}
    same_instance_graph = TopologicalSorter[int]()
    while pending:
        resource, resolver, draft, reference = pending.pop()
        contents = resource.contents
        if id(contents) in subschemas:
            continue
        # References are processed last, so this target has not been validated as part of the root.
        if reference:
            _require_valid_schema(contents, draft, f"{reference} does not point to a JSON Schema")
        if not isinstance(contents, dict):
            continue
        draft = validators.validator_for(contents, default=draft)
        specification = _get_specification(draft)
        subschemas[id(contents)] = Subschema(contents, draft)
        applicators = {keyword: contents[keyword] for keyword in SAME_INSTANCE_APPLICATORS & contents.keys()}
        same_instance_graph.add(id(contents), *map(id, specification.subresources_of(applicators)))
        for keyword in contents.keys() & _REFERENCE_KEYWORDS & draft.VALIDATORS.keys():
            reference = f"`{keyword}: {contents[keyword]}`"
            try:
                target = resolver.lookup(str(contents[keyword]))
            except (Unresolvable, TypeError, ValueError):  # the last two: a pointer into a number or a string
                raise InvalidValueError(f"{reference} does not point inside the schema") from None
            same_instance_graph.add(id(contents), id(target.contents))
            target_resource = specification.create_resource(target.contents)
            pending.appendleft((target_resource, target.resolver, draft, reference))
        for child_schema in specification.subresources_of(contents):
            if isinstance(child_schema, dict):
                child = specification.detect(child_schema).create_resource(child_schema)
                pending.append((child, resolver.in_subresource(child), draft, ""))
    try:
        same_instance_graph.prepare()
    except CycleError:
        raise InvalidValueError("a `$ref` leads back to itself without going into a field or an item") from None
    return list(subschemas.values())


def validate_subschemas(subschemas: list[Subschema]) -> None:
    """Raise InvalidValueError for a keyword that checks nothing. `subschemas[0]` is the root schema."""
    if not KEYWORDS & subschemas[0].schema.keys():
        raise InvalidValueError("the schema has no keyword that checks anything, so it cannot fail")
    reachable_ids = {id(subschema.schema) for subschema in subschemas}
    for subschema in subschemas:
        try:
            _reject_unknown_keywords(subschema.schema, reachable_ids)
            _reject_ignored_keywords(subschema)
            _reject_keywords_of_other_types(subschema.schema)
            _reject_keywords_as_fields(subschema.schema)
            _validate_pattern_and_format(subschema.schema)
        except InvalidValueError as error:
            path = _find_path(subschema.schema, subschemas[0].schema)
            raise InvalidValueError(f"at ${path}, {error}" if path else str(error)) from None


def _find_path(target: Json, container: Json) -> str | None:
    """Return the path of `target` in `container`, like `.properties.name`. A schema file has no line numbers."""
    if container is target:
        return ""
    children = []
    if isinstance(container, dict):
        children = [(f".{key}", value) for key, value in container.items()]
    elif isinstance(container, list):
        children = [(f"[{index}]", value) for index, value in enumerate(container)]
    for segment, value in children:
        subpath = _find_path(target, value)
        if subpath is not None:
            return segment + subpath
    return None


def _reject_unknown_keywords(schema: Json, reachable_ids: set[int]) -> None:
    """Reject probable typos and misplaced fields. Allow other keys, because generators copy user metadata."""
    for key, value in schema.items():
        if key in KEYWORDS or key in _ANNOTATIONS or key.startswith(("$", "x-")):
            continue
        message = f"the schema has the unknown keyword `{key}`"
        suggestions = (
            [_KEYWORD_SUGGESTIONS[key]] if key in _KEYWORD_SUGGESTIONS else get_close_matches(key, KEYWORDS, 1, 0.8)
        )
        if suggestions:
            raise InvalidValueError(f"{message}; did you mean `{suggestions[0]}`?")
        if value in _TYPE_NAMES or _is_unreachable_schema(value, reachable_ids):
            raise InvalidValueError(f"{message}, so what is under it checks nothing; fields go under `properties`")


def _is_unreachable_schema(value: Json, reachable_ids: set[int]) -> bool:
    if not isinstance(value, dict) or id(value) in reachable_ids:
        return False
    if any(id(child) in reachable_ids for child in value.values()):  # a container of `$ref` targets
        return False
    return bool(KEYWORDS & value.keys())


def _reject_ignored_keywords(subschema: Subschema) -> None:
    schema = subschema.schema
    keywords = KEYWORDS & schema.keys()
    for keyword in sorted(keywords):
        sibling = _REQUIRED_SIBLINGS.get(keyword)
        if sibling and sibling not in schema:
            raise InvalidValueError(f"`{keyword}` checks nothing without `{sibling}` beside it")
        is_supported = (sibling or keyword) in subschema.draft.VALIDATORS
        if not is_supported and not isinstance(schema[keyword], bool):  # boolean: draft 4's exclusiveMinimum
            raise InvalidValueError(f"`{keyword}` checks nothing in this draft; set `$schema` to one that has it")
    if "if" in schema and not keywords & {"then", "else"}:
        raise InvalidValueError("`if` checks nothing without `then` or `else` beside it")


def _reject_keywords_of_other_types(schema: Json) -> None:
    if "type" not in schema:
        return
    types = ["number" if name == "integer" else name for name in ensure_list(schema["type"])]
    for name, keywords in KEYWORDS_BY_TYPE.items():
        misplaced = sorted(keywords & schema.keys())
        if misplaced and name not in types:
            declared = " or ".join(map(str, ensure_list(schema["type"])))
            hint = "; for each item, put it under `items`" if "array" in types else ""
            raise InvalidValueError(f"`{misplaced[0]}` is for the type {name}, and checks nothing for {declared}{hint}")
    if "format" in schema and types in (["array"], ["object"]) and schema["format"] in FORMAT_CHECKER.checkers:
        raise InvalidValueError(f"`format` is for the type string, and checks nothing for {types[0]}")


def _reject_keywords_as_fields(schema: Json) -> None:
    """Reject `additionalProperties: false` under `properties`, where, unlike most keywords, it is a valid schema."""
    for name, value in schema.get("properties", {}).items():
        if name in ("additionalProperties", "unevaluatedProperties") and isinstance(value, bool):
            raise InvalidValueError(f"`{name}` is under `properties`, where it names a field; move it up one level")


def _validate_pattern_and_format(schema: Json) -> None:
    if "pattern" in schema:
        compile_schema_pattern(schema["pattern"])
    if "format" not in schema or schema["format"] in FORMAT_CHECKER.checkers:
        return
    # zod adds a pattern for its custom formats, and OpenAPI's `int32` and `float` apply to numbers.
    applies_to_strings = "string" in ensure_list(schema.get("type", "string"))
    has_pattern = any(
        "pattern" in candidate for candidate in [schema, *schema.get("allOf", [])] if isinstance(candidate, dict)
    )
    if applies_to_strings and not has_pattern:
        raise InvalidValueError(f"the format `{schema['format']}` cannot be checked; use `pattern`")
