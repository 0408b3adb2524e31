"""Removal of the <think> block that some models put before their output."""

import json
import re

_OPENING_TAG = re.compile(r"\s*<(think|thinking)>", re.IGNORECASE)
# After a space or between quotes, the tag is a mention and closes nothing.
_CLOSING_TAG = re.compile(r"(?<![ `'\"])</think>|(?<=[`'\"])</think>(?![`'\"])")


def strip_reasoning(text: str) -> str:
    """Return `text` without its leading <think> blocks, or an empty string if a block is never closed."""
    start = _find_unopened_block_end(text)
    while True:
        opening = _OPENING_TAG.match(text, start)
        if not opening:
            return text[start:].lstrip() if start else text
        closing = re.compile(f"</{opening[1]}>", re.IGNORECASE).search(text, opening.end())
        if not closing:
            return ""
        start = closing.end()


def _find_unopened_block_end(text: str) -> int:
    """Return the index at which reasoning with only a closing tag ends, or 0.

    Some chat templates put the opening tag into the prompt, so the output starts inside the block.
    """
    if "</think>" not in text or _OPENING_TAG.match(text):
        return 0
    closing = _CLOSING_TAG.search(text)
    if not closing or "<think>" in text[: closing.start()] or _is_inside_leading_value(text, closing.start()):
        return 0
    return closing.end()


def _is_inside_leading_value(text: str, index: int) -> bool:
    """Return whether `text[index]` is inside a JSON value, code fence or XML document that starts `text`."""
    stripped = text.lstrip()
    if stripped.startswith("```"):
        return text.count("```", 0, index) % 2 == 1
    if stripped.startswith("<"):
        return stripped.rstrip().endswith(">") and not stripped.rstrip().endswith("</think>")
    try:
        _, end = json.JSONDecoder(strict=False).raw_decode(text, len(text) - len(stripped))
    except (ValueError, RecursionError):
        return False
    return end > index
