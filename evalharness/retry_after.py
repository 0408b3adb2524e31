"""Parsing of the HTTP `Retry-After` header, for model endpoints and the GitHub API."""

import math
import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz


def parse_retry_after(headers: Mapping[str, str]) -> float | None:
    """Return the seconds to wait, or None if `retry-after-ms` and `retry-after` are both missing or invalid."""
    milliseconds = parse_duration(headers.get("retry-after-ms", ""))
    if milliseconds is not None:
        return milliseconds / 1000
    raw_value = headers.get("retry-after", "")
    seconds = parse_duration(raw_value)
    if seconds is not None:
        return seconds
    try:
        date = parsedate_tz(raw_value)
        return max(0.0, mktime_tz(date) - time.time()) if date else None
    except (ValueError, OverflowError):
        return None


def parse_duration(text: str) -> float | None:
    """Return `text` as a finite, non-negative number, or None."""
    try:
        number = float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) and number >= 0 else None
