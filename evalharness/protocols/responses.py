"""OpenAI's Responses API."""

from collections.abc import Iterator, Mapping, Sequence

from evalharness.model import Case, Json, Output
from evalharness.model.messages import ToolCall, extract_text, get_image_url
from evalharness.protocols.base import (
    NoCompletionError,
    ParsedRequest,
    WireProtocol,
    add_native_calls,
    join_parts,
    normalize_arguments,
    require_string,
)
from evalharness.protocols.chat_completions import CHAT_COMPLETIONS
from evalharness.protocols.metadata import add_metadata, add_openai_usage

# Every other type of output item counts as a tool call, so that an unknown one is never ignored.
_NON_CALL_TYPES = (
    "message",
    "reasoning",
    "reasoning_deadline",
    "current_time_reminder",
    "compaction",
    "configuration_update",
    "additional_tools",
    "mcp_list_tools",
    "mcp_approval_response",
)
_RENAMED_KEYS = ("input", "instructions", "max_output_tokens", "reasoning", "text")


class ResponsesProtocol(WireProtocol):
    path = "/responses"

    def build_request(self, model: str, params: Mapping[str, Json], case: Case) -> Json:
        items = [item for message in case.messages for item in _build_items(message)]
        tools = {"tools": [_build_tool(tool) for tool in case.tools]} if case.tools else {}
        return {"model": model, "input": items, **params, **tools, **case.params}

    def build_next_request(self, request: Json, response: Json, tool_results: Sequence[str]) -> Json:
        """Echo every output item: the API rejects a function call without the reasoning item that preceded it."""
        items = response["output"]
        if request.get("store") is False:
            items = _remove_stored_references(items)
        calls = [item for item in items if item["type"] == "function_call"]
        result_items = [
            {"type": "function_call_output", "call_id": call.get("call_id"), "output": result}
            for call, result in zip(calls, tool_results, strict=True)
        ]
        return request | {"input": [*request["input"], *items, *result_items]}

    def build_json_output_params(self, schema: Json) -> Json:
        return {"text": {"format": {"type": "json_schema", "name": "reply", "strict": True, "schema": schema}}}

    def matches_request(self, body: Json) -> bool:
        """Return whether the object `body` has the required keys. An embeddings request has the same ones."""
        return "model" in body and "input" in body

    def uses_stored_conversation(self, body: Json) -> bool:
        """Return whether the request `body` continues a conversation that the provider stores."""
        return bool(body.get("previous_response_id") or body.get("conversation"))

    def parse_request(self, body: Json) -> ParsedRequest:
        """Parse a request whose `input` is a string or a list of messages. Other item types raise KeyError."""
        items = body["input"]
        messages = [{"role": "user", "content": items}] if isinstance(items, str) else items
        if body.get("instructions"):
            messages = [{"role": "system", "content": body["instructions"]}, *messages]
        shared_keys = {key: value for key, value in body.items() if key not in _RENAMED_KEYS}
        return CHAT_COMPLETIONS.parse_request(shared_keys | _to_chat_params(body) | {"messages": messages})

    def matches_response(self, body: Json) -> bool:
        return bool(body.get("object") == "response")

    def has_result(self, body: Json) -> bool:
        return "output" in body and body.get("status") not in ("queued", "in_progress")

    def parse_response(self, body: Json) -> Output:
        status = body.get("status") or "completed"
        if status not in ("completed", "incomplete"):
            raise NoCompletionError(f"status {status}")
        parts = []
        calls = []
        for item in body["output"]:
            # A message of another phase, such as commentary, is intermediate output.
            if item["type"] == "message" and item.get("phase") in (None, "final_answer"):
                parts.extend(item["content"])
            elif item["type"] == "function_call":
                calls.append(ToolCall(require_string(item["name"]), normalize_arguments(item["arguments"])))
        text = join_parts(parts, "output_text", "text")
        refusal = join_parts(parts, "refusal", "refusal")
        finish_reason = "tool_calls" if calls else "stop"
        if status == "incomplete":
            is_filtered = (body.get("incomplete_details") or {}).get("reason") == "content_filter"
            finish_reason = "content_filter" if is_filtered else "length"
        output = Output(text or refusal, finish_reason, bool(refusal), tuple(calls))
        output = add_native_calls(output, [item for item in body["output"] if _is_native_call(item)])
        return add_openai_usage(add_metadata(output, body, "created_at"), body, "input_tokens", "output_tokens")

    def get_stream_error(self, event: Json) -> Json:
        if event.get("type") == "response.failed":
            return event["response"].get("error") or {"message": "the response failed"}
        return super().get_stream_error(event)

    def merge_stream(self, events: Sequence[Json]) -> Json:
        """Return the response in the last event. Its `output`, which some servers omit, is rebuilt if necessary."""
        response: Json = {}
        items = []
        pending_texts = []  # the deltas of the item that is not done yet
        for event in events:
            response = event.get("response") or response
            if event.get("type") == "response.output_text.delta":
                pending_texts.append(event["delta"])
            elif event.get("type") == "response.output_item.done":
                items.append(event["item"])
                pending_texts = []
        if pending_texts:
            items.append({"type": "message", "content": [{"type": "output_text", "text": "".join(pending_texts)}]})
        status = "completed" if response.get("status") == "in_progress" else response.get("status")
        return response | {"status": status, "output": response.get("output") or items}


RESPONSES = ResponsesProtocol()


def _is_native_call(item: Json) -> bool:
    return item["type"] not in (*_NON_CALL_TYPES, "function_call") and not item["type"].endswith("_output")


def _build_items(message: Json) -> Iterator[Json]:
    """Convert a chat `message` to input items. Each tool call is a separate item."""
    role = message["role"]
    content = message.get("content")
    if role == "tool":
        yield {"type": "function_call_output", "call_id": message["tool_call_id"], "output": extract_text(content)}
    elif content and role == "assistant":
        yield {"type": "message", "role": role, "content": extract_text(content)}
    elif content:
        yield {"role": role, "content": content if isinstance(content, str) else list(map(_build_part, content))}
    for call in message.get("tool_calls") or []:
        yield {"type": "function_call", "call_id": call["id"], **call["function"]}


def _build_part(part: Json) -> Json:
    url = get_image_url(part)
    if url:
        detail = part["image_url"].get("detail") if isinstance(part["image_url"], dict) else None
        return {"type": "input_image", "image_url": url, "detail": detail or "auto"}
    return {"type": "input_text", "text": part["text"]} if part["type"] == "text" else part


def _build_tool(tool: Json) -> Json:
    """Flatten a chat completions `tool`, preserving that API's default of `strict: false`."""
    if "function" not in tool:
        return tool
    return {"type": "function", "parameters": None, "strict": False, **tool["function"]}


def _remove_stored_references(items: list[Json]) -> list[Json]:
    """Drop the reasoning `items` that are only an id, which the provider cannot resolve with `store: false`."""
    remaining_items = [item for item in items if item["type"] != "reasoning" or item.get("encrypted_content")]
    if len(remaining_items) == len(items):
        return items
    for item in remaining_items:
        item.pop("id", None)  # the id links the item to the dropped reasoning
    return remaining_items


def _to_chat_params(body: Json) -> dict[str, Json]:
    """Return the parameters of `body` that chat completions names or structures differently."""
    text = body.get("text") or {}
    response_format = dict(text.get("format") or {})
    if response_format.get("type") == "json_schema":
        response_format = {"type": response_format.pop("type"), "json_schema": response_format}
    tool_choice = body.get("tool_choice")
    if isinstance(tool_choice, dict):
        tool_choice = {"type": "function", "function": {"name": tool_choice["name"]}}
    return {
        "max_completion_tokens": body.get("max_output_tokens"),
        "reasoning_effort": (body.get("reasoning") or {}).get("effort"),
        "verbosity": text.get("verbosity"),
        "response_format": response_format or None,
        "tool_choice": tool_choice,
    }
