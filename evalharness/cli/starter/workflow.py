"""Render the starter workflow, with the Docker action or the composite action."""

import json
import textwrap
from collections.abc import Sequence
from pathlib import Path

_ACTION_STEP_START = "      - id: evals\n"
_STEP_INDENT = " " * 6


def render_workflow(uses: str, key_variable: str, runner_steps: Sequence[str]) -> str:
    """Return the workflow. If `runner_steps` install an application on the runner, evalharness also runs there."""
    text = Path(__file__).with_name("workflow.yml").read_text(encoding="utf-8")
    text = text.replace("secrets.OPENAI_API_KEY", f"secrets.{key_variable}")
    if runner_steps:
        repository, separator, ref = uses.partition("@")
        uses = f"{repository.removesuffix('/composite').rstrip('/')}/composite{separator}{ref}"
        steps = textwrap.indent("\n".join(runner_steps) + "\n", _STEP_INDENT)
        text = text.replace(_ACTION_STEP_START, steps + _ACTION_STEP_START)
    return text.replace('"$USES"', json.dumps(uses))
