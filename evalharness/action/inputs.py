"""The action's inputs. Their defaults live here, as `uses: docker://…` never reads action.yml."""

import re
from collections.abc import Mapping
from pathlib import Path

from evalharness import bounds
from evalharness.bounds import Bounds, Number
from evalharness.errors import UsageError
from evalharness.model.results import InconclusiveReason, Verdict
from evalharness.model.runtime import Runtime
from evalharness.project.keys import Overrides
from evalharness.project.options import Options, Shard

NAMES = (
    *("api-key", "base-url", "model", "cases", "config", "lane", "repeats", "concurrency", "timeout"),
    *("working-directory", "name", "github-token", "comment", "fail-on", "accept", "reason", "shard", "merge"),
)


def _read_input(name: str, env: Mapping[str, str]) -> str:
    """Return an input's value. The runner keeps hyphens; a `run:` step uses underscores, as shells drop those."""
    variable = f"INPUT_{name.upper()}"
    return (env.get(variable) or env.get(variable.replace("-", "_")) or "").strip()


class Inputs:
    def __init__(self, env: Mapping[str, str], runtime: Runtime | None = None) -> None:
        self._env = env
        self._runtime = runtime or Runtime()
        self.values = {name: _read_input(name, env) for name in NAMES}
        self.workspace = Path(env.get("GITHUB_WORKSPACE") or ".").resolve()
        self.token = self.values["github-token"] or env.get("GITHUB_TOKEN", "")

    def override_values(self, values: Mapping[str, str]) -> "Inputs":
        """Return these inputs with other `values`. A name in capitals is a variable, and is empty if it is not set."""
        variables = {
            name: value for name, value in values.items() if name.isupper() and value != self._env.get(name, "").strip()
        }
        other = Inputs({**self._env, **variables} if variables else self._env, self._runtime)
        other.values = {name: values[name] for name in NAMES}
        return other

    def override_variables(self, variables: Mapping[str, str | None]) -> "Inputs":
        """Return these inputs in an environment with other `variables`. None unsets a variable."""
        env = {name: value for name, value in {**self._env, **variables}.items() if value is not None}
        other = Inputs(env if variables else self._env, self._runtime)
        other.values = self.values
        return other

    def get_list(self, name: str) -> tuple[str, ...]:
        return tuple(filter(None, map(str.strip, re.split(r"[,\n]", self.values[name]))))

    def _parse_choices(self, name: str, choices: tuple[str, ...], words: tuple[str, ...]) -> tuple[str, ...]:
        for word in words:
            if word.lower() not in choices:
                raise UsageError(f"the input `{name}` cannot be `{word}`; use {' or '.join(choices)}")
        return tuple(word.lower() for word in words)

    def _parse_number(self, name: str, limits: Bounds[Number]) -> Number | None:
        try:
            return limits.parse(self.values[name]) if self.values[name] else None
        except ValueError as error:
            raise UsageError(f"the input `{name}` must be {error}") from None

    @property
    def lane(self) -> str | None:
        return next(iter(self._parse_choices("lane", bounds.LANES, self.get_list("lane"))), None)

    @property
    def comment(self) -> bool:
        return self._parse_choices("comment", ("true", "false"), self.get_list("comment")) != ("false",)

    def get_failing_outcomes(self, *, nightly: bool) -> set[str]:
        """Return the verdicts and inconclusive reasons that fail the step. No `fail-on` lets a regression through."""
        failures = (*(verdict.value for verdict in Verdict if verdict is not Verdict.PASS), InconclusiveReason.SUSPECT)
        requested = self._parse_choices("fail-on", failures, tuple(self.values["fail-on"].replace(",", " ").split()))
        return set(failures if nightly else (Verdict.REGRESSION, *requested))

    def build_options(self, lane: str) -> Options:
        values = {name: value or None for name, value in self.values.items()}
        # In a `run:` step, the step's own `working-directory` has been applied already.
        start = Path.cwd() if Path.cwd().is_relative_to(self.workspace) else self.workspace
        directory = (start / self.values["working-directory"]).resolve()
        if not directory.is_relative_to(self.workspace):
            raise UsageError(f"`working-directory: {values['working-directory']}` is not a directory of the workspace")
        return Options(
            directory,
            Overrides(self._env, values["model"], values["base-url"], values["api-key"]),
            lane=lane,
            config=values["config"],
            cases=self.get_list("cases"),
            case_ids=self.get_list("accept"),
            shard=Shard.parse(self.values["shard"]) if values["shard"] else None,
            name=values["name"],
            repeats=self._parse_number("repeats", bounds.REPEATS),
            concurrency=self._parse_number("concurrency", bounds.CONCURRENCY),
            timeout=self._parse_number("timeout", bounds.SECONDS),
            runtime=self._runtime,
        )
