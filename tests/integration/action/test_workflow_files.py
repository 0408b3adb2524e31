"""The generated workflow and the composite action's metadata."""

import re

import pytest
import yaml

from evalharness.action.inputs import NAMES
from evalharness.cli.starter.workflow import render_workflow
from tests.support.repo import ROOT


@pytest.mark.parametrize(
    ("event", "job_name"),
    [("pull_request", "smoke"), ("merge_group", "smoke"), ("schedule", "nightly"), ("workflow_dispatch", "nightly")],
)
def test_each_event_runs_one_job_with_a_timeout(event, job_name):
    workflow = yaml.safe_load(render_workflow("acme/evalharness@v2", "KEY", []))
    jobs = workflow["jobs"]
    assert event in workflow[True]  # YAML 1.1 parses `on` as true
    assert [name for name, job in jobs.items() if event in re.findall(r"== '(\w+)'", job["if"])] == [job_name]
    assert jobs[job_name]["timeout-minutes"] > 0


def test_the_composite_action_has_the_docker_actions_inputs_and_outputs():
    docker, composite = (yaml.safe_load((ROOT / path).read_text()) for path in ("action.yml", "composite/action.yml"))
    assert composite["inputs"] == docker["inputs"] and composite["outputs"].keys() == docker["outputs"].keys()
    env = composite["runs"]["steps"][-1]["env"]
    for name in NAMES:
        assert env[f"INPUT_{name.upper().replace('-', '_')}"] == f"${{{{ inputs.{name} }}}}"
    for name, output in composite["outputs"].items():
        assert output["value"] == f"${{{{ steps.evalharness.outputs.{name} }}}}"
