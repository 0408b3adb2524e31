"""Finds and validates evalharness.yml, and converts it to a `Config`."""

from collections.abc import Callable
from dataclasses import fields, is_dataclass
from functools import cache, partial
from pathlib import PurePosixPath
from typing import Any, get_args

from cattrs import Converter
from cattrs.gen import make_dict_structure_fn, override

from evalharness.config.checks import find_config_problems
from evalharness.config.inheritance import (
    DEFAULT_KIND,
    get_suite_target,
    is_host_shared,
    merge_judge_target,
    merge_lane_target,
)
from evalharness.errors import FileProblem, InvalidFilesError, InvalidValueError
from evalharness.git.trees import Tree
from evalharness.locations import CONFIG_NAMES
from evalharness.model import Config, Json, TargetSettings
from evalharness.model.config import DEFAULT_REPEATS
from evalharness.suite.files import decode_text
from evalharness.suite.keys import to_string_list
from evalharness.suite.readers.located import InvalidSyntaxError, get_line
from evalharness.suite.readers.yaml_reader import read_yaml
from evalharness.targets import KINDS


def find_config(tree: Tree, directory: str) -> str:
    """Return the path of the nearest config at or above `directory`, or the default path in `directory`."""
    start = PurePosixPath(directory)
    for ancestor in (start, *start.parents):
        for name in CONFIG_NAMES:
            path = str(ancestor / name)
            try:
                if tree.get_entry_type(path):
                    return path
            except InvalidValueError:
                return path  # `load_config` reports the error
    return str(start / CONFIG_NAMES[0])


def load_config(tree: Tree, path: str) -> Config:
    """Return the config at `path`, or the default config if that file does not exist."""
    try:
        if not tree.get_entry_type(path):
            return Config(path)
        documents = read_yaml(decode_text(tree.read(path)))
        if len(documents) > 1:
            raise InvalidSyntaxError(documents.lines[1], "a config must be a single YAML document")
    except InvalidValueError as error:
        raise InvalidFilesError([FileProblem(path, getattr(error, "line", 1), str(error))]) from None
    raw = documents[0] if documents else {}
    problems = find_config_problems(raw)
    if problems:
        raise InvalidFilesError(FileProblem(path, get_line(raw, key_path), cause) for key_path, cause in problems)
    return _build_config(path, raw)


def _build_config(path: str, raw: Json) -> Config:
    """Return the `Config` for `raw`, which must be valid, with inherited and default settings applied."""
    derived = {
        "path": path,
        "lanes": {name: _resolve_lane(raw, name) for name in DEFAULT_REPEATS},
        "target": get_suite_target(raw),
        "exists": True,
        "get-line": partial(get_line, raw),
    }
    if "cases" in raw:
        derived["cases"] = to_string_list(raw["cases"])
    if "judge" in raw:
        derived["judge"] = {
            "target": merge_judge_target(raw),
            "shares-host": is_host_shared(raw),
            "examples": raw["judge"].get("examples"),
        }
    return _CONVERTER.structure(raw | derived, Config)


def _resolve_lane(raw_config: Json, name: str) -> Json:
    raw = raw_config.get("lanes", {}).get(name, {})
    derived = {"target": merge_lane_target(raw_config, name), "tags": to_string_list(raw.get("tags", []))}
    return {"repeats": DEFAULT_REPEATS[name]} | raw | derived


def _parse_target(raw: Json, _: type) -> Any:
    """Return `raw` as the `TargetSettings` subclass for its `kind`."""
    derived: Json = {
        "url": raw.get("base-url") or raw.get("url"),
        "model": str(raw["model"]) if "model" in raw else None,
        "paths": to_string_list(raw.get("paths", [])),
        "headers": {name: str(value) for name, value in raw.get("headers", {}).items()},
    }
    if any(isinstance(value, dict) for value in raw.get("prices", {}).values()):
        by_model = {str(name): value for name, value in raw["prices"].items()}
        derived |= {"prices": None, "model-prices": by_model}
    settings_type: Any = KINDS[raw.get("kind", DEFAULT_KIND)].settings_type
    return _make_section_hook(settings_type)(raw | derived, settings_type)


@cache
def _make_section_hook(settings_type: Any) -> Callable[[Json, Any], Any]:
    """Return a cattrs hook that reads each field of `settings_type` from the key with `-` for `_`.

    Only nested sections are converted. Other values are hashed as parsed, so `1` must not become `1.0`.
    """
    overrides: dict[str, Any] = {}
    for field in fields(settings_type):
        is_section = any(map(is_dataclass, (field.type, *get_args(field.type))))
        hook = None if is_section else lambda value, _: value
        overrides[field.name] = override(rename=field.name.replace("_", "-"), struct_hook=hook)
    return make_dict_structure_fn(settings_type, _CONVERTER, **overrides)


_CONVERTER = Converter(detailed_validation=False)
_CONVERTER.register_structure_hook_factory(is_dataclass, _make_section_hook)
_CONVERTER.register_structure_hook(TargetSettings, _parse_target)
