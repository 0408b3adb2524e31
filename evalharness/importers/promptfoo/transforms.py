"""Parse promptfoo's transforms. The simplest are translated, so that they run without JavaScript."""

import re
from collections.abc import Sequence

from evalharness.errors import InvalidValueError
from evalharness.importers.promptfoo.source import is_file_reference

_TRIM = re.compile(r"output\.trim\(\)")
_PATH_STEP = re.compile(r"""\.([A-Za-z_]\w*)|\[(\d+)\]|\[['"](\w+)['"]\]""")
_ACCESS_EXPRESSION = re.compile(rf"(?P<start>JSON\.parse\(output\)|output)(?P<steps>(?:{_PATH_STEP.pattern})*)")


def _extract_expression(transform: str) -> str:
    """Return the expression in `transform`. With any newline it is a function body, which needs `return`."""
    if "\n" in transform and not transform.lstrip().startswith("return "):
        return ""
    return transform.strip().removeprefix("return ").removesuffix(";")


def is_trim_only(transform: str) -> bool:
    return bool(_TRIM.fullmatch(_extract_expression(transform))) or _extract_expression(transform) == "output"


def parse_path(path: str) -> list[str | int] | None:
    """Return the keys and indexes of a `path` like `.items[0].name`, or None for any other expression."""
    if _PATH_STEP.sub("", path):
        return None
    steps: list[str | int] = []
    for key, index, quoted in _PATH_STEP.findall(path):
        steps.append(int(index) if index else key or quoted)
    return None if "length" in steps else steps


def format_json_path(steps: Sequence[str | int]) -> str:
    parts = [f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps]
    path = "".join(parts)
    return path[1:] if path.startswith(".") else f"${path}"


def to_python_expression(transform: str) -> str | None:
    """Return `transform` as a Python expression if it only trims, parses or indexes, and otherwise None."""
    if _TRIM.fullmatch(_extract_expression(transform)):
        return "output.strip()"
    match = _ACCESS_EXPRESSION.fullmatch(_extract_expression(transform))
    steps = parse_path(match["steps"]) if match else None
    if not match or steps is None:
        return None
    start = "output" if match["start"] == "output" else "json.loads(output)"
    return start + "".join(f"[{step!r}]" for step in steps)


def needs_python(transform: str) -> bool:
    return is_file_reference(transform) and ".py" in transform


def needs_javascript(transform: str) -> bool:
    return not needs_python(transform) and to_python_expression(transform) is None


def to_field_path(transforms: Sequence[str]) -> str | None:
    """Return the `field` equivalent to `transforms`, or None for the entire output."""
    steps: list[str | int] = []
    for index, transform in enumerate(candidate for candidate in transforms if not is_trim_only(candidate)):
        match = _ACCESS_EXPRESSION.fullmatch(_extract_expression(transform))
        next_steps = parse_path(match["steps"]) if match else None
        if not match or next_steps is None or (index and match["start"] != "output"):
            raise InvalidValueError("it follows a `transform` that is more than a path into JSON")
        steps += next_steps
    return format_json_path(steps) if steps else None
