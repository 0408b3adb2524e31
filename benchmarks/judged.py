"""The gate on judged cases, with GPT-4's recorded verdicts as the judge and human labels as the ground truth.

The two files are in `data/` of github.com/ehsk/OpenQA-eval (MIT; Kamalloo et al. 2023), at 8b9317d.
"""

import csv
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import cache, partial
from itertools import count
from pathlib import Path
from random import Random
from statistics import fmean
from typing import NamedTuple

from benchmarks.scenarios import DEFAULT_PLAN, CheckStatistics, NightlyLane, run_check, sample_counts
from benchmarks.targets import FALSE_POSITIVE_TARGET, TableRow, Target, measure_table
from evalharness.gate.plan import CasePlan
from evalharness.gate.policy import BASELINE
from evalharness.gate.sampler import BatchExecutor, Sampler
from evalharness.model import BASE, AttemptSpec, Grade, Observation, Outcome, Phase
from evalharness.model.contracts import JUDGE_FAILURE
from evalharness.model.evidence import CaseEvidence

LABELS = "NQ301_human.tsv"
VERDICTS = "NQ301_gpt-4.tsv"
_PASSED = Grade(1.0)
_FAILED = Grade(0.0, JUDGE_FAILURE, "the judge's verdict is negative")


class JudgedOutput(NamedTuple):
    text: str
    judge_passes: bool


class Question(NamedTuple):
    correct: list[JudgedOutput]  # by the human labels
    wrong: list[JudgedOutput]


def _read_rows(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t"))


@cache
def read_questions(directory: Path) -> list[Question]:
    """Return the questions that have at least two correct outputs and a wrong one."""
    verdicts = {(row["id"], row["Model answer"]): row["Acceptable?"] for row in _read_rows(directory / VERDICTS)}
    by_id: defaultdict[str, Question] = defaultdict(lambda: Question([], []))
    for row in _read_rows(directory / LABELS):
        verdict = verdicts.pop((row["id"], row["Model answer"]), None)
        if verdict:
            question = by_id[row["id"]]
            outputs = question.correct if row["Acceptable?"] == "Yes" else question.wrong
            outputs.append(JudgedOutput(row["Model answer"], verdict == "Yes"))
    return [question for question in by_id.values() if len(question.correct) >= 2 and question.wrong]


class Swap(NamedTuple):
    """A suite in which base's outputs are correct, and how head's differ."""

    case_count: int
    wrong_count: int  # cases with a wrong output on head
    target: Target | None = None
    is_reworded: bool = True  # the other cases get a different correct output on head
    is_curated: bool = False  # base has only outputs that the judge passes
    is_varied: bool = False  # every output is distinct, with the verdict of a recorded one drawn at random


# The name of a scenario is also its random seed.
SWAPS = {
    "20 cases, right answers swapped for other right ones": Swap(20, 0, FALSE_POSITIVE_TARGET),
    "the same, 100 cases": Swap(100, 0, FALSE_POSITIVE_TARGET),
    "20 cases that the judge passed on base, swapped likewise": Swap(20, 0, FALSE_POSITIVE_TARGET, is_curated=True),
    "the same, 50 cases": Swap(50, 0, FALSE_POSITIVE_TARGET, is_curated=True),
    "20 cases, right answers that never repeat": Swap(20, 0, FALSE_POSITIVE_TARGET, is_varied=True),
    "10 of 20 swapped for wrong answers, the rest kept": Swap(20, 10, is_reworded=False),
    "10 of 20 swapped for wrong answers, the rest for right ones": Swap(20, 10),
    "10 of 20 that the judge passed on base swapped for wrong answers": Swap(
        20, 10, is_reworded=False, is_curated=True
    ),
    "20 of 20 swapped for wrong answers": Swap(20, 20),
    "1 of 20 swapped for wrong answers that never repeat": Swap(20, 1, is_varied=True),
}
Outputs = dict[str, Sequence[JudgedOutput]]  # a variant's possible outputs, by case id


def _draw_variants(swap: Swap, questions: Sequence[Question], rng: Random) -> tuple[Outputs, Outputs]:
    if swap.is_curated:
        questions = [question for question in questions if any(output.judge_passes for output in question.correct)]
    base: Outputs = {}
    head: Outputs = {}
    for index, question in enumerate(rng.sample(questions, swap.case_count)):
        old = rng.choice([output for output in question.correct if output.judge_passes or not swap.is_curated])
        others = [output for output in question.correct if output != old] if swap.is_reworded else [old]
        new = rng.choice(question.wrong if index < swap.wrong_count else others)
        base[str(index)] = [old]
        head[str(index)] = [new]
        if swap.is_varied:
            base[str(index)] = question.correct
            head[str(index)] = question.wrong if index < swap.wrong_count else question.correct
    return base, head


def _build_executor(base: Outputs, head: Outputs, rng: Random, *, is_varied: bool) -> BatchExecutor:
    output_numbers = count()

    def simulate_attempt(spec: AttemptSpec) -> Observation:
        output = rng.choice((base if spec.variant == BASE else head)[spec.case_id])
        output_hash = str(next(output_numbers)) if is_varied else output.text
        if output.judge_passes:
            return Observation(spec, Outcome.PASS, grade=_PASSED, output_hash=output_hash)
        return Observation(spec, Outcome.FAIL, grade=_FAILED, output_hash=output_hash)

    return lambda batch: list(map(simulate_attempt, batch))


def _simulate_checks(
    swap: Swap, questions: Sequence[Question], run_count: int, rng: Random, *, is_judged: bool
) -> CheckStatistics:
    checks = []
    for _ in range(run_count):
        base, head = _draw_variants(swap, questions, rng)
        plan = replace(DEFAULT_PLAN, cases=[CasePlan(CaseEvidence(case_id), is_judged=is_judged) for case_id in base])
        checks.append(run_check(plan, _build_executor(base, head, rng, is_varied=swap.is_varied), rng))
    return CheckStatistics(checks)


def _simulate_nightly_run(swap: Swap, questions: Sequence[Question], rng: Random) -> bool:
    """Create baselines from base's outputs, and return whether head's are a confirmed decrease."""
    base, head = _draw_variants(swap, questions, rng)
    base_sampler, head_sampler = (
        Sampler(_build_executor(outputs, outputs, rng, is_varied=swap.is_varied), None, rng) for outputs in (base, head)
    )
    baselines = sample_counts(list(base), BASELINE.case_attempts, Phase.BASELINE, base_sampler)
    return NightlyLane(baselines, is_judged=True).detect_decrease(head_sampler)


def measure_swap(directory: Path, name: str, run_count: int) -> TableRow:
    swap = SWAPS[name]
    questions = read_questions(directory)
    rng = Random(name)
    without_deduplication = _simulate_checks(swap, questions, max(1, run_count // 4), rng, is_judged=False)
    checks = _simulate_checks(swap, questions, run_count, rng, is_judged=True)
    nightly_rate = fmean(_simulate_nightly_run(swap, questions, rng) for _ in range(run_count))
    rates = [f"{rate:.1%}" for rate in (without_deduplication.regression_rate, checks.regression_rate, nightly_rate)]
    cells = [name, *rates, str(swap.target or ""), f"{checks.inconclusive_rate:.1%}", f"{checks.mean_calls:.0f}"]
    return TableRow(cells, swap.target is None or swap.target.is_met(max(checks.regression_rate, nightly_rate)))


def print_tables(run_count: int, recorded: Path | None, pool: Executor) -> list[str]:
    """Print the table, and return the names of the rows that miss their targets."""
    if recorded is None or not all((recorded / name).is_file() for name in (LABELS, VERDICTS)):
        print(f"Skipped the judged cases: they need --recorded with {LABELS} and {VERDICTS} (ehsk/OpenQA-eval).\n")
        return []
    rate_headers = ["Fails without deduplication", "Fails", "Fails nightly"]
    headers = ["Judged cases", *rate_headers, "Target", "Inconclusive", "Mean calls"]
    return measure_table(partial(measure_swap, recorded), SWAPS, headers, run_count, pool)
