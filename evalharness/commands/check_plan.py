"""Everything that `check` knows before its first call, and `check --dry-run`, which stops there."""

import sqlite3
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace

from evalharness.attribution import search
from evalharness.baseline.lookup import BaselineLookup
from evalharness.baseline.stores import LedgerStore, Store
from evalharness.commands.planning import build_plan, plan_case, require_screening_calls
from evalharness.commands.previous_run import hash_case_change, hash_dataset_change, hash_run_change
from evalharness.commands.stored_results import find_stored_results
from evalharness.gate.plan import CasePlan, DatasetPlan, RunPlan
from evalharness.gate.policy import BUDGET, LOSSES, STOPPING
from evalharness.gate.references import live_base
from evalharness.gate.simulation import estimate_case_calls
from evalharness.ledger import runs
from evalharness.ledger.database import open_ledger
from evalharness.model import Counts, hash_json
from evalharness.model.baselines import BaselineEntry
from evalharness.model.diagnostics import Code
from evalharness.model.evidence import Command, Pairing, RunEvidence
from evalharness.project import Project
from evalharness.project.replaced_rows import is_request_edited
from evalharness.project.variants import BaseRef, Variants, load_variants
from evalharness.targets import PreparedCase


@dataclass(frozen=True)
class CheckPlan:
    project: Project
    ref: BaseRef
    variants: Variants
    plan: RunPlan


def plan_check(
    project: Project, ref: BaseRef, db: sqlite3.Connection | None, store: Store | None, regression_keys: Sequence[str]
) -> CheckPlan:
    """`regression_keys` come from the pull request's comment. The ledger's last check adds its own."""
    require_screening_calls(project, project.repeats, row_calls=2)
    variants = load_variants(project, ref)
    lookup = BaselineLookup(project, store or (LedgerStore(db) if db else None))
    confirmed_keys = dict.fromkeys([*regression_keys, *(runs.load_regression_keys(db) if db else ())])
    reference_cases = {**variants.head.cases, **variants.base.cases}
    head_entries = lookup.find_entries(variants.head.cases)
    reference_entries = lookup.find_entries(reference_cases)

    def complete_plan(case: CasePlan) -> CasePlan:
        head = variants.head.cases[case.id]
        reference = reference_cases[case.id]
        pairing = variants.get_pairing(case.id)
        entry = head_entries.get(case.id)
        if case.definition.row:
            is_edited = head.contract_hash != reference.contract_hash
            return replace(
                case,
                pairing=pairing,
                is_new=variants.is_new(case.id),
                is_contract_edited=is_edited,
                baseline_entry=entry,
            )
        if pairing is Pairing.SAME and project.lane.unchanged == "skip":
            return CasePlan(replace(case.definition, known_failure=None), Pairing.SKIPPED, baseline_entry=entry)
        is_changed = pairing is Pairing.CHANGED
        case = replace(
            case,
            pairing=pairing,
            is_new=variants.is_new(case.id),
            was_confirmed=is_changed and bool(confirmed_keys) and hash_case_change(variants, case.id) in confirmed_keys,
            baseline_entry=entry,
            is_baseline_comparable=is_changed or bool(entry and entry.baseline.model_id == head.target.model_id),
        )
        return _add_history(case, reference_entries.get(case.id), db, reference, head)

    def complete_dataset(dataset: DatasetPlan) -> DatasetPlan:
        compared_ids = [row.id for row in dataset.compared_rows]
        regression_key = hash_dataset_change(variants, compared_ids) if compared_ids else None
        return replace(
            dataset,
            is_partial=plan.shard_count > 1,
            is_request_edited=is_request_edited(
                dataset.name, [project.suite.cases[row.id] for row in dataset.rows], variants
            ),
            stored_results={row_id: stored_results[row_id] for row_id in compared_ids if row_id in stored_results},
            sampling_seed=hash_json([variants.base.cases[row_id].key for row_id in compared_ids]),
            regression_key=regression_key,
            was_confirmed=regression_key in confirmed_keys,
        )

    header = _build_header(project, ref, variants, lookup)
    was_confirmed = bool(confirmed_keys) and hash_run_change(variants) in confirmed_keys
    header = replace(header, regression_keys=list(confirmed_keys), was_confirmed=was_confirmed)
    plan = build_plan(project, header, project.repeats, complete_plan)
    removed = [
        CasePlan(replace(plan_case(case, project.redactor).definition, known_failure=None), Pairing.REMOVED)
        for case in variants.list_removed_cases(project.options)
        if not case.dataset
    ]
    all_compared_ids = [row.id for dataset in plan.datasets for row in dataset.compared_rows]
    stored_results = find_stored_results(all_compared_ids, variants, reference_entries, db, project.today)
    datasets = list(map(complete_dataset, plan.datasets))
    plan = replace(plan, cases=[*plan.cases, *removed], datasets=datasets, suite_drift_since=lookup.suite_drift_since)
    return CheckPlan(project, ref, variants, plan)


def _build_header(project: Project, ref: BaseRef, variants: Variants, lookup: BaselineLookup) -> RunEvidence:
    diagnostics = [*variants.diagnostics, *lookup.diagnostics]
    judged_pairings = (variants.get_pairing(case.id) for case in project.cases if case.contract.is_judged)
    if lookup.judge_drift_since and any(pairing is not Pairing.SAME for pairing in judged_pairings):
        diagnostics.append(Code.JUDGE_DRIFTED(since=lookup.judge_drift_since))
    flags = [f"--repeats={project.options.repeats}"] if project.options.repeats else []
    overrides = project.options.overrides
    head_model = variants.head_target.model
    if ref.options and ref.options.overrides.model != overrides.model:
        flags += ["--head-model", head_model]
        project = replace(
            project, options=replace(project.options, overrides=replace(overrides, model=ref.options.overrides.model))
        )
    elif (
        overrides.model
        and project.lane.target.model not in (None, head_model)
        and all(variants.get_pairing(case.id) is Pairing.SAME for case in project.cases)
    ):
        diagnostics.append(Code.MODEL_ON_BOTH_VARIANTS(model=head_model))
    return RunEvidence(
        Command.CHECK,
        variants.head_target.model_id,
        diagnostics=diagnostics,
        base_model_id=variants.base_target.model_id if variants.base_target else None,
        head_name=ref.head_name,
        base_name=ref.tree.commit,
        date=project.today,
        reproduce_command=project.format_command("check", "--base", ref.tree.commit, *flags),
    )


def _add_history(
    case: CasePlan, entry: BaselineEntry | None, db: sqlite3.Connection | None, base: PreparedCase, head: PreparedCase
) -> CasePlan:
    """Use the longer of the baseline's and the ledger's histories, and the ledger's quarantine if the case ran here."""
    history = case.history
    quarantine = None
    if entry and entry.baseline.model_id == base.target.model_id:
        quarantine = entry.quarantine
        if entry.request_hash == base.request_hash:
            history = Counts(*entry.history, values=entry.baseline.counts.values)
    if db:
        history = max(history, runs.load_history(db, base.case.id, base.key), key=lambda counts: counts.valid)
        has_run, stored_quarantine = runs.load_quarantine(db, head.case.id, head.key, base.key)
        quarantine = stored_quarantine if has_run else quarantine
    return replace(case, history=history, quarantine=quarantine) if history.valid or quarantine else case


@dataclass(frozen=True)
class Estimate:
    pairings: dict[str, Pairing]  # by case id
    datasets: dict[str, str]  # the dataset of each row
    expected_calls: tuple[int, int]  # if nothing got worse: when no row differs, and when many do
    max_calls: int
    messages: list[str]


def estimate_check(project: Project, ref: BaseRef, store: Store | None = None) -> Estimate:
    """Return what a check would test and cost. It makes no call, and creates no ledger."""
    with open_ledger(project.ledger) if project.ledger.exists() else nullcontext() as db:
        check = plan_check(project, ref, db, store, ())
    plan = check.plan
    variants = check.variants
    max_calls = live_base.plan_case_screening(plan).max_calls + sum(map(live_base.count_max_calls, plan.datasets))
    if live_base.list_paired_cases(plan):
        max_calls += search.MAX_CALLS + 2 * LOSSES.batch_pairs * LOSSES.max_batches
        max_calls += BUDGET.max_calls if plan.settings.budgets else 2 * BUDGET.display_pairs

    messages = [project.redactor.redact_text(diagnostic.message) for diagnostic in variants.diagnostics]
    if variants.head.judge:
        messages.append("The judge's calls are extra: one for each distinct output and criterion of a judged case.")
    case_calls = estimate_case_calls(plan)

    def estimate_calls(differing_fraction: float) -> int:
        margin = plan.settings.margin
        return case_calls + sum(
            live_base.estimate_dataset_calls(item, margin, differing_fraction) for item in plan.datasets
        )

    removed = variants.list_removed_cases(project.options)
    pairings = {
        case.id: Pairing.NEW if variants.is_new(case.id) else variants.get_pairing(case.id) for case in project.cases
    }
    return Estimate(
        pairings=pairings | {case.id: Pairing.REMOVED for case in removed},
        datasets={case.id: case.dataset for case in (*project.cases, *removed) if case.dataset},
        expected_calls=(estimate_calls(0.0), estimate_calls(STOPPING.typical_differing_rows)),
        max_calls=min(max_calls, project.gate.max_calls or max_calls),
        messages=messages,
    )
