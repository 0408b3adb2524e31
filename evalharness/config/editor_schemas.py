"""JSON Schemas for editor completion, built from the schemas that validate the files."""

import json
import sys
from pathlib import Path

from evalharness.config.schema import CONFIG
from evalharness.graders import GRADERS
from evalharness.model import Json
from evalharness.suite import schemas

_DRAFT = {"$schema": "http://json-schema.org/draft-07/schema#"}  # the draft with the widest editor support


def build_editor_schemas() -> dict[str, Json]:
    # In a case with variables, any part of `expect` may be a template.
    expect_rules = [
        {
            "if": {
                "properties": {"grader": {"const": name}},
                "required": ["grader"],
                "not": {"anyOf": [{"required": ["vars"]}, {"required": ["rows"]}]},
            },
            "then": {"properties": dict.fromkeys(("expect", "expected"), grader.expect_schema)},
        }
        for name, grader in GRADERS.items()
    ]
    case = {"$ref": "#/definitions/case"}
    cases = {"type": "array", "items": case}
    cases_with_defaults = schemas.CASE_FILE | {"properties": schemas.CASE_FILE["properties"] | {"cases": cases}}
    case_file = {
        "anyOf": [cases_with_defaults, cases, case],
        "definitions": {"case": schemas.CASE | {"allOf": expect_rules}},
    }
    return {
        "config.schema.json": _DRAFT | {"title": "evalharness.yml"} | CONFIG,
        "cases.schema.json": _DRAFT | {"title": "evalharness cases"} | case_file,
    }


if __name__ == "__main__":
    for file_name, schema in build_editor_schemas().items():
        Path(sys.argv[1], file_name).write_text(json.dumps(schema, indent=1) + "\n")
