"""An application on the OpenAI SDK, with its prompt in an f-string, against the model at REAL_MODEL_URL."""

import os

import pytest

pytestmark = pytest.mark.real_model
APP = """
import os
from openai import OpenAI

client = OpenAI()

def route(country, attribute="capital city"):
    messages = [{"role": "user", "content": f"What is the {attribute} of {country}? Answer in one word."}]
    model = os.environ["MODEL"]
    return client.chat.completions.create(model=model, messages=messages, max_tokens=12, temperature=0.3).choices[0].message.content
"""
CAPITALS = {"France": "Paris", "Japan": "Tokyo", "Italy": "Rome"}


def test_harmless_edit_passes_and_broken_f_string_is_a_regression(repo):
    repo.write("app.py", APP)
    repo.write("evalharness.yml", "target:\n  kind: function\n  function: app.py:route\n")
    repo.write(
        "evals/a.jsonl",
        [
            {"id": country, "prompt": country, "grader": "contains", "expect": city}
            for country, city in CAPITALS.items()
        ],
    )
    repo.commit()
    env = {
        "OPENAI_BASE_URL": os.environ["REAL_MODEL_URL"],
        "OPENAI_API_KEY": os.environ.get("OPENAI_API_KEY", "unused"),
    }
    env["MODEL"] = os.environ.get("REAL_MODEL", "any")
    for old, new, verdict in (("in one word", "with one word", "pass"), ('"capital city"', '"currency"', "regression")):
        repo.write("app.py", APP.replace(old, new))
        result = repo.measure("check", "--max-calls", 70, env=env)
        print(result.out, result.markdown)
        assert result.verdict == verdict
    assert "What is the currency of" in result.markdown
