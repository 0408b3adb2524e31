"""Writing one run to the ledger."""

import json
import sqlite3
import time
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from typing import NamedTuple, TypeAlias

from evalharness.ledger.database import open_transaction
from evalharness.ledger.steps import serialize_steps
from evalharness.model import Json, ModelId, Observation, Outcome, Output, Trace
from evalharness.model.results import RunResult
from evalharness.serialization.conversations import serialize_turns
from evalharness.serialization.results import serialize_case, serialize_summary

FLUSH_SECONDS = 0.5
FLUSH_BYTES = 2_000_000
MAX_STATEMENT_VALUES = 999  # SQLite's limit before version 3.32

_STATUSES = {Outcome.PASS: "pass", Outcome.FAIL: "fail", Outcome.CACHE_HIT: "replay"}
_NO_OUTPUT = Output("")

Columns: TypeAlias = dict[str, object]


class Attempt(NamedTuple):
    observation: Observation
    trace: Trace  # redacted
    was_redacted: bool  # the output is not as the model gave it
    number: int  # among the attempts at its case
    request_hash: str
    contract_hash: str
    model_id: ModelId


class RunWriter:
    """Attempts are written in batches, so a killed run loses only its last half second."""

    def __init__(
        self, db: sqlite3.Connection, command: str, label: str | None, timestamp: str, *, hashes_only: bool
    ) -> None:
        insert = "INSERT INTO runs (command, label, started) VALUES (?, ?, ?)"
        self.run_id = db.execute(insert, (command, label, timestamp)).lastrowid
        self._db = db
        self._hashes_only = hashes_only
        self._attempts: list[Columns] = []
        self._texts: list[Columns] = []
        self._stored_hashes: set[str] = set()
        self._pending_bytes = 0
        self._last_flush_time = time.monotonic()

    def add_attempt(self, attempt: Attempt) -> None:
        columns = self._build_metadata_columns(attempt)
        if not self._hashes_only:
            trace = attempt.trace
            output = trace.output or _NO_OUTPUT
            steps = serialize_steps(trace.steps)
            columns["tool_calls"] = json.dumps(output.tool_calls) if output.tool_calls else None
            columns["answer"] = output.text if trace.output else None
            columns["raw_response"] = serialize_turns(trace) if trace.turns else trace.raw
            columns["steps"] = steps or None
            columns["log"] = trace.log or None
            self._pending_bytes += len(trace.raw) + len(output.text) + len(steps) + len(trace.log)
        self._attempts.append(columns)

    def add_text(self, text_hash: str, build_value: Callable[[], Json]) -> None:
        """Store a request or a contract once. `build_value` returns it redacted."""
        if not self._hashes_only and text_hash not in self._stored_hashes:
            body = json.dumps(build_value())
            self._stored_hashes.add(text_hash)
            self._texts.append({"hash": text_hash, "body": body})
            self._pending_bytes += len(body)

    def _build_metadata_columns(self, attempt: Attempt) -> Columns:
        """Return the columns that hold no prompt and no output."""
        observation = attempt.observation
        spec = observation.spec
        grade = observation.grade
        assert grade
        output = attempt.trace.output or _NO_OUTPUT
        last_call = attempt.trace.steps[-1].output if attempt.trace.steps else output
        return {
            "run_id": self.run_id,
            "case_id": spec.case_id,
            "side": spec.variant,
            "phase": spec.phase,
            "pair": spec.pair,
            "number": attempt.number,
            "status": _STATUSES.get(observation.outcome, "invalid"),
            "failure_class": observation.failure_class,
            "kind": grade.failure_type,
            "reason": grade.reason or None,
            "score": grade.score if observation.outcome.is_valid else None,
            "finish_reason": output.finish_reason,
            "latency_ms": round(observation.seconds * 1000),
            "retries": observation.retries,
            "http_status": attempt.trace.http_status,
            "tokens_in": observation.usage.tokens_in or output.tokens_in,
            "tokens_out": observation.usage.tokens_out or output.tokens_out,
            "cost": observation.usage.cost or None,
            "prompt_hash": attempt.request_hash,
            "contract_hash": attempt.contract_hash,
            "output_hash": observation.output_hash,
            "requested_model": attempt.model_id.model,
            "served_model": last_call.served_model,
            "fingerprint": last_call.fingerprint,
            "host": attempt.model_id.host,
            "refused": output.refused,
            "redacted": attempt.was_redacted,
        }

    def flush_if_due(self) -> None:
        if self._pending_bytes > FLUSH_BYTES or time.monotonic() - self._last_flush_time > FLUSH_SECONDS:
            self.flush()

    def flush(self) -> None:
        if self._attempts:
            with open_transaction(self._db):
                self._insert_rows("INSERT INTO attempts", self._attempts)
                self._insert_rows("INSERT OR IGNORE INTO texts", self._texts)
        self._attempts = []
        self._texts = []
        self._pending_bytes = 0
        self._last_flush_time = time.monotonic()

    def _insert_rows(self, statement: str, rows: Sequence[Columns]) -> None:
        """Insert rows that have the same columns, many to a statement.

        `executemany` releases the GIL at every row, and then waits for it behind the calling threads.
        """
        if not rows:
            return
        names = ", ".join(rows[0])
        placeholders = "(" + ", ".join("?" * len(rows[0])) + ")"
        batch_size = MAX_STATEMENT_VALUES // len(rows[0])
        for start in range(0, len(rows), batch_size):
            batch = rows[start : start + batch_size]
            values = list(chain.from_iterable(row.values() for row in batch))
            self._db.execute(f"{statement} ({names}) VALUES {', '.join([placeholders] * len(batch))}", values)

    def finish(self, result: RunResult, head_keys: Mapping[str, str], base_keys: Mapping[str, str]) -> None:
        """Store `result` in one transaction, so that a killed run never serves as history. The keys are by case id."""
        self.flush()
        rows = (
            (
                self.run_id,
                case.id,
                case.status,
                head_keys.get(case.id),
                base_keys.get(case.id),
                json.dumps(serialize_case(case)),
            )
            for case in result.cases
        )
        summary = json.dumps(serialize_summary(result))
        with open_transaction(self._db):
            self._db.executemany("INSERT INTO results VALUES (?, ?, ?, ?, ?, ?)", rows)
            update = "UPDATE runs SET verdict = ?, summary = ? WHERE id = ?"
            self._db.execute(update, (result.verdict, summary, self.run_id))
