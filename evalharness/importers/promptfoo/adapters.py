"""Convert script, `exec` and HTTP providers and prompt functions to targets, with a generated adapter where needed."""

import posixpath
import re
from dataclasses import replace

from evalharness.errors import InvalidValueError
from evalharness.importers.promptfoo import transforms
from evalharness.importers.promptfoo.code_checks import NODE_REQUIRED_NOTE
from evalharness.importers.promptfoo.generated import choose_javascript_suffix, to_javascript_literal, to_python_literal
from evalharness.importers.promptfoo.prompts import PromptfooPrompt
from evalharness.importers.promptfoo.source import PromptfooSource, is_file_reference
from evalharness.importers.promptfoo.targets import ENV_TEMPLATE, PLACEHOLDER_URL, PromptfooProvider, replace_secrets
from evalharness.model import Json
from evalharness.suite.source import has_template, iterate_strings

_JAVASCRIPT_HEADER = 'const promptfoo = require("./promptfoo_providers.cjs");\n\n'
_PYTHON_HEADER = "import promptfoo_providers as promptfoo\n\n"
_SHELL_WORD = re.compile(r""""([^"]*)"|'([^']*)'|([^\s"']+)""")
_CONTEXT_TEST_ACCESS = re.compile(r"\bcontext\W{1,3}(?:get\W\W)?test\b(?!\W{1,4}vars)")
_PROMPTFOO_CONCURRENCY = 4
# Per target kind: the API key variable, the base URL variable and the default base URL.
_CONNECTION_DEFAULTS = {
    "openai": ("OPENAI_API_KEY", "OPENAI_BASE_URL", "https://api.openai.com/v1"),
    "anthropic": ("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", "https://api.anthropic.com"),
}

_REQUEST_KEYS = ("url", "method", "headers", "body")
_KNOWN_KEYS = {*_REQUEST_KEYS, "transformResponse", "responseParser", "maxRetries", "tokenEstimation"}
# Dropping any of these would change the request.
_UNSUPPORTED_KEYS = {
    *("request", "transformRequest", "queryParams", "multipart", "auth", "signatureAuth", "tls"),
    *("session", "sessionParser"),
}
_SIMPLE_PLACEHOLDER = re.compile(r"\{\{\s*([\w.]+)\s*\}\}")
_FUNCTION_EXPRESSION = re.compile(r"\(.*?\)\s*=>|function\s*\(")
_RESERVED_NAMES = {"id", "system", "messages", "vars", "tools", "params", "model"}  # in an `http` target's request


def convert_script_provider(source: PromptfooSource, raw: Json, location: str) -> PromptfooProvider:
    script = source.resolve_script(raw["id"].removeprefix("python:"))
    if _CONTEXT_TEST_ACCESS.search(source.files.read_text(script.path)):
        source.report_omission(location, "`context.test`, which its code reads, contains only `vars`")
    if not script.is_python:
        options = _build_provider_options(source, raw, location)
        arguments = f"{to_javascript_literal(script.path)}, {to_javascript_literal(options)}"
        text = f"{_JAVASCRIPT_HEADER}exports.answer = promptfoo.provider({arguments});\n"
        path = source.generated.add("provider", choose_javascript_suffix([script.path]), text)
        source.report_manual_step(location, NODE_REQUIRED_NOTE)
        return PromptfooProvider(
            raw, {"kind": "function", "function": f"{path}:answer"}, concurrency=_PROMPTFOO_CONCURRENCY
        )
    config = {key: source.load(value) for key, value in (raw.get("config") or {}).items()}
    options = _build_provider_options(source, {**raw, "config": config}, location)
    arguments = f"{script.path!r}, {script.function or 'call_api'!r}, {to_python_literal(options)}"
    path = source.generated.add("provider", ".py", f"{_PYTHON_HEADER}answer = promptfoo.provider({arguments})\n")
    target: Json = {"kind": "function", "function": f"{path}:answer"}
    if config.get("pythonExecutable"):
        target["interpreter"] = [config["pythonExecutable"]]
    source.report_manual_step(
        location, "promptfoo calls Python on one thread: if your code allows it, raise `concurrency`"
    )
    return PromptfooProvider(raw, target, concurrency=1)


def convert_exec_provider(source: PromptfooSource, raw: Json, location: str) -> PromptfooProvider:
    words = ["".join(groups) for groups in _SHELL_WORD.findall(raw["id"].removeprefix("exec:"))]
    if not words:
        raise InvalidValueError("it names no command")
    arguments = f"{to_python_literal(words)}, {to_python_literal(_build_provider_options(source, raw, location))}"
    path = source.generated.add("provider", ".py", f"{_PYTHON_HEADER}promptfoo.command({arguments})\n")
    target: Json = {"kind": "command", "command": ["python3", path]}
    if any(_is_script(source, word) for word in words):
        target["base-side"] = {"setup": []}
    else:
        source.report_manual_step(
            location, "give the target a `setup` that builds this program, so that base can run its own"
        )
    return PromptfooProvider(raw, target, concurrency=_PROMPTFOO_CONCURRENCY)


def _is_script(source: PromptfooSource, word: str) -> bool:
    """Return whether the command argument `word` is a text file in the project, which base then also has."""
    try:
        return bool(source.files.read_text(source.files.get_exact_name(posixpath.join(source.files.directory, word))))
    except InvalidValueError:
        return False


def _build_provider_options(source: PromptfooSource, raw: Json, location: str) -> Json:
    options = {key: raw[key] for key in ("id", "label") if key in raw}
    return {**options, "config": replace_secrets(source, raw.get("config") or {}, location)}


def wrap_prompt_function(
    source: PromptfooSource, provider: PromptfooProvider, prompt: PromptfooPrompt
) -> PromptfooProvider:
    """Return `provider` with a command target that calls the function of `prompt` and sends the result to the model."""
    script = prompt.function
    assert script
    target = provider.model or {}
    kind = target.get("kind", "openai")
    url = target.get("base-url")
    if not target.get("model") or kind not in _CONNECTION_DEFAULTS or url == PLACEHOLDER_URL:
        raise InvalidValueError(
            "a prompt function is supported only for a model with OpenAI's chat protocol or Anthropic's"
        )
    key_variable, url_variable, default_url = _CONNECTION_DEFAULTS[kind]
    if url:
        url = url.removesuffix("/v1") if kind == "anthropic" else url.rstrip("/")
        key_variable = "LLM_API_KEY"  # the provider's own key must not go to another host
    model = {
        "kind": kind,
        "name": target["model"],
        "params": target.get("params", {}),
        "url": url,
        "url_variable": url_variable,
        "default_url": default_url,
        "key_variable": target.get("api-key-env", key_variable),
        "provider": {key: provider.raw.get(key) for key in ("id", "label")},
        "config": prompt.config or {},
    }
    location = f"prompt {prompt.label}"
    if script.is_python:
        call = f"promptfoo.prompt_function({script.path!r}, {script.function!r}, {to_python_literal(model)})\n"
        command = ["python3", source.generated.add("prompt", ".py", _PYTHON_HEADER + call)]
    else:
        arguments = ", ".join(map(to_javascript_literal, (script.path, script.function, model)))
        text = f"{_JAVASCRIPT_HEADER}promptfoo.promptFunction({arguments});\n"
        loader = ["--import", "tsx"] if script.path.endswith("ts") else []
        command = ["node", *loader, source.generated.add("prompt", ".cjs", text)]
        source.report_manual_step(location, NODE_REQUIRED_NOTE)
    source.report_difference(location, "in what the function returns, only a plain `{{ name }}` is substituted")
    command_target = {
        "kind": "command",
        "command": command,
        "api-key-env": model["key_variable"],
        "base-side": {"setup": []},
    }
    return replace(provider, target=command_target)


def convert_http_provider(source: PromptfooSource, raw: Json, location: str) -> PromptfooProvider:
    """Convert an HTTP provider to an `http` target if possible, and otherwise to a command."""
    config = {"url": raw["id"], **(raw.get("config") or {})}
    for key in sorted(config.keys() & _UNSUPPORTED_KEYS):
        raise InvalidValueError(f"its `config.{key}` is not supported")
    for key in sorted(config.keys() - _KNOWN_KEYS):
        source.report_omission(location, f"`config.{key}` is not copied")
    if config["url"] in ("http", "https"):
        raise InvalidValueError("it has no `url`")
    request = {key: source.load(config[key]) for key in _REQUEST_KEYS if key in config}
    request = replace_secrets(source, request, location)
    request["headers"] = {name.lower(): value for name, value in (request.get("headers") or {}).items()}
    for text in iterate_strings(request):
        if has_template(_SIMPLE_PLACEHOLDER.sub("", text)):
            raise InvalidValueError("its request has a template that is more than `{{ name }}`")
    response_transform = str(config.get("transformResponse") or config.get("responseParser") or "").strip()
    source.report_manual_step(
        location, "base cannot run a service by itself, so run `nightly` to store baselines that replace it"
    )
    return _convert_to_http_target(source, raw, request, response_transform, location) or _convert_to_command_target(
        source, raw, request, response_transform, location
    )


def _convert_to_http_target(
    source: PromptfooSource, raw: Json, request: Json, response_transform: str, location: str
) -> PromptfooProvider | None:
    """Return None if the `http` target cannot send `request` or apply `response_transform`."""
    body = request.get("body")
    headers = {name: ENV_TEMPLATE.sub(r"${\1}", str(value)) for name, value in request["headers"].items()}
    is_json = isinstance(body, dict) and "json" in headers.pop("content-type", "json")
    if str(request.get("method")).upper() != "POST" or not is_json or has_template([request["url"], headers]):
        return None
    names = set()
    for text in iterate_strings(body):
        names.update(_SIMPLE_PLACEHOLDER.findall(text))
    steps = (
        transforms.parse_path(response_transform.removeprefix("json"))
        if response_transform.startswith("json")
        else None
    )
    if (response_transform and not steps) or names & _RESERVED_NAMES or any("." in name for name in names):
        return None
    target = {"kind": "http", "url": request["url"], "request": body}
    if headers:
        target["headers"] = headers
    if steps:
        target["answer"] = transforms.format_json_path(steps)
        source.report_difference(
            location, f"if `{response_transform}` is not a string, code receives it as a JSON string"
        )
    else:
        source.report_difference(
            location, "string checks receive the raw response body, not promptfoo's reserialized JSON"
        )
    return PromptfooProvider(raw, target, parses_json=not steps, variables=frozenset(names - {"prompt"}))


def _convert_to_command_target(
    source: PromptfooSource, raw: Json, request: Json, response_transform: str, location: str
) -> PromptfooProvider:
    """Return a command target. A function would also run on base, call the same service and mask every failure."""
    if isinstance(request.get("body"), str) and "json" in request["headers"].get("content-type", ""):
        raise InvalidValueError("its `body` is a JSON string; write it as a mapping")
    arguments = [to_javascript_literal(request)]
    if is_file_reference(response_transform):
        script = source.resolve_script(response_transform)
        if script.is_python:
            raise InvalidValueError("its `transformResponse` is not JavaScript")
        load_arguments = f"{to_javascript_literal(script.path)}, {to_javascript_literal(script.function)}"
        arguments.append(
            f'async (...given) => (await require("./promptfoo_checks.cjs").load({load_arguments}))(...given)'
        )
    elif _FUNCTION_EXPRESSION.match(response_transform):
        arguments.append(response_transform)
    elif response_transform:
        arguments.append(f"(json, text, context) => (\n{response_transform}\n)")
    text = f"{_JAVASCRIPT_HEADER}promptfoo.service(\n" + ",\n".join(arguments) + "\n);\n"
    source.report_manual_step(location, NODE_REQUIRED_NOTE)
    return PromptfooProvider(
        raw, {"kind": "command", "command": ["node", source.generated.add("provider", ".cjs", text)]}
    )
