"""Builds the request messages of a case."""

import base64
import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from evalharness.errors import InvalidValueError
from evalharness.model import Json
from evalharness.model.messages import MISSING_PROMPT_MESSAGE
from evalharness.suite import schemas
from evalharness.suite.keys import InvalidKeyError, KeyPathContext, to_string_list
from evalharness.suite.prompt_files import load_prompt_file
from evalharness.suite.source import CaseSource
from evalharness.suite.validation import Schema

_IMAGE_TYPES = {".png": "png", ".jpg": "jpeg", ".jpeg": "jpeg", ".gif": "gif", ".webp": "webp"}
_MESSAGES_SCHEMA = Schema(schemas.MESSAGES)
_SERIALIZED_TURNS_PREFIX = re.compile(r"""\s*[\[{][\s\[{]*["'](role|content|from)["']""")
_PROMPT_KEYS = ("prompt", "input", "prompt_file")


def build_messages(source: CaseSource, turns: Sequence[CaseSource] = ()) -> list[Json]:
    """Return the system prompt, the few-shot turns, the case's `messages` and its prompt or `turns`, in that order."""
    if not turns and not source.find_key(*_PROMPT_KEYS, "messages", "messages_file"):
        raise InvalidValueError(MISSING_PROMPT_MESSAGE)
    messages: list[Json] = []
    system_key = source.find_key("system", "system_file")
    if system_key:
        with KeyPathContext(system_key):
            messages += _build_prompt_turns(source, system_key, "system")
    if "few_shot_file" in source.raw:
        with KeyPathContext("few_shot_file"):
            messages += source.files.read_validated_list(source.raw["few_shot_file"], _MESSAGES_SCHEMA)
    messages_key = source.find_key("messages", "messages_file")
    if messages_key:
        with KeyPathContext(messages_key):
            messages += _build_message_turns(source, messages_key)
    prompt_key = source.find_key(*_PROMPT_KEYS)
    if prompt_key:
        with KeyPathContext(prompt_key):
            messages += _build_prompt_turns(source, prompt_key, "user")
    for index, turn in enumerate(turns):
        with KeyPathContext("turns", index):
            messages.append(_build_turn_message(turn))
    if not messages:
        raise InvalidValueError("the case has no message to send")
    if "images" in source.raw:
        last = messages[-1]
        if not prompt_key or last["role"] != "user" or not isinstance(last["content"], str):
            raise InvalidKeyError(
                ("images",), "`images` requires a `prompt`; in `messages`, write them as content parts"
            )
        with KeyPathContext("images"):
            images = [
                _build_image_part(source, source.render_text(name)) for name in to_string_list(source.raw["images"])
            ]
        messages[-1] = {**last, "content": [{"type": "text", "text": last["content"]}, *images]}
    return messages


def _build_turn_message(turn: CaseSource) -> Json:
    if not turn.find_key(*_PROMPT_KEYS):
        raise InvalidValueError("the turn needs a `prompt`, `input` or `prompt_file`")
    messages = build_messages(turn)
    if [message["role"] for message in messages] != ["user"]:
        raise InvalidValueError("a turn must be one user message; put earlier messages in the case's `messages`")
    return messages[0]


def _build_prompt_turns(source: CaseSource, key: str, role: str) -> list[Json]:
    """Return one turn with `role` for `key`, unless its file or variable defines turns with their own roles."""
    template = str(source.raw[key])
    path = ""
    if key.endswith("_file"):
        structured_file = load_prompt_file(source.files, template)
        if structured_file:
            return _validate_turns(structured_file.build_messages(source), template)
        path = source.files.find(template)
        template = source.files.read_text(template)
    text = source.render_prompt(template, path)
    # An emptied system prompt is a change to measure, but a user prompt must not be empty.
    if not text.strip() and key != "system_file":
        raise InvalidValueError(f"`{key}` renders to an empty string")
    if "{" in text and _SERIALIZED_TURNS_PREFIX.match(text):
        if path.lower().endswith(".json") and text.lstrip().startswith("["):
            raise InvalidValueError(f"`{source.raw[key]}` contains turns; reference it in `messages_file`")
        turns = _resolve_turns_expression(source, template)
        if turns:
            return _validate_turns(turns, key)
    return [{"role": role, "content": text}] if text else []


def _resolve_turns_expression(source: CaseSource, template: str) -> list[Json] | None:
    """Return the turns that a lone expression such as `{{ input }}` evaluates to, so they are not sent as JSON text."""
    if source.variables is None:
        return None
    from evalharness.templates import is_one_expression  # Jinja is slow to import

    if not is_one_expression(template.strip()):
        return None
    value = source.render_value(template.strip())
    if not isinstance(value, list):
        return None
    first = value[0]
    if isinstance(first, list):
        raise InvalidValueError("the template evaluates to a list of conversations; choose one, as in `{{ input[0] }}`")
    keys = set(first) if isinstance(first, dict) else set()
    is_turn = keys >= {"role", "content"} or keys >= {"from", "value"}
    return value if is_turn else None


def _build_message_turns(source: CaseSource, key: str) -> list[Json]:
    raw = source.raw[key]
    path = ""
    if key == "messages_file":
        structured_file = load_prompt_file(source.files, raw)
        if structured_file:
            return _validate_turns(structured_file.build_messages(source), raw)
        path = source.files.find(raw)
        raw = source.files.read_validated_list(raw, _MESSAGES_SCHEMA)
    if isinstance(raw, str):
        if source.variables is None:
            raise InvalidValueError("a template in `messages` needs `vars` or `rows`")
        return _validate_turns(source.render_value(raw), key)
    if source.variables is None:
        return list(raw)
    return [_render_message(source, message, path) for message in raw]


def _validate_turns(turns: Json, name: str) -> list[Json]:
    for _, cause in _MESSAGES_SCHEMA.find_problems(turns, name):
        raise InvalidValueError(cause)
    return list(turns)


def _render_message(source: CaseSource, message: Json, path: str) -> Json:
    rendered = {}
    for key, value in message.items():
        if key != "content" or value is None:
            rendered[key] = _render_strings(source, value)
        elif isinstance(value, list):
            rendered[key] = [_render_part(source, part, path) for part in value]
        else:
            rendered[key] = source.render_prompt(value, path)
            if _SERIALIZED_TURNS_PREFIX.match(rendered[key]) and _resolve_turns_expression(source, value):
                raise InvalidValueError(f'`{value}` evaluates to turns, not a string; write `messages: "{value}"`')
    return rendered


def _render_part(source: CaseSource, part: Json, path: str) -> Json:
    if "text" in part:
        return {**part, "text": source.render_prompt(str(part["text"]), path)}
    return source.render_value(part)


def _render_strings(source: CaseSource, value: Json) -> Json:
    """Render the strings in `value` as strings, which fields such as tool call arguments must remain."""
    if isinstance(value, dict):
        return {key: _render_strings(source, item) for key, item in value.items()}
    if isinstance(value, list):
        return [_render_strings(source, item) for item in value]
    return source.render_text(value) if isinstance(value, str) and "{{" in value else value


def _build_image_part(source: CaseSource, name: str) -> Json:
    url = name
    if not name.startswith(("https://", "http://", "data:")):
        image_type = _IMAGE_TYPES.get(PurePosixPath(name).suffix.lower())
        if not image_type:
            raise InvalidValueError(f"`{name}` is not an image; use {', '.join(_IMAGE_TYPES)} or a URL")
        encoded = base64.b64encode(source.files.read_bytes(name)).decode()
        url = f"data:image/{image_type};base64,{encoded}"
    return {"type": "image_url", "image_url": {"url": url}}
