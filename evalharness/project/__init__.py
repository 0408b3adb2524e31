"""The working tree's suite, loaded and checked before any call."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from evalharness.errors import FileProblem, InvalidFilesError, UsageError
from evalharness.git.trees import WorkingTree
from evalharness.locations import find_ledger, find_repository_root
from evalharness.model import HEAD, Case, Config, GateSettings, ProgramEnv, hash_json
from evalharness.model.config import Lane
from evalharness.project import keys, selection
from evalharness.project.entry_points import list_entry_point_globs
from evalharness.project.files import get_suite_name, get_working_tree, read_config, read_suite
from evalharness.project.options import Options
from evalharness.project.sandboxes import build_sandbox_spec
from evalharness.project.secret_sources import collect_secrets
from evalharness.runner.judge import hash_judge
from evalharness.runner.variant import Variant
from evalharness.sandbox.sandbox import Sandbox
from evalharness.sandbox.versions import compute_working_version, get_code_version
from evalharness.secrets import log
from evalharness.secrets.environment import find_env_file_secrets
from evalharness.secrets.redaction import Redactor
from evalharness.suite.loading import Suite
from evalharness.targets import PreparedCase, Target
from evalharness.targets.applications.program import ProgramTarget
from evalharness.targets.providers.base import ProviderTarget


def build_redactor(config: Config, options: Options) -> Redactor:
    root = get_working_tree(options).root
    secrets = collect_secrets(config, options.overrides) | find_env_file_secrets(root / config.directory, root)
    return Redactor(secrets, config.redact, hashes_only=config.store == "hashes")


@dataclass
class Project:
    """The suite on disk with one run's options, and what follows from the two."""

    options: Options
    tree: WorkingTree
    suite: Suite
    redactor: Redactor

    @classmethod
    def load(cls, options: Options) -> "Project":
        """Read the config and the cases. Raises InvalidFilesError with every problem in them."""
        tree = get_working_tree(options)
        config = read_config(tree, options)
        if options.config and not config.exists:
            raise UsageError(f"there is no config at {options.config}")
        redactor = build_redactor(config, options)
        log.set_redactor(redactor)
        suite = read_suite(tree, config, options)
        if suite.unmatched_patterns and not config.exists and not options.cases:
            raise UsageError("there is no evalharness.yml and no evals/ directory; run `evalharness init`")
        problems = [*suite.problems, *suite.unmatched_patterns]
        if problems:
            raise InvalidFilesError(problem._replace(cause=redactor.redact_text(problem.cause)) for problem in problems)
        return cls(options, tree, suite, redactor)

    @property
    def config(self) -> Config:
        return self.suite.config

    @property
    def lane(self) -> Lane:
        return self.config.lanes[self.options.lane]

    @property
    def name(self) -> str:
        return get_suite_name(self.options)

    @property
    def ledger(self) -> Path:
        return find_ledger(self.options.directory, self.options.ledger)

    @cached_property
    def cases(self) -> list[Case]:
        """The cases to run: those of this lane and this shard that are selected."""
        return selection.select_shard_cases(self.suite, self.options)

    @cached_property
    def target(self) -> Target:
        """The lane's target, with its key.

        An application's outputs depend on its code, so the code's version is part of its requests.
        """
        env = self.options.overrides.env
        target = keys.resolve_target(self.config, self.options.lane, self.options.overrides)
        if not target.is_application:
            return target
        directory = self.tree.root / self.config.directory
        if target.settings.paths and find_repository_root(directory):
            globs = list_entry_point_globs(target.settings)
            version: str | None = compute_working_version(target.settings, globs, self.config, self.tree, env)
        else:
            version = get_code_version(directory, env)
        if isinstance(target, ProgramTarget):
            spec = build_sandbox_spec(target, self.tree.root, self.config, env, target.settings.setup)
            target = replace(target, sandbox=Sandbox(spec))
        return replace(target, version=version)

    @cached_property
    def graders_variables(self) -> dict[str, str]:
        """The environment for Python graders, which get no key."""
        overrides = self.options.overrides
        secrets = keys.find_secrets_in_use(self.config, overrides)
        variables = keys.build_program_env(overrides.env)
        return {name: value for name, value in variables.items() if value.strip() not in secrets}

    @cached_property
    def judge(self) -> ProviderTarget | None:
        """The judge's target, if any case of this run needs it."""
        judged = next((case for case in self.cases if case.contract.is_judged), None)
        if judged is None:
            return None
        if self.config.judge is None:
            cause = f"`grader: judge` needs a model to judge with; set `judge.model` in {self.config.path}"
            raise InvalidFilesError([FileProblem(judged.file, judged.line, cause)])
        return keys.resolve_judge(self.config, self.options.overrides)

    def prepare(self, target: Target, case: Case) -> PreparedCase:
        """Return a case of either variant, ready for `target`.

        The judge is part of a judged case's contract, so no baseline or history is compared across judges.
        """
        if case.tool_results and not target.is_model:
            cause = "`tool_results` is for a model that is called directly; an application runs its own tools"
            raise InvalidFilesError([FileProblem(case.file, case.line, cause)])
        prepared = target.prepare(case)
        if not case.contract.is_judged or self.config.judge is None:
            return prepared
        with_judge = hash_json([prepared.contract_hash, hash_judge(self.config.judge)])
        return prepared._replace(contract_hash=with_judge)

    def build_head_variant(self, target: Target | None = None) -> Variant:
        """Return the working tree's cases, ready for `target`, by default the lane's."""
        target = target or self.target
        graders_env = ProgramEnv(self.tree.root, self.graders_variables)
        cases = {case.id: self.prepare(target, case) for case in self.cases}
        return Variant(HEAD, cases, lambda: graders_env, judge=self.judge)

    @property
    def repeats(self) -> int:
        return self.options.repeats or self.lane.repeats

    @property
    def today(self) -> str:
        return self.options.runtime.get_timestamp()[:10]

    @cached_property
    def gate(self) -> GateSettings:
        """The gate's settings for this run. Shards divide `max_calls` by their numbers of cases."""
        gate = self.config.gate
        max_calls = self.options.max_calls or self.lane.max_calls or gate.max_calls
        if max_calls and self.options.shard:
            lane_case_count = len(selection.select_lane_cases(self.suite, self.options))
            max_calls = max(1, max_calls * len(self.cases) // max(1, lane_case_count))
        return replace(gate, max_calls=max_calls)

    def format_command(self, *words: str) -> str:
        """Return the redacted command line that repeats this run."""
        return self.redactor.redact_text(self.options.format_command(self.target.settings.kind, *words))
