"""Reading finished runs."""

import json
import sqlite3
from functools import lru_cache

from evalharness.errors import UsageError
from evalharness.model import Counts
from evalharness.model.evidence import Quarantine
from evalharness.model.results import RunResult
from evalharness.serialization.results import RESULTS, deserialize_run

HISTORY_ATTEMPTS = 30  # enough to estimate a pass rate, and few enough to follow a change in it
_parse_result = lru_cache(maxsize=HISTORY_ATTEMPTS)(json.loads)  # a case's history and quarantine share a result


def find_run(db: sqlite3.Connection, name: str) -> int:
    """Return the newest finished run with this label, or else with this number. `latest` is the newest of all."""
    row = db.execute(
        """SELECT id FROM runs WHERE verdict IS NOT NULL AND ?1 IN (label, CAST(id AS TEXT), 'latest')
        ORDER BY label IS ?1 DESC, id DESC LIMIT 1""",
        (name,),
    ).fetchone()
    if row is None:
        labels = db.execute("SELECT DISTINCT label FROM runs WHERE label NOT NULL AND verdict NOT NULL LIMIT 20")
        known = ", ".join(label for (label,) in labels)
        message = f"the ledger has no ended run `{name}`"
        if known:
            message += f"; its labels are {known}"
        raise UsageError(message)
    return int(row["id"])


def load_run(db: sqlite3.Connection, run_id: int) -> RunResult:
    (summary,) = db.execute("SELECT summary FROM runs WHERE id = ?", (run_id,)).fetchone()
    results = db.execute("SELECT result FROM results WHERE run_id = ? ORDER BY rowid", (run_id,))
    cases = [json.loads(result) for (result,) in results]
    return deserialize_run(json.loads(summary), cases)


def load_case_keys(db: sqlite3.Connection, run_id: int) -> dict[str, list[str]]:
    """Return head's request hash and contract hash, by case id."""
    rows = db.execute("SELECT case_id, head_key FROM results WHERE run_id = ? AND head_key NOT NULL", (run_id,))
    return {case_id: key.split(":") for case_id, key in rows}


def load_regression_keys(db: sqlite3.Connection) -> list[str]:
    """Return the regression keys of the latest check, which includes those of the checks before it."""
    query = "SELECT summary FROM runs WHERE command = 'check' AND summary NOT NULL ORDER BY id DESC LIMIT 1"
    row = db.execute(query).fetchone()
    return list(json.loads(row["summary"]).get("confirmed", [])) if row else []


def load_history(db: sqlite3.Connection, case_id: str, key: str) -> Counts:
    """Return a case's latest attempts with the request and contract `key`, from either variant."""
    counts = Counts()
    rows = db.execute(
        """SELECT head_key IS ?2, result FROM results WHERE case_id = ?1 AND ?2 IN (head_key, base_key)
        ORDER BY run_id DESC LIMIT ?3""",
        (case_id, key, HISTORY_ATTEMPTS),
    )
    for as_head, result in rows.fetchall():
        if counts.valid >= HISTORY_ATTEMPTS:
            break
        serialized = _parse_result(result)["head" if as_head else "base"]
        if serialized:
            counts = counts.merge(RESULTS.deserialize(serialized, Counts))
    return counts


def load_quarantine(
    db: sqlite3.Connection, case_id: str, head_key: str, base_key: str
) -> tuple[bool, Quarantine | None]:
    """Return whether the case has run with either key, and the quarantine that the latest such run left."""
    row = db.execute(
        "SELECT result FROM results WHERE case_id = ? AND head_key IN (?, ?) ORDER BY run_id DESC LIMIT 1",
        (case_id, head_key, base_key),
    ).fetchone()
    if row is None:
        return False, None
    serialized = _parse_result(row["result"])["quarantine"]
    return True, RESULTS.deserialize(serialized, Quarantine) if serialized else None
