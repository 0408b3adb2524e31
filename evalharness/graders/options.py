"""JSON Schemas for the contract keys of a case file."""

from evalharness.graders import GRADERS
from evalharness.schema_fragments import BOOLEAN, STRING

_STRING_OR_LIST = {"type": ["string", "number", "array"], "description": "a string, or a list of strings"}
OPTION_SCHEMAS = {
    "field": STRING,
    "ignore_case": BOOLEAN,
    "any_order": BOOLEAN,
    "match": {"enum": ["all", "any", "none"]},
    "max_edits": {"type": "integer", "minimum": 0, "maximum": 10_000},
    "only": BOOLEAN,
    "reference": _STRING_OR_LIST,
    "context": _STRING_OR_LIST,
    "context_field": STRING,
    "threshold": {"type": "number", "minimum": 0, "maximum": 1, "description": "a number from 0 to 1"},
    "k": {"type": "integer", "minimum": 1, "description": "a positive integer"},
}
CHECK_PROPERTIES = {"grader": {"enum": list(GRADERS)}, "expect": {}, "expected": {}, **OPTION_SCHEMAS}
# The wrappers allowed around a parsed output. `format` takes one, or a list.
_WRAPPER = {"enum": ["fenced_json", "think_block"]}
FORMAT_SCHEMA = {"if": {"type": "array"}, "then": {"items": _WRAPPER, "minItems": 1}, "else": _WRAPPER}
