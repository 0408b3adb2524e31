"""Typed messages and tool calls, and accessors for a case's raw messages, which use the chat completions format."""

from typing import NamedTuple

from evalharness.model.values import Json

MISSING_PROMPT_MESSAGE = "the case needs a `prompt`, `input`, `prompt_file` or `messages`"


class ToolCall(NamedTuple):
    """A model's call to a tool. It is stored as the array `[name, arguments]`."""

    name: str
    arguments: str  # as the model sent them, so possibly invalid JSON


class Message(NamedTuple):
    """A message of a parsed request, independent of the wire protocol.

    `Case.messages` stays raw JSON, because it is sent and hashed unchanged.
    """

    role: str
    content: str | list[Json]  # a list of parts only if some part is not text
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_ids: tuple[str, ...] = ()  # one per element of `tool_calls`
    tool_call_id: str | None = None  # for the role `tool`, the call whose result this is


def extract_text(content: Json) -> str:
    if isinstance(content, list):
        return "\n".join(str(part["text"]) for part in content if "text" in part)
    return str(content or "")


def is_instruction(message: Json) -> bool:
    return message["role"] in ("system", "developer")


def get_image_url(part: Json) -> str | None:
    if part["type"] != "image_url":
        return None
    image = part["image_url"]
    return str(image["url"] if isinstance(image, dict) else image)
