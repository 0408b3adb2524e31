"""The types that data flows through: cases, then traces, then observations, then evidence, then a result."""

from evalharness.model.call_errors import CallError, ErrorCategory
from evalharness.model.cases import Case
from evalharness.model.config import Config, GateSettings, ModelId, ProgramEnv, TargetSettings
from evalharness.model.contracts import Check, Contract, Grade
from evalharness.model.counts import Counts, aggregate_observations, count_passes
from evalharness.model.messages import Message, ToolCall
from evalharness.model.observations import BASE, HEAD, AttemptSpec, FailureClass, Observation, Outcome, Phase, Usage
from evalharness.model.pass_counts import Moments, PassCounts
from evalharness.model.traces import Output, Step, Trace
from evalharness.model.values import Json, KeyPath, hash_json, hash_text

__all__ = [
    "BASE",
    "HEAD",
    "AttemptSpec",
    "CallError",
    "Case",
    "Check",
    "Config",
    "Contract",
    "Counts",
    "ErrorCategory",
    "FailureClass",
    "GateSettings",
    "Grade",
    "Json",
    "KeyPath",
    "Message",
    "ModelId",
    "Moments",
    "Observation",
    "Outcome",
    "Output",
    "PassCounts",
    "Phase",
    "ProgramEnv",
    "Step",
    "TargetSettings",
    "ToolCall",
    "Trace",
    "Usage",
    "aggregate_observations",
    "count_passes",
    "hash_json",
    "hash_text",
]
