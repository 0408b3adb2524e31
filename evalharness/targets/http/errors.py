"""Classification of HTTP errors by cause and by whether a retry can succeed."""

import re
import ssl
from collections.abc import Mapping
from http.client import HTTPException
from typing import NamedTuple

from evalharness.model import CallError, ErrorCategory, Json, Output
from evalharness.retry_after import parse_duration, parse_retry_after
from evalharness.targets.http.messages import Response

NETWORK_ERRORS = (OSError, ValueError, HTTPException)  # a negative chunk size is a ValueError
_REJECTION_STATUSES = (400, 404, 405, 413, 415, 422)
# Providers use different statuses for these two errors, so the body is matched instead.
_NO_CREDIT_PATTERN = re.compile(
    r"insufficient_quota|billing_(?:hard_limit|error|not_active)"  # OpenAI
    r"|credit balance is too low|reached your specified (?:\w+ )?API usage limits"  # Anthropic
    r"|enforced_spend_limit_reached"  # Anthropic
    r"|budget_exceeded"  # LiteLLM
)
_INVALID_KEY_PATTERN = re.compile(
    r"invalid_api_key|authentication_error"
    r"|API_KEY_INVALID|API key not valid|(?:Missing|[Ii]nvalid) Authorization header"  # Gemini
)
# Groq validates the model's output, and reports an invalid one as HTTP 400.
_INVALID_OUTPUT_CODES = ("json_validate_failed", "tool_use_failed")
# These keys contain the case itself, except `model`, which many unrelated errors mention.
_NON_SETTING_KEYS = ("messages", "input", "system", "model")


class ErrorResponse(NamedTuple):
    """An error response, normalized from any provider's format."""

    status: int
    message: str
    fields: Mapping[str, Json]

    @classmethod
    def from_response(cls, response: Response, body: Json) -> "ErrorResponse":
        error = get_error(body)
        fields = error if isinstance(error, dict) else {"message": error}
        message = " ".join(str(fields.get("message") or response.text).split())
        status = response.status
        if status == 200 and re.fullmatch(r"[45][0-9]{2}", str(fields.get("code"))):
            status = int(fields["code"])  # OpenRouter can put the real status in the body
        return cls(status, message, fields)

    @property
    def reason(self) -> str:
        return f"HTTP {self.status}: {self.message}" if self.message else f"HTTP {self.status}"


def get_error(body: Json) -> Json:
    if isinstance(body, list) and body:
        body = body[0]
    return body.get("error") if isinstance(body, dict) else None


def classify_error_response(response: Response, body: Json, key_hint: str) -> CallError | Output:
    """Classify the error `response`. Return an `Output` if the provider rejected the model's output."""
    error = ErrorResponse.from_response(response, body)
    return (
        _parse_model_failure(error)
        or _classify_account_error(error, response, key_hint)
        or _classify_request_error(error, response)
    )


def _parse_model_failure(error: ErrorResponse) -> Output | None:
    code = error.fields.get("code")
    if code == "content_filter" or (error.status == 403 and "moderation" in error.message):
        return Output("", "content_filter")  # Azure or OpenRouter filtered this case only
    if code in _INVALID_OUTPUT_CODES:
        output = error.fields.get("failed_generation")
        return Output(output if isinstance(output, str) else "", "schema_enforcement_failed")
    return None


def _classify_account_error(error: ErrorResponse, response: Response, key_hint: str) -> CallError | None:
    if error.status >= 500:
        return None  # a 5xx body is arbitrary, and is retried regardless of its text
    if error.status == 402:
        # OpenRouter reserves credit for each call in flight, and releases it when the call ends.
        retry_after = parse_retry_after(response.headers)
        if retry_after is not None or "in_flight_budget_exhausted" in response.text:
            return CallError(ErrorCategory.RATE_LIMIT, "rate_limit", error.reason, retry_after)
    if error.status == 402 or _NO_CREDIT_PATTERN.search(response.text):
        return CallError(ErrorCategory.FATAL, "credit", f"the account is out of credit ({error.reason})")
    if error.status == 401 or _INVALID_KEY_PATTERN.search(response.text):
        reason = f"the key is missing or was rejected; set {key_hint} ({error.reason})"
        return CallError(ErrorCategory.FATAL, "key", reason)
    return None


def _classify_request_error(error: ErrorResponse, response: Response) -> CallError:
    status = error.status
    if status == 403:
        return CallError(ErrorCategory.DENIED, "denied", f"the key or the request was denied ({error.reason})")
    if 300 <= status < 400:
        location = response.headers.get("Location", "").partition("?")[0]
        return CallError(
            ErrorCategory.FATAL, "redirect", f"HTTP {status} redirects to {location}; configure that URL instead"
        )
    if status in _REJECTION_STATUSES:
        return CallError(ErrorCategory.BROKEN, "rejected", error.reason)
    retry_after = parse_retry_after(response.headers)
    if retry_after is None:
        retry_after = _parse_retry_delay(error.fields.get("details"))
    if status == 429:
        return CallError(ErrorCategory.RATE_LIMIT, "rate_limit", error.reason, retry_after)
    return CallError(ErrorCategory.TRANSIENT, "server", error.reason, retry_after)


def _parse_retry_delay(details: Json) -> float | None:
    """Return the delay in seconds from a Google error's `details`, as in `"retryDelay": "34s"`."""
    if isinstance(details, list):
        for detail in details:
            if isinstance(detail, dict) and "retryDelay" in detail:
                return parse_duration(str(detail["retryDelay"]).removesuffix("s"))
    return None


def find_rejected_setting(request: Json, error: ErrorResponse) -> str | None:
    """Return the key of `request` that `error` refers to, or None if the error may be specific to this prompt."""
    code = str(error.fields.get("code"))
    if "context" in code or "context" in error.message.lower():
        return None  # the prompt is too long, although the message mentions `max_tokens`
    # OpenAI reports the path of the value, as in `tools[0].function`.
    param = re.split(r"\W", str(error.fields.get("param")))[0]
    if error.status in (404, 405) or code == "model_not_found" or param == "model":
        return "model"
    for word in [param, *re.findall(r"\w+", error.message)]:
        if word in request and word not in _NON_SETTING_KEYS:
            return word
    return None


def format_network_error(error: BaseException) -> str:
    """Return the cause of `error`. Its full message is omitted, because it can quote a URL or a response."""
    return getattr(error, "strerror", None) or type(error).__name__


def classify_network_error(error: BaseException) -> CallError:
    cause = format_network_error(error)
    if isinstance(error, TimeoutError):
        return CallError(ErrorCategory.TIMEOUT, "connection", "the connection attempt timed out")
    if isinstance(error, ssl.SSLError) and not isinstance(error, ssl.SSLEOFError | ssl.SSLZeroReturnError):
        return CallError(ErrorCategory.FATAL, "tls", f"TLS failed: {cause}")
    return CallError(ErrorCategory.TRANSIENT, "connection", f"the connection failed: {cause}")
