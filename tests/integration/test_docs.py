"""The docs' examples run, and the docs, action.yml, the schemas and the code name the same things."""

import json
import re
import shlex
import tomllib
from typing import NamedTuple

import pytest
import yaml
from jsonschema import Draft7Validator
from markdown_it import MarkdownIt

from evalharness import __version__
from evalharness.action.inputs import NAMES
from evalharness.cli.parser import build_parser
from evalharness.config.editor_schemas import build_editor_schemas
from evalharness.config.schema import CONFIG, TARGET
from evalharness.graders import GRADERS
from evalharness.graders.options import OPTION_SCHEMAS
from evalharness.model.results import Status
from evalharness.suite import schemas
from evalharness.suite.readers.yaml_reader import read_yaml
from evalharness.targets import KINDS
from tests.support.repo import ROOT, Repo, build_cases
from tests.support.server import build_completion

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = "evals/judge.jsonl"
ACTION = yaml.safe_load((ROOT / "action.yml").read_text())


class Block(NamedTuple):
    """A fenced code block. Its info string has the language, then the path of the file that it shows."""

    page: str
    language: str
    path: str
    text: str


CODE_BLOCKS = [
    Block(page.name, *[*token.info.split(), ""][:2], token.content)
    for page in PAGES
    for token in MarkdownIt().parse(page.read_text())
    if token.type == "fence"
]


def list_code_blocks(predicate=lambda block: True):
    return list(filter(predicate, CODE_BLOCKS))


def format_block_id(block):
    return f"{block.page} {block.path}"


def test_every_example_is_of_a_kind_that_a_test_runs():
    assert list_code_blocks(lambda block: not block.path and block.language not in ("sh", "text")) == []


@pytest.mark.parametrize(
    "block",
    list_code_blocks(lambda block: block.path.startswith("evals/") and block.path != EXAMPLES),
    ids=format_block_id,
)
def test_a_case_file_runs(repo, endpoint, block):
    for other in list_code_blocks(
        lambda other: other.page == block.page and other.path and not other.path.startswith("evals/")
    ):
        repo.write(other.path, other.text)
    repo.write(block.path, block.text)
    repo.configure(endpoint.url, judge={"model": "judge"})
    endpoint.respond = lambda request: '{"reason": "", "passes": true}' if request.body["model"] == "judge" else "ok"
    assert repo.measure("run").report["cases"][0]["head"]["valid"]
    if block.language == "yaml":
        Draft7Validator(build_editor_schemas()["cases.schema.json"]).validate(read_yaml(block.text)[0])


@pytest.mark.parametrize("block", list_code_blocks(lambda block: block.path == "evalharness.yml"), ids=format_block_id)
def test_a_config_runs(repo, endpoint, block):
    Draft7Validator(build_editor_schemas()["config.schema.json"]).validate(read_yaml(block.text)[0])
    repo.write("evalharness.yml", block.text)
    repo.write("prompt.txt", "good")
    if EXAMPLES in block.text:
        repo.write(EXAMPLES, list_code_blocks(lambda other: other.path == EXAMPLES)[0].text)
    repo.write("evals/a.jsonl", [build_cases("a")[0] | {"tags": ["core"]}])
    repo.write("app.py", "def route(prompt): return 'ok'\nprint('ok')")
    parts = {"content": [{"type": "text", "text": "ok"}], "stop_reason": "end_turn", "reply": {"text": "ok"}}
    parts["output"] = [{"type": "message", "content": [{"type": "output_text", "text": "ok"}]}]
    endpoint.respond = lambda request: build_completion("ok", **parts)
    assert repo.run_cli("validate").code == repo.run_cli("run", "--base-url", endpoint.url).code == 0


@pytest.mark.parametrize(
    "block", list_code_blocks(lambda block: block.path.startswith(".github/")), ids=format_block_id
)
def test_a_workflow_uses_only_inputs_that_exist(block):
    steps = [step for job in yaml.safe_load(block.text)["jobs"].values() for step in job["steps"]]
    input_names = [name for step in steps if "evalharness" in step.get("uses", "") for name in step.get("with", {})]
    input_names += [
        name[6:].lower().replace("_", "-")
        for step in steps
        for name in step.get("env", {})
        if name.startswith("INPUT_")
    ]
    assert input_names and set(input_names) <= set(NAMES)


@pytest.mark.parametrize("page", [page.name for page in PAGES])
def test_the_commands_on_a_page_run_in_order(repo, endpoint, page):
    text = "".join(
        block.text for block in list_code_blocks(lambda block: block.page == page and block.language == "sh")
    )
    commands = [shlex.split(line, comments=True) for line in text.splitlines()]
    targets = re.findall(r"\w[\w-]*", re.search(r"\.PHONY:(.*)", (ROOT / "Makefile").read_text())[1])
    assert {arguments[arguments.index("make") + 1] for arguments in commands if "make" in arguments} <= set(targets)
    if commands := [arguments[1:] for arguments in commands if arguments[:1] == ["evalharness"]]:
        repo.commit_suite(endpoint.url, ["order_total"])
        repo.run_git("remote", "add", "origin", repo.path)
        repo.write(
            "promptfoo/promptfooconfig.yaml",
            (ROOT / "tests/integration/promptfoo/configs/inline/promptfooconfig.yaml").read_text(),
        )
        repo.run_cli("check")
        repo.write("artifact/ledger.sqlite", repo.ledger.read_bytes())
    for arguments in commands:
        if "--serve" in arguments:  # the server runs until it is interrupted, so only parse its arguments
            build_parser().parse_args(arguments)
        else:
            assert repo.run_cli(*arguments).code == 0, arguments


def list_code_words(*names):
    tokens = MarkdownIt().parse("\n".join(page.read_text() for page in PAGES if page.name in names))
    spans = [child.content for token in tokens for child in token.children or [] if child.type == "code_inline"]
    return set(re.findall(r"[\w-]+", " ".join(spans)))


def test_action_yml_the_code_and_the_docs_agree(jobs):
    outputs = jobs.run("schedule").outputs
    assert (set(ACTION["inputs"]), set(ACTION["outputs"])) == (set(NAMES), set(outputs))
    assert {*NAMES, *outputs} <= list_code_words("action.md")
    assert [name for name, spec in ACTION["inputs"].items() if "default" in spec] == ["github-token"]
    assert f"## {__version__}" in (ROOT / "CHANGELOG.md").read_text()


def test_the_docs_name_every_key_grader_status_command_and_flag():
    assert set(schemas.CASE["properties"]) - set(OPTION_SCHEMAS) <= list_code_words("cases.md")
    assert {*GRADERS, *OPTION_SCHEMAS} <= list_code_words("graders.md")
    assert {*KINDS, *CONFIG["properties"], *TARGET["properties"]} <= list_code_words(
        "config.md", "applications.md", "judge.md"
    )
    assert set(Status) <= list_code_words("gate.md")
    commands = build_parser()._subparsers._group_actions[0].choices
    flags = {flag for command in commands.values() for flag in command._option_string_actions} - {"-h"}
    assert {*commands, *flags} <= list_code_words("commands.md")


def list_anchors(page):
    """Return the anchors that GitHub generates for the headings of `page`."""
    tokens = MarkdownIt().parse(page.read_text())
    headings = (tokens[index + 1].content for index, token in enumerate(tokens) if token.type == "heading_open")
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_resolve_to_a_file_and_a_heading(page):
    broken_links = []
    for link in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text()):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in list_anchors(target)):
            broken_links.append(link)
    assert broken_links == []


def test_the_published_schemas_are_current():
    assert {
        name: json.loads((ROOT / "schemas" / name).read_text()) for name in build_editor_schemas()
    } == build_editor_schemas(), "make schemas"


def test_the_image_pins_every_dependency():
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    pinned = re.findall(r"(?m)^([\w-]+)==", (ROOT / "requirements.txt").read_text())
    assert {dependency.partition(">")[0] for dependency in dependencies} <= set(pinned)


@pytest.mark.parametrize("example", sorted(path.name for path in (ROOT / "examples").iterdir()))
def test_an_example_is_valid(example):
    assert Repo(ROOT / "examples" / example).run_cli("validate").code == 0


def test_init_sets_up_a_suite_that_runs_and_overwrites_nothing(repo, endpoint):
    repo.write(".github/workflows/evals.yml", "# mine")
    assert repo.run_cli("init", "--base-url", endpoint.url, "--model", "a: b").code == 0
    endpoint.respond = lambda request: '{"team": "billing", "urgent": true}'
    assert repo.run_cli("run").code == 0 and endpoint.requests[0].body["model"] == "a: b"
    assert (repo.path / ".github/workflows/evals.yml").read_text() == "# mine"
    assert "Wrote" not in repo.run_cli("init").out
