"""Rejects a case whose copy of a prompt is stale, because it would pass regardless of the edit to the source."""

from collections.abc import Mapping

from evalharness.errors import InvalidValueError
from evalharness.model import hash_text
from evalharness.suite.files import FileLoader

HASH_LENGTH = 12


def hash_source(files: FileLoader, name: str) -> str:
    """Return the hash of the file `name` for `copied_from`. It is independent of encoding and line endings."""
    return f"sha256:{hash_text(files.read_text(name).strip())[:HASH_LENGTH]}"


def reject_stale_copies(files: FileLoader, hashes: Mapping[str, str]) -> None:
    for name, recorded_hash in hashes.items():
        current_hash = hash_source(files, name)
        if current_hash != recorded_hash:
            raise InvalidValueError(
                f"`{name}` has changed since its text was copied into the case, so the change would not be tested; "
                f"update the copy, then set the file's hash in `copied_from` to {current_hash}"
            )
