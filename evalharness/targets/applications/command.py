"""The `command` target: the user's program, run without a shell, with the case on standard input."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from random import Random
from typing import ClassVar

from evalharness.model import Json, Output
from evalharness.schema_fragments import COMMAND
from evalharness.targets.applications.program import (
    MAX_HASH_SEED,
    PROGRAM_KEYS,
    Instance,
    ProgramClient,
    ProgramReply,
    ProgramSettings,
    ProgramTarget,
)
from evalharness.targets.applications.workers import MAX_LOG_LENGTH


@dataclass(frozen=True)
class CommandSettings(ProgramSettings):
    command: Sequence[str] = ()


class CommandTarget(ProgramTarget):
    settings: CommandSettings
    settings_type = CommandSettings
    key_schemas: ClassVar[Mapping[str, Json]] = {"command": COMMAND | {"minItems": 1}, **PROGRAM_KEYS}
    required_keys = ("command",)
    default_concurrency = 8

    def connect(self) -> "CommandClient":
        return CommandClient(self)

    def get_display_settings(self) -> dict[str, Json]:
        return {"command": list(self.settings.command)}


class CommandClient(ProgramClient):
    _target: CommandTarget

    def __init__(self, target: CommandTarget) -> None:
        super().__init__(target)
        self._call_counts = Counter[str]()  # in the warm instance, by case id

    def has_warm_state(self) -> bool:
        """Each attempt is a new process, so only files can carry state."""
        return self._warm.copy is not None and self._warm.copy.is_modified()

    def _get_hash_seed(self, instance: Instance, case_id: str) -> int:
        """Return a seed that differs between a case's attempts, and is equal for the two variants' nth attempts."""
        if not instance.is_warm:
            return instance.hash_seed
        with self._lock:
            self._call_counts[case_id] += 1
            return Random(f"{instance.hash_seed} {case_id} {self._call_counts[case_id]}").randint(1, MAX_HASH_SEED)

    def run_attempt(self, instance: Instance, request: Json, timeout: float) -> ProgramReply:
        hash_seed = self._get_hash_seed(instance, request["id"])
        program = instance.program._replace(env={"PYTHONHASHSEED": str(hash_seed), **instance.program.env})
        tag = self._begin_recording()
        if self._recorder:
            program = program._replace(env={**program.env, **self._recorder.build_variables(tag)})
        stdin = json.dumps(request).encode() + b"\n"
        process_result = instance.processes.run(self._target.settings.command, program, stdin, timeout)
        log = process_result.stderr
        if len(log) > MAX_LOG_LENGTH:
            log = log[-MAX_LOG_LENGTH:].partition("\n")[2]  # whole lines, since a partial secret cannot be redacted
        return self._build_reply(process_result.error or Output(process_result.stdout), log, tag, timeout)
