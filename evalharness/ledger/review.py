"""What the ledger knows of a case, for a person who reviews it."""

import json
import sqlite3
from collections.abc import Iterator
from difflib import get_close_matches
from itertools import islice

from evalharness.errors import UsageError
from evalharness.ledger.database import open_transaction
from evalharness.ledger.steps import deserialize_steps
from evalharness.model import AttemptSpec, Grade, Json, Observation, Outcome, Output, Step, ToolCall, Trace
from evalharness.model.results import CaseResult, DatasetResult
from evalharness.serialization.results import deserialize_case, deserialize_run

# Steps from one case to the next in the index, where DISTINCT would read every row.
_CASE_IDS = """WITH RECURSIVE ids (id) AS (
    SELECT min(case_id) FROM results
    UNION ALL SELECT (SELECT min(case_id) FROM results WHERE case_id > id) FROM ids WHERE id NOT NULL
) """


def list_recent_runs(db: sqlite3.Connection, limit: int) -> list[sqlite3.Row]:
    """Return the newest `limit` runs, oldest first."""
    newest_first = db.execute("SELECT * FROM runs ORDER BY id DESC LIMIT ?", (limit,)).fetchall()
    return newest_first[::-1]


def list_case_results(
    db: sqlite3.Connection, case_id: str, limit: int, run_id: int | None = None
) -> list[tuple[sqlite3.Row, CaseResult]]:
    """Return a case's latest results, each with its run, oldest first. `run_id` keeps only that run."""
    rows = db.execute(
        """SELECT runs.*, head_key, base_key, result FROM results JOIN runs ON runs.id = run_id
        WHERE case_id = ?1 AND run_id BETWEEN coalesce(?3, 0) AND coalesce(?3, 1e18)
        ORDER BY run_id DESC LIMIT ?2""",
        (case_id, limit, run_id),
    ).fetchall()
    if not rows:
        raise _build_unknown_case_error(db, case_id, run_id)
    results = []
    for row in reversed(rows):
        result = deserialize_case(json.loads(row["result"]), row["command"])
        results.append((row, result))
    return results


def list_dataset_results(
    db: sqlite3.Connection, name: str, limit: int, run_id: int | None = None
) -> list[tuple[sqlite3.Row, DatasetResult]]:
    """Do as `list_case_results` for a dataset. Return no result if no dataset, or else a case, has this `name`."""
    rows = db.execute(
        """SELECT * FROM runs WHERE NOT EXISTS (SELECT 1 FROM results WHERE case_id = ?1)
        AND id = coalesce(?2, id) AND summary NOT NULL ORDER BY id DESC""",
        (name, run_id),
    )
    results = (
        (row, dataset)
        for row in rows
        for dataset in deserialize_run(json.loads(row["summary"]), []).datasets
        if dataset.name == name
    )
    return list(islice(results, limit))[::-1]


def _build_unknown_case_error(db: sqlite3.Connection, case_id: str, run_id: int | None) -> UsageError:
    where = f"run {run_id}" if run_id else "the ledger"
    message = f"{where} has no case or dataset `{case_id}`"
    known = [row["id"] for row in db.execute(f"{_CASE_IDS} SELECT id FROM ids WHERE id NOT NULL")]
    matches = get_close_matches(case_id, known, 1)
    if matches and matches[0] != case_id:
        message += f"; did you mean `{matches[0]}`?"
    return UsageError(message)


def list_distinct_attempts(db: sqlite3.Connection, run_id: int, case_id: str) -> list[sqlite3.Row]:
    """Return one attempt for each distinct outcome of a case, with its count and mean latency."""
    return db.execute(
        """SELECT *, count(*) AS times, avg(latency_ms) AS mean_ms FROM attempts
        WHERE run_id = ? AND case_id = ?
        GROUP BY side, status, output_hash, finish_reason, reason ORDER BY side, times DESC""",
        (run_id, case_id),
    ).fetchall()


def list_head_attempts(db: sqlite3.Connection, run_id: int, case_id: str) -> list[sqlite3.Row]:
    """Return head's attempts at a case, in the order in which they started."""
    query = "SELECT * FROM attempts WHERE run_id = ? AND case_id = ? AND side = 'head' ORDER BY number"
    return db.execute(query, (run_id, case_id)).fetchall()


def load_observations(db: sqlite3.Connection, run_id: int, case_id: str) -> list[Observation]:
    """Return head's valid attempts at a case, with their grades and output hashes."""
    return [
        Observation(
            AttemptSpec(case_id),
            Outcome(row["status"]),
            grade=Grade(row["score"], row["kind"]),
            output_hash=row["output_hash"],
        )
        for row in list_head_attempts(db, run_id, case_id)
        if row["status"] in ("pass", "fail")
    ]


def parse_output(row: sqlite3.Row) -> Output | None:
    if row["answer"] is None:
        return None
    calls = tuple(ToolCall(name, arguments) for name, arguments in json.loads(row["tool_calls"] or "[]"))
    return Output(row["answer"], row["finish_reason"], bool(row["refused"]), calls)


def parse_trace(row: sqlite3.Row) -> Trace | None:
    """Return an attempt's output, with the steps that led to it."""
    output = parse_output(row)
    if output is None:
        return None
    return Trace(output, parse_steps(row), log=row["log"] or "")


def parse_steps(row: sqlite3.Row) -> tuple[Step, ...]:
    return deserialize_steps(row["steps"] or "[]")


def load_text(db: sqlite3.Connection, text_hash: str) -> Json:
    row = db.execute("SELECT body FROM texts WHERE hash = ?", (text_hash,)).fetchone()
    return json.loads(row["body"]) if row else None


def list_quarantined_cases(db: sqlite3.Connection) -> Iterator[CaseResult]:
    """Yield the latest result of each case that is in quarantine."""
    latest = """SELECT (SELECT result FROM results WHERE case_id = id ORDER BY run_id DESC LIMIT 1)
        FROM ids WHERE id NOT NULL"""
    for (result,) in db.execute(_CASE_IDS + latest).fetchall():
        serialized = json.loads(result)
        if serialized["quarantine"]:
            yield deserialize_case(serialized)


def list_reviews(db: sqlite3.Connection, case_id: str) -> list[sqlite3.Row]:
    return db.execute("SELECT * FROM reviews WHERE case_id = ? ORDER BY rowid", (case_id,)).fetchall()


def add_review(db: sqlite3.Connection, case_id: str, at: str, reviewer: str, decision: str, note: str) -> None:
    db.execute("INSERT INTO reviews VALUES (?, ?, ?, ?, ?)", (case_id, at, reviewer, decision, note))


def prune_runs(db: sqlite3.Connection, days: int) -> int:
    """Delete the unlabelled runs that are older than `days`, and return their number."""
    old = "SELECT id FROM runs WHERE label IS NULL AND julianday(started) < julianday('now') - ?"
    # Debian's SQLite would write zeros over it all, through the log, just before VACUUM rewrites the file.
    db.execute("PRAGMA secure_delete = OFF")
    with open_transaction(db):
        db.execute(f"DELETE FROM attempts WHERE run_id IN ({old})", (days,))
        db.execute(f"DELETE FROM results WHERE run_id IN ({old})", (days,))
        deleted = db.execute(f"DELETE FROM runs WHERE id IN ({old})", (days,)).rowcount
        db.execute(
            """DELETE FROM texts
            WHERE hash NOT IN (SELECT prompt_hash FROM attempts UNION SELECT contract_hash FROM attempts)"""
        )
    if deleted or db.execute("PRAGMA freelist_count").fetchone()[0]:
        db.execute("VACUUM")
    return deleted
