"""Head alone, for `run` and `record`."""

from dataclasses import replace

from evalharness.gate.plan import RunPlan
from evalharness.gate.references.evidence import build_case_evidence, build_row_evidence, is_measured
from evalharness.gate.sampler import Sampler
from evalharness.model.evidence import Comparison, DatasetEvidence, RunEvidence


def collect_evidence(plan: RunPlan, sampler: Sampler) -> RunEvidence:
    rows = [row for dataset in plan.datasets for row in dataset.rows]
    sampler.sample_head({case.id: plan.repeats for case in (*plan.cases, *rows)})

    cases = []
    for case in plan.cases:
        head = sampler.get_counts(case.id)
        comparison = Comparison(is_complete=is_measured(head, plan.repeats))
        cases.append(build_case_evidence(case, head, comparison, plan.header.date))
    for dataset in plan.datasets:
        cases += [build_row_evidence(dataset, row, sampler.get_counts(row.id)) for row in dataset.rows]
    datasets = [DatasetEvidence(dataset.name, total_row_count=dataset.total_row_count) for dataset in plan.datasets]
    return replace(plan.header, cases=cases, datasets=datasets)
