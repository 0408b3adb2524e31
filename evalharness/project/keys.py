"""Resolves a target from the config, the environment and the flags, and decides which secrets it may receive."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TypeVar

from evalharness.bounds import LANES
from evalharness.errors import InvalidFilesError, UsageError
from evalharness.model import Config, TargetSettings
from evalharness.secrets.urls import find_query_keys, find_url_error, get_origin
from evalharness.targets import KINDS
from evalharness.targets.providers.base import ProviderTarget
from evalharness.targets.target import Target

__all__ = [
    "Overrides",
    "build_program_env",
    "build_target_env",
    "expand_url",
    "find_foreign_secrets",
    "find_secrets_in_use",
    "get_configured_url",
    "get_origin",
    "resolve_judge",
    "resolve_target",
]

TargetT = TypeVar("TargetT", bound=Target)
_GENERIC_KEY_VARIABLE = "LLM_API_KEY"
_RUNNER_VARIABLE_PREFIXES = ("GITHUB_", "GH_", "ACTIONS_", "INPUT_", "RUNNER_")
_VARIABLE_REFERENCE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)\}")


@dataclass(frozen=True)
class Overrides:
    """Settings from outside the config. Flags and action inputs take precedence over `env`."""

    env: Mapping[str, str]
    model: str | None = None
    base_url: str | None = None
    api_key: str | None = None

    def get_variable(self, *names: str) -> str | None:
        """Return the value of the first variable in `names` that is not blank."""
        for name in names:
            value = self.env.get(name, "").strip()
            if value:
                return value
        return None

    def get_model(self, kind: str) -> str | None:
        return self.model or (self.get_variable("LLM_MODEL") if KINDS[kind].is_model else None)

    def get_url(self, kind: str) -> str | None:
        return self.base_url or self.get_variable(*KINDS[kind].url_variables)


def get_configured_url(config: Config, lane: str, overrides: Overrides) -> str:
    return _get_target_url(config.lanes[lane].target, overrides)


def _get_target_url(settings: TargetSettings, overrides: Overrides) -> str:
    url = overrides.get_url(settings.kind) or settings.url or KINDS[settings.kind].default_url or ""
    return expand_url(url, overrides)


def expand_url(url: str, overrides: Overrides) -> str:
    """Substitute a `${VARIABLE}` that supplies the start of `url`, including its whole host.

    Anywhere else, a change could use one to send a secret to a host of its choice, so it is left for validation.
    """
    reference = _VARIABLE_REFERENCE.match(url)
    if reference is None or reference[1].upper().startswith(_RUNNER_VARIABLE_PREFIXES):
        return url
    value = overrides.get_variable(reference[1])
    path = url[reference.end() :]
    if not value or path[:1] not in ("", "/"):
        return url
    return value.rstrip("/") + path if path else value


def _list_secret_variables(settings: TargetSettings) -> list[str]:
    """Return the names of the variables referenced by the target's `headers` and `api-key-env`."""
    names = _VARIABLE_REFERENCE.findall(" ".join(settings.headers.values()))
    if settings.api_key_env:
        names.append(settings.api_key_env)
    return names


def find_secrets_in_use(config: Config, overrides: Overrides) -> set[str]:
    """Return every key that `config` or a default could send."""
    keys = {overrides.api_key}
    for kind in KINDS.values():
        keys.update(map(overrides.get_variable, kind.key_variables))
    for lane in LANES:
        keys.update(map(overrides.get_variable, _list_secret_variables(config.lanes[lane].target)))
        keys.update(find_query_keys(get_configured_url(config, lane, overrides)))
    if config.judge:
        keys.update(map(overrides.get_variable, _list_secret_variables(config.judge.target)))
        keys.update(find_query_keys(_get_judge_url(config, overrides)))
    return set(filter(None, keys))


def find_foreign_secrets(url: str, base: Config, overrides: Overrides) -> frozenset[str]:
    """Return the secrets that the `base` config does not allow to be sent to the origin of `url`."""
    foreign_secrets = set()
    for secret, origins in _map_secrets_to_origins(base, overrides).items():
        if secret and get_origin(url) not in origins:
            foreign_secrets.add(secret)
    return frozenset(foreign_secrets)


def _map_secrets_to_origins(config: Config, overrides: Overrides) -> dict[str | None, set[str]]:
    """Return the origins to which each secret may be sent."""
    origins: dict[str | None, set[str]] = {}
    for lane in LANES:
        settings = config.lanes[lane].target
        urls = [get_configured_url(config, lane, overrides)]
        if settings.base_side and settings.base_side.url:
            urls.append(expand_url(settings.base_side.url, overrides))
        named_secrets = map(overrides.get_variable, _list_secret_variables(settings))
        for secret in (_get_lane_key(config, lane, overrides), *named_secrets):
            origins.setdefault(secret, set()).update(map(get_origin, urls))
    if config.judge:
        named_secrets = map(overrides.get_variable, _list_secret_variables(config.judge.target))
        for secret in (_get_judge_key(config, overrides), *named_secrets):
            origins.setdefault(secret, set()).add(get_origin(_get_judge_url(config, overrides)))
    # A key that the config does not use may be sent only to the vendor that its variable is named after.
    origins.setdefault(overrides.api_key, set())
    origins.setdefault(overrides.get_variable(_GENERIC_KEY_VARIABLE), set())
    for kind in KINDS.values():
        for name in kind.key_variables:
            origins.setdefault(overrides.get_variable(name), {get_origin(kind.default_url or "")})
    return origins


def resolve_target(
    config: Config,
    lane: str,
    overrides: Overrides,
    withheld: frozenset[str] = frozenset(),
    url: str | None = None,
) -> Target:
    """Return the target of `lane` with its key and headers, omitting the `withheld` secrets of other hosts."""
    settings = config.lanes[lane].target
    kind = KINDS[settings.kind]
    model = overrides.get_model(settings.kind) or settings.model
    if model is None and kind.is_model:
        raise UsageError(f"no model is named; set `target.model` in {config.path}, `--model` or LLM_MODEL")
    target = kind(settings, model or settings.kind)
    key = _get_lane_key(config, lane, overrides)
    if kind.is_program:
        return replace(target, key=key)
    url = expand_url(url, overrides) if url else get_configured_url(config, lane, overrides)
    return _bind_url(replace(target, key=key), url, config, overrides, withheld, "target")


def _bind_url(
    target: TargetT, url: str, config: Config, overrides: Overrides, withheld: frozenset[str], section: str
) -> TargetT:
    """Return `target` with `url` and its headers set, omitting the `withheld` secrets."""
    key = target.key
    _validate_endpoint(url, config, target.settings, overrides, section)
    headers = _resolve_headers(target.settings, overrides, withheld)
    for text in (key or "", *headers, *headers.values()):
        if not (text.isascii() and text.isprintable()):
            raise UsageError("a key or header contains a character that HTTP cannot carry, such as a line break")
    is_full_url = not overrides.base_url and url == overrides.get_variable("LLM_ENDPOINT")
    sent_key = None if key in withheld else key
    return replace(target, url=url, is_full_url=is_full_url, key=sent_key, headers=headers)


def _get_judge_url(config: Config, overrides: Overrides) -> str:
    """Return the judge's URL. Overrides of the target's URL apply only if the judge shares the target's host."""
    assert config.judge
    settings = config.judge.target
    if config.judge.shares_host:
        return _get_target_url(settings, overrides)
    kind = KINDS[settings.kind]
    vendor_variables = [name for name in kind.url_variables if not name.startswith("LLM_")]
    return (
        expand_url(settings.url or "", overrides) or overrides.get_variable(*vendor_variables) or kind.default_url or ""
    )


def resolve_judge(config: Config, overrides: Overrides, withheld: frozenset[str] = frozenset()) -> ProviderTarget:
    """Return the judge's target with its key and headers. `overrides` never changes its model."""
    assert config.judge
    settings = config.judge.target
    target = KINDS[settings.kind](settings, str(settings.model), key=_get_judge_key(config, overrides))
    assert isinstance(target, ProviderTarget)
    return _bind_url(target, _get_judge_url(config, overrides), config, overrides, withheld, "judge")


def _get_judge_key(config: Config, overrides: Overrides) -> str | None:
    """Return the target's key if the host is shared, else the key in `api-key-env` or the vendor's variable."""
    assert config.judge
    settings = config.judge.target
    kind = KINDS[settings.kind]
    if config.judge.shares_host:
        return _get_suite_host_key(settings, overrides)
    if settings.api_key_env:
        names = [settings.api_key_env]
    elif settings.url in (None, kind.default_url):
        names = [name for name in kind.key_variables if name != _GENERIC_KEY_VARIABLE]
    else:
        return None
    # The action's `api-key` substitutes for the variable in the target's `api-key-env`.
    return overrides.get_variable(*names) or (overrides.api_key if config.target.api_key_env in names else None)


def _validate_endpoint(url: str, config: Config, settings: TargetSettings, overrides: Overrides, section: str) -> None:
    """Raise if `url` is invalid, or if `settings` references a variable of the CI runner."""
    message = find_url_error(url)
    if reference := _VARIABLE_REFERENCE.search(url):
        message = (
            f"`{reference[1]}` is not substituted in the URL: it must be set, must not be the runner's own variable, "
            "and must supply the scheme and host, as in ${PREVIEW_URL}/ask"
        )
    if message and url == overrides.get_url(settings.kind):
        raise UsageError(message)
    if message:
        raise InvalidFilesError([config.build_problem((section, "base-url"), message)])
    for name in _list_secret_variables(settings):
        if name.upper().startswith(_RUNNER_VARIABLE_PREFIXES):
            key = "api-key-env" if name == settings.api_key_env else "headers"
            message = f"`{name}` is the runner's own variable, and is never sent to a target"
            raise InvalidFilesError([config.build_problem((section, key), message)])


def _get_lane_key(config: Config, lane: str, overrides: Overrides) -> str | None:
    settings = config.lanes[lane].target
    kind = KINDS[settings.kind]
    url = get_configured_url(config, lane, overrides)
    if get_origin(url) == get_origin(_get_target_url(config.target, overrides)):
        return _get_suite_host_key(settings, overrides)
    # A lane on another host gets only the key in its `api-key-env` or in its vendor's variable.
    if settings.api_key_env:
        return overrides.get_variable(settings.api_key_env)
    if url == kind.default_url:
        return overrides.get_variable(*(name for name in kind.key_variables if name != _GENERIC_KEY_VARIABLE))
    return None


def _get_suite_host_key(settings: TargetSettings, overrides: Overrides) -> str | None:
    if settings.api_key_env:
        return overrides.get_variable(settings.api_key_env) or overrides.api_key
    return overrides.api_key or overrides.get_variable(*KINDS[settings.kind].key_variables)


def _resolve_headers(settings: TargetSettings, overrides: Overrides, withheld: frozenset[str]) -> dict[str, str]:
    """Return the headers with variables substituted, omitting any whose variable is unset or `withheld`."""
    headers = {}
    for name, template in settings.headers.items():
        secrets = [overrides.get_variable(variable_name) for variable_name in _VARIABLE_REFERENCE.findall(template)]
        if all(secrets) and withheld.isdisjoint(secrets):
            headers[name] = _VARIABLE_REFERENCE.sub(
                lambda reference: overrides.env[reference[1]].strip(), template
            ).strip()
    return headers


def _remove_action_secrets(env: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value
        for name, value in env.items()
        if not name.startswith(("INPUT_", "ACTIONS_")) and name not in ("GITHUB_TOKEN", "GH_TOKEN")
    }


def build_program_env(env: Mapping[str, str]) -> dict[str, str]:
    """Return the environment for a user program. Python writes no `__pycache__` in it."""
    return _remove_action_secrets(env) | {"PYTHONDONTWRITEBYTECODE": "1"}


def build_target_env(target: Target, env: Mapping[str, str]) -> dict[str, str]:
    """Return the environment for the program of `target`, with its key in the `api-key-env` variable."""
    target_env = build_program_env(env)
    target_env.pop("PYTHONPYCACHEPREFIX", None)  # cached bytecode would hide that a source file is read
    name = target.settings.api_key_env
    if name and target.key:
        target_env[name] = target.key
    return target_env
