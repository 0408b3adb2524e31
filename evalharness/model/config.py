"""The typed contents of evalharness.yml. Each field is the key of the same name, with `-` for `_`."""

import posixpath
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from evalharness.errors import FileProblem
from evalharness.model.values import Json, KeyPath

DEFAULT_REPEATS = {"smoke": 3, "nightly": 5}
# The hosts with built-in prices, and their names in genai-prices.
# Elsewhere, a model of the same name may be a gateway's alias or self-hosted, with a price of its own.
VENDOR_HOSTS = {
    "api.openai.com": "openai",
    "api.anthropic.com": "anthropic",
    "generativelanguage.googleapis.com": "google",
    "api.mistral.ai": "mistral",
    "api.deepseek.com": "deepseek",
    "api.groq.com": "groq",
    "api.x.ai": "x-ai",
}


class ModelId(NamedTuple):
    """A model name and the host that serves it."""

    model: str
    host: str

    def __str__(self) -> str:
        return f"{self.model} at {self.host}" if self.host else self.model


class ProgramEnv(NamedTuple):
    """The working directory and environment variables of a user program."""

    directory: Path
    env: Mapping[str, str]
    setup: Sequence[Sequence[str]] = ()  # commands to run there first


@dataclass(frozen=True)
class Prices:
    """Dollars per million tokens."""

    input: float
    output: float  # reasoning tokens are billed as output
    cached: float | None = None  # for input read from the provider's cache; defaults to `input`
    cache_write: float | None = None


@dataclass(frozen=True)
class BaseVariantSettings:
    """The URL or setup commands of the base variant of an application."""

    url: str | None = None
    setup: Sequence[Json] = ()


def list_setup_commands(setup: Sequence[Json]) -> Sequence[Sequence[str]]:
    """Return `setup`, which is one command or a list of commands, as a list of commands."""
    is_one_command = setup and not isinstance(setup[0], list)
    return [setup] if is_one_command else setup


@dataclass(frozen=True)
class TargetSettings:
    """The settings common to all target kinds. A kind with more settings has a subclass."""

    kind: str = "openai"
    model: str | None = None
    url: str | None = None  # `base-url`, for a provider
    params: Mapping[str, Json] = field(default_factory=dict)
    api_key_env: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    prices: Prices | None = None  # for every call
    model_prices: Mapping[str, Prices] = field(default_factory=dict)  # `prices`, if it is keyed by model
    from_checkout: bool = False
    base_side: BaseVariantSettings | None = None
    setup: Sequence[Json] = ()  # prepares each variant of a program
    paths: Sequence[str] = ()  # a change outside these cannot alter the application


@dataclass(frozen=True)
class JudgeSettings:
    target: TargetSettings
    shares_host: bool = False  # with the suite's target, even if a flag overrides its URL
    examples: str | None = None


@dataclass(frozen=True, slots=True)
class GateSettings:
    false_alarm: float = 0.01
    min_effect: float = 0.2
    margin: float = 0.03
    max_calls: int | None = None
    budgets: Mapping[str, float] = field(default_factory=dict)  # the maximum head-to-base ratio of each metric


@dataclass(frozen=True)
class Lane:
    repeats: int
    target: TargetSettings = TargetSettings()  # the lane's settings merged over the suite's
    tags: Sequence[str] = ()
    unchanged: str = "run"  # or "skip": what `check` does with must-pass cases that the change does not affect
    max_calls: int | None = None


def _build_default_lanes() -> dict[str, Lane]:
    return {name: Lane(repeats) for name, repeats in DEFAULT_REPEATS.items()}


def _get_default_line(_: KeyPath) -> int:
    return 1


@dataclass(frozen=True)
class Config:
    path: str
    cases: Sequence[str] = ("evals/",)
    target: TargetSettings = TargetSettings()  # the top-level target, or else the smoke lane's
    judge: JudgeSettings | None = None
    lanes: Mapping[str, Lane] = field(default_factory=_build_default_lanes)
    gate: GateSettings = field(default_factory=GateSettings)
    concurrency: int | None = None
    timeout: float | None = None
    deadline: float | None = None
    redact: Sequence[str] = ()
    store: str = "texts"
    refusal_pattern: str | None = None

    exists: bool = False
    is_outside_repository: bool = False
    get_line: Callable[[KeyPath], int] = _get_default_line

    @property
    def directory(self) -> str:
        return "" if self.is_outside_repository else posixpath.dirname(self.path)

    def build_problem(self, key_path: KeyPath, cause: object) -> FileProblem:
        """Return a problem located at the line of `key_path`."""
        return FileProblem(self.path, self.get_line(key_path), str(cause))
