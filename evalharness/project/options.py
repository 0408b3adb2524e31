"""The options of a run, from the command line or the action's inputs."""

import re
import shlex
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from evalharness.errors import UsageError
from evalharness.model import Case, hash_text
from evalharness.model.runtime import Runtime
from evalharness.project.keys import Overrides


class Shard(NamedTuple):
    number: int
    total: int

    @classmethod
    def parse(cls, text: str) -> "Shard":
        match = re.fullmatch(r"([0-9]{1,4}) */ *([0-9]{1,4})", text.strip())
        if not match or not 1 <= int(match[1]) <= int(match[2]):
            raise UsageError(f"invalid shard `{text}`: expected NUMBER/TOTAL like 2/8, counting from 1")
        return cls(int(match[1]), int(match[2]))

    def contains(self, case_id: str) -> bool:
        return int(hash_text(case_id), 16) % self.total == self.number - 1

    def __str__(self) -> str:
        return f"{self.number}/{self.total}"


@dataclass(frozen=True)
class Options:
    directory: Path  # absolute; user-supplied paths are relative to it
    overrides: Overrides
    lane: str = "smoke"
    config: str | None = None
    cases: tuple[str, ...] = ()
    case_ids: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    shard: Shard | None = None
    name: str | None = None
    repeats: int | None = None
    max_calls: int | None = None
    concurrency: int | None = None
    timeout: float | None = None
    ledger: Path | None = None
    runtime: Runtime = field(default_factory=Runtime)
    shard_by_dataset: bool = False  # assign all rows of a dataset to one shard
    display_directory: str | None = None  # the directory to `cd` to in the reproduce command, if any

    @cached_property
    def case_id_set(self) -> frozenset[str]:
        return frozenset(self.case_ids)

    @cached_property
    def case_globs(self) -> list[str]:
        return [pattern for pattern in self.case_ids if "*" in pattern]

    def is_in_shard(self, case: Case) -> bool:
        name = case.dataset if case.dataset and self.shard_by_dataset else case.id
        return not self.shard or self.shard.contains(name)

    def format_command(self, kind: str, *subcommand: str) -> str:
        """Return the command that reproduces this run. A URL may be secret, so it is read from `$BASE_URL`."""
        arguments = list(subcommand)
        for path in self.cases:
            arguments += ["--cases", path]
        if self.config:
            arguments += ["--config", self.config]
        model = self.overrides.get_model(kind)
        if model:
            arguments += ["--model", model]
        if self.lane != "smoke":
            arguments += ["--lane", self.lane]
        command = shlex.join(["evalharness", *arguments])
        if self.overrides.get_url(kind):
            command += ' --base-url "${BASE_URL:?}"'
        return f"cd {shlex.quote(self.display_directory)} && {command}" if self.display_directory else command
