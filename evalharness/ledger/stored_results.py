"""The recent results of exact requests, which spare a check its calls to base."""

import sqlite3

MAX_RECENT_RUNS = 30  # bounds the scan

# Only attempts that no result selected. If both variants of a check had one key, something else differed in head.
_QUERY = """
SELECT attempts.case_id, prompt_hash || ':' || contract_hash, AVG(attempts.status = 'pass'), AVG(score)
FROM attempts JOIN results USING (run_id, case_id)
WHERE attempts.run_id IN (SELECT id FROM runs WHERE started >= ? AND verdict NOT NULL ORDER BY id DESC LIMIT ?)
    AND attempts.status IN ('pass', 'fail') AND phase IN ('screen', 'pin')
    AND (side = 'base' OR head_key IS NOT base_key)
GROUP BY 1, 2
"""


def load_recent_results(db: sqlite3.Connection, since: str) -> dict[tuple[str, str], tuple[float, float]]:
    """Return the pass rate and the mean score since the date `since`, by case id and key."""
    rows = db.execute(_QUERY, (since, MAX_RECENT_RUNS))
    return {(case_id, key): (rate, score) for case_id, key, rate, score in rows}
