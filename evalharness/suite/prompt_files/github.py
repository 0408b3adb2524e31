"""GitHub's `.prompt.yml` format. Only `{{name}}` is substituted; there is no other template syntax."""

import re
from collections.abc import Mapping

from evalharness import strict_json
from evalharness.errors import InvalidValueError
from evalharness.model import Json
from evalharness.schema_fragments import RAW_STRING, STRING
from evalharness.suite.files import FileLoader, wrap_syntax_error
from evalharness.suite.readers.csv_reader import parse_column_path
from evalharness.suite.readers.located import InvalidSyntaxError, get_line
from evalharness.suite.source import CaseSource
from evalharness.suite.validation import Schema

_PLACEHOLDER = re.compile(r"\{\{ *([\w.-]+) *\}\}")
_MESSAGE = {
    "type": "object",
    "required": ["role", "content"],
    "properties": {"role": STRING, "content": RAW_STRING},
}
_FILE_SCHEMA = Schema(
    {
        "type": "object",
        "required": ["messages"],
        "properties": {
            "messages": {"type": "array", "minItems": 1, "items": _MESSAGE},
            "modelParameters": {"type": ["object", "null"]},
            "responseFormat": {"enum": ["text", "json_object", "json_schema"]},
            "jsonSchema": STRING,
        },
    }
)


class GitHubPrompt:
    tools: list[Json] | None = None

    def __init__(self, files: FileLoader, name: str) -> None:
        raw = files.read_data(name)
        for path, cause in _FILE_SCHEMA.find_problems(raw):
            raise wrap_syntax_error(name, InvalidSyntaxError(get_line(raw, path), cause))
        self._name = name
        self._messages = raw["messages"]
        self.model = str(raw["model"]) if raw.get("model") else None
        self.params: Mapping[str, Json] = _read_params(name, raw)

    def find_used_variables(self) -> set[str]:
        names = set()
        for message in self._messages:
            for name in _PLACEHOLDER.findall(str(message["content"])):
                names |= {name, name.partition(".")[0]}
        return names

    def build_messages(self, source: CaseSource) -> list[Json]:
        variables = source.prompt_variables
        messages = []
        for message in self._messages:
            content = _PLACEHOLDER.sub(
                lambda match: self._render_variable(match[1], variables), str(message["content"])
            )
            messages.append({"role": message["role"].lower(), "content": content})
        return messages

    def _render_variable(self, name: str, variables: Mapping[str, Json]) -> str:
        from evalharness import templates  # Jinja is slow to import

        if name in variables:
            return templates.render_string("{{ value }}", {"value": variables[name]})
        path = parse_column_path(name)
        if path[0] not in variables:
            raise InvalidValueError(f"`{self._name}` needs `{name}`; set it in `vars` or `rows`")
        keys = "".join(f"[{key!r}]" for key in path[1:])
        return templates.render_string(f"{{{{ value{keys} }}}}", {"value": variables[path[0]]})


def _read_params(name: str, raw: Json) -> dict[str, Json]:
    """Return the model settings in `raw` as Chat Completions parameters."""
    params = {}
    for key, value in (raw.get("modelParameters") or {}).items():
        params[re.sub("([A-Z])", r"_\1", key).lower()] = value
    if "responseFormat" in raw:
        params["response_format"] = {"type": raw["responseFormat"]}
    if raw.get("responseFormat") == "json_schema":
        try:
            params["response_format"]["json_schema"] = strict_json.loads(raw.get("jsonSchema", ""))
        except ValueError as error:
            line = get_line(raw, ["jsonSchema"])
            raise wrap_syntax_error(
                name, InvalidSyntaxError(line, f"`jsonSchema` must contain JSON: {error}")
            ) from None
    return params
