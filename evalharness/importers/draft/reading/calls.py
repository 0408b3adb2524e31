"""Logged calls: request and response pairs, batch requests, and fine-tuning conversations."""

import math
from collections.abc import Mapping
from contextlib import suppress

from evalharness.importers.draft.example import Example, UnusableRecordError
from evalharness.importers.draft.reading.conversations import is_conversation, is_turn, to_chat_messages
from evalharness.model import Json, Output
from evalharness.model.messages import Message, extract_text, get_image_url
from evalharness.protocols import (
    ANTHROPIC,
    CHAT_COMPLETIONS,
    RESPONSES,
    SHAPE_ERRORS,
    NoCompletionError,
    ParsedRequest,
    find_protocol_by_response,
)
from evalharness.protocols.base import parse_json
from evalharness.protocols.chat_completions import parse_message, serialize_message
from evalharness.strict_json import format_value

_REQUEST_KEYS = ("request", "request_body", "req", "body", "kwargs", "params", "input", "inputs")
_RESPONSE_KEYS = ("response", "response_body", "res", "completion", "output", "outputs", "answer")
_RESPONSES_KEYS = ("tools", "previous_response_id", "max_output_tokens")
_MAX_REQUEST_DEPTH = 2  # as in request.body
_ROLES = ("system", "developer", "user", "assistant", "tool")
# Only the parameters that affect the output. Others may identify a person, contain a key or request a stream.
_NUMERIC_PARAMS = (
    *("temperature", "top_p", "top_k", "presence_penalty", "frequency_penalty"),
    *("max_tokens", "max_completion_tokens", "seed"),
)
_OTHER_PARAMS = (
    *("stop", "logit_bias", "reasoning_effort", "verbosity"),
    *("response_format", "tool_choice", "parallel_tool_calls"),
)
PARAM_NAMES = (*_NUMERIC_PARAMS, *_OTHER_PARAMS)


def decode_embedded_json(value: Json) -> Json:
    """Parse `value` if it is a string that contains a JSON object or array, as loggers often store a body."""
    if isinstance(value, str) and value.startswith(("{", "[")):
        return parse_json(value) or value
    return value


def is_call(record: Json) -> bool:
    return _find_request_body(_to_mapping(record)) is not None


def parse_example(line: int, record: Json) -> Example:
    """Convert the logged call `record` to an example. Raise `UnusableRecordError` or one of `SHAPE_ERRORS`."""
    record = _to_mapping(record)
    request = _parse_request(_find_request_body(record))
    messages = [_validate_message(message) for message in request.messages]

    output = _find_logged_output(record)
    # In a fine-tuning file, and in some logs, the output is the last message.
    while messages and messages[-1].role == "assistant":
        last_message = messages.pop()
        output = output or _to_output(last_message)
    if output and (output.finish_reason == "length" or not output.display_text.strip()):
        output = None

    model = request.params.get("model") or record.get("model")
    params = _select_params(request.params)
    if any("function" not in tool for tool in request.tools):
        raise UnusableRecordError("the request has a tool that the provider executes")
    chat_messages = [serialize_message(message) for message in messages]
    example = Example(
        line, chat_messages, output, model if isinstance(model, str) else None, params, request.tools or None
    )
    if not example.input.strip():
        raise UnusableRecordError("the input is empty")
    if any(message.role == "user" and not message.content for message in messages):
        raise UnusableRecordError("an earlier user message is empty")
    return example


def _to_mapping(record: Json) -> Json:
    """Wrap `record` in an object if it is a bare conversation or a `[request, response]` list."""
    if is_conversation(record):
        return {"messages": record}
    if isinstance(record, list):
        return dict(zip(("request", "response"), record, strict=False))
    return record


def _find_request_body(record: Json, depth: int = 0) -> Json:
    if not isinstance(record, dict):
        return None
    messages = decode_embedded_json(record.get("messages"))
    if isinstance(messages, list):
        return record | {"messages": messages}
    for key in _REQUEST_KEYS if depth < _MAX_REQUEST_DEPTH else ():
        body = _find_request_body(decode_embedded_json(record.get(key)), depth + 1)
        if body:
            return body
    # At depth 0, `model` and `input` are the columns of a row, unless a key of the API accompanies them.
    is_body = depth or not record.keys().isdisjoint(_RESPONSES_KEYS)
    return record if is_body and RESPONSES.matches_request(record) else None


def _parse_request(body: Json) -> ParsedRequest:
    body = body | {key: decode_embedded_json(body[key]) for key in ("tools", "functions") if key in body}
    has_messages = isinstance(body.get("messages"), list)
    if body.get("previous_response_id") or (not has_messages and RESPONSES.uses_stored_conversation(body)):
        raise UnusableRecordError("the request continues a conversation that only the provider stores")
    if "embed" in str(body.get("model")):
        raise UnusableRecordError("an embeddings request")
    if has_messages and ANTHROPIC.matches_request(body):
        return ANTHROPIC.parse_request(body)
    turns = body["messages"] if has_messages else decode_embedded_json(body["input"])
    if not has_messages and not is_conversation(turns):
        turns = [{"role": "user", "content": body["input"]}]
    messages = to_chat_messages(turns)
    request = CHAT_COMPLETIONS.parse_request(body | {"messages": messages})
    if has_messages and not _has_responses_params(body):
        return request
    tool_choice = body.get("tool_choice")
    if isinstance(tool_choice, dict) and "name" not in tool_choice:
        body["tool_choice"] = None  # a hosted tool or `allowed_tools`, which have no portable form
    settings = RESPONSES.parse_request(body | {"input": []})
    params = {**request.params, **{name: value for name, value in settings.params.items() if value is not None}}
    if body.get("tool_choice") is None:
        params.pop("tool_choice", None)
    return ParsedRequest([*settings.messages, *request.messages], request.tools, params)


def _has_responses_params(body: Json) -> bool:
    """Return whether `body` has parameters of the Responses API, as when a tracer has renamed its `input`."""
    tool_choice = body.get("tool_choice")
    has_flat_tool_choice = isinstance(tool_choice, dict) and "name" in tool_choice
    has_nested_params = any(isinstance(body.get(key), dict) for key in ("text", "reasoning"))
    return bool(body.get("instructions") or body.get("max_output_tokens") or has_nested_params or has_flat_tool_choice)


def _validate_message(message: Message) -> Message:
    """Return `message`, or raise `UnusableRecordError` if it cannot be written to a case file."""
    if message.role not in _ROLES:
        raise UnusableRecordError(f"a message's `role` is not one of {', '.join(_ROLES)}")
    for part in message.content if isinstance(message.content, list) else ():
        if part["type"] == "text":
            continue
        url = get_image_url(part)
        # A URL with a query is often signed, so it is a secret and will expire.
        if not url or not url.startswith(("https://", "http://")) or "?" in url:
            raise UnusableRecordError("a message contains a file, a signed URL or another part that cannot be redacted")
    return message


def _select_params(logged_params: Mapping[str, Json]) -> dict[str, Json]:
    """Return the `logged_params` that the drafted case should also send."""
    params = {}
    for name in PARAM_NAMES:
        value = logged_params.get(name)
        if value is not None:
            params[name] = _parse_number(name, value) if name in _NUMERIC_PARAMS else value
    return params


def _parse_number(name: str, value: Json) -> int | float:
    """Parse the `value` of parameter `name`. Exports write 24 as "24" or 24.0, which a provider may reject."""
    if isinstance(value, int):
        return value
    with suppress(ValueError, TypeError):
        number = float(value)
        if math.isfinite(number):
            return int(number) if number.is_integer() else number
    raise UnusableRecordError(f"`{name}` is not a number")


def _find_logged_output(record: Json) -> Output | None:
    """Return None if the call failed or its response format is unknown. The request is usable regardless."""
    with suppress(NoCompletionError, UnusableRecordError, *SHAPE_ERRORS):
        if CHAT_COMPLETIONS.matches_response(record):
            return CHAT_COMPLETIONS.parse_response(record)
        for key in _RESPONSE_KEYS:
            if record.get(key) is not None:
                return _parse_output(record[key])
    return None


def _parse_output(raw_response: Json) -> Output | None:
    response = decode_embedded_json(raw_response)
    if is_conversation(response):
        response = to_chat_messages(response)[-1]
    elif is_turn(response) and "role" not in response:
        [response] = to_chat_messages([response])
    if isinstance(response, dict):
        if protocol := find_protocol_by_response(response):
            return protocol.parse_response(response)
        if "role" in response:
            return _to_output(_validate_message(parse_message(response)))
        if isinstance(response.get("message"), dict) and "role" in response["message"]:
            return _parse_output(response["message"])
        if response.get("error"):
            return None
        if is_conversation(response.get("output")):  # a response that was logged without its `object`
            return RESPONSES.parse_response(response)
        if isinstance(decode_embedded_json(response.get("body")), dict):
            return _parse_output(response["body"])
    return Output(raw_response if isinstance(raw_response, str) else format_value(raw_response))


def _to_output(message: Message) -> Output:
    return Output(extract_text(message.content), tool_calls=message.tool_calls)
