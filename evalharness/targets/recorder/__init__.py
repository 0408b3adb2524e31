"""The recorder: a loopback proxy that observes an application's HTTP requests and forwards them unchanged.

`variables` routes a program's connections to it, `server` accepts them, `relay` forwards each request, and `parsing`
converts an attempt's calls to steps.
"""

from evalharness.model import Json
from evalharness.schema_fragments import HEADERS, STRING, build_object_schema

_STUB = build_object_schema(
    {
        "url": {
            "type": "string",
            "pattern": r"^https?://[^\s/]+(/\S*)?$",
            "description": "an http or https URL, in which `*` matches any text",
        },
        "method": STRING,
        "status": {"type": "integer", "minimum": 200, "maximum": 599},
        "headers": HEADERS,
        "json": {},
        "body": {"type": "string"},
    },
    "url",
)
STUBS: Json = {"type": "array", "items": _STUB}
