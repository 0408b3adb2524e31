"""Case keys: mutually exclusive groups, merging with `defaults`, and errors that carry a key path."""

from collections.abc import Mapping
from functools import lru_cache

from evalharness.errors import InvalidValueError
from evalharness.graders.options import CHECK_PROPERTIES
from evalharness.model import Json, KeyPath
from evalharness.suite.readers.located import LocatedMap, get_blank_keys, get_line

# A case sets at most one key per group, which replaces any key of that group in `defaults`.
EXCLUSIVE_KEY_GROUPS = (
    ("id", "name"),
    ("system", "system_file"),
    ("prompt", "input", "prompt_file", "turns"),
    ("expect", "expected"),
    ("tools", "tools_file"),
    ("messages", "messages_file"),
)


class InvalidKeyError(InvalidValueError):
    """An invalid value at a known key path."""

    def __init__(self, path: KeyPath, cause: str) -> None:
        super().__init__(cause)
        self.path = path


class KeyPathContext:
    """Prefixes `path` to the key path of any InvalidValueError raised in the block.

    This is a class because `contextmanager` would take a tenth of the time to load a case.
    """

    def __init__(self, *path: str | int) -> None:
        self._path = path

    def __enter__(self) -> None:
        pass

    def __exit__(self, _error_type: object, error: BaseException | None, _traceback: object) -> None:
        if isinstance(error, InvalidValueError):
            raise InvalidKeyError((*self._path, *getattr(error, "path", ())), str(error)) from None


def to_string_list(value: Json) -> list[str]:
    """Return `value`, a scalar or a list, as a list of strings. YAML parses some strings as numbers."""
    return [str(item) for item in value] if isinstance(value, list) else [str(value)]


def reject_conflicting_keys(raw: Mapping[str, Json]) -> None:
    _reject_conflicting_keys(tuple(raw))


@lru_cache(maxsize=1000)  # most cases have the same keys
def _reject_conflicting_keys(keys: tuple[str, ...]) -> None:
    for group in EXCLUSIVE_KEY_GROUPS:
        present_keys = [key for key in group if key in keys]
        if len(present_keys) > 1:
            raise InvalidKeyError((present_keys[1],), f"set `{present_keys[0]}` or `{present_keys[1]}`, not both")


def apply_defaults(raw: dict[str, Json], defaults: dict[str, Json], line: int) -> dict[str, Json]:
    """Return the case `raw` merged over `defaults`. Each key keeps its source line."""
    if not defaults:
        return raw
    replaced = _find_replaced_defaults(raw, defaults)
    merged = LocatedMap()
    for key, value in defaults.items():
        if key not in replaced:
            merged.put(key, value, get_line(defaults, [key], line))
    for key, value in raw.items():
        merged.put(key, value, get_line(raw, [key], line))
    for key in raw.keys() & defaults.keys():
        if key in ("vars", "params"):
            merged[key] = _merge_mappings(key, defaults[key], raw[key])
        elif key == "tags":
            merged[key] = [*to_string_list(defaults[key]), *to_string_list(raw[key])]
        elif key == "graders":
            merged[key] = [*raw[key], *defaults[key]]
    return merged


def _merge_mappings(key: str, default: Json, override: Json) -> Json:
    if isinstance(default, str) or isinstance(override, str):
        raise InvalidKeyError((key,), f"`{key}` from a template cannot be merged with `defaults`; set it once")
    merged = LocatedMap()
    merged.update({**default, **override})
    merged.lines = getattr(default, "lines", {}) | getattr(override, "lines", {})
    merged.blank = [name for name in get_blank_keys(default) if name not in override] + get_blank_keys(override)
    return merged


def _find_replaced_defaults(raw: dict[str, Json], defaults: dict[str, Json]) -> set[str]:
    replaced: set[str] = set()
    for group in EXCLUSIVE_KEY_GROUPS:
        if raw.keys() & group:
            replaced.update(group)
    has_only_graders_list = ("graders" in raw or "turns" in raw) and not raw.keys() & CHECK_PROPERTIES
    default_has_expect = "expect" in defaults or "expected" in defaults
    both_have_grader = "grader" in raw and "grader" in defaults
    has_another_grader = both_have_grader and raw["grader"] != defaults["grader"]
    if has_another_grader or (has_only_graders_list and not default_has_expect):
        replaced.update(CHECK_PROPERTIES)  # they belong to the default grader, which this case does not use
    return replaced
