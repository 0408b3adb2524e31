"""The RAG example, against a provider that answers with the passages that it receives."""

import shutil

import pytest

from tests.support.repo import ROOT


@pytest.mark.slow
def test_rag_example_regresses_when_retrieval_breaks(repo, endpoint):
    shutil.copytree(ROOT / "examples/handbook-rag", repo.path, dirs_exist_ok=True)
    repo.write("evalharness.yml", {"target": {"kind": "function", "function": "rag.py:Handbook.answer_question"}})
    repo.commit()
    repo.write("rag.py", (repo.path / "rag.py").read_text().replace("{4,}", "{7,}"))
    endpoint.respond = lambda request: request.system
    result = repo.measure("check", env={"OPENAI_BASE_URL": endpoint.url, "OPENAI_API_KEY": "key-of-the-test"})
    assert result.statuses == {"vacation_days": "pass", "meal_limit": "regression"}
