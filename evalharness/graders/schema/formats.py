"""Checkers for the `format` keyword.

They cover jsonschema's formats and those that only pydantic or zod emit. They apply in every draft, because
generators emit the same formats for all. Three are more lenient in a pydantic schema, to agree with pydantic.
"""

import base64
import ipaddress
import re
import uuid
import zoneinfo
from collections.abc import Callable
from datetime import datetime, time
from fractions import Fraction
from functools import partial
from urllib.parse import quote

from jsonschema import Draft202012Validator, FormatChecker

from evalharness import strict_json

_STANDARD_CHECKER = Draft202012Validator.FORMAT_CHECKER
_TIME = r"\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:[0-5]\d)"  # RFC 3339
# The offset and the seconds are optional: pydantic itself serializes times without an offset.
_PYDANTIC_TIME = r"\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:?[0-5]\d)?"
_AMOUNT = r"[0-9]+([.,][0-9]+)?"
_DURATION = (
    rf"[+-]?P(?!$)({_AMOUNT}Y)?({_AMOUNT}M)?({_AMOUNT}W)?({_AMOUNT}D)?"
    rf"(T(?!$)({_AMOUNT}H)?({_AMOUNT}M)?({_AMOUNT}S)?)?"
)
_EMAIL = r'(?:[^@\s<>]+|"[^"]+")@[^@\s<>]+'
# Annotation-only formats, which accept any string.
_UNCONSTRAINED_FORMATS = ("password", "binary", "path", "file-path", "directory-path")


def _is_full_match(pattern: str, text: str) -> bool:
    return bool(re.fullmatch(pattern, text))


def _is_time(pattern: str, text: str) -> object:
    return _is_full_match(pattern, text.upper()) and time.fromisoformat(text.upper())


def _is_date_time(time_pattern: str, text: str) -> object:
    is_well_formed = _is_full_match(rf"\d{{4}}-\d\d-\d\d{time_pattern}", text.upper())
    return is_well_formed and datetime.fromisoformat(text.upper())


def _is_pydantic_uri(text: str) -> object:
    """Validate `text` as a browser does, allowing non-ASCII characters, and spaces after the host."""
    if " " in text and not re.match(r"[\w+.-]+://[^/ ]+/", text):
        return False
    return _STANDARD_CHECKER.conforms(re.sub(r"[^\x00-\x7f]| ", lambda match: quote(match[0]), text), "uri")


def _is_uuid(version: int, text: str) -> bool:
    return _STANDARD_CHECKER.conforms(text, "uuid") and uuid.UUID(text).version == version


def _is_json(text: str) -> bool:
    strict_json.loads(text)
    return True


def _is_fraction(text: str) -> bool:
    # A nine-digit exponent would take minutes to evaluate.
    return not re.search(r"[eE][+-]?[\d_]{5}", text) and isinstance(Fraction(text), Fraction)


def _is_base64(text: str) -> bool:
    return isinstance(base64.b64decode(text, validate=True), bytes)


# Each checker returns a falsy value, or raises, for an invalid string.
_CHECKS: dict[str, Callable[[str], object]] = {
    "time": partial(_is_time, _TIME),
    "date-time": partial(_is_date_time, f"T{_TIME}"),
    "duration": partial(_is_full_match, _DURATION),
    "email": partial(_is_full_match, _EMAIL),
    "name-email": partial(_is_full_match, rf"{_EMAIL}|[^<>]*<{_EMAIL}>"),
    "multi-host-uri": partial(_is_full_match, r"[\w+.-]+://\S+"),
    "base64": _is_base64,
    "base64url": partial(_is_full_match, r"[A-Za-z0-9_-]*={0,2}"),
    "jwt": partial(_is_full_match, r"[A-Za-z0-9_-]+\.[A-Za-z0-9_-]+\.[A-Za-z0-9_-]*"),
    "json-string": _is_json,
    "fraction": _is_fraction,
    "zoneinfo": zoneinfo.ZoneInfo,
    "ipvanyaddress": ipaddress.ip_address,
    "ipvanyinterface": ipaddress.ip_interface,
    "ipvanynetwork": ipaddress.ip_network,
    "ipv4interface": ipaddress.IPv4Interface,
    "ipv6interface": ipaddress.IPv6Interface,
    "ipv4network": ipaddress.IPv4Network,
    "ipv6network": ipaddress.IPv6Network,
    **{f"uuid{version}": partial(_is_uuid, version) for version in range(1, 9)},
    **dict.fromkeys(_UNCONSTRAINED_FORMATS, lambda text: True),
}
_PYDANTIC_CHECKS: dict[str, Callable[[str], object]] = {
    "time": partial(_is_time, _PYDANTIC_TIME),
    "date-time": partial(_is_date_time, f"[T ]{_PYDANTIC_TIME}"),
    "uri": _is_pydantic_uri,
}


def _apply_check(check: Callable[[str], object], value: object) -> bool:
    """Apply `check` to `value` if it is a string. `format` does not constrain other types."""
    return not isinstance(value, str) or bool(check(value))


def _build_checker(checks: dict[str, Callable[[str], object]]) -> FormatChecker:
    checker = FormatChecker(formats=())
    checker.checkers.update(_STANDARD_CHECKER.checkers)
    for name, check in checks.items():
        raises = (ValueError, LookupError, OSError, ZeroDivisionError)
        checker.checks(name, raises)(partial(_apply_check, check))
    return checker


FORMAT_CHECKER = _build_checker(_CHECKS)
PYDANTIC_FORMAT_CHECKER = _build_checker(_CHECKS | _PYDANTIC_CHECKS)
