"""The agent loop: a model's tool calls get their results from the case's `tool_results`."""

from evalharness.model import CallError, Case, ErrorCategory, Json, Output, Step, Trace
from evalharness.model.messages import Message
from evalharness.model.traces import NO_TOOL_RESULT, OUT_OF_STEPS
from evalharness.protocols.base import WireProtocol, parse_json
from evalharness.protocols.chat_completions import serialize_message
from evalharness.reasoning import strip_reasoning
from evalharness.targets.target import Send

_INCOMPLETE_FINISH_REASONS = ("length", "content_filter", "schema_enforcement_failed")
MISSING_TOOL_RESULT = "(no result)"
_CIRCUIT_OPEN_ERROR = CallError(ErrorCategory.FATAL, "given_up", "calls to the endpoint were stopped between two steps")


def run_agent(case: Case, request: Json, send: Send, protocol: WireProtocol) -> Trace | None:
    """Call the model until it responds without a tool call. Return None if no call was made."""
    trace = None
    while True:
        reply = send(request)
        if reply is None:
            return trace._replace(result=_CIRCUIT_OPEN_ERROR) if trace else None
        previous = trace or Trace(reply.result)
        result = reply.result
        steps = (*previous.steps, Step(request, result)) if isinstance(result, Output) else previous.steps
        seconds = previous.seconds + reply.latency
        trace = Trace(result, steps, reply.raw, reply.http_status, seconds, previous.retries + reply.retries)
        if isinstance(result, CallError):
            return trace
        final_output = _get_final_output(result, case, len(steps))
        if final_output:
            return trace._replace(result=final_output)
        tool_results = [case.tool_results[name] for name, _ in result.function_calls]
        request = protocol.build_next_request(request, parse_json(reply.raw), tool_results)


def build_tool_history(case: Case, trace: Trace, turn_number: int) -> list[Json]:
    """Return the messages of one turn's `trace`. Every tool call is followed by a result, as providers require."""
    messages = []
    for step_index, output in enumerate(trace.model_outputs):
        calls = output.function_calls
        # Mistral accepts only IDs of nine letters and digits.
        call_ids = tuple(f"t{turn_number:03}{step_index:02}{index:03}" for index in range(len(calls)))
        text = strip_reasoning(output.text).strip()
        if text or calls:
            messages.append(Message("assistant", text, calls, call_ids))
        for call, call_id in zip(calls, call_ids, strict=True):
            messages.append(
                Message("tool", case.tool_results.get(call.name, MISSING_TOOL_RESULT), tool_call_id=call_id)
            )
    return [serialize_message(message) for message in messages]


def _get_final_output(output: Output, case: Case, step_count: int) -> Output | None:
    """Return the output that ends the attempt, or None if the loop continues after `output`."""
    if not output.function_calls or output.refused or output.finish_reason in _INCOMPLETE_FINISH_REASONS:
        return output
    calls_without_result = tuple(call for call in output.function_calls if call[0] not in case.tool_results)
    if calls_without_result:
        return output._replace(finish_reason=NO_TOOL_RESULT, tool_calls=calls_without_result, native_call_count=0)
    if step_count >= case.max_steps:
        return output._replace(finish_reason=OUT_OF_STEPS)
    return None
