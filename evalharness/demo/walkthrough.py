"""Run the real check on two simulated pull requests to a small repository."""

import os
import shutil
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from evalharness.commands.check import run_check
from evalharness.console import print_line
from evalharness.demo import BREAKING_INSTRUCTION, REPOSITORY, VALID_INSTRUCTION
from evalharness.demo.endpoint import serve_scripted_endpoint
from evalharness.errors import EXIT_INCONCLUSIVE, EXIT_PASS
from evalharness.git.repository import Git
from evalharness.git.trees import CommitTree
from evalharness.model.results import Verdict
from evalharness.project import Project
from evalharness.project.keys import Overrides
from evalharness.project.options import Options
from evalharness.project.variants import BaseRef
from evalharness.report import terminal

IMPROVING_EDITS = {
    "payment": "payment, refund, receipt",
    "courier": "courier, tracking, delivery",
    "login": "login, profile, email",
}
BREAKING_EDITS = {
    "Read the invoice note": "You work in billing.\nRead the note",
    VALID_INSTRUCTION + ".": BREAKING_INSTRUCTION + ".\nNever guess a missing value.\nKeep the answer short.",
}
_GIT_CONFIG = [("user.name", "demo"), ("user.email", "demo@example.com"), ("core.hooksPath", os.devnull)]


def run_walkthrough() -> int:
    print_line("The endpoint here is scripted: it is not a model, and no key is used. The checks are the real ones.")
    os.environ["no_proxy"] = "127.0.0.1"
    with TemporaryDirectory(prefix="evalharness-demo-") as temp_directory, serve_scripted_endpoint() as url:
        git = _create_repository(Path(temp_directory).resolve(), url)

        _print_heading("1. A better prompt passes, though it breaks a row")
        print_line("A pull request gives the router more words for each team. Its 30 tickets are judged together.")
        first_verdict = _check_edits(git, "prompts/router.txt", IMPROVING_EDITS, "evals/tickets.yml")

        _print_heading("2. One edit of five breaks a case, and another case is only flaky")
        print_line("A pull request edits the invoice prompt. The check reverts edits to find the cause.")
        second_verdict = _check_edits(git, "prompts/invoice.txt", BREAKING_EDITS, "evals/invoices.yml")

    print_line(
        "\nOn GitHub, each report is a comment on its pull request. To set up your own repository: evalharness init"
    )
    return EXIT_PASS if (first_verdict, second_verdict) == (Verdict.PASS, Verdict.REGRESSION) else EXIT_INCONCLUSIVE


def _print_heading(text: str) -> None:
    print_line(f"\n{text}\n{'=' * len(text)}")


def _create_repository(temp_directory: Path, url: str) -> Git:
    root = Path(shutil.copytree(REPOSITORY, temp_directory / "repository", copy_function=shutil.copyfile))
    with (root / "evalharness.yml").open("a") as config:
        config.write(f"  base-url: {url}\n")
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    git = Git(root, temp_directory, env, _GIT_CONFIG)
    for command in (["init"], ["add", "--force", "."], ["commit", "--no-gpg-sign", "-m", "Add the evals"]):
        git.run(*command)
    return git


def _check_edits(git: Git, prompt_file: str, edits: Mapping[str, str], cases_file: str) -> Verdict:
    """Apply `edits` to `prompt_file`, check `cases_file`, and restore the prompt."""
    prompt = git.root / prompt_file
    original = prompt.read_text()
    edited = original
    for before, after in edits.items():
        edited = edited.replace(before, after)
    prompt.write_text(edited)

    print_line(f"\n$ evalharness check --cases {cases_file}\n")
    options = Options(git.root, Overrides({}), cases=(cases_file,))
    with closing(CommitTree(git, git.get_head())) as base:
        decision = run_check(Project.load(options), BaseRef(base, "working tree"))
    print_line(terminal.render(decision))
    prompt.write_text(original)
    return decision.verdict
