"""The JSON Schemas of case files. A `description` completes the sentence "it must be …"."""

from evalharness.graders.options import CHECK_PROPERTIES, FORMAT_SCHEMA
from evalharness.model import Json
from evalharness.schema_fragments import EXTENSION_KEYS, PARAMS, RAW_STRING, STRING, STRINGS, build_object_schema


def _allow_template(schema: Json, description: str) -> Json:
    """Return `schema` extended to accept a single `{{ … }}` expression."""
    return schema | {
        "type": [schema["type"], "string"],
        "pattern": r"^\{\{[\s\S]*\}\}$",
        "description": f"{description}, or one {{{{ … }}}} that gives it",
    }


MESSAGES = {
    "type": "array",
    "minItems": 1,
    "items": {
        "type": "object",
        "required": ["role"],
        "properties": {
            "role": {"enum": ["system", "developer", "user", "assistant", "tool"]},
            "content": {"type": ["string", "array", "null"], "items": {"type": "object", "required": ["type"]}},
        },
        "if": {"required": ["tool_calls"]},
        "else": {"required": ["content"]},
    },
}
TOOLS = {"type": "array", "minItems": 1, "items": {"type": "object"}}
TOOL_RESULTS = {"type": "object", "minProperties": 1}
_GRADERS = {"type": "array", "minItems": 1, "items": build_object_schema(CHECK_PROPERTIES, "grader")}
_TURN = build_object_schema(
    {
        "prompt": RAW_STRING,
        "input": RAW_STRING,
        "prompt_file": STRING,
        "images": STRINGS,
        **CHECK_PROPERTIES,
        "graders": _GRADERS,
    }
)
TURNS = {
    "type": "array",
    "minItems": 1,
    "maxItems": 100,
    "items": {"if": {"type": "object"}, "then": _TURN, "else": RAW_STRING},
}
_SHARED = {
    "system": RAW_STRING,
    "system_file": STRING,
    "few_shot_file": STRING,
    "prompt": RAW_STRING,
    "input": RAW_STRING,
    "prompt_file": STRING,
    "messages": _allow_template(MESSAGES, "a list of turns"),
    "messages_file": STRING,
    "turns": _allow_template(TURNS, "a list of 1 to 100 turns"),
    "images": STRINGS,
    "tools": _allow_template(TOOLS, "a list of tools"),
    "tools_file": STRING,
    "tool_results": _allow_template(TOOL_RESULTS, "a mapping from each tool's name to its result"),
    "max_steps": {"type": "integer", "minimum": 1, "maximum": 100},
    "params": _allow_template(PARAMS, "a mapping"),
    "vars": {"type": "object"},
    **CHECK_PROPERTIES,
    "graders": _GRADERS,
    "format": FORMAT_SCHEMA,
    "tags": STRINGS,
    "owner": STRING,
    "why": RAW_STRING,
    "copied_from": {
        "type": "object",
        "additionalProperties": {"type": "string"},
        "description": "the hash of each file whose text the case copies",
    },
    "known_failure": STRING | {"description": "the reason why the failure is accepted"},
    "dataset": RAW_STRING,
    "group": RAW_STRING,
}
DEFAULTS = build_object_schema(_SHARED)
CASE = build_object_schema(
    {
        "id": RAW_STRING,
        "name": RAW_STRING,
        "rows": {"type": ["array", "string"], "minItems": 1, "items": {"type": ["object", "array"]}},
        "columns": {"type": "array", "minItems": 1, "uniqueItems": True, "items": STRING},
        **_SHARED,
    }
)
_CASES = {"type": "array", "minItems": 1}
CASE_FILE = build_object_schema({"$schema": STRING, "defaults": DEFAULTS, "cases": _CASES}, "cases") | EXTENSION_KEYS
