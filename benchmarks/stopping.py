"""Early stopping, stored results and scores, on the recorded per-row results of public benchmarks.

Each line of a file is one system's scores on one dataset: `{"dataset", "system", "groups", "scores"}`, with a list
of attempts for each row. A simulated call draws one of its row's attempts.
"""

import json
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from random import Random
from statistics import fmean
from typing import NamedTuple

from benchmarks.datasets import DATASET_NAME, DATASET_PLAN, check_rows
from benchmarks.targets import TableRow, measure_table
from evalharness.gate.plan import StoredResult
from evalharness.gate.sampler import Sampler
from evalharness.model import BASE, AttemptSpec, Grade, Observation, Outcome
from evalharness.model.evidence import Finding, Row

Attempts = Sequence[float]
PRO, FLASH, DEEPSEEK = "gemini-1.5-pro-002_5shots", "gemini-1.5-flash-002_5shots", "deepseek-chat-v2_5_5shots"
PASS_SCORE = 0.5


class Edit(NamedTuple):
    """A change from the system `base` to `head`, on `row_count` rows drawn anew for each run, and its targets."""

    dataset: str
    base: str
    head: str
    row_count: int
    is_swapped: bool = False  # the two systems are swapped at random in each row, so neither variant is worse
    has_stored_results: bool = False
    drift: float = 0.0  # the decrease in both variants' accuracy since the stored results
    has_failing_group: bool = False
    shard_count: int = 1
    max_calls: float | None = None  # for each row
    min_regression: float | None = None
    min_not_pass: float | None = None
    max_inconclusive: float | None = None


def _list_edits() -> dict[str, Edit]:
    """The name of a scenario is also its random seed."""
    edits = {}
    for row_count, live_calls, stored_calls in ((200, 2, 1.2), (1000, 1.4, 0.8), (5000, 0.55, 0.35)):
        neutral = Edit("mmlu-pro", PRO, FLASH, row_count, is_swapped=True, max_inconclusive=0.04)
        edits[f"Pro and Flash swapped, {row_count:,} rows"] = neutral._replace(max_calls=live_calls)
        edits[f"the same, {row_count:,} rows, stored results"] = neutral._replace(
            has_stored_results=True, max_calls=stored_calls
        )
    neutral = Edit("mmlu-pro", PRO, FLASH, 1000, is_swapped=True)
    f1 = Edit("evouna-nq/token-f1", "gpt35", "chatgpt", 1000)
    summaries = Edit("summeval-consistency/judge:GPT-4", "M0", "M1", 100)
    agents = Edit("tau/retail", "sonnet-35-new", "gpt-4o", 115)
    return edits | {
        "the same, 1,000 rows, stored before a drift of 10 points": neutral._replace(
            has_stored_results=True, drift=0.1
        ),
        "Flash → Pro (+6.7), 5,000 rows": Edit("mmlu-pro", FLASH, PRO, 5000, max_calls=0.2),
        "Pro → Flash (-6.7), 1,000 rows": Edit("mmlu-pro", PRO, FLASH, 1000, min_regression=0.97),
        "Pro → Flash, 5,000 rows": Edit("mmlu-pro", PRO, FLASH, 5000, max_calls=0.4, min_regression=0.99),
        "Pro → Flash, 1,000 rows, stored results": Edit("mmlu-pro", PRO, FLASH, 1000, has_stored_results=True),
        "Pro → DeepSeek 2.5 (-4.9), 1,000 rows": Edit("mmlu-pro", PRO, DEEPSEEK, 1000, min_not_pass=0.88),
        "Pro → DeepSeek 2.5, 5,000 rows": Edit("mmlu-pro", PRO, DEEPSEEK, 5000, min_not_pass=0.98),
        "one group falls to 0, 1,000 rows": neutral._replace(has_failing_group=True, min_regression=0.99),
        "one group falls to 0, 5,000 rows": neutral._replace(
            row_count=5000, has_failing_group=True, min_regression=0.99
        ),
        "token F1, GPT-3.5 and ChatGPT swapped, 1,000 rows": f1._replace(is_swapped=True),
        "the same, with stored results and drift": f1._replace(is_swapped=True, has_stored_results=True, drift=0.1),
        "the same, 400 rows in 4 shards": f1._replace(row_count=400, is_swapped=True, drift=0.1, shard_count=4),
        "token F1, GPT-3.5 → New Bing, 200 rows": f1._replace(head="newbing", row_count=200),
        "summary scores, M0 and M1 swapped, 100 rows": summaries._replace(is_swapped=True),
        "summary scores, M0 → M11": summaries._replace(head="M11"),
        "retail agents swapped, 115 rows": agents._replace(is_swapped=True),
        "retail agents, Sonnet → GPT-4o": agents,
    }


EDITS = _list_edits()
FILES = ("mmlu-pro.jsonl", "evouna.jsonl", "summeval.jsonl", "tau-bench.jsonl")


@cache
def read_system(directory: Path, dataset: str, system: str) -> tuple[list[Attempts], list[str | None]]:
    """Return each row's scores between 0 and 1, and its group."""
    (file,) = (name for name in FILES if name[:3] == dataset[:3])
    records = map(json.loads, (directory / file).read_text().splitlines())
    record = next(item for item in records if (item["dataset"], item["system"]) == (dataset, system))
    scores = record["scores"]
    if dataset.startswith("summeval"):
        scores = [[min(1.0, max(0.0, (rating - 1) / 4)) for rating in ratings] for ratings in scores]
    return scores, record["groups"] or [None] * len(scores)


@cache
def _build_grade(score: float) -> tuple[Outcome, None, Grade]:
    if score >= PASS_SCORE:
        return Outcome.PASS, None, Grade(score)
    return Outcome.FAIL, None, Grade(score, "wrong_value", "wrong")


def simulate_check(directory: Path, edit: Edit, rng: Random) -> tuple[Finding, int]:
    """Return one check's finding, and its call count."""
    first, groups = read_system(directory, edit.dataset, edit.base)
    second, _ = read_system(directory, edit.dataset, edit.head)
    definitions = {group: Row(DATASET_NAME, group) for group in dict.fromkeys(groups)}
    failing_group = rng.choice(list(definitions)) if edit.has_failing_group else ""
    drifted_fraction = edit.drift and min(1.0, edit.drift / fmean(map(fmean, first)))

    rows, stored = {}, {}
    attempts: dict[str, tuple[Attempts, Attempts]] = {}
    for index in rng.sample(range(len(first)), edit.row_count):
        row_id = str(index)
        base, head = first[index], second[index]
        if edit.is_swapped and rng.random() < 0.5:
            base, head = head, base
        if edit.has_stored_results:
            score = rng.choice(base)
            stored[row_id] = StoredResult(float(score >= PASS_SCORE), score)
        if drifted_fraction and rng.random() < drifted_fraction:
            base = head = [0.0]
        rows[row_id] = definitions[groups[index]]
        attempts[row_id] = (base, [0.0] if groups[index] == failing_group else head)

    def simulate_attempt(spec: AttemptSpec) -> Observation:
        score = rng.choice(attempts[spec.case_id][spec.variant != BASE])
        return Observation(spec, *_build_grade(score), output_hash=str(score))

    sampler = Sampler(lambda batch: list(map(simulate_attempt, batch)), None, rng)
    return check_rows(rows, sampler, replace(DATASET_PLAN, shard_count=edit.shard_count), stored), sampler.call_count


def measure_edit(directory: Path, name: str, run_count: int, edits: dict[str, Edit] = EDITS) -> TableRow:
    edit = edits[name]
    rng = Random(name)
    findings, call_counts = zip(*(simulate_check(directory, edit, rng) for _ in range(run_count)), strict=True)
    counts = Counter(findings)
    regression, inconclusive = counts[Finding.DECREASE] / run_count, counts[Finding.UNRESOLVED] / run_count
    calls = fmean(call_counts) / edit.row_count

    is_neutral = edit.is_swapped and not edit.has_failing_group
    upper_bounds = [
        ("fails ≤ {:.0%}", regression, 0.01 if is_neutral else None),
        ("inconclusive ≤ {:.0%}", inconclusive, edit.max_inconclusive),
        ("calls ≤ {:g}", calls, edit.max_calls),
    ]
    lower_bounds = [
        ("fails ≥ {:.0%}", regression, edit.min_regression),
        ("no pass ≥ {:.0%}", regression + inconclusive, edit.min_not_pass),
    ]
    targets = {template.format(bound): value <= bound for template, value, bound in upper_bounds if bound}
    targets |= {template.format(bound): value >= bound for template, value, bound in lower_bounds if bound}
    cells = [name, f"{regression:.1%}", f"{inconclusive:.1%}", f"{calls:.2f}", ", ".join(targets)]
    return TableRow(cells, all(targets.values()))


def print_tables(run_count: int, recorded: Path | None, pool: Executor) -> list[str]:
    """Print the table, and return the names of the rows that miss their targets."""
    if recorded is None or not all((recorded / name).is_file() for name in FILES):
        print(f"Skipped early stopping: it needs --recorded with {', '.join(FILES)}.\n")
        return []
    headers = ["Recorded systems", "Fails", "Inconclusive", "Calls per row", "Target"]
    return measure_table(partial(measure_edit, recorded), EDITS, headers, run_count, pool)
