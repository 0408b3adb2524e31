"""The error rates of datasets and budgets, on recorded outputs of real models and on synthetic rows."""

import csv
import json
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from itertools import permutations, product
from pathlib import Path
from random import Random
from statistics import fmean

from benchmarks.environment import print_table
from benchmarks.scenarios import DEFAULT_PLAN, Rates, assign_ids, build_suite, sample_counts
from evalharness.gate.alpha import TestUnit, allocate_alpha
from evalharness.gate.budgets import check_budgets
from evalharness.gate.datasets import compare_rows
from evalharness.gate.decide import decide_run
from evalharness.gate.plan import CasePlan, RunPlan, StoredResult
from evalharness.gate.policy import BASELINE
from evalharness.gate.references import live_base
from evalharness.gate.references.baseline_tests import ScreenedCase, retest_rows
from evalharness.gate.references.paired_rows import RowSampler
from evalharness.gate.sampler import Sampler
from evalharness.gate.simulation import build_observation, build_random_executor
from evalharness.model import HEAD, AttemptSpec, GateSettings, Observation, Outcome, Phase
from evalharness.model.evidence import CaseEvidence, Comparison, DatasetEvidence, Finding, Pairing, ReferenceKind, Row
from evalharness.model.results import Verdict

FALSE_ALARM = GateSettings().false_alarm
DATASET_NAME = "rows"
DATASET_PLAN = replace(DEFAULT_PLAN, lane_has_cases=False, lane_dataset_count=1)
REWORDINGS = (
    "full stop",
    "synonym",
    "bullets",
    "blank lines",
    "please",
    "bank's name",
    "reworded tail",
    "two lines swapped",
)
TEAM_EDITS = ("a team left out", "a team renamed")

Groups = Sequence[str | None]


def _build_rows(groups: Groups) -> dict[str, Row]:
    return assign_ids([Row(DATASET_NAME, group) for group in groups])


def _is_decrease(comparison: Comparison, alpha: float, rows: Sequence[Row]) -> bool:
    dataset = DatasetEvidence(DATASET_NAME, comparison, alpha, len(rows))
    return compare_rows(dataset, rows)[0].finding is Finding.DECREASE


def check_rows(
    rows: dict[str, Row], sampler: Sampler, plan: RunPlan, stored: Mapping[str, StoredResult] | None = None
) -> Finding:
    """Sample `rows` as `check` does, in the plan's shards, and test them as `decide_run` does."""
    shard_count = plan.shard_count
    dataset = DatasetEvidence(
        DATASET_NAME,
        Comparison(ReferenceKind.LIVE_BASE, Pairing.CHANGED),
        allocate_alpha(plan, ReferenceKind.LIVE_BASE, ())[TestUnit.DATASET],
        len(rows),
        is_partial=shard_count > 1,
        margin=plan.settings.margin,
    )
    seed = str(sampler.rng.random())
    shards = [
        RowSampler(dataset, dict(list(rows.items())[index::shard_count]), stored or {}, sampler).sample_rows(seed)
        for index in range(shard_count)
    ]
    measured = [row for shard in shards for row in shard.rows.values()]
    return compare_rows(replace(dataset, alpha=shards[0].alpha, is_partial=False), measured)[0].finding


def check_dataset(
    base: Rates, head: Rates, rows: dict[str, Row], rng: Random, plan: RunPlan = DATASET_PLAN
) -> tuple[bool, int]:
    """Return whether a check confirms a regression in the dataset, and its call count."""
    sampler = Sampler(build_random_executor(assign_ids(base), assign_ids(head), rng), None, rng)
    return check_rows(rows, sampler, plan) is Finding.DECREASE, sampler.call_count


def simulate_edit(
    base: Rates, head: Rates, groups: Groups, run_count: int, shard_count: int = 1
) -> tuple[float, float]:
    """Return the fraction of runs with a regression, and the mean calls for each row."""
    rng = Random(0)
    rows = _build_rows(groups)
    plan = replace(DATASET_PLAN, shard_count=shard_count)
    regressions, call_counts = zip(*(check_dataset(base, head, rows, rng, plan) for _ in range(run_count)), strict=True)
    return fmean(regressions), fmean(call_counts) / len(base)


def swap_variants(first: Rates, second: Rates, rng: Random) -> tuple[Rates, Rates]:
    """Swap the two rates of each row at random, so that many rows differ and neither variant is worse."""
    rows = [rates if rng.random() < 0.5 else rates[::-1] for rates in zip(first, second, strict=True)]
    return [base for base, _ in rows], [head for _, head in rows]


def simulate_swapped_prompts(prompts: list[Rates], groups: Groups, run_count: int) -> float:
    rng = Random(0)
    rows = _build_rows(groups)
    return fmean(check_dataset(*swap_variants(*rng.sample(prompts, 2), rng), rows, rng)[0] for _ in range(run_count))


def read_recorded_rates(directory: Path) -> tuple[dict[str, Rates], dict[tuple[str, str], Rates], Groups]:
    """Return GPT-4o's rates by prompt, the router's by edit and temperature, and the router's groups."""
    gpt = {}
    for line in (directory / "gpt-4o-edits.jsonl").read_text().splitlines():
        prompt = json.loads(line)
        gpt[prompt["prompt"]] = [passed / attempts for passed, attempts in prompt["passed_of"]]
    with (directory / "router-cases.csv").open(newline="") as file:
        teams = [row["team"] for row in csv.DictReader(file)]
    router = {}
    for line in (directory / "router-edits.jsonl").read_text().splitlines():
        edit = json.loads(line)
        for temperature, rows in edit["answers"].items():
            router[edit["edit"], temperature] = [rates.get(team, 0) for rates, team in zip(rows, teams, strict=True)]
    return gpt, router, teams


def format_range(rates: list[float]) -> str:
    low, high = f"{min(rates):.1%}", f"{max(rates):.1%}"
    return low if low == high else f"{low} to {high}"


def print_recorded_table(directory: Path, run_count: int, pool: Executor) -> list[str]:
    gpt, router, teams = read_recorded_rates(directory)
    no_groups: Groups = [None] * 100
    differences = {(base, head): round(sum(gpt[head]) - sum(gpt[base])) for base, head in permutations(gpt, 2)}

    def list_gpt_edits(min_points: int, max_points: int) -> list[tuple]:
        selected = [prompts for prompts, points in differences.items() if min_points <= points <= max_points]
        return [(gpt[base], gpt[head], no_groups) for base, head in selected]

    def list_router_edits(edits: tuple[str, ...], *temperatures: str) -> list[tuple]:
        return [(router["base", key[1]], router[key], teams) for key in product(edits, temperatures)]

    # The edits, their minimum and maximum regression rate, and the maximum calls for each row.
    scenarios = {
        "GPT-4o, the 6 edits that raise accuracy": (list_gpt_edits(1, 100), 0, 0.01, None),
        "GPT-4o, the 3 decreases of 19 points or more": (list_gpt_edits(-100, -19), 0.99, 1, None),
        "GPT-4o, the decrease of 14 points": (list_gpt_edits(-14, -14), 0.65, 1, None),
        "GPT-4o, the decrease of 11 points": (list_gpt_edits(-11, -11), 0.5, 1, None),
        "router at temperature 0, the 8 rewordings": (list_router_edits(REWORDINGS, "0"), 0, 0.01, 3),
        "router at 0.7, the 8 rewordings": (list_router_edits(REWORDINGS, "0.7"), 0, 1, 3),
        "router at 0 and 0.7, a team omitted or renamed": (list_router_edits(TEAM_EDITS, "0", "0.7"), 0.99, 1, None),
    }
    rows, missed = [], []
    for name, (edits, min_rate, max_rate, max_calls) in scenarios.items():
        unsharded = [pool.submit(simulate_edit, *edit, run_count) for edit in edits]
        sharded = [pool.submit(simulate_edit, *edit, max(1, run_count // 4), 4) for edit in edits]
        rates = [job.result()[0] for job in unsharded]
        calls = fmean(job.result()[1] for job in unsharded)
        target = f"≥ {min_rate:.0%}" if min_rate else f"≤ {max_rate:.0%}" if max_rate < 1 else ""
        rows.append(
            [name, format_range(rates), target, f"{calls:.1f}", format_range([job.result()[0] for job in sharded])]
        )
        if not min_rate <= min(rates) <= max(rates) <= max_rate or calls > (max_calls or calls):
            missed.append(name)
    prompts = {"GPT-4o": (list(gpt.values()), no_groups)}
    for temperature in ("0", "0.7"):
        prompts[f"router at {temperature}"] = ([router[key] for key in router if key[1] == temperature], teams)
    jobs = {name: pool.submit(simulate_swapped_prompts, *arguments, run_count) for name, arguments in prompts.items()}
    for name, job in jobs.items():
        rows.append([f"{name}, two prompts swapped at random in each row", f"{job.result():.1%}", "≤ 1%", "", ""])
        missed += [rows[-1][0]] * (job.result() > FALSE_ALARM)
    print_table(["Recorded edits", "Fails", "Target", "Calls per row", "Fails in 4 shards"], rows)
    return missed


def draw_synthetic_rates(row_count: int, rng: Random) -> Rates:
    """Return rates of which most are stable, a sixth almost always fail, and a tenth are flaky."""
    return [rng.choices([0.995, 0.005, rng.random()], [74, 16, 10])[0] for _ in range(row_count)]


def list_synthetic_groups(row_count: int) -> Groups:
    return [f"group {index % 6}" for index in range(row_count)]


def simulate_false_positives(row_count: int, case_count: int, shard_count: int, run_count: int) -> float:
    """Return the false positive rate of an edit that flips a tenth of the rows, equally in both directions.

    The edit does not affect the pass rates of the lane's `case_count` must-pass cases.
    """
    rng = Random(f"{row_count} {case_count} {shard_count}")
    plan = replace(DATASET_PLAN, lane_has_cases=bool(case_count), shard_count=shard_count)
    rows = _build_rows(list_synthetic_groups(row_count))
    failure_count = 0
    for _ in range(run_count):
        rates = draw_synthetic_rates(row_count, rng)
        base, head = swap_variants(rates, [1 - rate if rng.random() < 0.1 else rate for rate in rates], rng)
        has_regression, _ = check_dataset(base, head, rows, rng, plan)
        for _ in range(shard_count if case_count else 0):
            case_rates = assign_ids(build_suite(case_count // shard_count)(rng))
            shard_plan = replace(plan, cases=[CasePlan(CaseEvidence(case_id)) for case_id in case_rates])
            sampler = Sampler(build_random_executor(case_rates, case_rates, rng), None, rng)
            has_regression |= decide_run(live_base.collect_evidence(shard_plan, sampler)).verdict is Verdict.REGRESSION
        failure_count += has_regression
    return failure_count / run_count


def print_false_positive_table(run_count: int, pool: Executor) -> list[str]:
    lanes = {"Alone": (0, 1), "With 48 must-pass cases": (48, 1), "The same, in 4 shards": (48, 4)}
    row_counts = (20, 200, 5000)
    # The slowest start first, so that no process is left to finish alone.
    slowest_first = product(reversed(row_counts), reversed(lanes.values()))
    jobs = {
        (count, lane): pool.submit(simulate_false_positives, count, *lane, run_count) for count, lane in slowest_first
    }
    rows, missed = [], []
    for row_count in row_counts:
        rates = [jobs[row_count, lane].result() for lane in lanes.values()]
        rows.append([f"{row_count:,} rows", *(f"{rate:.2%}" for rate in rates)])
        missed += [f"false positives at {row_count:,} rows"] * (max(rates) > FALSE_ALARM)
    print_table(["False positives", *lanes], rows)
    return missed


def simulate_nightly_runs(max_broken_rows: int, step: int, day_count: int, run_count: int) -> float:
    """Return the fraction of simulations in which one of `day_count` nightly runs confirms a decrease.

    200 rows get baselines, and then every `step`th row fails, up to `max_broken_rows`.
    """
    rng = Random(f"{max_broken_rows} {step}")
    groups = assign_ids(list_synthetic_groups(200))
    row_ids = list(groups)
    alpha = allocate_alpha(DATASET_PLAN, ReferenceKind.BASELINE, ())[TestUnit.DATASET]
    failure_count = 0
    for _ in range(run_count):
        rates = assign_ids(draw_synthetic_rates(200, rng))
        sampler = Sampler(build_random_executor(rates, rates, rng), None, rng)
        baselines = sample_counts(row_ids, BASELINE.row_attempts, Phase.BASELINE, sampler)
        rates.update(dict.fromkeys(row_ids[::step][:max_broken_rows], 0.0))
        for _ in range(day_count):
            screening = sample_counts(row_ids, 1, Phase.SCREEN, sampler)
            screened = [ScreenedCase(row_id, baselines[row_id], screening[row_id]) for row_id in row_ids]
            retests = retest_rows(screened, groups, alpha, sampler)
            rows = [Row(DATASET_NAME, groups[row_id], retest=counts) for row_id, counts in retests.counts.items()]
            if _is_decrease(retests.comparison, retests.alpha, rows):
                failure_count += 1
                break
    return failure_count / run_count


def simulate_latency_budget(ratio: float, run_count: int) -> float:
    """Return how often a budget of 2 fails if head takes `ratio` times as long, and latencies vary by half."""
    rng = Random(ratio)

    def simulate_attempt(spec: AttemptSpec) -> Observation:
        seconds = (ratio if spec.variant == HEAD else 1) * rng.lognormvariate(0, 0.5)
        return build_observation(spec, Outcome.PASS)._replace(seconds=seconds)

    budgets = {"latency": 2}
    plan = replace(DEFAULT_PLAN, settings=GateSettings(budgets=budgets))
    alpha = allocate_alpha(plan, ReferenceKind.LIVE_BASE, ())[TestUnit.BUDGET]
    samplers = (Sampler(lambda batch: list(map(simulate_attempt, batch)), None, rng) for _ in range(run_count))
    return fmean(bool(check_budgets(budgets, ["a"], alpha, sampler)[0]) for sampler in samplers)


def print_tables(run_count: int, recorded: Path | None, pool: Executor) -> list[str]:
    """Print the tables, and return the names of the missed targets."""
    missed = print_false_positive_table(run_count, pool)
    if recorded:
        missed += print_recorded_table(recorded, run_count, pool)
    else:
        print("Skipped the recorded edits: pass their directory as --recorded.\n")
    nightly_count = max(1, run_count // 4)
    jobs = {
        "200 rows, nothing changes in 30 runs": pool.submit(simulate_nightly_runs, 0, 1, 30, nightly_count),
        "the same, 10 rows start to fail, first run": pool.submit(simulate_nightly_runs, 10, 1, 1, nightly_count),
        "the same, one group of six fails, first run": pool.submit(simulate_nightly_runs, 200, 6, 1, nightly_count),
        "latency exactly at its budget of 2": pool.submit(simulate_latency_budget, 2, run_count),
        "latency at 3 times base's": pool.submit(simulate_latency_budget, 3, run_count),
        "latency at 4 times base's": pool.submit(simulate_latency_budget, 4, run_count),
    }
    print_table(["Nightly runs and budgets", "Fails"], [[name, f"{job.result():.1%}"] for name, job in jobs.items()])
    return missed
