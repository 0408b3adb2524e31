"""An application inside the Docker action, under act and against Gitea."""

import pytest

from tests.outside.test_forge import forge, push_pull_request, read_rendered_code_cells, with_action  # noqa: F401
from tests.support import sdk_apps

pytestmark = pytest.mark.outside
CONFIG = """\
target:
  kind: function
  function: app.py:route
  setup: [pip, install, openai]
  api-key-env: OPENAI_API_KEY
"""
WORKFLOW = """
on: pull_request
jobs:
  evals:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - uses: ./
        with: {api-key: key-of-the-test}
        env: {OPENAI_BASE_URL: "URL"}
      - if: always()
        run: echo "left behind:[$(find . -name __pycache__ -o -name '*.egg-info')]"
"""


def test_a_broken_f_string_is_a_regression(forge, with_action, endpoint, tmp_path):  # noqa: F811
    repo = with_action
    repo.write(".github/workflows/evals.yml", WORKFLOW.replace('URL"', f'{endpoint.url}"'))
    file, source = sdk_apps.APPS["openai"]
    sdk_apps.break_prompt(repo, endpoint, file, source)
    broken = (repo.path / file).read_text()
    repo.write(file, source)
    repo.write("evalharness.yml", CONFIG)
    repo.commit()
    forge.publish_repository(repo, "router")
    payload = push_pull_request(forge, repo, "router", {file: broken})
    log = forge.run_job(tmp_path, "router", "pull_request", payload, "merged", expected_code=1)
    (comment,) = forge.request_json("/repos/dev/router/issues/1/comments")
    assert "Regression confirmed" in comment["body"] and "left behind:[]" in log
    sdk_apps.assert_prompt_diff(comment["body"])
    assert any(
        "Roses are red" in cell
        for cell in read_rendered_code_cells(
            comment["html_url"], f"#issuecomment-{comment['id']} .comment-body", "application.png"
        )
    )
    assert {request.headers["Authorization"] for request in endpoint.requests} == {"Bearer key-of-the-test"}
