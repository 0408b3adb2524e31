"""Base's recent results for a dataset's rows, from the ledger or else from the baselines."""

import sqlite3
from collections.abc import Mapping, Sequence
from datetime import date, timedelta

from evalharness.gate.plan import StoredResult
from evalharness.gate.policy import STOPPING
from evalharness.ledger.stored_results import load_recent_results
from evalharness.model.baselines import BaselineEntry
from evalharness.project.variants import Variants
from evalharness.targets import PreparedCase


def find_stored_results(
    row_ids: Sequence[str],
    variants: Variants,
    entries: Mapping[str, BaselineEntry],
    db: sqlite3.Connection | None,
    today: str,
) -> dict[str, StoredResult]:
    since = (date.fromisoformat(today) - timedelta(days=STOPPING.max_stored_days)).isoformat()
    recent = load_recent_results(db, since) if db and row_ids else {}
    results = {}
    for row_id in row_ids:
        base = variants.base.cases[row_id]
        if base.key == variants.head.cases[row_id].key:
            continue  # the change is in a header or in a grader's imports, which a key does not identify
        if result := recent.get((row_id, base.key)):
            results[row_id] = StoredResult(*result)
        elif (entry := entries.get(row_id)) and _is_current(entry, base, since):
            baseline = entry.baseline
            is_binary = baseline.mean_score == baseline.counts.pass_counts.rate
            results[row_id] = StoredResult(entry.history.rate, entry.history.rate if is_binary else baseline.mean_score)
    return results


def _is_current(entry: BaselineEntry, base: PreparedCase, since: str) -> bool:
    """Return whether a nightly run since the date `since` found base's exact request at its baseline."""
    is_same = (entry.request_hash, entry.baseline.model_id) == (base.request_hash, base.target.model_id)
    return is_same and not entry.is_decreased and max([entry.baseline.created_at, *entry.recent_dates]) >= since
