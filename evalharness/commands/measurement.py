"""A run that makes calls: its sampler on the live executor, and its record in the ledger."""

import sqlite3
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from random import Random

from evalharness.commands.cache_probe import is_served_from_cache
from evalharness.commands.planning import add_case_text
from evalharness.gate.sampler import Sampler
from evalharness.ledger.writer import Attempt, RunWriter
from evalharness.model import BASE, HEAD, AttemptSpec, Observation
from evalharness.model.diagnostics import Code, Diagnostic
from evalharness.model.evidence import Command, RunEvidence, Spend
from evalharness.model.results import RunResult
from evalharness.project import Project
from evalharness.project.sandboxes import get_sandbox
from evalharness.report.progress import Progress
from evalharness.runner.endpoints import Endpoints, Limits
from evalharness.runner.executor import Executor
from evalharness.runner.judge import Judge, hash_judge
from evalharness.runner.observer import ObservedAttempt
from evalharness.runner.redaction import redact_reason
from evalharness.runner.variant import Variant
from evalharness.targets import PreparedCase

MAX_LISTED_HOSTS = 10


class Measurement:
    def __init__(self, project: Project, variants: Sequence[Variant], writer: RunWriter, endpoints: Endpoints) -> None:
        self.project = project
        self.variants = {variant.name: variant for variant in variants}
        self.endpoints = endpoints
        self.progress = Progress()
        judge = self.variants[HEAD].judge
        self.judge = Judge(judge, endpoints, project.redactor) if judge else None
        self.executor = Executor(
            self.variants,
            endpoints,
            project.redactor,
            self._store_attempt,
            writer.flush_if_due,
            self.judge,
            self._reserve_calls,
        )
        self.sampler = Sampler(self._execute_batch, project.gate.max_calls, Random(project.options.runtime.seed))
        self._writer = writer
        self._start_time = time.monotonic()

    def _execute_batch(self, batch: Sequence[AttemptSpec]) -> list[Observation]:
        self.progress.expect(len(batch))
        observations = self.executor.execute_batch(batch)
        # What follows may be slow, such as a push, or may make these attempts a baseline.
        self._writer.flush()
        return observations

    def _reserve_calls(self, call_count: int) -> bool:
        """Charge attempts that the executor repeats in fresh state to `max-calls`, if that is set and has room."""
        if not self.project.gate.max_calls:
            return True
        if call_count > self.sampler.remaining_calls:
            return False
        self.sampler.call_count += call_count
        return True

    def _store_attempt(self, observed: ObservedAttempt, prepared: PreparedCase, number: int) -> None:
        redact = self.project.redactor.redact_value
        hashes = (prepared.request_hash, prepared.contract_hash)
        self._writer.add_attempt(Attempt(*observed, number, *hashes, prepared.target.model_id))
        self._writer.add_text(prepared.request_hash, lambda: redact(prepared.request))
        self._writer.add_text(prepared.contract_hash, lambda: redact(prepared.case.contract.to_json()))
        self.progress.advance()

    def complete_evidence(self, evidence: RunEvidence) -> RunEvidence:
        """Add what the executor observed of the run as a whole, and redact the diagnostics."""
        project = self.project
        diagnostics = [*self._diagnose_run(), *evidence.diagnostics]
        return replace(
            add_case_text(evidence, project),
            diagnostics=[diagnostic.redact(project.redactor.redact_text) for diagnostic in diagnostics],
            run_id=self._writer.run_id,
            models_called=self._list_models_called() if project.target.is_application else {},
            judge_hash=hash_judge(project.config.judge) if project.config.judge else None,
        )

    def store_result(self, result: RunResult) -> RunResult:
        """Write `result` to the ledger with what the run has spent, and return that."""
        result = replace(result, spend=self.compute_spend())
        keys = {name: {key: case.key for key, case in variant.cases.items()} for name, variant in self.variants.items()}
        self._writer.finish(result, keys[HEAD], keys.get(BASE, {}))
        return result

    def _diagnose_run(self) -> Iterator[Diagnostic]:
        if self.executor.abort_reason:
            yield Code.RUN_ABORTED(reason=self.executor.abort_reason)
        yield from self.list_open_circuits()
        graded = [item for item in self.sampler.list_observations(HEAD) if item.outcome.is_valid]
        has_recorded_call = any(item.example_trace and item.example_trace.steps for item in graded)
        if self.project.target.is_program and is_served_from_cache(self.sampler, self.variants):
            yield Code.SERVED_FROM_CACHE()
        elif self.project.target.is_program and graded and not has_recorded_call:
            yield Code.NO_CALL_RECORDED()
        observations = [*self.sampler.list_observations(), *self.executor.superseded]
        if request_counts := Counter(host for item in observations for host in item.other_hosts):
            hosts = [f"{host} ({count})" for host, count in request_counts.most_common(MAX_LISTED_HOSTS)]
            if len(request_counts) > MAX_LISTED_HOSTS:
                hosts.append(f"and {len(request_counts) - MAX_LISTED_HOSTS} more hosts")
            yield Code.OTHER_HOSTS_CALLED(hosts=", ".join(hosts))

    def list_open_circuits(self) -> list[Diagnostic]:
        return [
            Code.CIRCUIT_OPEN(
                host=target.model_id.host or target.settings.kind,
                reason=redact_reason(error.error_type, error.reason, self.project.redactor),
            )
            for target, error in self.endpoints.open_circuits.items()
        ]

    def _list_models_called(self) -> dict[str, list[str]]:
        """Return the models that an application's recorded requests name, by variant."""
        models_called = {}
        for variant in (BASE, HEAD):
            traces = [item.example_trace for item in self.sampler.list_observations(variant) if item.example_trace]
            requests = [step.request for trace in traces for step in trace.steps if isinstance(step.request, dict)]
            if models := sorted({str(request["model"]) for request in requests if request.get("model")}):
                models_called[variant] = models
        return models_called

    def compute_spend(self) -> Spend:
        observations = [*self.sampler.list_observations(), *self.executor.superseded]
        spend = Spend(
            calls=len(observations),
            model_calls=sum(item.model_calls for item in observations),
            retries=sum(item.retries for item in observations),
            tokens_in=sum(item.usage.tokens_in for item in observations),
            tokens_out=sum(item.usage.tokens_out for item in observations),
            seconds=round(time.monotonic() - self._start_time, 2),
            cost=sum(item.usage.cost for item in observations),
        )
        if judge := self.judge:
            return replace(spend, judge_calls=judge.calls, judge_tokens=judge.usage.tokens, judge_cost=judge.usage.cost)
        return spend


@contextmanager
def open_measurement(
    project: Project,
    db: sqlite3.Connection,
    command: Command,
    variants: Sequence[Variant],
    *,
    label: str | None = None,
    health_probe: PreparedCase | None = None,
) -> Iterator[Measurement]:
    """Begin a run in the ledger, and keep its threads and connections open for the `with` block."""
    options = project.options
    config = project.config
    concurrency = options.concurrency or config.concurrency
    timeout = options.timeout or config.timeout
    limits = Limits.from_settings(
        concurrency, timeout, config.deadline, len(project.cases), options.runtime.retry_policy
    )
    writer = RunWriter(db, command, label, options.runtime.get_timestamp(), hashes_only=project.redactor.hashes_only)
    measurement = Measurement(project, variants, writer, Endpoints(limits, health_probe))
    targets = {prepared.target for variant in variants for prepared in variant.cases.values()}
    with ExitStack() as cleanup:
        for sandbox in filter(None, map(get_sandbox, targets)):
            cleanup.callback(sandbox.close)
        with closing(measurement.progress), measurement.executor.activate():
            yield measurement
