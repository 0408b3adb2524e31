"""What a case expects of an output, and the grade of an output."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from evalharness.model.values import Json, hash_json

JUDGE_FAILURE = "judge"  # the failure type of a negative verdict
JUDGE_ERROR = "judge_error"  # the failure type of a missing verdict


class Check(NamedTuple):
    """One grader and what it expects, with any file that it named read in."""

    grader: str
    expect: Json
    options: Mapping[str, Json] = {}

    @property
    def turn_number(self) -> int | None:
        """The 1-based turn of a conversation that this check grades, or None for the whole attempt."""
        return self.options.get("turn")


@dataclass(frozen=True)
class Contract:
    checks: tuple[Check, ...]
    fenced_json: bool = False  # JSON may come inside one code fence
    refusal_pattern: str | None = None
    think_block: bool = False  # reasoning may come before an output that is parsed

    @cached_property
    def digest(self) -> str:
        return hash_json(self.to_json())

    @property
    def is_judged(self) -> bool:
        return any(check.grader == "judge" for check in self.checks)

    def to_json(self, *, sources: bool = True) -> Json:
        """Return the contract as a case file would spell it. This is hashed, so unset options are omitted."""
        graders = []
        for check in self.checks:
            expect = check.expect
            if check.grader in ("python", "javascript") and not sources:
                expect = expect["function"]
            graders.append({"grader": check.grader, "expect": expect, **check.options})
        serialized: Json = {"graders": graders}
        if self.fenced_json and self.think_block:
            serialized["format"] = ["fenced_json", "think_block"]
        elif self.fenced_json:
            serialized["format"] = "fenced_json"
        elif self.think_block:
            serialized["format"] = "think_block"
        if self.refusal_pattern:
            serialized["refusal-pattern"] = self.refusal_pattern
        return serialized


class JudgeVerdict(NamedTuple):
    passes: bool
    reason: str


class Grade(NamedTuple):
    score: float
    failure_type: str | None = None  # None for a pass
    reason: str = ""
    values: Mapping[str, float] = {}

    @property
    def passed(self) -> bool:
        return self.failure_type is None
