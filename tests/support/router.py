"""The example application, and edits to its code that do not change its prompt."""

import shutil

from tests.support.repo import ROOT

SOURCE_PATH = "src/ticket_router/__init__.py"
EDITS = {
    "wrong": ('"billing": 1', '"billing": 3'),
    "crash": (".lower()", ".lowr()"),
    "harmless": ("A small", "One small"),
}


def copy_example(repo, endpoint):
    shutil.copytree(ROOT / "examples/ticket-router", repo.path, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".*"))
    repo.write(".gitignore", "__pycache__\n*.egg-info\n.venv\n")
    endpoint.respond = lambda request: "Billing." if "charged" in request.prompt else "Shipping."
    repo.commit()


def apply_edit(repo, name):
    text = (repo.path / SOURCE_PATH).read_text()
    assert EDITS[name][0] in text
    repo.write(SOURCE_PATH, text.replace(*EDITS[name]))
