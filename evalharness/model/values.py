"""JSON values, and the hashes that identify requests, contracts and outputs."""

import hashlib
import json
from typing import Any, TypeAlias

Json: TypeAlias = Any
KeyPath: TypeAlias = tuple[str | int, ...]  # the path to a value inside another

_SORTING_ENCODER = json.JSONEncoder(sort_keys=True)
_PLAIN_ENCODER = json.JSONEncoder()


def hash_text(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]


def hash_json(value: Json, *, sort_keys: bool = True) -> str:
    encoder = _SORTING_ENCODER if sort_keys else _PLAIN_ENCODER
    return hash_text(encoder.encode(value))
