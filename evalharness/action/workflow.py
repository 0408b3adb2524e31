"""The inputs that base's workflow passed to this action, so that a change of model, URL or paths can be tested."""

import re
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass

from evalharness import bounds
from evalharness.errors import InvalidValueError
from evalharness.git.repository import Git
from evalharness.git.trees import CommitTree, Tree, UnavailableError, WorkingTree
from evalharness.model import Json
from evalharness.suite.files import decode_text
from evalharness.suite.readers.yaml_reader import read_yaml

_EXPRESSION_START = "${{"
_ENV_REFERENCE = re.compile(r"\$\{\{\s*env\.(\w+)\s*\}\}")
_REPOSITORY_SETTING = re.compile(r"\$\{\{\s*(?:vars|secrets)\.\w+\s*\}\}")
_ACTION_INPUTS = {"api-key", "model", "base-url"}
MODEL_SETTINGS = ("model", "base-url", "LLM_MODEL", "OPENAI_BASE_URL", "LLM_ENDPOINT")  # inputs, then variables
PATH_INPUTS = ("working-directory", "config", "cases")
_SUITE_INPUTS = (*PATH_INPUTS, "name")  # these identify a suite
_WORKFLOW_GLOB = ".github/**/*.y*ml"


def _ensure_mapping(value: Json) -> dict[str, Json]:
    return value if isinstance(value, dict) else {}


@dataclass
class WorkflowJob:
    path: str  # of its workflow
    name: str
    workflow: dict[str, Json]
    definition: dict[str, Json]

    def is_caller_of(self, path: str) -> bool:
        """Return whether this job runs the reusable workflow at `path`."""
        uses = str(self.definition.get("uses", ""))
        return uses.partition("@")[0].endswith(f"/{path}")

    def needs_job(self, other: "WorkflowJob") -> bool:
        needed = self.definition.get("needs", [])
        names = needed if isinstance(needed, list) else [needed]
        return other.path == self.path and other.name in names

    def list_steps(self) -> list[dict[str, Json]]:
        steps = self.definition.get("steps")
        return [_ensure_mapping(step) for step in steps] if isinstance(steps, list) else []

    def list_passed_values(self) -> list[str]:
        """Return every string through which this job can pass a value on, which excludes names and comments."""
        workflow_values = [self.workflow.get(key) for key in ("on", "env")]
        job_values = [self.definition.get(key) for key in ("strategy", "env", "with", "secrets", "outputs")]
        for step in self.list_steps():
            job_values += [step.get(key) for key in ("env", "with", "run")]
        return list(_iter_scalars([*workflow_values, *job_values]))


def _iter_scalars(value: Json) -> Iterator[str]:
    """Yield every scalar in the YAML `value` as a string."""
    pending = [value]
    seen = set()  # a YAML alias repeats a node
    while pending:
        node = pending.pop()
        if not isinstance(node, dict | list):
            yield "" if node is None else str(node)
        elif id(node) not in seen:
            seen.add(id(node))
            pending += node.values() if isinstance(node, dict) else node


def _format_env_value(value: Json) -> str:
    """Return a YAML scalar as the runner passes it."""
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else str(value)


def _uses_this_action(step: dict[str, Json]) -> bool:
    uses = str(step.get("uses", "")).lower()
    if "evalharness" in uses or uses == "./" or "evalharness action" in str(step.get("run", "")):
        return True
    return uses.startswith("./") and not _ACTION_INPUTS.isdisjoint(_ensure_mapping(step.get("with")))


class ActionStep:
    """A step that uses this action. Uppercase setting names are environment variables, and the others are inputs."""

    def __init__(self, job: WorkflowJob, step: dict[str, Json]) -> None:
        self.job = job
        self._env = (
            _ensure_mapping(job.workflow.get("env"))
            | _ensure_mapping(job.definition.get("env"))
            | _ensure_mapping(step.get("env"))
        )
        self._inputs = {}
        for variable, value in self._env.items():
            if str(variable).startswith("INPUT_"):  # how a `run:` step sets an input
                name = variable.removeprefix("INPUT_").lower().replace("_", "-")
                self._inputs[name] = value
        self._inputs |= _ensure_mapping(step.get("with"))

    def get_raw_value(self, name: str) -> str:
        """Return the input or variable `name` as in the file, with `${{ env.X }}` substituted."""
        source = self._env if name.isupper() else self._inputs
        text = str(source.get(name) or "").strip()
        return _ENV_REFERENCE.sub(lambda match: str(self._env.get(match[1], match[0])), text)

    def get_raw_variables(self) -> dict[str, str]:
        """Return the step's `env` other than its inputs, with `${{ env.X }}` substituted."""
        texts = {str(name): _format_env_value(value) for name, value in self._env.items()}
        return {
            name: _ENV_REFERENCE.sub(lambda match: texts.get(match[1], match[0]), text)
            for name, text in texts.items()
            if not name.startswith("INPUT_")
        }

    def could_produce(self, values: Mapping[str, str], *names: str) -> bool:
        """Return whether this step could have produced `values` for all of `names`."""
        raw_values = {name: self.get_raw_value(name) for name in names}
        return all(_EXPRESSION_START in raw or raw == values[name] for name, raw in raw_values.items())

    def is_set_indirectly(self, name: str) -> bool:
        """Return whether a matrix, a caller or an earlier step may supply the setting `name`."""
        raw_value = self.get_raw_value(name)
        if not raw_value:
            return name.isupper()  # through GITHUB_ENV
        if "secrets." in raw_value and "workflow_call" in _ensure_mapping(self.job.workflow.get("on")):
            return True  # a caller passes its own
        return _EXPRESSION_START in _REPOSITORY_SETTING.sub("", raw_value)


class WorkflowResolutionError(Exception):
    """Base's inputs cannot be determined from its workflow file, so base cannot be reproduced."""


def _build_edited_setting_error(name: str) -> WorkflowResolutionError:
    return WorkflowResolutionError(
        f"this change edits the workflow's `{name}`, and base's value cannot be read from its file"
    )


class Workflows:
    """The workflows in a tree. `values` has every input and variable that the running step received."""

    def __init__(self, tree: Tree, env: Mapping[str, str], inputs: Mapping[str, str]) -> None:
        self.values = {name: env.get(name, "").strip() for name in MODEL_SETTINGS} | dict(inputs)
        self._jobs: list[WorkflowJob] = []
        self._local_action_texts: list[str] = []
        self._unavailable_error: UnavailableError | None = None
        self._read_files(tree)
        self._all_steps = []
        for job in self._jobs:
            self._all_steps += [ActionStep(job, step) for step in job.list_steps() if _uses_this_action(step)]
        self._running_file = env.get("GITHUB_WORKFLOW_REF", "")
        steps = self._select_job_steps(env.get("GITHUB_JOB"))
        self._suite_steps = [step for step in steps if step.could_produce(self.values, *_SUITE_INPUTS)]
        self.steps = self._suite_steps or steps  # candidates for the running step

    @classmethod
    def from_checkout(cls, git: Git, env: Mapping[str, str], inputs: Mapping[str, str]) -> "Workflows":
        """Read head's workflows from its commit, as a sparse checkout may omit them from the working tree."""
        head = git.resolve_commit("HEAD")
        if not head:
            return cls(WorkingTree(git.root), env, inputs)
        with closing(CommitTree(git, head)) as tree:
            return cls(tree, env, inputs)

    def _read_files(self, tree: Tree) -> None:
        try:
            for path in tree.find_files(_WORKFLOW_GLOB):
                self._read_file(tree, path)
        except UnavailableError as error:
            self._unavailable_error = error
        except InvalidValueError:
            pass  # a dangling symlink, which GitHub would not follow either

    def _read_file(self, tree: Tree, path: str) -> None:
        try:
            documents = read_yaml(decode_text(tree.read(path)))
        except UnavailableError:
            raise
        except InvalidValueError:
            return  # GitHub would not run such a file either
        for document in map(_ensure_mapping, documents):
            if "runs" in document:
                self._local_action_texts += _iter_scalars([document["runs"], document.get("inputs")])
            for name, job in _ensure_mapping(document.get("jobs")).items():
                self._jobs.append(WorkflowJob(path, name, document, _ensure_mapping(job)))

    def _select_job_steps(self, job_name: str | None) -> list[ActionStep]:
        """Return this action's steps in the running file and job.

        A filter that would match no step is skipped: in a reusable workflow, the ref names the caller.
        """
        in_file = [step for step in self._all_steps if self._is_in_running_file(step.job)]
        steps = in_file or self._all_steps
        in_job = [step for step in steps if step.job.name == job_name]
        return in_job or steps

    def _is_in_running_file(self, job: WorkflowJob) -> bool:
        return f"/{job.path}@" in self._running_file

    def is_varied(self, name: str) -> bool:
        """Return whether several runs of this suite may differ only in the setting `name`."""
        raw_values = _collect_raw_values(self.steps, name)
        if not raw_values:
            return name == "model"
        return len(raw_values) > 1 or "matrix." in raw_values.pop()

    def resolve_base_values(self, base: "Workflows") -> dict[str, str]:
        """Return every input and variable as base's workflow passed it.

        Raise WorkflowResolutionError if a setting was edited and only a runner could evaluate its old value.
        """
        unavailable = self._unavailable_error or base._unavailable_error
        if unavailable:
            raise WorkflowResolutionError(f"the workflows could not be compared with base's: {unavailable}")
        if self.steps and not base.steps:
            return self.values  # the change adds the action
        settings = {name: self._resolve_base_setting(base, name) for name in MODEL_SETTINGS}
        return self.values | settings | self._resolve_base_paths(base) | self._resolve_base_repeats(base)

    def resolve_base_variables(self, base: "Workflows") -> dict[str, str | None]:
        """Return base's value of each variable that the change edits in `env`, or None if base does not set it.

        Raise WorkflowResolutionError if base's value is an expression. An edited secret keeps head's value.
        """
        head_envs = [step.get_raw_variables() for step in self.steps]
        base_envs = [step.get_raw_variables() for step in base.steps]
        variables: dict[str, str | None] = {}
        for name in sorted({name for env in (*head_envs, *base_envs) for name in env} - {*MODEL_SETTINGS}):
            head_values = {env.get(name) for env in head_envs}
            replaced_values = {env.get(name) for env in base_envs} - head_values
            if not head_values or not replaced_values:
                continue
            value = replaced_values.pop()
            if all(text is None or "secrets." in text for text in (value, *head_values)):
                continue
            if replaced_values or _EXPRESSION_START in (value or ""):
                raise _build_edited_setting_error(name)
            variables[name] = value
        return variables

    def _find_replaced_values(self, base: "Workflows", name: str) -> set[str]:
        """Return base's raw values of `name` if the change edits it in the running step, otherwise an empty set."""
        running = [step for step in self.steps if step.could_produce(self.values, name)]
        head_values = _collect_raw_values(running or self.steps, name)
        base_values = _collect_raw_values(base.steps, name)
        if head_values and head_values.isdisjoint(base_values):
            return base_values
        return set()

    def _resolve_base_setting(self, base: "Workflows", name: str) -> str:
        """Return the value of `name` in base's workflow, or raise WorkflowResolutionError."""
        base_values = self._find_replaced_values(base, name)
        if len(base_values) > 1 or _EXPRESSION_START in "".join(base_values):
            raise _build_edited_setting_error(name)
        if base_values:
            return base_values.pop()
        # The step is the same, but a matrix, a caller or a wrapper may pass it a new value.
        value = self.values[name]
        if not value or value in _collect_raw_values(self.steps, name):
            return value
        if self._count_occurrences(name, value) > base._count_occurrences(name, value):
            raise _build_edited_setting_error(name)
        return value

    def _count_occurrences(self, name: str, value: str) -> int:
        """Count the occurrences of `value` in the parts of the workflows that can reach the running step."""
        if self.steps:
            jobs = [step.job for step in self.steps if step.is_set_indirectly(name)]
            if not jobs:
                return 0
        else:  # the action is wrapped in another action
            in_file = [job for job in self._jobs if self._is_in_running_file(job)]
            jobs = in_file or self._jobs
        texts = list(self._local_action_texts)
        for job in self._collect_upstream_jobs(jobs):
            texts += job.list_passed_values()
        whole_word = rf"(?<![\w.-]){re.escape(value)}(?![\w.-])"
        return len(re.findall(whole_word, "\n".join(texts)))

    def _collect_upstream_jobs(self, jobs: list[WorkflowJob]) -> list[WorkflowJob]:
        """Return `jobs` and every job that they need or are called by, transitively."""
        visited: list[WorkflowJob] = []
        pending = list(jobs)
        while pending:
            job = pending.pop()
            if job not in visited:
                visited.append(job)
                pending += [other for other in self._jobs if job.needs_job(other) or other.is_caller_of(job.path)]
        return visited

    def _resolve_base_repeats(self, base: "Workflows") -> dict[str, str]:
        """Return base's `repeats` if the change edits it and base's value is a literal number or unset."""
        base_values = self._find_replaced_values(base, "repeats")
        if len(base_values) != 1:
            return {}
        repeats = base_values.pop()
        try:
            bounds.REPEATS.parse(repeats or "1")
        except ValueError:
            return {}
        return {"repeats": repeats}

    def _resolve_base_paths(self, base: "Workflows") -> dict[str, str]:
        """Return base's path inputs if the change moved the suite, so that no step on head uses them."""
        removed_paths = _collect_path_inputs(base.steps) - _collect_path_inputs(self._all_steps)
        if base._suite_steps or not removed_paths:
            return {}
        paths = removed_paths.pop()
        if removed_paths or _EXPRESSION_START in "".join(paths):
            raise _build_edited_setting_error("cases")
        return dict(zip(PATH_INPUTS, paths, strict=True))


def _collect_raw_values(steps: list[ActionStep], name: str) -> set[str]:
    return {step.get_raw_value(name) for step in steps}


def _collect_path_inputs(steps: list[ActionStep]) -> set[tuple[str, ...]]:
    return {tuple(map(step.get_raw_value, PATH_INPUTS)) for step in steps}
