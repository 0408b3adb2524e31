"""Reads the `turns` of a conversation."""

from dataclasses import replace

from evalharness.errors import InvalidValueError
from evalharness.suite import schemas
from evalharness.suite.keys import KeyPathContext, reject_conflicting_keys
from evalharness.suite.source import CaseSource
from evalharness.suite.validation import Schema

_TURNS_SCHEMA = Schema(schemas.TURNS)


def list_turn_sources(source: CaseSource) -> list[CaseSource]:
    """Return a source for each of the case's `turns`. A string is a turn with only a prompt."""
    turns = source.raw.get("turns", [])
    if isinstance(turns, str):
        with KeyPathContext("turns"):
            if source.variables is None:
                raise InvalidValueError("a template in `turns` needs `vars` or `rows`")
            turns = source.render_value(turns)
            for _, cause in _TURNS_SCHEMA.find_problems(turns, "turns"):
                raise InvalidValueError(cause)
        source = replace(source, variables=None)  # a substituted value is never rendered
    sources = []
    for index, turn in enumerate(turns):
        raw = turn if isinstance(turn, dict) else {"prompt": turn}
        with KeyPathContext("turns", index):
            reject_conflicting_keys(raw)
        sources.append(replace(source, raw=raw))
    return sources
