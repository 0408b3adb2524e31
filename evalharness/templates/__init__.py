"""Template rendering. Only a case's own strings are templates; substituted values are never rendered."""

import re
from collections.abc import Mapping
from functools import lru_cache

from jinja2 import Template, Undefined, nodes

from evalharness.model import Json
from evalharness.strict_json import format_value
from evalharness.templates.sandbox import (
    MAX_OUTPUT_LENGTH,
    OUTPUT_TOO_LONG_MESSAGE,
    RestrictedEnvironment,
    guard_rendering,
    require_data,
)

TEMPLATE_CACHE_SIZE = 10_000  # compiled templates, shared by base and head
_ONE_EXPRESSION = re.compile(r"\{\{((?:(?!\}\}|\{\{).)*)\}\}", re.DOTALL)
_ENVIRONMENT = RestrictedEnvironment()


@lru_cache(maxsize=TEMPLATE_CACHE_SIZE)
def _compile_template(source: str) -> Template:
    return Template.from_code(
        _ENVIRONMENT, _ENVIRONMENT.compile_source(_ENVIRONMENT.parse(source)), _ENVIRONMENT.globals
    )


def render_compiled(template: Template, variables: Mapping[str, Json]) -> str:
    """Render `template`, limiting the output's length. Call it inside `guard_rendering`."""
    chunks = []
    length = 0
    for chunk in template.generate(variables):
        length += len(chunk)
        if length > MAX_OUTPUT_LENGTH:
            raise ValueError(OUTPUT_TOO_LONG_MESSAGE)
        chunks.append(chunk)
    return "".join(chunks)


def render_string(source: str, variables: Mapping[str, Json]) -> str:
    """Render `source` with `variables`. An undefined variable raises InvalidValueError."""
    if "{" not in source:
        return source
    with guard_rendering():
        return render_compiled(_compile_template(source), variables)


def render_value(value: Json, variables: Mapping[str, Json]) -> Json:
    """Render every string in `value`. A string that is a single `{{ … }}` keeps the type of the expression."""
    if isinstance(value, dict):
        return {render_string(key, variables): render_value(item, variables) for key, item in value.items()}
    if isinstance(value, list):
        return [render_value(item, variables) for item in value]
    if not isinstance(value, str):
        return value
    expression_match = _ONE_EXPRESSION.fullmatch(value)
    return (
        _evaluate_expression(expression_match[1].strip("- "), variables)
        if expression_match
        else render_string(value, variables)
    )


def _evaluate_expression(expression: str, variables: Mapping[str, Json]) -> Json:
    with guard_rendering():
        if expression.isidentifier() and expression in variables:
            result = variables[expression]  # fast path for the most common case, without Jinja
        else:
            module = _compile_template(f"{{% set result = {expression} %}}").make_module(dict(variables))
            result = vars(module)["result"]
            if isinstance(result, Undefined):
                return str(result)
            if len(format_value(require_data(result))) > MAX_OUTPUT_LENGTH:
                raise ValueError(OUTPUT_TOO_LONG_MESSAGE)
        if hasattr(result, "json_error"):
            raise ValueError(result.json_error)
    return result


def is_one_expression(source: str) -> bool:
    return _ONE_EXPRESSION.fullmatch(source) is not None


@lru_cache(maxsize=TEMPLATE_CACHE_SIZE)
def find_variable_names(source: str) -> frozenset[str]:
    """Return the names of the variables that `source` reads."""
    if "{" not in source:
        return frozenset()
    with guard_rendering():
        name_nodes = _ENVIRONMENT.parse(source).find_all(nodes.Name)
        return frozenset(node.name for node in name_nodes if node.ctx == "load")


def find_value_variable_names(value: Json) -> frozenset[str]:
    """Return the names of the variables that the strings in `value` read."""
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return frozenset(name for item in items for name in find_value_variable_names(item))
    return find_variable_names(value) if isinstance(value, str) else frozenset()
