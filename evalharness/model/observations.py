"""The one record of an attempt, which the gate, the ledger and the reports all read."""

import operator
from enum import StrEnum
from typing import NamedTuple

from evalharness.model.config import Prices
from evalharness.model.contracts import Grade
from evalharness.model.traces import Trace

# The names of the two variants that most runs have.
BASE = "base"
HEAD = "head"


class Phase(StrEnum):
    """Why an attempt was made."""

    SCREEN = "screen"  # the screening stage of every case
    CONFIRM = "confirm"  # a fresh attempt at a case that screening selected
    SUITE = "suite"  # a fresh attempt for the test of the whole suite
    COST = "cost"  # to compare tokens, cost and latency
    ATTRIBUTION = "culprit"  # head, with or without some edits, to find the one that broke a case
    CACHE_PROBE = "probe"  # head with a unique input, to tell a cache from an application that needs no model
    BASELINE = "pin"  # for a new baseline


class FailureClass(StrEnum):
    MODEL = "model"
    GRADER = "grader"
    INFRASTRUCTURE = "infrastructure"


class Outcome(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    ERROR = "erred"  # the request was rejected, the application crashed, or the grader raised
    NO_RESPONSE = "unanswered"  # a timeout, 403 or 5xx: an outage, unless only one variant gets it
    DISCARDED = "lost"  # in a way that no change can cause: a rate limit, an invalid key, a call never made
    CACHE_HIT = "replay"  # a cache's copy of an output that has been counted

    @property
    def is_valid(self) -> bool:
        """There was an output, and it was graded."""
        return self is Outcome.PASS or self is Outcome.FAIL


class AttemptSpec(NamedTuple):
    """An attempt that the gate requests."""

    case_id: str
    variant: str = HEAD
    phase: Phase = Phase.SCREEN
    pair: int | None = None  # the two attempts of a pair share this number


class Usage(NamedTuple):
    """What the model calls of one or more attempts were billed for."""

    tokens_in: int = 0
    tokens_out: int = 0
    cost: float = 0.0  # in dollars
    tokens_cached: int = 0  # of those in
    tokens_reasoning: int = 0  # of those out
    unmetered_calls: int = 0  # they reported no usage, so the sums omit them
    unpriced_calls: int = 0  # `cost` omits them
    priced_models: tuple[tuple[str, Prices], ...] = ()  # those that got the config's one price list for every call

    @property
    def tokens(self) -> int:
        return self.tokens_in + self.tokens_out

    def merge(self, other: "Usage") -> "Usage":
        total = Usage._make(map(operator.add, self, other))
        return total._replace(priced_models=tuple(dict.fromkeys(total.priced_models)))


class Observation(NamedTuple):
    """One attempt, graded and redacted. It is small, so a run keeps them all; traces go to the ledger."""

    spec: AttemptSpec
    outcome: Outcome
    failure_class: FailureClass | None = None
    grade: Grade | None = None  # None if no call was made
    seconds: float = 0.0
    retries: int = 0
    usage: Usage = Usage()
    served_model: str = ""  # the model that responded, and its fingerprint
    output_hash: str | None = None
    output_sample: str | None = None  # the output, if it is one of the few that reports show
    passes_old_contract: bool | None = None  # where the change edits the contract
    example_trace: Trace | None = None  # an application's or agent's steps and log, for a few attempts
    model_calls: int = 0  # of an application, those that were recorded
    other_hosts: tuple[str, ...] = ()  # the host of each request that was sent, and was not a model call
    may_have_called_model: bool = True  # of a program's graded attempt

    @property
    def passed(self) -> bool:
        return self.outcome is Outcome.PASS

    @property
    def score(self) -> float:
        return self.grade.score if self.grade and self.outcome.is_valid else 0.0
