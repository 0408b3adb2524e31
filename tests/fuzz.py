"""`make fuzz`: a file may raise UsageError and a response may yield a CallError, but nothing else may be raised."""

import json
import re
import sys
from contextlib import suppress
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import atheris
import yaml

with atheris.instrument_imports(include=["evalharness"]):
    from evalharness import bounds, graders, targets, templates  # noqa: F401
    from evalharness.config import editor_schemas, load_config
    from evalharness.errors import UsageError
    from evalharness.git.trees import WorkingTree
    from evalharness.importers import promptfoo
    from evalharness.model import Check, Contract, Output, Trace
    from evalharness.project import keys as credentials
    from evalharness.report.wording import format_contract
    from evalharness.secrets.redaction import Redactor
    from evalharness.suite.loading import load_suite
    from evalharness.targets.http.messages import Response
    from evalharness.targets.providers.base import parse_provider_response

from tests.integration.run.test_targets import (
    CONVERSATION,
    TOOL,
    build_anthropic_response,
    build_chat_response,
    build_responses_response,
)
from tests.integration.test_docs import list_code_blocks
from tests.unit.suite.test_loading import EQUIVALENT_CASE_FILES, INVALID_FILES

CONFIG_FILE, PROMPTFOO_FILE = "evalharness.yml", "promptfooconfig.yaml"
FILES = ("evals/a.yml", "evals/a.jsonl", "evals/a.json", "evals/a.csv", CONFIG_FILE, PROMPTFOO_FILE)
INPUT_KINDS = (*FILES, "openai", "openai-responses", "anthropic")
EDGE_VALUES = (
    *(None, True, 0, -1, 1.5, 10**30, 1e308, [], {}, [[]], [None], {"": ""}),
    *(
        "",
        " ",
        "\0",
        "\ud800",
        "é\n",
        "{{ a }}",
        "{{",
        "$",
        "$.a[0]",
        "a[",
        "(",
        "#",
        "#/x",
        "../x",
        "file://*",
        "a" * 300,
    ),
)
OUTPUTS = ("ok", '{"a": [1, "x"], "team": null, "amount": 1e3}', "[1, {}]", "7", "<a/>")
EXPECT_BY_GRADER = {
    "contains": {"a": [1]},
    "exact": {"a": 1},
    "one_of": ["a", 1],
    "regex": "a+",
    "length": {"min": 1, "max": 2, "unit": "items"},
    "numeric": {"field": "a[0]", "target": 1, "tolerance": 0.1},
    "json_fields": {"required": ["a"], "types": {"a": ["list", "str"]}},
    "json_schema": {"properties": {"a": {"items": {"$ref": "#/$defs/n"}}}, "$defs": {"n": {"multipleOf": 2}}},
    "xml": True,
    "tool_call": [{"name": "f", "arguments": {"a": 1}}],
}


def use_suite(directory):
    tree, overrides = WorkingTree(directory), credentials.Overrides({}, model="m")
    config = load_config(tree, CONFIG_FILE)
    for lane in bounds.LANES:
        Redactor(credentials.find_secrets_in_use(config, overrides), config.redact)
        credentials.find_foreign_secrets(credentials.resolve_target(config, lane, overrides).url, config, overrides)
    for case in load_suite(tree, config).cases.values():
        format_contract(Redactor().redact_value(case.contract.to_json(sources=False))).encode()
        for text in OUTPUTS:
            graders.grade_trace(Trace(Output(text, tool_calls=(("f", text),))), case.contract, lambda check: True)
        for target_type in targets.KINDS.values():
            settings = target_type.settings_type(params={"max_tokens": 1})
            request = target_type(settings, "m", "http://127.0.0.1").prepare(case).request
            json.dumps(request, allow_nan=False)


def load_input_file(directory, name, content):
    (directory / name).write_bytes(content)
    try:
        with suppress(UsageError):
            if name == PROMPTFOO_FILE:
                promptfoo.dump_yaml(promptfoo.convert_config(directory / name).cases).encode()
            else:
                use_suite(directory)
    finally:
        (directory / name).unlink()


def read_input_response(kind, content):
    for status in (200, 429):
        text = content.decode(errors="replace")
        result = parse_provider_response(
            targets.KINDS[kind].protocol, Response(status, {"retry-after": text[:40]}, text)
        )
        if isinstance(result, Output):
            Redactor().redact_text(result.display_text).encode()
            graders.grade_trace(Trace(result), Contract(tuple(Check(*item) for item in EXPECT_BY_GRADER.items())))


def generate_seeds():
    files = [
        *EQUIVALENT_CASE_FILES.items(),
        *(fault[:2] for fault in INVALID_FILES),
        *((block.path, block.text) for block in list_code_blocks()),
    ]
    files += [
        (PROMPTFOO_FILE, path.read_text())
        for path in sorted(Path(__file__).parent.glob(f"integration/promptfoo/configs/*/{PROMPTFOO_FILE}"))
    ]
    cases = [{"id": "a", "prompt": "p", "grader": name, "expect": expect} for name, expect in EXPECT_BY_GRADER.items()]
    cases.append({"id": "a", "messages": CONVERSATION, "tools": [TOOL], "vars": {"a": 1}, "grader": "xml"})
    for name, content in [*files, *((FILES[0], json.dumps(case)) for case in cases)]:
        kind = name if name in FILES else f"evals/a{Path(name).suffix}"
        if kind in FILES and isinstance(content, str):
            yield kind, content
    for kind, build_response in zip(
        INPUT_KINDS[-3:], (build_chat_response, build_responses_response, build_anthropic_response), strict=True
    ):
        yield from ((kind, json.dumps(build_response(response_type))) for response_type in ("text", "tool", "refusal"))


def iter_locations(value):
    """Yield (container, key) for every item nested in `value`."""
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from iter_locations(value[key])


def parse_document(text):
    with suppress(Exception):
        return json.loads(text)
    with suppress(Exception):  # anchors are removed, because their expansion is unbounded
        return json.loads(json.dumps(yaml.load(text.replace("&", ""), yaml.CSafeLoader)))


SEEDS = list(generate_seeds())
SEED_VALUES = [container[key] for _, text in SEEDS for container, key in iter_locations(parse_document(text))]
KEYWORDS = sorted({*re.findall(r'"([\w$-]+)"', json.dumps([editor_schemas.build_editor_schemas(), SEED_VALUES]))})


def mutate_input(data, max_size, seed):
    """Mutate `data`, usually at the level of its parsed value, because byte mutations rarely parse."""
    rng = Random(seed)
    value = parse_document(data[1:].decode(errors="replace")) if rng.random() < 0.7 else None
    if not (locations := list(iter_locations(value))):
        return atheris.Mutate(data, max_size)
    container, key = rng.choice(locations)
    if rng.random() < 0.15:
        del container[key]
    else:
        key = rng.choice(KEYWORDS) if isinstance(container, dict) and rng.random() < 0.4 else key
        container[key] = rng.choice(rng.choice([EDGE_VALUES, SEED_VALUES, KEYWORDS]))
    return (data[:1] + json.dumps(value).encode())[:max_size]


with TemporaryDirectory() as work_directory, TemporaryDirectory() as corpus_directory:
    Path(work_directory, "evals").mkdir()
    for index, (kind, text) in enumerate(SEEDS):
        Path(corpus_directory, str(index)).write_bytes(bytes([INPUT_KINDS.index(kind)]) + text.encode())

    def run_input(data):
        kind = INPUT_KINDS[data[0] % len(INPUT_KINDS)] if data else INPUT_KINDS[0]
        load_input_file(Path(work_directory), kind, data[1:]) if kind in FILES else read_input_response(kind, data[1:])

    atheris.Setup([*sys.argv, corpus_directory], run_input, custom_mutator=mutate_input)
    atheris.Fuzz()
