"""The models in the starter config and the docs are still served by their providers."""

import inspect
import re
from typing import get_args

import yaml

from evalharness.bounds import STARTER_MODEL
from tests.support.repo import ROOT

MODEL_NAME = re.compile(r"\b(?:gpt|claude)-(?:[a-z]+-)?[0-9][\w.-]*\w")


def list_served_models():
    """Return the models that the installed SDKs list, except those that OpenAI's SDK marks as deprecated."""
    import anthropic.types  # the SDKs take seconds to import, which every worker would pay during collection
    from openai.types.shared import chat_model

    _, heading, note = inspect.getsource(chat_model).partition("Deprecated values")
    deprecated = set(re.findall(r'"([\w.-]+)"', note))
    assert heading and "gpt-4.1-mini" in deprecated, "the SDK now announces shutdowns in some other way"
    return set(get_args(chat_model.ChatModel)) - deprecated | set(get_args(get_args(anthropic.types.Model)[0]))


def test_init_names_a_model_that_is_not_deprecated(repo):
    repo.run_cli("init")
    model = yaml.safe_load((repo.path / "evalharness.yml").read_text())["target"]["model"]
    assert model == STARTER_MODEL and model in list_served_models()


def test_the_docs_name_only_served_models():
    documented_models = set()
    for pattern in ("README.md", "action.yml", "docs/*.md", "examples/**/*.yml", "examples/**/*.py"):
        for path in ROOT.glob(pattern):
            settings = re.findall(r"(?i)model.*", path.read_text())
            documented_models.update(MODEL_NAME.findall("\n".join(settings)))
    assert STARTER_MODEL in documented_models and documented_models <= list_served_models()
