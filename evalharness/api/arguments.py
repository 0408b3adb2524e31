"""The keyword arguments that `check` and `run` share, and their validation."""

import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypedDict

from evalharness import bounds
from evalharness.errors import UsageError
from evalharness.project.keys import Overrides
from evalharness.project.options import Options
from evalharness.report import files

StrPath = str | os.PathLike[str]


class Arguments(TypedDict, total=False):
    """Each key but `directory` is the command-line flag of the same name. None selects the flag's default."""

    directory: StrPath | None  # replaces the current directory, also for relative paths
    config: StrPath | None
    cases: StrPath | Sequence[StrPath] | None
    lane: Literal["smoke", "nightly"] | None
    case: str | Sequence[str] | None
    tag: str | Sequence[str] | None
    model: str | None
    base_url: str | None
    repeats: int | None
    max_calls: int | None
    concurrency: int | None
    timeout: float | None
    ledger: StrPath | None
    json: StrPath | None
    markdown: StrPath | None
    html: StrPath | None
    junit: StrPath | None
    verbose: bool


def build_options(arguments: Arguments) -> Options:
    if unknown_names := arguments.keys() - Arguments.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown_names)!r}")
    directory = Path(arguments.get("directory") or ".").resolve()
    if not directory.is_dir():
        raise UsageError(f"`directory` must be an existing directory: {directory}")
    config = arguments.get("config")
    ledger = arguments.get("ledger")
    return Options(
        directory,
        Overrides(os.environ, arguments.get("model"), arguments.get("base_url")),
        lane=validate_choice("lane", arguments.get("lane") or "smoke", bounds.LANES),
        config=os.fspath(config) if config else None,
        cases=_normalize_strings("cases", arguments.get("cases")),
        case_ids=_normalize_strings("case", arguments.get("case")),
        tags=_normalize_strings("tag", arguments.get("tag")),
        repeats=validate_number("repeats", arguments.get("repeats"), bounds.REPEATS),
        max_calls=validate_number("max_calls", arguments.get("max_calls"), bounds.CALLS),
        concurrency=validate_number("concurrency", arguments.get("concurrency"), bounds.CONCURRENCY),
        timeout=validate_number("timeout", arguments.get("timeout"), bounds.SECONDS),
        ledger=directory / ledger if ledger else None,
    )


def prepare_report_paths(arguments: Arguments, directory: Path) -> dict[str, Path]:
    """Return the requested report paths by format, after checking that they are writable."""
    values: Mapping[str, Any] = arguments
    paths = {name: directory / values[name] for name in files.FORMATS if values.get(name)}
    for path in paths.values():
        files.check_writable(path)
    return paths


def validate_choice(name: str, value: str, choices: Collection[str]) -> str:
    if value not in choices:
        raise UsageError(f"`{name}` must be {' or '.join(map(repr, choices))}, not {value!r}")
    return value


def validate_number(name: str, value: object, limits: bounds.Bounds[bounds.Number]) -> bounds.Number | None:
    try:
        return None if value is None else limits.parse(str(value))
    except ValueError as error:
        raise UsageError(f"`{name}` must be {error}, not {value!r}") from None


def _normalize_strings(name: str, value: StrPath | Sequence[StrPath] | None) -> tuple[str, ...]:
    """Return one value or several as a tuple. Reject an empty filter, which would otherwise select every case."""
    if value is None:
        return ()
    values = [value] if isinstance(value, str | os.PathLike) else value
    strings = tuple(os.fspath(item) for item in values)
    if not strings:
        raise UsageError(f"`{name}` is empty, so it selects no case; pass None to select all")
    return strings
