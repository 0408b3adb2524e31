"""Config validation."""

import re
from collections.abc import Iterator

from evalharness.bounds import LANES
from evalharness.config.inheritance import DEFAULT_KIND, get_lane_overrides, merge_judge_target, merge_lane_target
from evalharness.config.schema import COMMON_TARGET_KEYS, CONFIG
from evalharness.errors import InvalidValueError
from evalharness.graders import compile_pattern
from evalharness.model import Json, KeyPath
from evalharness.model.config import VENDOR_HOSTS
from evalharness.suite.validation import Schema, format_suggestion
from evalharness.targets import KINDS

_CONFIG_SCHEMA = Schema(CONFIG)


def find_config_problems(config: Json) -> list[tuple[KeyPath, str]]:
    """Return the key path and message of each problem in `config`."""
    problems = list(_CONFIG_SCHEMA.find_problems(config))
    if not problems:  # the other checks assume that the schema is satisfied
        problems = [*_check_patterns(config), *_check_targets(config), *_check_budgets(config)]
    return [(key_path, _hide_api_key(key_path, cause)) for key_path, cause in problems]


def _hide_api_key(key_path: KeyPath, cause: str) -> str:
    """Replace a `cause` that could quote an API key pasted into the config, so that the key is not logged."""
    if key_path and re.fullmatch(r"api[-_]?key(-env)?", str(key_path[-1])):
        return "a key is never read from a file; `api-key-env` takes the name of the variable that contains it"
    return cause


def _check_patterns(config: Json) -> Iterator[tuple[KeyPath, str]]:
    patterns: dict[KeyPath, str] = {}
    for index, pattern in enumerate(config.get("redact", [])):
        patterns["redact", index] = pattern
    if "refusal-pattern" in config:
        patterns["refusal-pattern",] = config["refusal-pattern"]
    for key_path, pattern in patterns.items():
        try:
            if compile_pattern(pattern).search(""):
                yield key_path, f"`{pattern}` matches the empty string, and so matches everywhere"
        except InvalidValueError as error:
            yield key_path, str(error)


def _check_budgets(config: Json) -> Iterator[tuple[KeyPath, str]]:
    target = merge_lane_target(config, "smoke")
    url = target.get("base-url") or target.get("url")
    has_prices = "prices" in target or url is None or any(f"//{host}" in url for host in VENDOR_HOSTS)
    if "cost" in config.get("gate", {}).get("budgets", {}) and not has_prices:
        yield (
            ("gate", "budgets", "cost"),
            "a budget for `cost` needs the target's `prices`, as its host has no built-in ones",
        )


def _check_targets(config: Json) -> Iterator[tuple[KeyPath, str]]:
    for lane in LANES:
        for key, cause in _check_target_settings(merge_lane_target(config, lane)):
            if key in get_lane_overrides(config, lane):
                yield ("lanes", lane, "target", key), cause
            else:
                yield ("target", key), cause
    if "judge" in config:
        for key, cause in _check_target_settings(merge_judge_target(config)):
            if key in config["judge"]:
                yield ("judge", key), cause


def _check_target_settings(target: Json) -> Iterator[tuple[str, str]]:
    name = target.get("kind", DEFAULT_KIND)
    kind = KINDS[name]
    for key in kind.required_keys:
        if key not in target:
            yield "kind", f"a target of kind `{name}` needs `{key}`"
    for key in target.keys() - {*COMMON_TARGET_KEYS, *kind.key_schemas}:
        hint = format_suggestion(key, kind.key_schemas) if "url" in key else ""
        yield key, f"a target of kind `{name}` takes no `{key}`{hint}"
    if "setup" in target and not kind.is_program:
        yield "setup", f"`setup` prepares your own program, and a target of kind `{name}` runs none"
    if "paths" in target and kind.is_model and not target.get("from-checkout"):
        yield "paths", "`paths` is for your own application; a change to a prompt file is detected without it"
    if "base-side" in target:
        expected_key = "setup" if kind.is_program else "url"
        if kind.is_model and not target.get("from-checkout"):
            yield "base-side", "`base-side` is for your own application; if this is one, add `from-checkout: true`"
        elif list(target["base-side"]) != [expected_key]:
            yield "base-side", f"for a target of kind `{name}`, `base-side` takes only `{expected_key}`"
    for header, value in target.get("headers", {}).items():
        is_credential = re.search("authorization|api-?key", header, re.IGNORECASE)
        if is_credential and "${" not in str(value):
            yield "headers", f"a key is never read from a file; write `{header}` with a ${{VARIABLE}}"
    yield from kind.check_settings(target).items()
