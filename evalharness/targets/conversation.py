"""Plays the turns of a conversation in order. The target's own outputs become the history."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from evalharness.model import CallError, Case, ErrorCategory, Json, Output, Trace
from evalharness.model.traces import NO_TOOL_RESULT, OUT_OF_STEPS, Traffic
from evalharness.reasoning import strip_reasoning

# Returns the messages that one turn's trace adds to the history. The second argument is the turn's number.
BuildHistory = Callable[[Trace, int], list[Json]]

_CIRCUIT_OPEN_ERROR = CallError(ErrorCategory.FATAL, "given_up", "calls to the endpoint were stopped between two turns")


def build_text_history(trace: Trace, _turn_number: int = 0) -> list[Json]:
    """Return the output of `trace` without reasoning as a message, unless it is empty, which providers reject."""
    text = strip_reasoning(trace.output.text).strip() if trace.output else ""
    return [{"role": "assistant", "content": text}] if text else []


def build_turn_case(
    case: Case, previous_turns: Sequence[Trace], build_history: BuildHistory = build_text_history
) -> Case:
    """Return `case` as of the turn after `previous_turns`: its messages are the history and that turn's prompt."""
    first_index = len(case.messages) - case.turn_count
    messages = case.messages[: first_index + 1]
    for number, trace in enumerate(previous_turns[: case.turn_count - 1], 1):
        messages += [*build_history(trace, number), case.messages[first_index + number]]
    return case._replace(messages=messages, turn_count=len(previous_turns) + 1)


def play_conversation(
    case: Case, run_turn: Callable[[Case], Trace | None], build_history: BuildHistory
) -> Trace | None:
    """Call `run_turn` for each turn of `case`, until one has no final output. Return None if no call was made."""
    turns: list[Trace] = []
    while len(turns) < case.turn_count:
        trace = run_turn(build_turn_case(case, turns, build_history))
        if trace is None and not turns:
            return None
        turns.append(trace or Trace(_CIRCUIT_OPEN_ERROR))
        output = turns[-1].output
        if output is None or output.finish_reason in (OUT_OF_STEPS, NO_TOOL_RESULT):
            break
    return _merge_turns(turns)


def _merge_turns(turns: Sequence[Trace]) -> Trace:
    """Return one trace with the last result of `turns`, and the steps, time, logs and traffic of all."""
    last = turns[-1]
    result = last.result
    if isinstance(result, Output):
        # The attempt is a cached copy only if every turn is.
        outputs = [turn.output for turn in turns if turn.output]
        identities = [output.identity or "" for output in outputs]
        result = result._replace(
            identity=" ".join(identities) if all(identities) else None,
            from_cache=all(output.from_cache for output in outputs),
        )
    else:
        result = replace(result, reason=f"turn {len(turns)}: {result.reason}")
    return last._replace(
        result=result,
        steps=tuple(step for turn in turns for step in turn.steps),
        seconds=sum(turn.seconds for turn in turns),
        retries=sum(turn.retries for turn in turns),
        log="\n".join(turn.log for turn in turns if turn.log),
        traffic=Traffic(
            frozenset(credential for turn in turns for credential in turn.traffic.credentials),
            tuple(host for turn in turns for host in turn.traffic.other_hosts),
            any(turn.traffic.has_unread_calls for turn in turns),
        ),
        turns=tuple(turn._replace(raw="", log="") for turn in turns),
    )
