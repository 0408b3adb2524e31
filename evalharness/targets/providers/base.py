"""The base class of provider targets, and the HTTP client that sends their requests."""

import json
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import ClassVar

from evalharness.errors import InvalidValueError
from evalharness.model import CallError, Case, ErrorCategory, Json, Output, Step, Trace, hash_json
from evalharness.model.messages import MISSING_PROMPT_MESSAGE
from evalharness.protocols.base import SHAPE_ERRORS, NoCompletionError, WireProtocol, parse_json
from evalharness.schema_fragments import BOOLEAN, HEADERS, STRING
from evalharness.targets.applications.service import ApplicationClient
from evalharness.targets.http.errors import ErrorResponse, classify_error_response, find_rejected_setting, get_error
from evalharness.targets.http.messages import Response, build_bearer_header, is_cache_hit
from evalharness.targets.http.transport import Transport
from evalharness.targets.providers.agent import build_tool_history, run_agent
from evalharness.targets.replies import Client, Reply
from evalharness.targets.target import PreparedCase, Send, Target


class ProviderTarget(Target):
    """A model that is called through a provider's wire protocol."""

    protocol: ClassVar[WireProtocol]
    is_model = True
    key_schemas: ClassVar[Mapping[str, Json]] = {
        "base-url": STRING,
        "headers": HEADERS,
        "from-checkout": BOOLEAN,
    }

    @cached_property
    def endpoint_url(self) -> str:
        return self.url if self.is_full_url else self.protocol.build_url(self.url)

    def build_provider_headers(self) -> dict[str, str]:
        """Return the authentication and version headers, which the configured `headers` override."""
        return build_bearer_header(self.key)

    def build_request(self, case: Case) -> Json:
        if case.only_variables:
            raise InvalidValueError(MISSING_PROMPT_MESSAGE)
        request = self.protocol.build_request(self.model, self.params, case)
        if case.tool_results and not request.get("tools"):
            raise InvalidValueError("`tool_results` needs `tools` or `tools_file`, or the model has no tool to call")
        return request

    def prepare(self, case: Case) -> PreparedCase:
        """Include `tool_results` and `max_steps` in the hash, since an agent's later requests depend on them."""
        prepared = super().prepare(case)
        if not case.tool_results:
            return prepared
        return prepared._replace(request_hash=hash_json([prepared.request_hash, case.tool_results, case.max_steps]))

    def run(self, case: Case, request: Json, send: Send) -> Trace | None:
        if case.tool_results:
            return run_agent(case, request, send, self.protocol)
        trace = super().run(case, request, send)
        if case.turn_count and trace and trace.output:
            return trace._replace(steps=(Step(request, trace.output),))  # a conversation sums its steps
        return trace

    def build_session_request(self, case: Case, session_id: str) -> Json:
        """Omit `session_id`, since a provider rejects unknown keys."""
        return self.build_request(case)

    def build_history(self, case: Case, trace: Trace, turn_number: int) -> list[Json]:
        return build_tool_history(case, trace, turn_number)

    def connect(self) -> Client:
        client = ProviderClient(self)
        return ApplicationClient(client) if self.is_application else client


class ProviderClient:
    def __init__(self, target: ProviderTarget) -> None:
        self._protocol = target.protocol
        self._key_hint = target.key_hint
        headers = {**target.build_provider_headers(), **target.headers}
        # A stall in an application is the application's failure, so it is not aborted and retried.
        self._transport = Transport(target.endpoint_url, headers, abort_stalls=not target.is_application)

    def prepare(self) -> None:
        """Do nothing: a provider needs no setup."""

    def call(self, request: Json, timeout: float) -> Reply:
        response = self._transport.post(json.dumps(request).encode(), timeout)
        if isinstance(response, CallError):
            return Reply(response)
        result = parse_provider_response(self._protocol, response, self._key_hint)
        if isinstance(result, CallError) and result.error_type == "rejected":
            error = ErrorResponse.from_response(response, parse_json(response.text))
            result = replace(result, setting=find_rejected_setting(request, error))
        # llama.cpp reports a Responses API response as completed even if this limit truncated it.
        token_limit = request.get("max_output_tokens")
        if isinstance(result, Output) and token_limit and result.tokens_out == token_limit:
            result = result._replace(finish_reason="length")
        return Reply(result, response.text, response.status)

    def close(self) -> None:
        self._transport.close()


def parse_provider_response(
    protocol: WireProtocol, response: Response, key_hint: str = "the key"
) -> Output | CallError:
    """Convert any HTTP `response` to an output or an error. `key_hint` names the variable to set after a 401."""
    body = parse_json(response.text)
    if response.status != 200 or get_error(body):
        return classify_error_response(response, body, key_hint)
    try:
        output = protocol.parse_response(body)
    except NoCompletionError as error:
        return CallError(ErrorCategory.TRANSIENT, "no_completion", f"the provider aborted the response ({error})")
    except SHAPE_ERRORS:
        return CallError(ErrorCategory.TRANSIENT, "no_completion", "HTTP 200, but the body is not a completion")
    return output._replace(from_cache=True) if is_cache_hit(response.headers) else output
