"""The stored form of an attempt's steps.

An agent resends its whole conversation in each request, so a step stores only what an earlier request lacks.
Its `base` is the index of that earlier step, and its `shared` maps a key of the request either to null, if the value is
the same, or to the length of the list prefix that is the same.
"""

import json
from collections.abc import Sequence

from evalharness.model import Json, Output, Step, ToolCall

_MAX_BASE_DISTANCE = 8  # other calls, such as a guardrail's, may come between two steps of a conversation


def serialize_steps(steps: Sequence[Step]) -> str:
    """Return `steps` as JSON, or an empty string if there are none."""
    records = []
    encoded_requests = [_encode_values(step.request) for step in steps]
    for index, (request, output) in enumerate(steps):
        record = {"request": request, "answer": output.text, "tool_calls": output.tool_calls}
        candidates = [
            (*_find_shared_values(encoded_requests[base], encoded_requests[index]), base)
            for base in range(max(0, index - _MAX_BASE_DISTANCE), index)
        ]
        shared_size, shared, base = max(candidates, key=lambda candidate: candidate[0], default=(0, {}, 0))
        if shared_size:
            remainders = {key: None if length is None else request[key][length:] for key, length in shared.items()}
            record |= {"request": request | remainders, "base": base, "shared": shared}
        records.append(record)
    return json.dumps(records) if records else ""


def deserialize_steps(text: str) -> tuple[Step, ...]:
    steps: list[Step] = []
    for record in json.loads(text):
        request = record["request"]
        for key, length in record.get("shared", {}).items():
            base_value = steps[record["base"]].request[key]
            request[key] = base_value if length is None else base_value[:length] + request[key]
        calls = tuple(ToolCall(name, arguments) for name, arguments in record["tool_calls"])
        steps.append(Step(request, Output(record["answer"], tool_calls=calls)))
    return tuple(steps)


def _encode_values(request: Json) -> dict[str, str | list[str]]:
    """Return each value or list item of `request` as JSON, in which `1` and `true` differ."""
    return {
        key: list(map(json.dumps, value)) if isinstance(value, list) else json.dumps(value)
        for key, value in (request.items() if isinstance(request, dict) else ())
    }


def _find_shared_values(base: dict[str, Json], request: dict[str, Json]) -> tuple[int, dict[str, int | None]]:
    """Return the size of what the encoded `request` shares with `base`, and its `shared` mapping."""
    size = 0
    shared: dict[str, int | None] = {}
    for key, value in request.items():
        if isinstance(value, list) and isinstance(base.get(key), list):
            matches = [item == base_item for item, base_item in zip(value, base[key], strict=False)]
            shared[key] = [*matches, False].index(False)
            size += sum(map(len, value[: shared[key]]))
        elif value == base.get(key):
            shared[key] = None
            size += len(value)
    return size, shared
