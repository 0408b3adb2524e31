"""The turns of a conversation's trace, as the ledger stores them in place of a raw response."""

import json

from evalharness.model import Output, ToolCall, Trace


def serialize_turns(trace: Trace) -> str:
    """Return each turn's output, and how many of `trace.steps` belong to it."""
    turns = []
    for turn in trace.turns:
        output = turn.output or Output("")
        turns.append(
            {
                "answer": output.text,
                "finish_reason": output.finish_reason,
                "refused": output.refused,
                "tool_calls": [[call.name, call.arguments] for call in output.tool_calls],
                "step_count": len(turn.steps),
            }
        )
    return json.dumps({"turns": turns, "last_response": trace.raw})


def deserialize_turns(trace: Trace, serialized: str | None) -> Trace | None:
    """Return `trace` with the turns in `serialized`, or None if the attempt was not a conversation."""
    turns = []
    start = 0
    try:
        for turn in json.loads(serialized or "")["turns"]:
            calls = tuple(ToolCall(name, arguments) for name, arguments in turn["tool_calls"])
            output = Output(turn["answer"], turn["finish_reason"], turn["refused"], calls)
            turns.append(Trace(output, trace.steps[start : start + turn["step_count"]]))
            start += turn["step_count"]
    except (ValueError, LookupError, TypeError):
        return None
    return trace._replace(turns=tuple(turns))
