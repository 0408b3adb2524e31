"""Serializes case files and configs as YAML."""

import json
import re

import yaml

from evalharness.model import Json


class _Dumper(yaml.SafeDumper):
    def represent_string(self, text: str) -> yaml.ScalarNode:
        style = None
        if not text.replace("\n", "").isprintable():
            style = '"'
        elif "\n" in text:
            style = "|"
        elif re.match(r"[-.0-9]", text):  # our reader and PyYAML differ on what a number is
            style = "'"
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_string)


def dump_yaml(value: Json) -> str:
    """Return `value` as YAML that round-trips through `read_yaml`."""
    normalized = json.loads(json.dumps(value))  # no subclasses, and no shared objects to become anchors
    return yaml.dump(normalized, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=110)
