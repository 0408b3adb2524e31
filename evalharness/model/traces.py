"""The trace of one attempt at a case: its model calls, and the final output or error."""

from typing import NamedTuple

from evalharness.model.call_errors import CallError
from evalharness.model.messages import ToolCall
from evalharness.model.values import Json

# The finish reasons of an agent loop that was stopped before a final output.
OUT_OF_STEPS = "out_of_steps"
NO_TOOL_RESULT = "no_tool_result"
EMBEDDING = "embedding"  # the finish reason of an embedding call, which has tokens but no text


class Output(NamedTuple):
    text: str
    finish_reason: str | None = None
    refused: bool = False  # the provider flagged the output as a refusal
    tool_calls: tuple[ToolCall, ...] = ()
    served_model: str | None = None
    fingerprint: str | None = None
    tokens_in: int | None = None  # None if the provider reported no count
    tokens_out: int | None = None
    identity: str | None = None  # the response's id and timestamp, if it has both
    from_cache: bool = False  # a response header reported a cache hit
    tokens_cached: int = 0  # the part of `tokens_in` read from the provider's prompt cache
    tokens_cache_written: int = 0  # the part of `tokens_in` written to that cache
    tokens_reasoning: int = 0  # part of `tokens_out`
    host: str | None = None  # of a recorded call
    native_call_count: int = 0  # the leading `tool_calls` that are not function calls, such as a provider's web search

    @property
    def function_calls(self) -> tuple[ToolCall, ...]:
        """The tool calls that wait for a result from the caller."""
        return self.tool_calls[self.native_call_count :]

    @property
    def display_text(self) -> str:
        """The text followed by any tool calls, formatted for display."""
        if not self.tool_calls:
            return self.text
        calls = [f"{name}({arguments})" for name, arguments in self.tool_calls]
        return "\n".join([self.text, *calls] if self.text else calls)


class Step(NamedTuple):
    """One model call inside an attempt."""

    request: Json  # for a service's step, only the list of tool results that preceded it, or None
    output: Output


class Traffic(NamedTuple):
    """What the recorder saw in an attempt, besides its model calls."""

    credentials: frozenset[str] = frozenset()  # to be redacted
    other_hosts: tuple[str, ...] = ()  # one item for each request that was sent, and was not a model call
    has_unread_calls: bool = False  # possible model calls that are not steps, being untagged or unparsable


NO_TRAFFIC = Traffic()


class Trace(NamedTuple):
    """One attempt as the target returned it, before grading and redaction."""

    result: Output | CallError
    steps: tuple[Step, ...] = ()  # the model calls; empty if `result` is the only one
    raw: str = ""  # the last response body, or a program's output
    http_status: int | None = None
    seconds: float = 0.0
    retries: int = 0
    log: str = ""  # an application's log, including the traceback of a crash
    traffic: Traffic = NO_TRAFFIC
    turns: tuple["Trace", ...] = ()  # of a conversation; `result` is the last one's, and `steps` are those of all
    is_cached_externally: bool = False  # set by the executor, which sees the case's other attempts

    @property
    def display_text(self) -> str:
        """The output formatted for display, or that of every turn of a conversation."""
        if self.turns:
            return "\n\n".join(f"[turn {number}] {turn.display_text}" for number, turn in enumerate(self.turns, 1))
        return self.result.display_text if isinstance(self.result, Output) else ""

    @property
    def output(self) -> Output | None:
        return self.result if isinstance(self.result, Output) else None

    @property
    def has_model_call(self) -> bool:
        """Whether a step is a model call other than an embedding."""
        return any(step.output.finish_reason != EMBEDDING for step in self.steps)

    @property
    def may_have_called_model(self) -> bool:
        return self.has_model_call or self.traffic.has_unread_calls

    @property
    def model_outputs(self) -> list[Output]:
        """The output of each model call, in order."""
        if self.steps:
            return [step.output for step in self.steps]
        return [self.result] if isinstance(self.result, Output) else []
