"""Inheritance of raw target settings, from the suite's target to the lanes and the judge."""

from evalharness.model import Json
from evalharness.targets import KINDS

DEFAULT_KIND = "openai"
_URL_KEYS = ("base-url", "url")
_HOST_SPECIFIC_KEYS = (*_URL_KEYS, "api-key-env", "headers")
_CONNECTION_KEYS = ("kind", "base-url", "api-key-env", "headers")
_DEFAULT_PARAMS = {"anthropic": {"max_tokens": 4096}}  # that API has no default


def get_lane_overrides(config: Json, lane: str) -> Json:
    return config.get("lanes", {}).get(lane, {}).get("target", {})


def merge_lane_target(config: Json, lane: str) -> Json:
    """Return the raw target of `lane`, merged over the suite's.

    A lane of another kind inherits nothing, and one on another host inherits no credentials.
    """
    shared = config.get("target", {})
    overrides = get_lane_overrides(config, lane)
    shared_kind = shared.get("kind", DEFAULT_KIND)
    if overrides.get("kind", shared_kind) != shared_kind:
        return overrides
    has_different_url = any(key in overrides and overrides[key] != shared.get(key) for key in _URL_KEYS)
    if has_different_url:
        shared = {key: value for key, value in shared.items() if key not in _HOST_SPECIFIC_KEYS}
    params = {**shared.get("params", {}), **overrides.get("params", {})}
    return {**shared, **overrides, "params": params}


def get_suite_target(config: Json) -> Json:
    return config["target"] if "target" in config else merge_lane_target(config, "smoke")


def is_host_shared(config: Json) -> bool:
    """Return whether the suite's target is a provider's model and the judge specifies no other provider."""
    target = get_suite_target(config)
    judge = config["judge"]
    kind = target.get("kind", DEFAULT_KIND)
    if not KINDS[kind].is_model or target.get("from-checkout"):
        return False
    same_url = "base-url" not in judge or judge["base-url"] == target.get("base-url")
    return bool(same_url and judge.get("kind", kind) == kind)


def merge_judge_target(config: Json) -> Json:
    """Return the judge's raw settings, with the target's connection settings if they share a host.

    The target's model, parameters and prices are never inherited: changing those must not change the judge.
    """
    target = get_suite_target(config) if is_host_shared(config) else {}
    judge = {key: target[key] for key in _CONNECTION_KEYS if key in target} | config["judge"]
    judge.pop("examples", None)
    judge["params"] = _DEFAULT_PARAMS.get(judge.get("kind", DEFAULT_KIND), {}) | judge.get("params", {})
    return judge
