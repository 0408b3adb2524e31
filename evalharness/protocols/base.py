"""The `WireProtocol` interface, and the parsing functions that its implementations share."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar, NamedTuple
from urllib.parse import unquote, urlsplit

from evalharness.model import Case, Json, Output
from evalharness.model.messages import Message, ToolCall
from evalharness.protocols.server_sent_events import iterate_events

# What a parser raises for a body of an unexpected shape.
SHAPE_ERRORS = (LookupError, TypeError, AttributeError, ValueError, RecursionError)
_NON_ARGUMENT_KEYS = ("type", "id", "call_id", "status", "signature", "result", "results", "output", "outputs")


class NoCompletionError(Exception):
    """The response reports that the provider aborted the generation."""


class ParsedRequest(NamedTuple):
    """A request of any protocol, normalized to the names and formats of chat completions."""

    messages: list[Message]
    tools: list[Json]  # a tool that the provider executes keeps its native format
    params: Mapping[str, Json]  # the remaining keys, including `model`


class WireProtocol(ABC):
    """The request, response and stream formats of one API. It is stateless and performs no I/O.

    Hosts and authentication belong to `ProviderTarget`, because several providers serve the same protocol.
    The `build_*` methods are required only for a protocol that a target sends.
    """

    path: ClassVar[str]  # the suffix of the endpoint's URL path
    path_pattern: ClassVar[re.Pattern[str] | None] = None  # replaces `path`; a group may capture the `model`
    has_generic_path: ClassVar[bool] = False  # other services use it too, so a request must also name a model

    def matches_path(self, path: str) -> bool:
        """Return whether `path`, without a query or trailing slash, is this protocol's endpoint."""
        return bool(self.path_pattern.search(path)) if self.path_pattern else path.endswith(self.path)

    def build_url(self, base_url: str) -> str:
        """Return the endpoint URL. `base_url` may already end with a prefix of `path`.

        The query is preserved, because Azure specifies its API version there.
        """
        parts = urlsplit(base_url)
        prefix = parts.path.rstrip("/").removesuffix(self.path).removesuffix(self.path.rpartition("/")[0])
        return parts._replace(path=prefix + self.path).geturl()

    def build_request(self, model: str, params: Mapping[str, Json], case: Case) -> Json:
        """Return the request body for `case`, whose own parameters override `params`.

        The body is hashed, including the order of nested keys, so any change to it invalidates baselines.
        """
        raise NotImplementedError

    def build_next_request(self, request: Json, response: Json, tool_results: Sequence[str]) -> Json:
        """Return `request` extended with the `response` body and one of `tool_results` per tool call in it."""
        raise NotImplementedError

    def build_json_output_params(self, schema: Json) -> Json:
        """Return the request parameters that constrain the output to the JSON Schema `schema`."""
        raise NotImplementedError

    def add_path_params(self, body: Json, path: str) -> Json:
        """Return the request `body` with any parameters that this protocol passes in the URL `path`."""
        match = self.path_pattern and self.path_pattern.search(path.partition("?")[0])
        model = match and match.groupdict().get("model")
        return {"model": unquote(model), **body} if model else body

    @abstractmethod
    def parse_request(self, body: Json) -> ParsedRequest:
        """Parse a request `body`. Raise one of `SHAPE_ERRORS` if it is malformed."""

    def matches_response(self, body: Json) -> bool:
        """Return whether the object `body` has a key that identifies it as a response of this protocol."""
        return False

    def has_result(self, body: Json) -> bool:
        """Return False if the response `body` only acknowledges a request whose result is fetched later."""
        return True

    @abstractmethod
    def parse_response(self, body: Json) -> Output:
        """Parse a response `body`. Raise `NoCompletionError`, or one of `SHAPE_ERRORS` if it is malformed."""

    def parse_stream(self, text: str, body: Json) -> list[Json]:
        """Return the events of a streamed response, or [] if it is not streamed.

        `body` is `text` parsed as JSON, or None if it is not JSON.
        """
        events = [parse_json(data) for _, data in iterate_events(text)] if body is None else []
        return [event for event in events if isinstance(event, dict)]

    def get_stream_error(self, event: Json) -> Json:
        """Return the error in `event`, if any. A stream can fail after it started with HTTP 200."""
        if event.get("type") == "error":
            return event.get("error") or event
        return event.get("error")

    @abstractmethod
    def merge_stream(self, events: Sequence[Json]) -> Json:
        """Return the non-streamed response body equivalent to `events`, which may be truncated."""


def parse_json(text: str) -> Json:
    """Return the JSON value of `text`, or None if it is invalid."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def require_string(value: Json) -> str:
    if not isinstance(value, str):
        raise TypeError(f"expected a string, got {type(value).__name__}")
    return value


def join_parts(parts: Json, part_type: str, key: str) -> str:
    """Concatenate the `key` values of the `parts` whose type is `part_type`."""
    return "".join(part[key] for part in parts if part["type"] == part_type)


def normalize_arguments(arguments: Json) -> str:
    """Return a tool call's `arguments` as a JSON string. Some servers send an object, null or a blank string."""
    if arguments is None:
        return "{}"
    if isinstance(arguments, str):
        return arguments if arguments.strip() else "{}"
    return json.dumps(arguments)


def parse_native_call(item: Json) -> ToolCall:
    """Parse a call of any kind other than a function call. Without a `name`, it is named by its type.

    Its arguments are its `arguments`, `input` or `action`, or else all keys other than its id, status and result.
    """
    name = item.get("name") or require_string(item["type"]).removesuffix("_call")
    if "arguments" in item:
        return ToolCall(require_string(name), normalize_arguments(item["arguments"]))
    arguments = item.get("input", item.get("action"))
    if arguments is None:
        arguments = {key: value for key, value in item.items() if key not in (*_NON_ARGUMENT_KEYS, "name")}
    return ToolCall(
        require_string(name), json.dumps(arguments if isinstance(arguments, dict) else {"input": arguments})
    )


def add_native_calls(output: Output, items: Sequence[Json]) -> Output:
    """Return `output` with the calls in `items`, which need no result from `tool_results`."""
    if not items:
        return output
    calls = (*map(parse_native_call, items), *output.tool_calls)
    return output._replace(tool_calls=calls, native_call_count=len(items))
