"""The evidence of several shards as the evidence of one run."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import astuple, replace
from itertools import chain
from statistics import fmean
from typing import TypeVar

from evalharness.model.evidence import (
    AttemptCost,
    Comparison,
    Costs,
    DatasetEvidence,
    Finding,
    Pairing,
    ReferenceKind,
    RunEvidence,
    Spend,
)

Item = TypeVar("Item")


def merge_evidence(shards: Sequence[RunEvidence]) -> RunEvidence:
    parts_by_dataset = defaultdict(list)
    for shard in shards:
        for dataset in shard.datasets:
            parts_by_dataset[dataset.name].append(dataset)
    spend = Spend(*map(sum, zip(*(astuple(shard.spend) for shard in shards), strict=True)))
    return replace(
        shards[0],
        cases=sorted(chain.from_iterable(shard.cases for shard in shards), key=lambda case: (case.file, case.line)),
        datasets=list(map(_merge_dataset, parts_by_dataset.values())),
        suite=max((shard.suite for shard in shards), key=lambda suite: _rank(suite.comparison)),
        over_budget=list({excess.name: excess for shard in shards for excess in shard.over_budget}.values()),
        diagnostics=_concatenate_unique(shard.diagnostics for shard in shards),
        shard=None,
        regression_keys=_concatenate_unique(shard.regression_keys for shard in shards),
        cleared_keys=_concatenate_unique(shard.cleared_keys for shard in shards),
        was_confirmed=any(shard.was_confirmed for shard in shards),
        min_detectable_points=max(shard.min_detectable_points or 0 for shard in shards) or None,
        only_base_responded=any(shard.only_base_responded for shard in shards),
        run_id=None,
        spend=replace(spend, seconds=max(shard.spend.seconds for shard in shards)),  # shards run concurrently
        costs=_merge_costs([shard.costs for shard in shards if shard.costs]),
        models_called=max((shard.models_called for shard in shards), key=len),
        changes=_concatenate_unique(shard.changes for shard in shards),
        has_open_drift=any(shard.has_open_drift for shard in shards),
        drift_ended=dict(_concatenate_unique(shard.drift_ended.items() for shard in shards)),
        fingerprint=None,
    )


def _rank(comparison: Comparison) -> tuple[bool, ...]:
    """Return a sort key under which the worst comparison is the greatest."""
    is_decrease = comparison.finding is Finding.DECREASE
    return (
        is_decrease and comparison.is_attributable,
        is_decrease,
        comparison.finding is Finding.UNRESOLVED,
        comparison.known_drift is not None,
    )


def _merge_dataset(parts: Sequence[DatasetEvidence]) -> DatasetEvidence:
    """Keep the worst finding. The test comes from a shard that compared rows, with live base if any did."""
    worst = max((part.comparison for part in parts), key=_rank)
    tested = max(
        parts,
        key=lambda part: (
            part.comparison.pairing is not Pairing.SKIPPED,
            part.alpha is not None,
            part.comparison.reference is ReferenceKind.LIVE_BASE,
            -(part.alpha or 0.0),
        ),
    )
    if worst.finding is not Finding.DECREASE:
        test = tested.comparison
        worst = worst._replace(reference=test.reference, pairing=test.pairing, is_attributable=test.is_attributable)
    worst = worst._replace(was_confirmed=any(part.comparison.was_confirmed for part in parts))
    regression_keys = _concatenate_unique(part.regression_keys for part in parts)
    return replace(tested, comparison=worst, is_partial=False, regression_keys=regression_keys)


def _merge_costs(parts: Sequence[Costs]) -> Costs | None:
    weights = [part.cases for part in parts]

    def compute_mean(costs: Iterable[AttemptCost]) -> AttemptCost:
        return AttemptCost(*(fmean(values, weights) for values in zip(*map(astuple, costs), strict=True)))

    if not parts:
        return None
    return Costs(sum(weights), compute_mean(part.base for part in parts), compute_mean(part.head for part in parts))


def _concatenate_unique(lists: Iterable[Iterable[Item]]) -> list[Item]:
    return list(dict.fromkeys(chain.from_iterable(lists)))
