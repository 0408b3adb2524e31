"""Generated schemas load unchanged, and keywords that would check nothing are rejected."""

import json
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from ipaddress import IPv4Address, IPv4Interface, IPv4Network, IPv6Address, IPv6Network
from pathlib import Path
from re import Pattern
from typing import Annotated, Any, Literal, NamedTuple
from uuid import UUID

import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalharness.errors import InvalidValueError
from evalharness.graders import GRADERS
from evalharness.model import Check
from tests.unit.graders.test_graders import grade_output

DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
UUID_4 = "123e4567-e89b-42d3-a456-426614174000"


class Cat(pydantic.BaseModel):
    kind: Literal["cat"]
    lives: int


class Dog(pydantic.BaseModel, extra="forbid"):
    kind: Literal["dog"]


class Tree(pydantic.BaseModel):
    children: "list[Tree]"


class Keywords(pydantic.BaseModel):
    type: str
    required: bool
    properties: list[str]


class Point(NamedTuple):
    x: int
    y: int


def add_constraints(annotation, **constraints):
    return Annotated[annotation, pydantic.Field(**constraints)]


PYDANTIC_CASES = [
    (str, "a", 1),
    (int, 1, 1.5),
    (float, 1, "x"),
    (bool, True, 2),
    (None, None, 0),
    (int | None, None, "x"),
    (int | str, "a", []),
    (Literal["a", 1], 1, "b"),
    (Enum("Colour", {"red": "red"}), "red", "blue"),
    (add_constraints(float, multiple_of=0.01), 19.99, 19.999),
    (add_constraints(float, multiple_of=0.1), 0.1 + 0.2, 0.35),
    (add_constraints(int, multiple_of=10**10), 10**10, 10**10 + 1),
    (add_constraints(int, gt=0, le=5), 5, 0),
    (Annotated[int, pydantic.BeforeValidator(lambda value: value), pydantic.Field(ge=1)], 1, 0),
    (Annotated[int, pydantic.AfterValidator(lambda value: value), pydantic.Field(lt=1)], 0, 1),
    (Decimal, "19.99", []),
    (add_constraints(Decimal, max_digits=4, decimal_places=2, ge=0), 19.99, -1),
    (Fraction, "1/3", "a third"),
    (add_constraints(str, min_length=2, max_length=3), "ab", "a"),
    (add_constraints(str, pattern=r"^\p{L}+$"), "Renée", "R2"),
    (add_constraints(str, pattern=r"^[\p{Lu}\d]\P{N}*$"), "Éa", "É1"),
    (add_constraints(str, pattern=r"^\p{Greek}+$"), "\u03b1\u03b2", "ab"),
    (add_constraints(str, pattern=r"^(?<word>\w+)\z"), "Renée", "a b"),
    (add_constraints(str, pattern=r"^[a-z$]+$"), "a$", "a\n"),
    (add_constraints(str, json_schema_extra={"unit": "kg", "example": "1", "ui": {"widget": "text"}}), "a", 1),
    (date, "2024-02-29", "2023-02-29"),
    (add_constraints(date, gt=date(2020, 1, 1)), "2024-02-29", "soon"),
    (datetime, "2024-01-05T10:00:00", "2024-01-05T25:00:00"),
    (pydantic.AwareDatetime, "2024-01-05T10:00:00.5+01:00", "yesterday"),
    (time, "10:15:00", "25:00:00"),
    (timedelta, "P1DT0.5S", "P"),
    (UUID, UUID_4, "123"),
    (pydantic.UUID4, UUID_4, UUID_4.replace("-42", "-12")),
    (pydantic.AnyUrl, "https://example.com/é?q=a b", "example"),
    (pydantic.HttpUrl, "https://example.com", "https://example.com is the link"),
    (pydantic.PostgresDsn, "postgres://a:1,b:2/db", "db"),
    (IPv4Address, "10.0.0.1", "10.0.0.256"),
    (IPv6Address, "::1", ":::"),
    (IPv4Network, "10.0.0.0/8", "10.0.0.1/8"),
    (IPv6Network, "::/0", "10.0.0.0/8"),
    (IPv4Interface, "10.0.0.1/8", "10.0.0.1/33"),
    (pydantic.IPvAnyAddress, "::1", "host"),
    (pydantic.IPvAnyNetwork, "10.0.0.0/8", "host"),
    (Path, "a/b", 1),
    (bytes, "abc", 1),
    (pydantic.SecretStr, "abc", 1),
    (pydantic.Base64Str, "aGk=", "a"),
    (pydantic.ByteSize, "1 KB", "big"),
    (Pattern, "a+", "("),
    (pydantic.Json[list[int]], "[1]", [1]),
    (add_constraints(list[int], min_length=1), [1], []),
    (set[int], [1, 2], ["a"]),
    (tuple[int, str], [1, "a"], ["a", 1]),
    (Point, [1, 2], [1]),
    (dict[str, Any], {"a": None}, []),
    (dict[Literal["a"], int], {"a": 1}, {"b": 1}),
    (dict[add_constraints(str, pattern=r"^\p{L}+$"), int], {"é": 1}, {"é": "x"}),
    (add_constraints(Cat | Dog, discriminator="kind"), {"kind": "cat", "lives": 9}, {"kind": "dog", "lives": 9}),
    (Tree, {"children": [{"children": []}]}, {"children": [{}]}),
    (Keywords, {"type": "a", "required": True, "properties": []}, {"type": "a"}),
]


def is_accepted(schema, value):
    GRADERS["json_schema"].validate(Check("json_schema", schema))
    return grade_output("json_schema", schema, json.dumps(value)).passed


@pytest.mark.parametrize(("annotation", "valid", "invalid"), PYDANTIC_CASES, ids=lambda value: ascii(value)[:20])
def test_a_pydantic_schema_agrees_with_its_model(annotation, valid, invalid):
    model = pydantic.create_model("Reply", value=(annotation, ...))
    model.model_validate_json(json.dumps({"value": valid}))
    with pytest.raises(pydantic.ValidationError):
        model.model_validate_json(json.dumps({"value": invalid}))
    assert is_accepted(model.model_json_schema(), {"value": valid})
    assert not is_accepted(model.model_json_schema(), {"value": invalid})


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        # Forms that zod and OpenAPI generate.
        ({"type": "string", "nullable": True}, None, 1),
        ({"type": "string", "enum": ["a"], "nullable": True}, None, "b"),
        ({"allOf": [{"$ref": "#/$defs/a"}], "nullable": True, "$defs": {"a": {"type": "string"}}}, None, 1),
        ({"type": "string", "nullable": False}, "a", None),
        ({"type": "number", "minimum": 0, "exclusiveMinimum": True}, 1, 0),
        ({"type": "integer", "format": "int32"}, 1, "1"),
        ({"type": "array", "items": [{"type": "string"}]}, ["a"], [1]),
        (DRAFT_7 | {"type": "string", "format": "uuid"}, UUID_4, "1"),
        (DRAFT_7 | {"type": "string", "format": "duration"}, "PT1H", "1 hour"),
        ({"type": "string", "format": "e164", "pattern": r"^\+\d+$"}, "+47", "47"),
        ({"type": "string", "format": "date", "pattern": "^2024"}, "2024-01-01", "2024-13-01"),
        ({"type": "string", "format": "hostname"}, "a.example.com", "a b"),
        ({"type": "string", "format": "email"}, "a@b.co", "a@"),
        ({"type": "string", "format": "json-pointer"}, "/a", "a"),
        ({"type": "string", "format": "uri-template"}, "/{a}", "/{a"),
        ({"pattern": r"^\p{Extended_Pictographic}\u{21}$"}, "\U0001f600!", "a!"),
        ({"pattern": r"^(?<a>[\w-.])[^]\k<a>$"}, "-\n-", "-\n."),
        # Keywords that the standard ignores, or that accept every value of another type.
        (DRAFT_7 | {"$ref": "#/definitions/a", "required": ["a"], "definitions": {"a": {}}}, {"a": 1}, {}),
        ({"items": {"type": "string"}}, ["a"], {"a": 1}),
        ({"properties": {"age": {"minimum": 0}}}, {"age": 1}, {"age": "-1"}),
        ({"properties": {"to": {"required": ["city"]}}}, {"to": {"city": 1}}, {"to": "Oslo"}),
    ],
    ids=lambda value: ascii(value)[:40],
)
def test_schema_has_its_intended_meaning(schema, valid, invalid):
    assert is_accepted(schema, valid)
    assert not is_accepted(schema, invalid)


@pytest.mark.parametrize(
    ("schema", "expected_message"),
    [
        ({"type": "object", "name": {"type": "string"}}, "fields go under `properties`"),
        ({"type": "object", "name": "string"}, "fields go under `properties`"),
        ({"type": "object", "schema": {"required": ["a"]}}, "checks nothing"),
        ({"properties": {"a": {}, "additionalProperties": False}}, "move it up one level"),
        ({"type": "array", "required": ["a"]}, "put it under `items`"),
        ({"type": "array", "format": "date"}, "for the type string"),
        ({"type": "object", "items": {"type": "string"}}, "for the type array"),
        ({"properties": {"a": {"type": "string", "required": ["a"]}}}, "at $.properties.a, `required` is for"),
        ({"type": "string", "maximum": 5}, "for the type number"),
        ({"type": "integer", "maxLength": 5}, "for the type string"),
        ({"type": "integer", "max": 5}, "did you mean `maximum`"),
        ({"type": "string", "regex": "a"}, "did you mean `pattern`"),
        ({"type": "string", "format": "phone"}, "cannot be checked"),
        ({"type": "string", "pattern": "("}, "not a regular expression"),
        ({"patternProperties": {"(": {}}}, "not a regular expression"),
        ({"not": {"pattern": "\brefund\b"}}, "control character"),
        ({"type": "object", "then": {"required": ["a"]}}, "without `if`"),
        ({"type": "object", "if": {"required": ["a"]}}, "without `then`"),
        (DRAFT_7 | {"type": "array", "prefixItems": [{"type": "string"}]}, "in this draft"),
        ({"type": "object", "dependencies": {"a": ["b"]}}, "in this draft"),
    ],
    ids=lambda value: ascii(value)[:40],
)
def test_ineffective_keyword_is_rejected(schema, expected_message):
    with pytest.raises(InvalidValueError) as error:
        is_accepted(schema, None)
    assert expected_message in str(error.value)


@given(st.integers(0, 10**11), st.integers(1, 9))
def test_every_price_is_a_multiple_of_a_cent(cents, tenths):
    assert is_accepted({"multipleOf": 0.01}, cents / 100)
    assert not is_accepted({"multipleOf": 0.01}, (cents * 10 + tenths) / 1000)


@pytest.mark.parametrize(
    ("format_name", "strict_value", "lenient_value"),
    [
        ("date-time", "2024-01-05t10:00:00.5z", "2024-01-05T10:00:00"),
        ("date-time", "2024-01-05T10:00:00+01:00", "2024-01-05 10:00:00+01:00"),
        ("date-time", "2024-01-05T10:00:00Z", "2024-01-05T10:00Z"),
        ("time", "10:15:00Z", "10:15:00"),
        ("uri", "https://example.com/%C3%A9", "https://example.com/é?q=a b"),
    ],
)
def test_lenient_formats_apply_only_to_pydantic_schemas(format_name, strict_value, lenient_value):
    field = {"type": "string", "format": format_name}
    pydantic_schema = {"title": "Event", "type": "object", "properties": {"due_at": field | {"title": "Due At"}}}
    other_schemas = [
        {"type": "object", "properties": {"due_at": field}},
        pydantic_schema | DRAFT_7,
        pydantic_schema | {"properties": {"due_at": field}},
        pydantic_schema | {"properties": {"due_at": field | {"title": "When it is due"}}},
    ]
    assert grade_output("json_schema", pydantic_schema, json.dumps({"due_at": lenient_value})).passed
    for schema in other_schemas:
        assert grade_output("json_schema", schema, json.dumps({"due_at": strict_value})).passed
        assert not grade_output("json_schema", schema, json.dumps({"due_at": lenient_value})).passed
