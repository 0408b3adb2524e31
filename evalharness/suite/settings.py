"""Builds the tools, tool results and request parameters of a case."""

import json
from collections.abc import Mapping
from contextlib import suppress

from evalharness import strict_json
from evalharness.errors import InvalidValueError
from evalharness.model import Json
from evalharness.schema_fragments import PARAMS
from evalharness.suite import schemas
from evalharness.suite.keys import InvalidKeyError, KeyPathContext
from evalharness.suite.prompt_files import PromptFile
from evalharness.suite.source import CaseSource, has_template
from evalharness.suite.validation import Schema, format_suggestion

_TOOLS_SCHEMA = Schema(schemas.TOOLS)
_PARAMS_SCHEMA = Schema(PARAMS)
# A CSV cell is a string, but these parameters never are.
_NON_STRING_PARAMS = ("temperature", "top_p", "top_k", "seed", "n", "logprobs", "parallel_tool_calls")
_NON_STRING_PARAM_SUFFIXES = ("_tokens", "_penalty", "_seed")


def build_tools(source: CaseSource, prompt_files: list[PromptFile]) -> list[Json] | None:
    """Return the tools of the case, or else those of the last of `prompt_files`."""
    key = source.find_key("tools", "tools_file")
    if not key:
        return prompt_files[-1].tools if prompt_files else None
    with KeyPathContext(key):
        raw = source.raw[key]
        if key == "tools_file":
            file_tools = source.files.read_validated_list(raw, _TOOLS_SCHEMA)
            text = source.files.read_text(raw)
            return _render_templates(source, file_tools) if "{{" in text or "{%" in text else file_tools
        tools: list[Json] = _render_templates(source, raw)
        if not isinstance(raw, str):
            return tools
        if not tools:
            return None  # this row has none
        for _, cause in _TOOLS_SCHEMA.find_problems(tools, key):
            raise InvalidValueError(cause)
        return [_wrap_bare_function(tool) for tool in tools]


def build_tool_results(source: CaseSource, tools: list[Json] | None) -> dict[str, str]:
    """Return each tool's result by tool name, as the string that is sent to the model."""
    if "tool_results" not in source.raw:
        return {}
    with KeyPathContext("tool_results"):
        rendered = _render_templates(source, source.raw["tool_results"]) or {}  # a row may have none
        if not isinstance(rendered, dict):
            raise InvalidValueError("`tool_results` must be a mapping from each tool's name to its result")
        tool_names = {_get_tool_name(tool) for tool in tools or []}
        results = {}
        for name, result in rendered.items():
            # Results may be shared with cases that have other tools, so only a near match is an error.
            hint = "" if name in tool_names else format_suggestion(name, tool_names - rendered.keys())
            if hint and _normalize_tool_name(name) in map(_normalize_tool_name, tool_names):
                raise InvalidKeyError((name,), f"the case has no tool `{name}`{hint}")
            results[name] = result if isinstance(result, str) else json.dumps(result, ensure_ascii=False)
    return results


def _get_tool_name(tool: Json) -> str:
    function = tool.get("function")
    return str((function if isinstance(function, dict) else tool).get("name"))


def _normalize_tool_name(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))


def build_params(source: CaseSource, prompt_files: list[PromptFile]) -> Mapping[str, Json]:
    """Return the parameters of the case merged over those of `prompt_files`."""
    file_params: dict[str, Json] = {}
    for file in prompt_files:
        file_params |= file.params
    case_params = _read_case_params(source) if "params" in source.raw else {}
    if not file_params:
        return case_params
    params = _coerce_params(file_params) | dict(case_params)
    for name in file_params.keys() & params.keys():
        if params[name] is None:
            del params[name]
    for _, cause in _PARAMS_SCHEMA.find_problems(params, "params"):
        raise InvalidValueError(cause)
    return params


def _read_case_params(source: CaseSource) -> Mapping[str, Json]:
    raw = source.raw["params"]
    with KeyPathContext("params"):
        rendered: dict[str, Json] = _render_templates(source, raw) or {}  # a row may have none
        if rendered is raw:
            return dict(rendered)
        for _, cause in _PARAMS_SCHEMA.find_problems(rendered, "params"):
            raise InvalidValueError(cause)
    return _coerce_params(rendered)


def _coerce_params(rendered: Mapping[str, Json]) -> dict[str, Json]:
    """Return the `rendered` parameters with numbers and booleans parsed, and empty strings omitted."""
    params = {}
    for name, value in rendered.items():
        if isinstance(value, str) and (name in _NON_STRING_PARAMS or name.endswith(_NON_STRING_PARAM_SUFFIXES)):
            with suppress(ValueError):
                value = strict_json.loads(value.lower())
        if value != "":
            params[name] = value
    return params


def _render_templates(source: CaseSource, raw: Json) -> Json:
    if source.variables is None:
        if isinstance(raw, str):
            raise InvalidValueError("a template needs `vars` or `rows`")
        return raw
    return source.render_value(raw) if has_template(raw) else raw


def _wrap_bare_function(tool: Json) -> Json:
    """Wrap a bare function definition as a tool. Datasets often have these, and no API accepts them."""
    is_bare = "name" in tool and "parameters" in tool and "type" not in tool
    return {"type": "function", "function": tool} if is_bare else tool
