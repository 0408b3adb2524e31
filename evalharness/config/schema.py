"""The JSON Schema of the config file."""

from evalharness import bounds
from evalharness.model import Json
from evalharness.schema_fragments import (
    COMMAND,
    EXTENSION_KEYS,
    PARAMS,
    RAW_STRING,
    STRING,
    STRINGS,
    build_object_schema,
)
from evalharness.targets import KINDS

_SETUP = {
    "anyOf": [COMMAND, {"type": "array", "items": COMMAND | {"minItems": 1}}],
    "description": "a command as a list of words, or a list of such commands",
}
_PRICE = {"type": "number", "minimum": 0}
_PRICES = build_object_schema(dict.fromkeys(("input", "output", "cached", "cache-write"), _PRICE), "input", "output")
COMMON_TARGET_KEYS = {
    "kind": {"enum": list(KINDS)},
    "model": RAW_STRING,
    "params": PARAMS,
    "api-key-env": {"type": "string", "pattern": r"^[A-Za-z_][A-Za-z0-9_]*$"},
    "base-side": build_object_schema({"url": STRING, "setup": _SETUP}),
    "setup": _SETUP,
    "paths": STRINGS,
    # One price list for every call, or one for each model.
    "prices": {
        "type": "object",
        "minProperties": 1,
        "if": {"additionalProperties": {"type": "object"}},
        "then": {"additionalProperties": _PRICES},
        "else": _PRICES,
    },
}


def _collect_target_keys() -> Json:
    keys: Json = {}
    for kind in KINDS.values():
        keys |= kind.key_schemas
    return keys | COMMON_TARGET_KEYS


TARGET = build_object_schema(_collect_target_keys())
_JUDGE_KEYS = ("model", "base-url", "api-key-env", "headers", "params", "prices")
_JUDGE = build_object_schema(
    {
        "kind": {"enum": [name for name, kind in KINDS.items() if kind.is_model]},
        **{key: TARGET["properties"][key] for key in _JUDGE_KEYS},
        "examples": STRING,
    },
    "model",
)
_LANE = build_object_schema(
    {
        "repeats": bounds.REPEATS.schema,
        "max-calls": bounds.CALLS.schema,
        "tags": STRINGS,
        "unchanged": {"enum": ["run", "skip"]},
        "target": TARGET,
    }
)
_RATIO = {"type": "number", "minimum": 1, "description": "a ratio of head to base, 1 or more, such as 1.5"}
_GATE = build_object_schema(
    {
        "false-alarm": {"type": "number", "minimum": 1e-9, "maximum": 0.5},
        "min-effect": bounds.FRACTION.schema,
        "margin": {"type": "number", "minimum": 0, "maximum": 0.5},
        "budgets": build_object_schema(dict.fromkeys(("tokens", "cost", "latency"), _RATIO)),
        "max-calls": bounds.CALLS.schema,
    }
)
CONFIG = (
    build_object_schema(
        {
            "cases": {"type": ["array", "string"], "items": STRING, "minItems": 1, "minLength": 1},
            "target": TARGET,
            "judge": _JUDGE,
            "lanes": build_object_schema(dict.fromkeys(bounds.LANES, _LANE)),
            "gate": _GATE,
            "concurrency": bounds.CONCURRENCY.schema,
            "timeout": bounds.SECONDS.schema,
            "deadline": bounds.SECONDS.schema,
            "redact": {"type": "array", "items": STRING},
            "store": {"enum": ["texts", "hashes"]},
            "refusal-pattern": STRING,
        }
    )
    | EXTENSION_KEYS
)
