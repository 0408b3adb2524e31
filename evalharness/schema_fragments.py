"""JSON Schema fragments for config and case files. A `description` completes the sentence "it must be …"."""

from evalharness.model import Json


def build_object_schema(properties: Json, *required: str) -> Json:
    """Return the schema of an object that allows only `properties`, and requires the keys in `required`."""
    required_keyword = {"required": list(required)} if required else {}
    return {"type": "object", "properties": properties, "additionalProperties": False, **required_keyword}


STRING = {"type": "string", "pattern": r"\S", "description": "a non-empty string"}
RAW_STRING = STRING | {"type": ["string", "number"]}
STRINGS = {"type": ["array", "string"], "items": RAW_STRING, "minLength": 1}
BOOLEAN = {"type": "boolean"}
COMMAND = {"type": "array", "items": {"type": ["string", "number"]}, "description": "a list, like [python, app.py]"}
HEADERS = {
    "type": "object",
    "propertyNames": {"pattern": r"^[\w.-]+$", "description": "a header's name"},
    "additionalProperties": RAW_STRING,
}
PARAMS = {
    "type": "object",
    "propertyNames": {
        "not": {"enum": ["model", "messages", "stream"]},
        "description": "a parameter other than `model`, `messages` and `stream`",
    },
}
# Top-level `x-` keys are user extensions, typically for YAML anchors.
EXTENSION_KEYS: Json = {"patternProperties": {"^x-": {}}}
