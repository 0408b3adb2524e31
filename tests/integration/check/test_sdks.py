"""Applications on the OpenAI and Anthropic SDKs, which are slow to import. tests/outside/test_sdks.py has many more."""

import pytest

from tests.support import sdk_apps
from tests.support.programs import call_concurrently, format_result, open_client
from tests.support.provider import build_provider

ASYNC = "asyncio.run(ask(ticket))"
PREAMBLE = f"""{sdk_apps.OPENAI}\n{sdk_apps.ANTHROPIC}
async def ask(ticket):
    import openai
    async with openai.AsyncOpenAI() as client:
        return (await {sdk_apps.CHAT})).choices[0].message.content
"""


@pytest.mark.slow
def test_sdk_calls_are_recorded_in_their_own_attempt(repo, endpoint):
    calls = sdk_apps.CALLS | {"openai async": ASYNC}
    styles = ", ".join(f"{name!r}: lambda: {call}" for name, call in calls.items())
    repo.write(*sdk_apps.build_python_app(PREAMBLE, f"{{{styles}}}[ticket]()"))
    endpoint.respond = build_provider(lambda request_json: next(name for name in calls if f'"{name}"' in request_json))
    with open_client(repo.path, function="app.py:route", env=sdk_apps.build_provider_env(endpoint)) as client:
        replies = call_concurrently(client, list(calls))
    for name, reply in zip(calls, replies, strict=True):
        (step,) = reply.steps
        assert (format_result(reply), step.output.text, step.output.tokens_out) == (name, name, 5)
        assert "Name the team for this Shop ticket." in str(step.request)
