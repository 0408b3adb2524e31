"""Render templates as promptfoo's Nunjucks does, for the strings that are rendered at import time."""

import json
import re
from functools import lru_cache

from jinja2 import ChainableUndefined, Template, Undefined

from evalharness import templates
from evalharness.errors import InvalidValueError
from evalharness.model import Json
from evalharness.templates.sandbox import RestrictedEnvironment, guard_rendering

_TEMPLATE_OPENING = re.compile(r"\{[{%#]")


def dump_json(value: Json) -> str:
    """Serialize `value` like JavaScript's `JSON.stringify`."""
    if isinstance(value, Undefined):
        return ""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def to_string(value: Json) -> str:
    """Convert `value` to a string with JavaScript's rules. None and undefined become the empty string."""
    if value is None or isinstance(value, Undefined):
        return ""
    if isinstance(value, list):
        return ",".join(to_string(item) for item in value)
    if isinstance(value, dict):
        return "[object Object]"
    return value if isinstance(value, str) else dump_json(value).removesuffix(".0")


_NUNJUCKS = RestrictedEnvironment(ChainableUndefined)
_NUNJUCKS.finalize = to_string
_NUNJUCKS.filters |= {"dump": dump_json, "load": json.loads}


@lru_cache(maxsize=1000)
def _compile_template(text: str) -> Template:
    return Template.from_code(_NUNJUCKS, _NUNJUCKS.compile_source(_NUNJUCKS.parse(text)), _NUNJUCKS.globals)


def render(text: str, variables: Json) -> str:
    """Render the template `text`. An undefined variable renders as the empty string."""
    if not _TEMPLATE_OPENING.search(text):
        return text
    if "env" in list_variable_names(text) - variables.keys():
        raise InvalidValueError("its template reads `env`, and a case cannot read the environment")
    with guard_rendering():
        return templates.render_compiled(_compile_template(text), variables)


def list_variable_names(text: str) -> frozenset[str]:
    """Return the variable names that `text` reads, or an empty set if it is not a valid template."""
    try:
        return templates.find_variable_names(text)
    except InvalidValueError:
        return frozenset()


def escape_template(value: Json) -> Json:
    """Return a template that renders to exactly `value`, because a case's strings are rendered at load time."""
    if isinstance(value, dict):
        return {key: escape_template(item) for key, item in value.items()}
    if isinstance(value, list):
        return [escape_template(item) for item in value]
    if isinstance(value, str):
        return _TEMPLATE_OPENING.sub(lambda opening: "{{ '" + opening[0] + "' }}", value)
    return value
