"""Response metadata: the finish reason, the served model, the response identity and token counts.

Everything but the finish reason is optional, so a malformed value is omitted.
"""

from evalharness.model import Json, Output
from evalharness.protocols.base import NoCompletionError, require_string

_MAX_TOKEN_COUNT = 2**40
_FINISH_REASON_ALIASES = {
    "stop": ("end_turn", "stop_sequence", "eos", "eos_token", "complete"),
    "length": ("max_tokens", "model_length", "model_context_window_exceeded"),
    "tool_calls": ("tool_use",),
    "content_filter": (
        "content_filtered",
        "guardrail_intervened",
        "prohibited_content",
        "recitation",
        "safety",
        "sensitive",
    ),
    "schema_enforcement_failed": (
        "function_call_filter",
        "malformed_function_call",
        "malformed_model_output",
        "malformed_tool_use",
    ),
}
_ABORT_REASONS = (
    "abort",
    "aborted",
    "error",
    "network_error",
    "insufficient_system_resource",
    "pause_turn",
    "server_timeout",
)


def normalize_finish_reason(raw_reason: Json) -> str | None:
    """Return the chat completions name of `raw_reason`, so that a case is portable between providers.

    Raise `NoCompletionError` if the provider, not the model, ended the generation. An unknown reason is returned
    unchanged and its output is graded: servers have many names for a normal stop, and any one of them would
    otherwise leave a whole suite unmeasured.
    """
    if not raw_reason:
        return None
    reason = require_string(raw_reason)
    name = reason.partition(":")[0].lower()  # Gemini appends a detail, as in "content_filter: OTHER"
    if name in _ABORT_REASONS:
        raise NoCompletionError(f"finish reason {name}")
    for canonical_name, aliases in _FINISH_REASON_ALIASES.items():
        if name == canonical_name or name in aliases:
            return canonical_name
    return reason


def add_metadata(output: Output, body: Json, timestamp_key: str = "") -> Output:
    """Return `output` with the served model of the response `body`, and the identity that detects a cache hit."""
    has_identity = body.get("id") and body.get(timestamp_key)
    return output._replace(
        served_model=get_string(body, "model"),
        fingerprint=get_string(body, "system_fingerprint"),
        identity=f"{body['id']} {body[timestamp_key]}" if has_identity else None,
    )


def get_string(body: Json, key: str) -> str | None:
    value = body.get(key)
    return value if isinstance(value, str) else None


def get_token_count(body: Json, *path: str) -> int | None:
    """Return the count at `path` under `body["usage"]`, or None if it is missing or invalid."""
    value = body.get("usage")
    for key in path:
        if not isinstance(value, dict):
            return None
        value = value.get(key)
    return parse_token_count(value)


def parse_token_count(value: Json) -> int | None:
    return value if type(value) is int and 0 <= value < _MAX_TOKEN_COUNT else None


def add_token_counts(
    output: Output,
    tokens_in: int | None,
    tokens_out: int | None,
    *,
    cached: int | None = None,
    cache_written: int | None = None,
    reasoning: int | None = None,
) -> Output:
    """Return `output` with its billed token counts, where None means unknown.

    `tokens_in` includes `cached` and `cache_written`, and `tokens_out` includes `reasoning`.
    Each subtotal is clamped to its total, so that no cost is negative.
    """
    cached = min(cached or 0, tokens_in or 0)
    return output._replace(
        tokens_in=tokens_in,
        tokens_out=tokens_out,
        tokens_cached=cached,
        tokens_cache_written=min(cache_written or 0, (tokens_in or 0) - cached),
        tokens_reasoning=min(reasoning or 0, tokens_out or 0),
    )


def add_openai_usage(
    output: Output, body: Json, input_key: str, output_key: str, *, fallback_cached: int | None = None
) -> Output:
    """Return `output` with the usage in `body`. OpenAI's two protocols differ only in the names of the two totals."""
    tokens_in = get_token_count(body, input_key)
    tokens_out, reasoning = _include_reasoning_tokens(
        tokens_in,
        get_token_count(body, output_key),
        get_token_count(body, f"{output_key}_details", "reasoning_tokens"),
        get_token_count(body, "total_tokens"),
    )
    return add_token_counts(
        output,
        tokens_in,
        tokens_out,
        cached=get_token_count(body, f"{input_key}_details", "cached_tokens") or fallback_cached,
        cache_written=get_token_count(body, f"{input_key}_details", "cache_write_tokens"),
        reasoning=reasoning,
    )


def _include_reasoning_tokens(
    tokens_in: int | None, tokens_out: int | None, reasoning: int | None, total: int | None
) -> tuple[int | None, int | None]:
    """Return `tokens_out` and `reasoning`, corrected for a server that excludes the latter from the former.

    xAI and Gemini do so, and their `total` then exceeds `tokens_in + tokens_out` by the reasoning tokens.
    """
    if tokens_in is None or tokens_out is None:
        return tokens_out, reasoning
    omitted_count = (total or 0) - tokens_in - tokens_out
    if omitted_count > 0 and reasoning in (None, 0, omitted_count):
        return tokens_out + omitted_count, omitted_count
    if reasoning and reasoning > tokens_out:
        return tokens_out + reasoning, reasoning
    return tokens_out, reasoning
