"""The `http` target: the user's service."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar
from uuid import uuid4

from evalharness.errors import InvalidValueError
from evalharness.graders import MismatchError, compile_path, extract_field
from evalharness.model import CallError, Case, ErrorCategory, Json, Output, TargetSettings, ToolCall, Trace
from evalharness.model.traces import Step
from evalharness.protocols.base import parse_json
from evalharness.protocols.metadata import add_metadata, add_token_counts, get_token_count
from evalharness.schema_fragments import HEADERS, STRING
from evalharness.strict_json import format_value
from evalharness.targets.applications.inputs import DROPPED_HISTORY_MESSAGE, build_case_input, has_scripted_history
from evalharness.targets.applications.stream_events import StreamError, parse_events
from evalharness.targets.applications.streams import format_output, join_events
from evalharness.targets.http.errors import classify_error_response
from evalharness.targets.http.messages import Response, build_bearer_header, is_cache_hit
from evalharness.targets.http.transport import Transport
from evalharness.targets.replies import Client, Reply
from evalharness.targets.target import Send, Target

UNNAMED_TOOL = "(unnamed)"
HASHED_SESSION_ID = "00000000-0000-4000-8000-000000000000"


@dataclass(frozen=True)
class ServiceSettings(TargetSettings):
    request: Json = None  # a template for the body
    answer: str | None = None  # a JSONPath into the reply


@dataclass(slots=True)
class ServiceReply(Reply):
    steps: tuple[Step, ...] = ()


class ServiceTarget(Target):
    settings: ServiceSettings
    settings_type = ServiceSettings
    key_schemas: ClassVar[Mapping[str, Json]] = {
        "url": STRING,
        "request": {"type": "object"},
        "answer": STRING,
        "headers": HEADERS,
    }
    required_keys = ("url",)

    def build_request(self, case: Case) -> Json:
        if self.settings.request is None:
            return build_case_input(self, case)
        return self.build_session_request(case, HASHED_SESSION_ID)

    def build_session_request(self, case: Case, session_id: str) -> Json:
        """A `request` template defines the whole body, so it has `session_id` only where it uses that variable."""
        if self.settings.request is None:
            return super().build_session_request(case, session_id)
        from evalharness.templates import find_value_variable_names, render_value  # Jinja is slow to import

        case_input = build_case_input(self, case)
        variables = {"session_id": session_id, **case.variables, **case_input}
        if has_scripted_history(case_input):
            used_names = find_value_variable_names(self.settings.request) - {"tools", "params"}
            if "prompt" in used_names and not any(isinstance(variables.get(name), list | dict) for name in used_names):
                raise InvalidValueError(f"the target's `request` {DROPPED_HISTORY_MESSAGE}")
        return render_value(self.settings.request, variables)

    def connect(self) -> Client:
        return ApplicationClient(ServiceClient(self))

    def run(self, case: Case, request: Json, send: Send) -> Trace | None:
        reply = send(request)
        if reply is None:
            return None
        steps = reply.steps if isinstance(reply, ServiceReply) else ()
        return Trace(reply.result, steps, reply.raw, reply.http_status, reply.latency, reply.retries)

    def get_display_settings(self) -> dict[str, Json]:
        return {"request": self.settings.request}

    @classmethod
    def check_settings(cls, raw_settings: Mapping[str, Json]) -> dict[str, str]:
        try:
            compile_path(raw_settings.get("answer", "answer"))
        except InvalidValueError as error:
            return {"answer": str(error)}
        return {}


class ServiceClient:
    def __init__(self, target: ServiceTarget) -> None:
        self._output_path = target.settings.answer
        self._has_template = target.settings.request is not None
        self._key_hint = target.key_hint
        self._transport = Transport(target.url, {**build_bearer_header(target.key), **target.headers})

    def prepare(self) -> None:
        """Do nothing: a service has no setup."""

    def call(self, request: Json, timeout: float) -> Reply:
        if not self._has_template and "session_id" not in request:  # a health probe belongs to no attempt
            request = request | {"session_id": str(uuid4())}
        response = self._transport.post(json.dumps(request).encode(), timeout)
        if isinstance(response, CallError):
            return Reply(response)
        if not 200 <= response.status < 300:
            error = classify_error_response(response, parse_json(response.text), self._key_hint)
            return Reply(error, response.text, response.status)
        try:
            output, reported = self._parse_response(response)
        except (MismatchError, StreamError) as cause:
            detail = cause.reason if isinstance(cause, MismatchError) else cause
            error = CallError(ErrorCategory.BROKEN, "no_answer", f"the reply has no answer ({detail})")
            return Reply(error, response.text, response.status)
        output = output._replace(from_cache=is_cache_hit(response.headers))
        return ServiceReply(output, response.text, response.status, steps=parse_reported_steps(output, reported))

    def _parse_response(self, response: Response) -> tuple[Output, Json]:
        """Return the output, and the body from which to read reported tool calls and usage."""
        events = parse_events(response.text, response.headers.get("Content-Type", ""))
        if events is not None:
            return join_events(events, self._output_path)
        value = extract_field(response.text, self._output_path) if self._output_path else response.text
        return Output(format_output(value)), parse_json(response.text)

    def close(self) -> None:
        self._transport.close()


class ApplicationClient:
    """Reclassifies a crash or timeout of the user's server as BROKEN, since a change can cause it.

    HTTP 502, 503, 504 and 429 remain infrastructure errors, because a service forwards provider errors with them.
    """

    def __init__(self, client: Client) -> None:
        self._client = client

    def prepare(self) -> None:
        self._client.prepare()

    def close(self) -> None:
        self._client.close()

    def call(self, request: Json, timeout: float) -> Reply:
        reply = self._client.call(request, timeout)
        error = reply.result
        if isinstance(error, CallError) and error.category in (ErrorCategory.TRANSIENT, ErrorCategory.TIMEOUT):
            is_upstream_error = error.error_type == "server" and reply.http_status != 500
            reply.result = error if is_upstream_error else replace(error, category=ErrorCategory.BROKEN)
        return reply


def parse_reported_steps(output: Output, body: Json) -> tuple[Step, ...]:
    """Build steps from the top-level `tool_calls`, `usage` and `model` of a service's response `body`.

    Each tool call is one step, to preserve their order, and the last step has `output` and all tokens.
    A service does not report what it sent, so a step's `request` is only the list of tool results before it, or None.
    """
    if not isinstance(body, dict):
        return ()
    raw_calls = body.get("tool_calls")
    if not isinstance(raw_calls, list) and not isinstance(body.get("usage"), dict):
        return ()
    steps = []
    results: list[Json] = []
    for call in raw_calls if isinstance(raw_calls, list) else ():
        steps.append(Step(results or None, Output("", "tool_calls", tool_calls=(ToolCall(*_parse_tool_call(call)),))))
        results = [call[key] for key in ("result", "output") if isinstance(call, dict) and key in call][:1]
    if isinstance(body.get("tool_results"), list) and not results and not any(step.request for step in steps):
        results = body["tool_results"]
    tokens_in = _read_token_count(body, "input_tokens", "prompt_tokens")
    tokens_out = _read_token_count(body, "output_tokens", "completion_tokens")
    # A service's `id` does not indicate a cache hit, so it is omitted.
    return (
        *steps,
        Step(
            results or None, add_token_counts(add_metadata(output, {"model": body.get("model")}), tokens_in, tokens_out)
        ),
    )


def _read_token_count(body: Json, key: str, chat_key: str) -> int | None:
    count = get_token_count(body, key)
    return get_token_count(body, chat_key) if count is None else count


def _parse_tool_call(raw_call: Json) -> tuple[str, str]:
    """Return the name and arguments. An unknown format is kept unnamed, so a case that forbids other calls fails."""
    if isinstance(raw_call, str):
        return raw_call, "{}"
    call = raw_call.get("function", raw_call) if isinstance(raw_call, dict) else None
    if not isinstance(call, dict) or not isinstance(call.get("name"), str):
        return UNNAMED_TOOL, format_value(raw_call)
    arguments = call.get("arguments", call.get("args", call.get("input"))) or {}  # LangChain's, and Anthropic's
    return call["name"], arguments if isinstance(arguments, str) else format_value(arguments)
