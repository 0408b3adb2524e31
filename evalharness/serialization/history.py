"""Reads the file that each nightly run adds to the baseline store. Older files have no score, tokens or cost."""

import json
from collections.abc import Mapping
from typing import NamedTuple

from evalharness.errors import UsageError
from evalharness.model import Json, PassCounts
from evalharness.model.evidence import Command
from evalharness.serialization.baselines import RUN_FORMAT


class NightlyRecord(NamedTuple):
    """The totals of one nightly run. A metric that was not recorded is None."""

    timestamp: str
    commit: str
    counts: PassCounts  # of all cases and rows
    cases: Mapping[str, PassCounts]  # by must-pass case id or dataset name
    score: float | None = None
    scored_count: int = 0  # the cases that `score` is the mean of
    tokens: int | None = None
    cost: float | None = None
    shards: tuple[str, ...] = ()

    def is_same_run(self, other: "NightlyRecord") -> bool:
        """Return whether both records are different shards of one commit, with the same shard count."""
        shard_counts = {shard.partition("/")[2] for shard in (*self.shards, *other.shards)}
        are_shards = bool(self.shards and other.shards) and len(shard_counts) == 1
        return are_shards and self.commit == other.commit and set(self.shards).isdisjoint(other.shards)

    def merge(self, other: "NightlyRecord") -> "NightlyRecord":
        cases = dict(self.cases)
        for name, counts in other.cases.items():
            cases[name] = PassCounts.merge_all([cases.get(name, PassCounts()), counts])
        scored_count = self.scored_count + other.scored_count
        score_sum = (self.score or 0) * self.scored_count + (other.score or 0) * other.scored_count
        return self._replace(
            counts=PassCounts.merge_all([self.counts, other.counts]),
            cases=cases,
            score=score_sum / scored_count if scored_count else None,
            scored_count=scored_count,
            tokens=(self.tokens or 0) + (other.tokens or 0) or None,
            cost=(self.cost or 0) + (other.cost or 0) or None,
            shards=self.shards + other.shards,
        )


def deserialize_nightly_run(text: str, path: str) -> NightlyRecord | None:
    """Parse a run's file, or return None for that of an `accept`. Raises UsageError that names `path`."""
    try:
        raw = json.loads(text)
        if raw["format"] > RUN_FORMAT:
            raise UsageError(f"{path} has format {raw['format']}; upgrade evalharness, which reads {RUN_FORMAT}")
        if raw["command"] != Command.NIGHTLY:
            return None
        named_counts = [
            (name, _parse_counts(value)) for key in ("cases", "datasets") for name, value in raw[key].items()
        ]
        return NightlyRecord(
            str(raw["at"]),
            str(raw["commit"] or ""),
            PassCounts.merge_all(counts for _, counts in named_counts),
            dict(named_counts),
            None if raw.get("score") is None else float(raw["score"]),
            int(raw.get("scored", 0)),
            int(raw.get("tokens", 0)) or None,
            float(raw.get("cost", 0)) or None,
            (str(raw["shard"]),) if raw.get("shard") else (),
        )
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise UsageError(f"the stored {path} is damaged ({error}); restore or delete it") from None


def _parse_counts(value: Json) -> PassCounts:
    return PassCounts(int(value[0]), int(value[1]))
