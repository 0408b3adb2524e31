"""The same job in a bare loop and in other tools. Run `python peers.py NAME URL REPEATS` in the suite's directory."""

import json
import os
import sys
from pathlib import Path

NAME, URL, REPEATS = sys.argv[1], sys.argv[2], int(sys.argv[3])
CONCURRENCY = int(sys.argv[4]) if sys.argv[4:] else None  # None for the tool's default
CASES = [json.loads(line) for line in Path("evals/cases.jsonl").read_text().splitlines()]
SYSTEM_PROMPT = Path("prompt.txt").read_text()
EXPECTED = '{"team": "billing"}'


def build_messages(prompt):
    return [{"role": "system", "content": SYSTEM_PROMPT}, {"role": "user", "content": prompt}]


def run_bare():
    import threading
    from concurrent.futures import ThreadPoolExecutor

    import requests

    local = threading.local()

    def run_attempt(case):
        local.session = getattr(local, "session", None) or requests.Session()
        response = local.session.post(
            f"{URL}/chat/completions", json={"model": "m", "messages": build_messages(case["prompt"])}
        )
        return json.loads(response.json()["choices"][0]["message"]["content"]) == case["expect"]

    with ThreadPoolExecutor(32) as pool:
        assert all(pool.map(run_attempt, CASES * REPEATS))


def run_http_client():
    """Only make the calls, with the library that reads evalharness's responses. This is the floor of its CPU time."""
    import http.client
    import ssl
    import threading
    from concurrent.futures import ThreadPoolExecutor
    from functools import partial
    from urllib.parse import urlsplit

    url, local = urlsplit(URL), threading.local()
    connect = http.client.HTTPConnection
    if url.scheme == "https":
        connect = partial(http.client.HTTPSConnection, context=ssl.create_default_context())

    def run_attempt(case):
        local.connection = getattr(local, "connection", None) or connect(url.netloc)
        body = json.dumps({"model": "m", "messages": build_messages(case["prompt"])}).encode()
        local.connection.request("POST", f"{url.path}/chat/completions", body, {"Content-Type": "application/json"})
        response = local.connection.getresponse()
        response.read()
        return response.status == 200

    with ThreadPoolExecutor(32) as pool:
        assert all(pool.map(run_attempt, CASES * REPEATS))


def run_promptfoo():
    config = {
        "prompts": [json.dumps(build_messages("{{message}}"))],
        "providers": [{"id": "openai:chat:m", "config": {"apiBaseUrl": URL}}],
        "defaultTest": {"assert": [{"type": "equals", "value": EXPECTED}]},
        "tests": [{"vars": {"message": case["prompt"]}} for case in CASES],
    }
    Path("promptfooconfig.json").write_text(json.dumps(config))
    flags = ["--no-cache", "--no-table", "--repeat", str(REPEATS), *(["-j", str(CONCURRENCY)] if CONCURRENCY else [])]
    os.execvp("promptfoo", ["promptfoo", "eval", "-c", "promptfooconfig.json", *flags])


def run_inspect_ai():
    from inspect_ai import Task, eval
    from inspect_ai.dataset import Sample
    from inspect_ai.scorer import exact
    from inspect_ai.solver import generate, system_message

    samples = [Sample(input=case["prompt"], target=EXPECTED) for case in CASES]
    task = Task(dataset=samples, solver=[system_message(SYSTEM_PROMPT), generate()], scorer=exact(), epochs=REPEATS)
    (log,) = eval(task, model="openai-api/openai/m", model_base_url=URL, max_connections=CONCURRENCY, display="none")
    assert log.status == "success"


def build_model_caller():
    from openai import AsyncOpenAI

    client = AsyncOpenAI(base_url=URL)

    async def call_model(prompt):
        response = await client.chat.completions.create(model="m", messages=build_messages(prompt))
        return response.choices[0].message.content

    return call_model


def run_pydantic_evals(task=None):
    from pydantic_evals import Case, Dataset
    from pydantic_evals.evaluators import EqualsExpected

    cases = [Case(name=case["id"], inputs=case["prompt"], expected_output=EXPECTED) for case in CASES]
    dataset = Dataset(name="bench", cases=cases, evaluators=[EqualsExpected()])
    task = task or build_model_caller()
    assert not dataset.evaluate_sync(task, max_concurrency=CONCURRENCY, repeat=REPEATS, progress=False).failures


def run_deepeval(task=None):
    import asyncio

    from deepeval import evaluate
    from deepeval.evaluate import CacheConfig, DisplayConfig
    from deepeval.metrics import ExactMatchMetric
    from deepeval.test_case import LLMTestCase

    async def collect_test_cases():
        # deepeval does not call the model itself, so this uses the bare loop's concurrency.
        call_model, semaphore = task or build_model_caller(), asyncio.Semaphore(CONCURRENCY or 32)

        async def build_test_case(prompt):
            async with semaphore:
                return LLMTestCase(input=prompt, actual_output=await call_model(prompt), expected_output=EXPECTED)

        return await asyncio.gather(*(build_test_case(case["prompt"]) for case in CASES * REPEATS))

    display_config = DisplayConfig(print_results=False, show_indicator=False)
    evaluate(
        asyncio.run(collect_test_cases()),
        [ExactMatchMetric()],
        display_config=display_config,
        cache_config=CacheConfig(write_cache=False),
    )


# The jobs below call the function in app.py, whose SDK reads the URL from OPENAI_BASE_URL.
def run_application_bare():
    from concurrent.futures import ThreadPoolExecutor

    from app import route

    with ThreadPoolExecutor(CONCURRENCY or 32) as pool:
        assert all(pool.map(lambda case: json.loads(route(case["prompt"])) == case["expect"], CASES * REPEATS))


def run_application_pydantic_evals():
    from app import route

    run_pydantic_evals(route)


def run_application_deepeval():
    import asyncio

    from app import route

    run_deepeval(lambda prompt: asyncio.to_thread(route, prompt))


sys.path.insert(0, "")
globals()[f"run_{NAME}"]()
