"""`.prompty` versions 1 and 2: YAML front matter, then a Jinja body in which a line such as `user:` starts a turn."""

import posixpath
import re
from collections.abc import Mapping
from dataclasses import replace

from evalharness.errors import InvalidValueError
from evalharness.model import Json
from evalharness.suite.files import DATA_SUFFIXES, FileLoader, wrap_syntax_error
from evalharness.suite.readers.located import InvalidSyntaxError, get_line
from evalharness.suite.readers.yaml_reader import read_yaml
from evalharness.suite.source import CaseSource

_FRONT_MATTER = re.compile(r"\s*^--- *$(.*?)^--- *$\n?", re.DOTALL | re.MULTILINE)
_ROLES = "system|developer|user|assistant"
# Lines of the body that may start a turn are marked before rendering, so that a variable's value never starts one.
_TURN_MARKER = "\0turn\0"
_MAY_START_TURN = re.compile(rf"(?im)(?:\b(?:{_ROLES})|\}}\}}|\]) *:(?=[ \t]*(?:\{{%[^\n]*%\}}[ \t]*)?$)")
_TURN = re.compile(rf"(?i)\s*(?:#\s*)?({_ROLES})(?:\[(.*)\])? *:{_TURN_MARKER}\s*")
_ATTRIBUTE = re.compile(r'(\w+)\s*=\s*"?([^",]*)"?')
_THREAD = re.compile(r"\0thread (\w+)\0")
_IMAGE = re.compile(r"!\[[^\]\n]*\]\(")
_REFERENCE = re.compile(r"\$\{(env|file):(.*)\}", re.IGNORECASE)
_PARAM_NAMES = {
    "allowMultipleToolCalls": "parallel_tool_calls",
    "frequencyPenalty": "frequency_penalty",
    "maxOutputTokens": "max_completion_tokens",
    "presencePenalty": "presence_penalty",
    "reasoningEffort": "reasoning_effort",
    "stopSequences": "stop",
    "topK": "top_k",
    "topP": "top_p",
}
_JSON_TYPES = ("string", "integer", "number", "boolean", "array", "object")


class Prompty:
    def __init__(self, files: FileLoader, name: str) -> None:
        self._files = files
        self._name = name
        self._path = files.find(name)
        text = files.read_text(name)
        front_match = _FRONT_MATTER.match(text)
        try:
            if not front_match and text.lstrip().startswith("---"):
                raise InvalidSyntaxError(1, "the front matter has no closing `---`")
            documents = read_yaml(text[: front_match.end(1)]) if front_match else []
            self._front_matter = FrontMatter(files, self._path, documents[0] if documents else {})
        except InvalidSyntaxError as error:
            raise wrap_syntax_error(name, error) from None
        except (TypeError, ValueError, AttributeError, LookupError, RecursionError):
            raise InvalidValueError(f"the front matter of `{name}` is not laid out as Prompty's") from None
        body = text[front_match.end() :] if front_match else text
        if not body.strip():
            raise InvalidValueError(f"`{name}` contains no prompt")
        if self._front_matter.is_version_1 and _IMAGE.search(body):
            raise InvalidValueError(f"`{name}` has an inline image, which is not supported; use `messages`")
        self._body = _MAY_START_TURN.sub(lambda match: match[0] + _TURN_MARKER, body)
        self.model = self._front_matter.model
        self.params: Mapping[str, Json] = self._front_matter.params
        self.tools: list[Json] | None = self._front_matter.tools

    def find_used_variables(self) -> set[str]:
        return {*self._files.prompts.find_used_names(self._body, self._path), *self._front_matter.threads}

    def build_messages(self, source: CaseSource) -> list[Json]:
        variables = {**self._front_matter.defaults, **source.prompt_variables}
        self._reject_unused_variables(source)
        threads = {}
        for name in self._front_matter.threads:
            threads[name] = variables.get(name) or []
            variables[name] = f"\0thread {name}\0"
            if not isinstance(threads[name], list):
                raise InvalidValueError(f"`{name}` must be a list of turns")
        text = replace(source, variables=variables, blank=()).render_prompt(self._body, self._path)

        messages: list[Json] = []
        for turn, content in _split_turns(text):
            pieces = _THREAD.split(content)  # text, a thread's name, text, and so on
            for index, piece in enumerate(pieces):
                if index % 2:
                    messages += threads.get(piece, [])
                elif piece.strip():
                    trims_spaces = self._front_matter.is_version_1 or len(pieces) > 1
                    messages.append(turn | {"content": piece.strip(None if trims_spaces else "\n")})
        for name in threads.keys() - set(_THREAD.findall(text)):
            messages += threads[name]  # a thread that the body does not reference goes last
        return messages

    def _reject_unused_variables(self, source: CaseSource) -> None:
        """Raise if the file uses none of the case's variables: a typo would make every case send the sample input."""
        if source.variables and self._front_matter.defaults and not source.find_key("prompt", "input", "messages"):
            names = self.find_used_variables()
            if names.isdisjoint(source.variables):
                raise InvalidValueError(
                    f"the case sets none of the names in `{self._name}`: {', '.join(sorted(names))}"
                )


def _split_turns(text: str) -> list[tuple[dict[str, Json], str]]:
    """Return each turn's role and attributes, with its content. Text before the first role is a system turn."""
    turns: list[tuple[dict[str, Json], list[str]]] = [({"role": "system"}, [])]
    for line in text.split("\n"):
        start = _TURN.fullmatch(line) if _TURN_MARKER in line else None
        if start:
            attributes = dict(_ATTRIBUTE.findall(start[2] or ""))
            turns.append((attributes | {"role": start[1].lower()}, []))
        else:
            turns[-1][1].append(line.replace(_TURN_MARKER, ""))
    return [(turn, "\n".join(lines)) for turn, lines in turns]


class FrontMatter:
    """The front matter in Chat Completions form. Its endpoint and key are ignored in favor of the target's."""

    def __init__(self, files: FileLoader, path: str, raw: Json) -> None:
        self._files = files
        self._directory = posixpath.dirname(path)
        self._raw = raw
        model = self._resolve_reference(raw.get("model"), "model")
        model = model if isinstance(model, dict) else {"id": model}
        self.model = _get_model_name(model)
        self.is_version_1 = "sample" in raw or bool(model.keys() & {"api", "configuration", "parameters"})
        self._reject_unsupported(model)

        self.params = self._build_params(model)
        self.tools = self.params.pop("tools", None) or self._build_tools()
        self.defaults = dict(self._resolve_references(raw.get("sample"), "sample") or {})
        self.threads: list[str] = []
        for item in _to_named_list(self._resolve_references(raw.get("inputs"), "inputs")):
            if item.get("kind") in ("image", "file", "audio"):
                raise self._build_error("inputs", f"an input of kind `{item['kind']}` is not supported")
            if item.get("kind") == "thread":
                self.threads.append(item["name"])
            if item.get("default") is not None:
                self.defaults.setdefault(item["name"], item["default"])

    def _build_error(self, key: str, cause: str) -> InvalidSyntaxError:
        return InvalidSyntaxError(get_line(self._raw, [key]), cause)

    def _reject_unsupported(self, model: Json) -> None:
        if "base" in self._raw:
            raise self._build_error("base", "`base` is not supported")
        if "mustache" in str(self._raw.get("template")):
            raise self._build_error("template", "only Jinja templates are supported")
        api = model.get("apiType") or model.get("api")
        if api in ("completion", "embedding", "image"):
            raise self._build_error("model", f"only chat prompts are supported, and this is for `{api}`")

    def _build_params(self, model: Json) -> dict[str, Json]:
        params = dict(self._resolve_references(model.get("parameters"), "model") or {})
        options = dict(self._resolve_references(model.get("options"), "model") or {})
        params |= options.pop("additionalProperties", {})
        for key, value in options.items():
            params[_PARAM_NAMES.get(key, key)] = value
        params.pop("stream", None)  # it affects the transport, not the output
        outputs = _to_named_list(self._resolve_references(self._raw.get("outputs"), "outputs"))
        if outputs and not self.is_version_1:
            schema = self._build_object_schema(outputs, strict=True) | {"additionalProperties": False}
            json_schema = {"name": "structured_output", "strict": True, "schema": schema}
            params["response_format"] = {"type": "json_schema", "json_schema": json_schema}
        return params

    def _build_tools(self) -> list[Json] | None:
        tools = []
        for tool in _to_named_list(self._resolve_references(self._raw.get("tools"), "tools")):
            if tool.get("kind") != "function" or "bindings" in tool:
                raise self._build_error("tools", "only tools of kind `function`, without bindings, are supported")
            function = {key: tool[key] for key in ("name", "description", "strict") if tool.get(key)}
            strict = bool(tool.get("strict"))
            if tool.get("parameters"):
                function["parameters"] = self._build_object_schema(_to_named_list(tool["parameters"]), strict=strict)
                if strict:
                    function["parameters"]["additionalProperties"] = False
            tools.append({"type": "function", "function": function})
        return tools or None

    def _build_object_schema(self, properties: list[Json], *, strict: bool) -> Json:
        """Return a JSON Schema for `properties`. If `strict`, all are required and the optional ones are nullable."""
        schema: Json = {"type": "object", "properties": {}}
        for item in properties:
            nullable = strict and not item.get("required")
            schema["properties"][item["name"]] = self._build_property_schema(item, strict=strict, nullable=nullable)
            if strict or item.get("required"):
                schema.setdefault("required", []).append(item["name"])
        return schema

    def _build_property_schema(self, raw: Json, *, strict: bool, nullable: bool = False) -> Json:
        kind = "number" if raw.get("kind") == "float" else raw.get("kind")
        if kind not in _JSON_TYPES:
            raise InvalidSyntaxError(get_line(raw, ["kind"]), f"a property of kind `{kind}` is not supported")
        schema: Json = {"type": kind}
        if raw.get("description"):
            schema["description"] = raw["description"]
        if raw.get("enumValues"):
            schema["enum"] = list(raw["enumValues"])
        if kind == "array":
            schema["items"] = self._build_property_schema(raw.get("items", {"kind": "string"}), strict=strict)
        if kind == "object":
            schema |= self._build_object_schema(_to_named_list(raw.get("properties")), strict=strict)
            schema["additionalProperties"] = False
        if nullable or raw.get("nullable"):
            schema["type"] = [kind, "null"]
            if "enum" in schema:
                schema["enum"].append(None)
        return schema

    def _resolve_references(self, value: Json, key: str) -> Json:
        """Return `value` with all its `${…}` references resolved."""
        if isinstance(value, dict):
            return {name: self._resolve_references(item, key) for name, item in value.items()}
        if isinstance(value, list):
            return [self._resolve_references(item, key) for item in value]
        if key == "sample" and isinstance(value, str) and value is self._raw.get("sample"):
            value = value if _REFERENCE.fullmatch(value) else f"${{file:{value}}}"
        return self._resolve_reference(value, key)

    def _resolve_reference(self, value: Json, key: str) -> Json:
        reference = _REFERENCE.fullmatch(value) if isinstance(value, str) else None
        if not reference:
            return value
        if reference[1].lower() == "file":
            name = self._files.get_exact_name(posixpath.join(self._directory, reference[2]))
            return self._files.read_data(name) if name.endswith(DATA_SUFFIXES) else self._files.read_text(name)
        default = reference[2].partition(":")[2]
        if not default and value is not self._raw.get("model"):
            raise self._build_error(key, f"`{value}` needs a default, as a case never reads the environment")
        return default


def _get_model_name(model: Json) -> str | None:
    name = model.get("id")
    configuration = model.get("configuration")  # the version 1 layout
    if not name and isinstance(configuration, dict):
        name = configuration.get("azure_deployment") or configuration.get("name") or configuration.get("model")
    return str(name) if name else None


def _to_named_list(raw: Json) -> list[Json]:
    """Return inputs, outputs, tools or properties as a list. `raw` may be a list or a mapping by name."""
    if not isinstance(raw, dict):
        return list(raw or [])
    if list(raw) == ["properties"]:
        return _to_named_list(raw["properties"])
    items = []
    for name, item in raw.items():
        is_described = isinstance(item, dict) and item.keys() & {"kind", "type", "default", "description"}
        items.append({**item, "name": name} if is_described else {"name": name, "default": item})
    return items
