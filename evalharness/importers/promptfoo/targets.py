"""The converted form of a provider, and the conversion of chat model providers and their parameters to targets."""

import re
from dataclasses import dataclass, field

from evalharness.importers.promptfoo.source import PromptfooSource, to_list
from evalharness.model import Json
from evalharness.secrets.redaction import Redactor

# Written to the config when no provider is converted, so that the suite cannot call a default host.
PLACEHOLDER_URL = "REPLACE-WITH-YOUR-ENDPOINT"
ENV_TEMPLATE = re.compile(r"\{\{\s*env\.(\w+)\s*\}\}")
_SECRET_KEY_NAME = re.compile(r"(api.?key|[-_]key|token|secret|password|authorization|cookie)$", re.IGNORECASE)

# The target for each provider id prefix. The rest of the id is the model name.
_TARGETS_BY_PREFIX: dict[str, Json] = {
    "openai:responses": {"kind": "openai-responses"},
    "openai:chat": {"kind": "openai"},
    "openai": {"kind": "openai"},
    "anthropic:messages": {"kind": "anthropic"},
    "anthropic": {"kind": "anthropic"},
    "azure:chat": {"kind": "azure"},
    "azureopenai:chat": {"kind": "azure"},
    "ollama:chat": {"base-url": "http://localhost:11434/v1"},
    "openrouter": {"base-url": "https://openrouter.ai/api/v1", "api-key-env": "OPENROUTER_API_KEY"},
    "google": {"base-url": "https://generativelanguage.googleapis.com/v1beta/openai", "api-key-env": "GOOGLE_API_KEY"},
    "groq": {"base-url": "https://api.groq.com/openai/v1", "api-key-env": "GROQ_API_KEY"},
    "mistral": {"base-url": "https://api.mistral.ai/v1", "api-key-env": "MISTRAL_API_KEY"},
    "deepseek": {"base-url": "https://api.deepseek.com/v1", "api-key-env": "DEEPSEEK_API_KEY"},
    "xai": {"base-url": "https://api.x.ai/v1", "api-key-env": "XAI_API_KEY"},
}
# Ids with one of those prefixes that name another API or an agent instead of a chat model.
_NOT_A_CHAT_MODEL = re.compile(
    r"openai:(agents|assistant|chatkit|codex(-app-server|-desktop|-sdk)?|completion|embeddings?"
    r"|image|moderation|realtime|speech|transcription|tts|video)(:|$)"
    r"|anthropic:(completion|claude-agent-sdk|claude-code)"
    r"|(google|groq|mistral|deepseek|xai):[\w-]+:"
)
_SETTING_NAMES = {"apiBaseUrl": "base-url", "apiKeyEnvar": "api-key-env"}
_IGNORED_KEYS = {"apiKeyRequired", "showThinking", "cost", "inputCost", "outputCost", "maxRetries"}

ANTHROPIC_MAX_TOKENS = 1024  # that API has no default

_COMMON_PARAMS = {"temperature", "top_p", "tools", "tool_choice"}
_RESPONSES_PARAMS = {*_COMMON_PARAMS, "max_output_tokens", "reasoning", "text"}
_ANTHROPIC_PARAMS = {*_COMMON_PARAMS, "max_tokens", "top_k", "thinking", "stop_sequences"}
_CHAT_PARAMS = {
    *_COMMON_PARAMS,
    *("max_tokens", "max_completion_tokens", "seed", "stop", "frequency_penalty", "presence_penalty"),
    *("reasoning_effort", "response_format"),
}
PARAM_NAMES = _RESPONSES_PARAMS | _ANTHROPIC_PARAMS | _CHAT_PARAMS


@dataclass(frozen=True)
class PromptfooProvider:
    """A promptfoo provider and the target that it was converted to."""

    raw: Json
    target: Json
    model: Json | None = None  # the target of the model that is called, if that is known
    parses_json: bool = False  # promptfoo would pass the parsed output to code, not the string
    concurrency: int | None = None
    variables: frozenset[str] = field(default_factory=frozenset)  # the variables that its request reads

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(str(self.raw[key]) for key in ("label", "id") if self.raw.get(key))

    def adapt_case(self, source: PromptfooSource, case: Json, location: str) -> None:
        """Define in `case` every variable that the request reads, because promptfoo treats undefined ones as empty."""
        for name in sorted(self.variables - case["vars"].keys()):
            case["vars"] = {**case["vars"], name: ""}
            source.report_difference(location, f"the request's `{name}` is undefined, so it is set to the empty string")
        for name in sorted(self.variables):
            if not isinstance(case["vars"][name], str):
                source.report_difference(
                    location, f"`{name}` keeps its type in the request, whereas promptfoo sends a string"
                )
        messages = case.get("messages") or []
        if self.model is None and [message["role"] for message in messages] == ["user"]:
            source.report_difference(
                location, "a single-message chat reaches the provider as that message's text, not as JSON"
            )


def normalize_provider(raw: Json) -> Json:
    """Return any of promptfoo's provider notations as a mapping with an `id`."""
    if not isinstance(raw, dict):
        return {"id": raw}
    if "id" not in raw and len(raw) == 1:
        ((name, settings),) = raw.items()
        return {**settings, "id": name}
    return raw


def replace_secrets(source: PromptfooSource, value: Json, location: str, key: str = "") -> Json:
    """Return `value` with each secret replaced by an environment variable reference, so that none is copied."""
    if isinstance(value, dict):
        return {name: replace_secrets(source, item, location, name) for name, item in value.items()}
    if isinstance(value, list):
        return [replace_secrets(source, item, location, key) for item in value]
    if not isinstance(value, str) or not value:
        return value
    has_secret_name = _SECRET_KEY_NAME.search(key) and "{{" not in value
    literal = ENV_TEMPLATE.sub("", value)
    if not has_secret_name and Redactor().redact_text(literal) == literal:
        return value
    variable = "PROVIDER_" + re.sub(r"\W", "_", key).upper()
    source.report_manual_step(
        location, f"set {variable} to the value of `{key}`, which may be a secret and is not copied"
    )
    return f"{{{{ env.{variable} }}}}"


def parse_model_id(provider: Json) -> Json | None:
    """Return the target that the id of `provider` names, without its settings, or None if it is not a chat model."""
    provider_id = str(provider.get("id")).partition("?")[0]
    if _NOT_A_CHAT_MODEL.match(provider_id):
        return None
    for prefix, target in _TARGETS_BY_PREFIX.items():
        if provider_id == prefix or provider_id.startswith(f"{prefix}:"):
            model = provider_id[len(prefix) + 1 :] or (provider.get("config") or {}).get("model")
            return {**target, "model": model} if model else None
    return None


def build_model_target(source: PromptfooSource, provider: Json, location: str) -> Json | None:
    target = parse_model_id(provider)
    if not target:
        return None
    raw_params = {}
    for key, value in (provider.get("config") or {}).items():
        if key in PARAM_NAMES:
            raw_params[key] = source.load(value)
        elif key == "apiKey":
            _convert_api_key(source, target, str(value), location)
        elif key in _SETTING_NAMES and "{{" not in value:
            target[_SETTING_NAMES[key]] = value
        elif key in ("apiBaseUrl", "apiHost"):
            target["base-url"] = PLACEHOLDER_URL  # never fall back to the default host
            source.report_omission(location, f"`config.{key}` is not copied: set `base-url`")
        elif key not in _IGNORED_KEYS and (key != "model" or value != target["model"]):
            source.report_omission(location, f"`config.{key}` is not copied")
    if target.get("kind") == "azure":
        target["base-url"] = PLACEHOLDER_URL
        url = "https://RESOURCE.openai.azure.com/openai/v1"
        source.report_omission(location, f"Azure's URL: set `base-url` to {url}")
    elif target.get("kind") == "anthropic" and target.get("base-url", PLACEHOLDER_URL) != PLACEHOLDER_URL:
        target["base-url"] = target["base-url"].rstrip("/") + "/v1"  # which Anthropic's SDK adds
    params = convert_params(source, raw_params, target, location)
    if params:
        target["params"] = params
    return target


def _convert_api_key(source: PromptfooSource, target: Json, value: str, location: str) -> None:
    match = ENV_TEMPLATE.fullmatch(value)
    if match:
        target["api-key-env"] = match[1]
    else:
        source.report_manual_step(location, "`config.apiKey` is not copied: if the server needs it, set LLM_API_KEY")


def convert_params(source: PromptfooSource, raw_params: Json, target: Json, location: str) -> Json:
    """Return `raw_params` under the names of the API of `target`, and report the unsupported ones as omitted."""
    params = dict(raw_params)
    kind = target.get("kind")
    if kind == "openai-responses":
        _adapt_to_responses(params)
        supported_names = _RESPONSES_PARAMS
    elif kind == "anthropic":
        _adapt_to_anthropic(params)
        supported_names = _ANTHROPIC_PARAMS
        for name in sorted(params.keys() & {"temperature", "top_p", "top_k"}):
            source.report_difference(location, f"`{name}` is copied, but Anthropic's SDK no longer lists it")
    elif kind != "azure" and "base-url" in target:
        supported_names = PARAM_NAMES  # another OpenAI-compatible server may accept any of them
    else:
        supported_names = _CHAT_PARAMS
    for name in sorted(params.keys() - supported_names):
        source.report_omission(location, f"`config.{name}` is not a parameter of this API")
        del params[name]
    return params


def _adapt_to_responses(params: Json) -> None:
    for name in ("max_completion_tokens", "max_tokens"):
        if name in params:
            params.setdefault("max_output_tokens", params.pop(name))
    if "reasoning_effort" in params:
        effort = params.pop("reasoning_effort")
        params["reasoning"] = {"effort": effort, **params.get("reasoning", {})}
    if "response_format" in params:
        text_format = _convert_response_format(params.pop("response_format"))
        params["text"] = {**params.get("text", {}), "format": text_format}
    if "tools" in params:
        params["tools"] = [_flatten_tool(tool) for tool in to_list(params["tools"])]
    if "tool_choice" in params:
        params["tool_choice"] = _flatten_tool(params["tool_choice"])


def _convert_response_format(response_format: Json) -> Json:
    """Flatten `response_format`, with promptfoo's defaults for a schema's `name` and `strict`."""
    if response_format.get("type") != "json_schema":
        return response_format
    flat = {"name": "response_schema", "strict": True, **response_format}
    flat.update(flat.pop("json_schema", {}))
    return flat


def _flatten_tool(tool: Json) -> Json:
    """Move the keys under `function` to the top level of `tool`, as the Responses API requires."""
    if isinstance(tool, dict) and "function" in tool:
        return {"type": "function", **tool["function"]}
    return tool


def _adapt_to_anthropic(params: Json) -> None:
    params.setdefault("max_tokens", ANTHROPIC_MAX_TOKENS)
    if "stop" in params:
        params.setdefault("stop_sequences", to_list(params.pop("stop")))


def build_case_params(source: PromptfooSource, settings: Json, model: Json | None, location: str) -> Json:
    """Return the parameters in `settings` (a prompt's `config` and a test's `options`). Only a model accepts them."""
    raw_params = {key: source.load(value) for key, value in settings.items() if key in PARAM_NAMES}
    if not raw_params:
        return {}
    if model is None:
        source.report_omission(
            location, f"`{'`, `'.join(raw_params)}`: these parameters are not passed to this provider"
        )
        return {}
    params = convert_params(source, raw_params, model, location)
    if "max_tokens" not in raw_params:
        params.pop("max_tokens", None)  # the target already sets it
    return params


def is_output_parsed(params: Json) -> bool:
    """Return whether promptfoo parses the output as JSON before running assertions."""
    output_format = params.get("response_format") or params.get("text", {}).get("format") or {}
    return bool(output_format.get("type") == "json_schema")
