"""Read promptfoo's providers: those under test, and the grading provider."""

import re

from evalharness.errors import InvalidValueError
from evalharness.importers.promptfoo.adapters import (
    convert_exec_provider,
    convert_http_provider,
    convert_script_provider,
)
from evalharness.importers.promptfoo.assertions import build_assertion_set
from evalharness.importers.promptfoo.code_checks import list_leaf_assertions
from evalharness.importers.promptfoo.graders import is_judged
from evalharness.importers.promptfoo.source import (
    DATA_SUFFIXES,
    PromptfooSource,
    is_code_reference,
    is_file_reference,
    to_list,
)
from evalharness.importers.promptfoo.targets import (
    PLACEHOLDER_URL,
    PromptfooProvider,
    build_model_target,
    is_output_parsed,
    normalize_provider,
    parse_model_id,
)
from evalharness.model import Json

PROMPTFOO_JUDGE = "gpt-5.5-2026-04-23"  # promptfoo's default when an OpenAI key is set
_PROVIDER_KEYS = {"id", "label", "config", "prompts", "transform", "delay"}
_DEFAULT_URLS = {"anthropic": "https://api.anthropic.com/v1"}


def read_providers(source: PromptfooSource) -> list[PromptfooProvider]:
    """Return the convertible providers, or one placeholder if there are none."""
    providers = []
    for raw in _load_raw_providers(source, source.config.get("providers") or source.config.get("targets")):
        location = f"provider {str(raw.get('label') or raw.get('id')).partition('?')[0]}"
        try:
            providers.append(_convert_provider(source, raw, location))
        except InvalidValueError as error:
            source.report_omission(location, f"this provider: {error}")
            continue
        for key in sorted(raw.keys() - _PROVIDER_KEYS):
            source.report_omission(location, f"`{key}` is not supported")
    if not providers:
        source.report_omission("providers", f"no provider could be converted, so `base-url` is {PLACEHOLDER_URL}")
        target = {"base-url": PLACEHOLDER_URL}
        return [PromptfooProvider({}, target, model=target)]
    return providers


def _load_raw_providers(source: PromptfooSource, raw: Json) -> list[Json]:
    providers = []
    for entry in to_list(raw):
        is_data_file = is_file_reference(entry) and entry.endswith(DATA_SUFFIXES)
        providers += [normalize_provider(item) for item in to_list(source.load(entry) if is_data_file else entry)]
    return providers


def _convert_provider(source: PromptfooSource, raw: Json, location: str) -> PromptfooProvider:
    provider_id = str(raw.get("id"))
    if provider_id.startswith("exec:"):
        return convert_exec_provider(source, raw, location)
    if re.match(r"https?(:|$)", provider_id):
        return convert_http_provider(source, raw, location)
    if (
        provider_id.startswith("python:")
        or is_code_reference(provider_id)
        or provider_id.endswith((".js", ".cjs", ".mjs"))
    ):
        return convert_script_provider(source, raw, location)
    target = build_model_target(source, raw, location)
    if not target:
        raise InvalidValueError("it is not supported; describe it under `target`")
    params = target.get("params", {})
    if "temperature" not in params:
        message = "promptfoo sends `temperature: 0` to most models by default; here only `params` are sent"
        source.report_difference(location, message)
    return PromptfooProvider(raw, target, model=target, parses_json=is_output_parsed(params))


def read_judge(source: PromptfooSource, tests: list[Json], providers: list[PromptfooProvider]) -> Json | None:
    """Return the config's `judge`, or None if no assertion needs one or the grading provider is unsupported."""
    grading_providers = _list_grading_providers(source, tests)
    if not grading_providers:
        return None
    selected = next(filter(None, grading_providers), None)
    if any(provider != selected for provider in grading_providers):
        source.report_difference("judged cases", "a suite has one judge, so the first grading provider grades them all")
    if selected:
        return build_model_target(source, selected, "the grading provider")
    # Reuse a provider under test, so that outputs are not sent to a new host.
    models = [provider.model for provider in providers if provider.model and parse_model_id(provider.raw)]
    judge = {key: value for key, value in models[0].items() if key != "params"} if models else {}
    judge.setdefault("model", PROMPTFOO_JUDGE)
    source.report_manual_step(
        "judge", f"no grading provider is set, so `{judge['model']}` is the judge: check that it is suitable"
    )
    return judge


def _list_grading_providers(source: PromptfooSource, tests: list[Json]) -> list[Json]:
    """Return the provider of every judged assertion, with None for an assertion that has none."""
    command_line = source.config.get("commandLineOptions") or {}
    providers: list[Json] = []
    for test in tests:
        for assertion in filter(is_judged, list_leaf_assertions(build_assertion_set(source, test))):
            raw = assertion.get("provider") or test["options"].get("provider") or command_line.get("grader")
            if isinstance(raw, dict) and raw.keys() & {"text", "embedding"}:
                raw = raw.get("text")
            if not raw or "similar" in assertion["type"]:  # the provider of `similar` only computes embeddings
                providers.append(None)
            else:
                providers.append(_load_raw_providers(source, raw)[0])
    return providers


def add_judge_base_url(judge: Json, target: Json) -> Json:
    """Return `judge` with an explicit default `base-url` if it would otherwise inherit that of `target`."""
    if "base-url" in judge or target.get("base-url", PLACEHOLDER_URL) == PLACEHOLDER_URL:
        return judge
    return {**judge, "base-url": _DEFAULT_URLS.get(judge.get("kind"), "https://api.openai.com/v1")}
