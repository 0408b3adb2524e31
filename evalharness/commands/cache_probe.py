"""Detecting a cache that was filled before the run, so that an application's outputs say nothing about its model."""

import re
from contextlib import suppress
from dataclasses import replace
from uuid import uuid4

from evalharness.gate.sampler import Sampler
from evalharness.model import HEAD, AttemptSpec, Case, Phase
from evalharness.project.sandboxes import get_sandbox
from evalharness.runner.variant import Variant
from evalharness.targets import Target

PROBE = "probe"  # the variant's name
MIN_CACHED_FRACTION = 0.8  # of the cases; new and edited ones miss the cache, and a few others may need no model
MAX_SEARCHED_BYTES = 200_000
_MODEL_CLIENT = re.compile(rb"(?i)openai|anthropic|langchain|llama|llm|genai|gemini|bedrock|ai-sdk|/completions")


def is_served_from_cache(sampler: Sampler, running: dict[str, Variant]) -> bool:
    """Return whether head called no model for its cases, and does call one for an input that no cache has seen.

    That takes one more attempt, which an application that calls its model, or mentions none, is spared.
    """
    head = running[HEAD]
    graded = [item for item in sampler.list_observations(HEAD) if item.outcome.is_valid]
    case_ids = {item.spec.case_id for item in graded}
    uncalled_ids = case_ids - {item.spec.case_id for item in graded if item.may_have_called_model}
    if not uncalled_ids or len(uncalled_ids) < MIN_CACHED_FRACTION * len(case_ids):
        return False
    case, target, *_ = head.cases[min(uncalled_ids)]
    if not _has_model_client_in_source(target):
        return False
    running[PROBE] = replace(head, name=PROBE, cases={case.id: target.prepare(_make_input_unique(case))})
    probes = sampler.sample_batch([AttemptSpec(case.id, PROBE, Phase.CACHE_PROBE)])
    return any(probe.example_trace and probe.example_trace.has_model_call for probe in probes)


def _has_model_client_in_source(target: Target) -> bool:
    sandbox = get_sandbox(target)
    if sandbox is None:
        return False
    for path in sandbox.list_source_dependencies():
        with suppress(OSError), (sandbox.spec.workspace / path).open("rb") as file:
            if _MODEL_CLIENT.search(file.read(MAX_SEARCHED_BYTES)):
                return True
    return False


def _make_input_unique(case: Case) -> Case:
    """Append a random word to the last message and to the longest variable, as either may be the cache's key."""
    suffix = f" ({uuid4().hex[:8]})"
    messages = list(case.messages)
    if isinstance(messages[-1].get("content"), str):
        messages[-1] = messages[-1] | {"content": messages[-1]["content"] + suffix}
    texts = {name: value for name, value in case.variables.items() if isinstance(value, str)}
    longest_names = sorted(texts, key=lambda name: len(texts[name]))[-1:]
    return case._replace(
        messages=messages, variables={**case.variables, **{name: texts[name] + suffix for name in longest_names}}
    )
