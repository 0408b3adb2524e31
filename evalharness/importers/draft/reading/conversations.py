"""Conversion of ShareGPT turns and Responses API items to chat completions messages."""

from evalharness.importers.draft.example import UnusableRecordError
from evalharness.model import Json
from evalharness.strict_json import format_value

_ROLE_ALIASES = {"human": "user", "gpt": "assistant", "chatgpt": "assistant", "bard": "assistant", "bing": "assistant"}
_ITEM_TYPES = ("message", "reasoning", "function_call", "function_call_output")


def is_turn(value: Json) -> bool:
    if not isinstance(value, dict):
        return False
    return "role" in value or value.keys() >= {"from", "value"} or _is_item(value)


def _is_item(value: Json) -> bool:
    item_type = str(value.get("type"))
    if item_type == "message":  # a common value in other records too
        return "role" in value
    return item_type in _ITEM_TYPES or item_type.endswith(("_call", "_call_output"))


def is_conversation(value: Json) -> bool:
    return isinstance(value, list) and bool(value) and is_turn(value[0])


def to_chat_messages(turns: list[Json]) -> list[Json]:
    """Convert `turns`, dropping reasoning items. Raise `UnusableRecordError` or one of `SHAPE_ERRORS`."""
    messages: list[Json] = []
    for turn in turns:
        if "role" in turn:
            messages.append(_convert_message(turn))
        elif "from" in turn:
            role = turn["from"].strip().lower()
            messages.append({"role": _ROLE_ALIASES.get(role, role), "content": turn["value"]})
        elif turn["type"] == "function_call":
            # Parallel calls are separate items, but must be one message, followed by all their results.
            previous = messages.pop() if messages and messages[-1]["role"] == "assistant" else {"role": "assistant"}
            call = {"id": turn.get("call_id"), "function": turn}
            messages.append(previous | {"tool_calls": [*(previous.get("tool_calls") or []), call]})
        elif turn["type"] == "function_call_output":
            result = {"role": "tool", "tool_call_id": turn["call_id"], "content": turn["output"]}
            messages.append(_convert_message(result))
        elif turn["type"] != "reasoning":
            raise UnusableRecordError("the conversation has an item that is not a message or a function call")
    return messages


def _convert_message(message: Json) -> Json:
    content = message.get("content")
    is_part_list = isinstance(content, list) and all(isinstance(part, dict) and "type" in part for part in content)
    if message["role"] == "tool" and not isinstance(content, str) and not (content and is_part_list):
        return message | {"content": format_value(content)}  # the logger parsed the tool's JSON result
    if is_part_list:
        return message | {"content": [_convert_part(part) for part in content]}
    return dict(message)


def _convert_part(part: Json) -> Json:
    if part["type"] == "input_image" and part.get("image_url"):
        return {"type": "image_url", "image_url": {"url": part["image_url"]}}
    return part
