"""Reads the metadata of a case: its id, tags, dataset, group, notes and known failure."""

import re
from collections.abc import Callable
from contextlib import suppress

from evalharness.errors import InvalidValueError
from evalharness.model import Json
from evalharness.suite.keys import KeyPathContext, to_string_list
from evalharness.suite.source import CaseSource

MAX_NAME_LENGTH = 200
_BOOLEAN_LIKE_VALUES = {"true", "false", "yes", "no", "y", "n", "x", "0", "1", "-"}
_SINGLE_VARIABLE = re.compile(r"\{\{ *(\w+) *\}\}")


def read_labels(source: CaseSource) -> dict[str, Json]:
    """Return the labels that `source` sets, keyed by `Case` field name."""
    labels = {}
    for key in source.raw:
        if key in _READERS:
            with KeyPathContext(key):
                labels[key] = _READERS[key](source, key)
    return labels


def read_name(source: CaseSource, key: str) -> str:
    """Return the rendered and validated id or dataset name under `key`."""
    return _validate_name(key, source.render_text(str(source.raw[key])).strip())


def _validate_name(key: str, name: str) -> str:
    if not 0 < len(name) <= MAX_NAME_LENGTH or not name.isprintable():
        raise InvalidValueError(f"`{key}` must be one line of at most {MAX_NAME_LENGTH} printable characters")
    return name


def _read_group(source: CaseSource, key: str) -> str | None:
    if "dataset" not in source.raw:
        raise InvalidValueError("`group` partitions a dataset, so the case needs `dataset` too")
    name = _render_optional_text(source, key)
    return _validate_name(key, name) if name else None


def _read_known_failure(source: CaseSource, key: str) -> str | None:
    """Return the reason why the case may fail, or None for an empty cell or a row without the key."""
    variable_match = _SINGLE_VARIABLE.fullmatch(source.raw[key])
    if variable_match and source.variables is not None and not source.variables.get(variable_match[1]):
        return None
    reason = _render_optional_text(source, key)
    if reason.lower() in _BOOLEAN_LIKE_VALUES:
        raise InvalidValueError(f"`known_failure` needs a reason, not `{reason}`; leave it empty for none")
    return reason or None


def _read_tags(source: CaseSource, key: str) -> tuple[str, ...]:
    """Return the unique tags. A template may evaluate to a list or to a comma-separated string."""
    tags = []
    for raw in to_string_list(source.raw[key]):
        is_template = "{" in raw and source.variables is not None
        tags += _render_tags(source, raw) if is_template else [raw]
    return tuple(dict.fromkeys(tags))


def _render_tags(source: CaseSource, raw: str) -> list[str]:
    value = source.render_value(raw)
    if value is None:
        return []
    if isinstance(value, list) and not any(isinstance(item, list | dict) for item in value):
        return [str(item) for item in value if item not in (None, "")]
    if isinstance(value, list | dict):
        raise InvalidValueError(f"`{raw}` must evaluate to a string or a list of strings")
    text = source.render_text(raw)
    return split_tags(text) if isinstance(value, str) else [text]


def split_tags(cell: str) -> list[str]:
    return [tag.strip() for tag in re.split("[,;]", cell) if tag.strip()]


def _read_note(source: CaseSource, key: str) -> str | None:
    """Return `why` or `owner`. This free text may quote a placeholder, so a rendering error leaves it as is."""
    note = str(source.raw[key])
    with suppress(InvalidValueError):
        note = source.render_text(note)
    return note or None


def _render_optional_text(source: CaseSource, key: str) -> str:
    template = str(source.raw[key]).strip()
    if source.variables is None and "{{" in template:
        raise InvalidValueError(f"a template in `{key}` needs `vars` or `rows`")
    value = source.render_value(template)
    if value is None:
        return ""
    return (value if isinstance(value, str) else source.render_text(template)).strip()


_READERS: dict[str, Callable[[CaseSource, str], Json]] = {
    "tags": _read_tags,
    "owner": _read_note,
    "why": _read_note,
    "known_failure": _read_known_failure,
    "dataset": read_name,
    "group": _read_group,
}
