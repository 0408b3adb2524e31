"""Small applications on the providers' SDKs, each with its prompt in code and a fallback output for failed calls."""

import re

from tests.support.provider import build_provider
from tests.support.server import build_error

GOOD, BAD = "Name the team", "Write a poem"
PYTHON = """
import asyncio
def messages(ticket, product="Shop"):
    return [{{"role": "system", "content": f"Name the team for this {{product}} ticket."}}, {{"role": "user", "content": ticket}}]
{preamble}
{kind} route(ticket):
    print("routing", ticket)
    try:
        return {call}
    except Exception:
        return "Sorry, try later."
"""
NODE = """
{preamble}
const messages = (ticket, product = "Shop") => [{{role: "system", content: `Name the team for this ${{product}} ticket.`}}, {{role: "user", content: ticket}}];
async function join(stream, text) {{ let all = ""; for await (const event of await stream) all += text(event) ?? ""; return all }}
export async function route(ticket{typed}) {{
  console.log("routing", ticket);
  try {{ return {call} }} catch {{ return "Sorry, try later." }}
}}
"""
OPENAI = "from openai import OpenAI\nclient = OpenAI(max_retries=0)"
ASYNC_OPENAI = "from openai import AsyncOpenAI\nclient = AsyncOpenAI(max_retries=0)"
ANTHROPIC = "from anthropic import Anthropic\nclaude = Anthropic(max_retries=0)"
LANGCHAIN = "from langchain_openai import ChatOpenAI\nmodel = ChatOpenAI(model='m', max_retries=0)"
LANGCHAIN_CLAUDE = "from langchain_anthropic import ChatAnthropic\nmodel = ChatAnthropic(model='m', max_retries=0)"
GEMINI = "from google import genai\nclient = genai.Client()"
NODE_OPENAI = 'import OpenAI from "openai";\nconst client = new OpenAI({maxRetries: 0});'
NODE_ANTHROPIC = 'import Anthropic from "@anthropic-ai/sdk";\nconst client = new Anthropic({maxRetries: 0});'
CHAT = "client.chat.completions.create(model='m', messages=messages(ticket)"
CLAUDE = "claude.messages.create(model='m', max_tokens=9, system=messages(ticket)[0]['content'], messages=messages(ticket)[1:]"
GENERATE = "(model='m', contents=ticket, config={'system_instruction': messages(ticket)[0]['content']})"
NODE_CHAT = "client.chat.completions.create({model: 'm', messages: messages(ticket)"
NODE_PLAIN = f"(await {NODE_CHAT}}})).choices[0].message.content"
NODE_CLAUDE = "client.messages.stream({model: 'm', max_tokens: 9, system: messages(ticket)[0].content, messages: messages(ticket).slice(1)})"
CALLS = {
    "openai": f"{CHAT}).choices[0].message.content",
    "openai streaming": f"''.join(c.delta.content or '' for e in {CHAT}, stream=True) for c in e.choices)",
    "openai Responses": "client.responses.create(model='m', input=messages(ticket)).output_text",
    "openai Responses streaming": "''.join(getattr(e, 'delta', '') for e in client.responses.create(model='m', input=messages(ticket), stream=True))",
    "anthropic": f"{CLAUDE}).content[0].text",
    "anthropic streaming": f"''.join(e.delta.text for e in {CLAUDE}, stream=True) if e.type == 'content_block_delta')",
}


def build_python_app(preamble, call):
    return "app.py", PYTHON.format(preamble=preamble, call=call, kind="async def" if "await" in call else "def")


def build_node_app(preamble, call, file="app.mjs"):
    return file, NODE.format(preamble=preamble, call=call, typed=": string" if file.endswith(".ts") else "")


APPS = {
    **{name: build_python_app(OPENAI if "openai" in name else ANTHROPIC, call) for name, call in CALLS.items()},
    "openai async": build_python_app(ASYNC_OPENAI, f"(await {CHAT})).choices[0].message.content"),
    "LangChain": build_python_app(LANGCHAIN, "model.batch([messages(ticket)] * 2)[0].content"),
    "LangChain async streaming": build_python_app(LANGCHAIN, "''.join([c.content async for c in model.astream(messages(ticket))]) + await asyncio.sleep(0, '')"),
    "LangChain anthropic": build_python_app(LANGCHAIN_CLAUDE, "model.invoke(messages(ticket)).content"),
    "google-genai": build_python_app(GEMINI, f"client.models.generate_content{GENERATE}.text"),
    "google-genai streaming": build_python_app(GEMINI, f"''.join(e.text or '' for e in client.models.generate_content_stream{GENERATE})"),
    "Node openai": build_node_app(NODE_OPENAI, NODE_PLAIN),
    "Node openai streaming": build_node_app(NODE_OPENAI, f"await join({NODE_CHAT}, stream: true}}), (e) => e.choices[0]?.delta.content)"),
    "Node anthropic streaming": build_node_app(NODE_ANTHROPIC, f"await {NODE_CLAUDE}.finalText()"),
    "TypeScript openai": build_node_app(NODE_OPENAI, NODE_PLAIN, "app.ts"),
}  # fmt: skip


def build_provider_env(endpoint):
    urls = {
        "OPENAI_BASE_URL": endpoint.url,
        "ANTHROPIC_BASE_URL": endpoint.root,
        "GOOGLE_GEMINI_BASE_URL": endpoint.root,
    }
    return urls | dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY"), "key-of-the-test")


def break_prompt(repo, endpoint, file, source, prompts=("a", "b"), **target):
    repo.write(file, source)
    repo.write("evalharness.yml", {"target": {"kind": "function", "function": f"{file}:route", **target}})
    repo.write(
        "evals/a.jsonl",
        [{"id": prompt, "prompt": prompt, "grader": "exact", "expect": "billing"} for prompt in prompts],
    )
    repo.commit()
    repo.write(file, source.replace(GOOD, BAD))
    endpoint.respond = build_provider(lambda request_json: "billing" if GOOD in request_json else "Roses are red")


def assert_regression_with_prompt_diff(result):
    assert result.code == 1 and set(result.statuses.values()) == {"regression"}, result.out + result.err
    assert_prompt_diff(result.markdown)


def assert_prompt_diff(comment):
    assert re.search(f"(?m)^-.*{GOOD} for this ", comment), comment
    assert re.search(rf"(?m)^\+.*{BAD} for this ", comment) and "Roses are red" in comment


def assert_outage_is_inconclusive(repo, endpoint, env):
    """Assert that an outage on head only, masked by the fallback output, is inconclusive."""
    endpoint.respond = build_provider(
        lambda request_json: "billing" if GOOD in request_json else build_error(503, "overloaded")
    )
    # A confirmed regression in the default ledger would persist.
    result = repo.measure("check", "--ledger", repo.path.with_name(f"{repo.path.name}-outage.sqlite"), env=env)
    assert result.verdict == "inconclusive" and "overloaded" in result.markdown, result.out + result.err
