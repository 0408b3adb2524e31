CREATE TABLE runs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    command TEXT NOT NULL,
    label TEXT,
    started TEXT NOT NULL,
    verdict TEXT,  -- null until the run has ended
    summary TEXT   -- JSON: the decision without its cases
);

CREATE TABLE attempts (
    run_id INTEGER NOT NULL REFERENCES runs (id),
    case_id TEXT NOT NULL,
    side TEXT NOT NULL,
    number INTEGER NOT NULL,
    status TEXT NOT NULL,
    failure_class TEXT,
    kind TEXT,
    reason TEXT,
    score REAL,
    finish_reason TEXT,
    latency_ms INTEGER NOT NULL,
    retries INTEGER NOT NULL,
    http_status INTEGER,
    tokens_in INTEGER,
    tokens_out INTEGER,
    prompt_hash TEXT NOT NULL,
    contract_hash TEXT NOT NULL,
    output_hash TEXT,
    requested_model TEXT NOT NULL,
    served_model TEXT,
    fingerprint TEXT,
    host TEXT NOT NULL,
    refused INTEGER,
    redacted INTEGER NOT NULL,
    tool_calls TEXT,
    answer TEXT,
    raw_response TEXT
);
CREATE INDEX attempts_of_case ON attempts (run_id, case_id);

-- One row for each case of each run that ended. A key is "prompt_hash:contract_hash".
CREATE TABLE results (
    run_id INTEGER NOT NULL REFERENCES runs (id),
    case_id TEXT NOT NULL,
    status TEXT NOT NULL,
    head_key TEXT,
    base_key TEXT,
    result TEXT NOT NULL  -- JSON: the case as `--json` writes it
);
CREATE INDEX results_of_case ON results (case_id, run_id);
CREATE INDEX results_of_run ON results (run_id);

-- Requests and contracts, as JSON, each stored once.
CREATE TABLE texts (
    hash TEXT PRIMARY KEY,
    body TEXT NOT NULL
);

-- Pins and nightly counts: the same files as on the memory branch.
CREATE TABLE memory (
    path TEXT PRIMARY KEY,
    content TEXT NOT NULL
);

CREATE TABLE reviews (
    case_id TEXT NOT NULL,
    at TEXT NOT NULL,
    reviewer TEXT NOT NULL,
    decision TEXT NOT NULL,
    note TEXT NOT NULL
);
