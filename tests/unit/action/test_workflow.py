"""Resolution of the inputs that base's workflow passed to the action."""

import shutil

import pytest
import yaml

from evalharness.action.workflow import PATH_INPUTS, WorkflowResolutionError, Workflows
from evalharness.git.trees import WorkingTree
from tests.support.repo import Repo, snapshot_directory
from tests.support.responders import break_cases

EVALS_WORKFLOW = ".github/workflows/evals.yml"
OTHER_WORKFLOW = ".github/workflows/other.yml"


def build_workflow(inputs, previous_steps=(), other_jobs=None, **job):
    steps = [*previous_steps, {"uses": "x/evalharness@v1", "with": inputs}]
    return {"jobs": {"evals": {**job, "steps": steps}, **(other_jobs or {})}}


def test_the_models_name_in_another_workflow_does_not_hide_a_regression(jobs, repo, endpoint):
    repo.write(EVALS_WORKFLOW, build_workflow({"model": "${{ vars.MODEL }}"}))
    repo.commit()
    endpoint.respond = break_cases("b")
    step = jobs.run_pull_request(
        {"prompt.txt": "bad", OTHER_WORKFLOW: "# we use big\njobs: {}"}, inputs={"model": "big"}
    )
    assert step.outputs["verdict"] == "regression"


def prepare_sparse_job(jobs, repo):
    """Prepare a job for a change of model, checked out as actions/checkout does for `sparse-checkout: evals`."""
    repo.run_git("config", "uploadpack.allowFilter", "true")
    repo.write(EVALS_WORKFLOW, build_workflow({"model": "big"}))
    repo.commit()
    payload = jobs.push({EVALS_WORKFLOW: build_workflow({"model": "small"})})
    workspace, env = jobs.prepare("pull_request", payload, "refs/pull/1/merge", {"model": "small"})
    shutil.rmtree(workspace.path)
    Repo.create(workspace.path)
    workspace.run_git("remote", "add", "origin", f"file://{repo.path}")
    workspace.run_git(
        "fetch", "--filter=blob:none", "--depth=1", "origin", "refs/pull/1/merge:refs/remotes/pull/1/merge"
    )
    workspace.run_git("sparse-checkout", "set", "evals")
    workspace.run_git("checkout", "refs/remotes/pull/1/merge")
    assert not (workspace.path / ".github").exists()
    return workspace, env


def test_a_sparse_checkout_sees_a_change_of_model_and_is_not_modified(jobs, repo, endpoint):
    endpoint.respond = lambda request: "wrong" if request.body["model"] == "small" else "ok"
    workspace, env = prepare_sparse_job(jobs, repo)
    before = snapshot_directory(workspace.path / ".git")
    assert jobs.execute(workspace, env).outputs["verdict"] == "regression"
    assert snapshot_directory(workspace.path / ".git") == before


def test_a_sparse_checkout_that_cannot_fetch_is_not_a_pass(jobs, repo, tmp_path):
    workspace, env = prepare_sparse_job(jobs, repo)
    workspace.run_git("fetch", "--depth=2", "origin", "refs/pull/1/merge")
    repo.path.rename(tmp_path / "gone")
    assert jobs.execute(workspace, env).outputs["verdict"] == "inconclusive"


def test_fewer_repeats_in_the_workflow_are_listed_as_loosened(jobs, repo):
    repo.write(EVALS_WORKFLOW, build_workflow({}))
    repo.commit()
    step = jobs.run_pull_request({EVALS_WORKFLOW: build_workflow({"repeats": 1})}, inputs={"repeats": "1"})
    assert "repeats" in str(step.report["changes"])


def resolve_base_values(tmp_path, base_files, head_files, env=None, **inputs):
    inputs = dict.fromkeys([*PATH_INPUTS, "name", "model", "base-url", "repeats"], "") | inputs
    workflows = []
    for name, files in (("base", base_files), ("head", head_files)):
        for path, content in files.items():
            Repo(tmp_path / name).write(path, content)
        workflows.append(Workflows(WorkingTree(tmp_path / name), {"GITHUB_JOB": "evals", **(env or {})}, inputs))
    base, head = workflows
    return head.resolve_base_values(base)


def build_output_job(model):
    return {"steps": [{"run": f"echo model={model} >>$GITHUB_OUTPUT"}]}


MATRIX = {"model": "${{ matrix.model }}"}
REACHING_SOURCES = {
    "a matrix": lambda model: {EVALS_WORKFLOW: build_workflow(MATRIX, strategy={"matrix": {"model": [model]}})},
    "an earlier step": lambda model: {
        EVALS_WORKFLOW: build_workflow({"model": "${{ steps.a.outputs.model }}"}, build_output_job(model)["steps"])
    },
    "a job that it needs": lambda model: {
        EVALS_WORKFLOW: build_workflow(
            {"model": "${{ needs.a.outputs.model }}"}, other_jobs={"a": build_output_job(model)}, needs="a"
        )
    },
    "an input's default": lambda model: {
        EVALS_WORKFLOW: build_workflow({"model": "${{ inputs.model }}"})
        | {"on": {"workflow_call": {"inputs": {"model": {"default": model}}}}}
    },
    "a wrapper": lambda model: {
        ".github/actions/ours/action.yml": {"runs": build_workflow({"model": model})["jobs"]["evals"]}
    },
}
UNRELATED_SOURCES = {
    "a comment": lambda model: {EVALS_WORKFLOW: f"# {model}\n{yaml.safe_dump(build_workflow(MATRIX))}"},
    "a step's name": lambda model: {EVALS_WORKFLOW: build_workflow(MATRIX, [{"name": model}])},
    "another job": lambda model: {EVALS_WORKFLOW: build_workflow(MATRIX, other_jobs={"a": build_output_job(model)})},
    "another workflow": lambda model: {
        EVALS_WORKFLOW: build_workflow(MATRIX),
        OTHER_WORKFLOW: {"jobs": {"a": build_output_job(model)}},
    },
    "beside a variable": lambda model: {
        EVALS_WORKFLOW: build_workflow({"model": "${{ vars.MODEL }}"}, build_output_job(model)["steps"])
    },
}


@pytest.mark.parametrize("source", REACHING_SOURCES)
def test_a_new_model_that_is_passed_indirectly_cannot_be_compared(tmp_path, source):
    build_files = REACHING_SOURCES[source]
    assert resolve_base_values(tmp_path, build_files("small"), build_files("small"), model="small")["model"] == "small"
    with pytest.raises(WorkflowResolutionError):
        resolve_base_values(tmp_path, build_files("big"), build_files("small"), model="small")


def test_a_new_model_from_github_env_cannot_be_compared(tmp_path):
    base, head = (
        {EVALS_WORKFLOW: build_workflow({}, [{"run": f"echo LLM_MODEL={name} >>$GITHUB_ENV"}])}
        for name in ("big", "small")
    )
    with pytest.raises(WorkflowResolutionError):
        resolve_base_values(tmp_path, base, head, {"LLM_MODEL": "small"})


@pytest.mark.parametrize("source", UNRELATED_SOURCES)
def test_a_mention_that_cannot_reach_the_step_changes_nothing(tmp_path, source):
    build_files = UNRELATED_SOURCES[source]
    assert resolve_base_values(tmp_path, build_files("big"), build_files("small"), model="small")["model"] == "small"


@pytest.mark.parametrize(
    ("raw_value", "expected"), [(5, "5"), (None, ""), (1, "1"), ("${{ vars.N }}", "1"), ("many", "1")]
)
def test_base_repeats_are_resolved_if_literal(tmp_path, raw_value, expected):
    base, head = ({EVALS_WORKFLOW: build_workflow({"repeats": repeats})} for repeats in (raw_value, 1))
    assert resolve_base_values(tmp_path, base, head, repeats="1")["repeats"] == expected
