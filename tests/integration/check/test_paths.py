"""`paths`: a change outside an application's files cannot alter it."""

import pytest


@pytest.fixture
def app(repo, endpoint):
    repo.commit_suite(endpoint.url, ["a"])
    target = {"kind": "command", "command": ["sh", "src/app.sh"], "base-side": {"setup": []}, "paths": ["src/**/*.sh"]}
    repo.write("evalharness.yml", {"target": target, "lanes": {"smoke": {"unchanged": "skip"}}})
    repo.write("src/app.sh", "echo ok; if test -e src/deep/more.sh; then echo more; fi")
    repo.write("other.sh", "echo wrong")
    repo.write(".gitignore", "ignored.sh")
    repo.commit()
    return repo


@pytest.mark.parametrize(
    ("file", "status"),
    [
        ("notes.txt", "unchanged"),
        ("src/ignored.sh", "unchanged"),
        ("src/app.sh", "regression"),
        ("src/deep/more.sh", "regression"),
    ],
)
def test_only_a_change_under_the_paths_is_tested(app, file, status):
    app.write(file, "echo wrong")
    assert app.measure("check").statuses == {"a": status}


def test_a_change_to_the_target_itself_is_tested(app):
    app.write("evalharness.yml", (app.path / "evalharness.yml").read_text().replace("src/app.sh", "other.sh"))
    assert app.measure("check").statuses == {"a": "regression"}


def test_path_that_matches_nothing_is_rejected(app):
    app.write("evalharness.yml", (app.path / "evalharness.yml").read_text().replace("src/**", "scr/**"))
    assert "`scr/**/*.sh` in `paths` matches no file" in app.run_cli("validate").err


def test_later_push_outside_the_paths_reuses_the_verdict(jobs, app):
    assert jobs.run_pull_request({"src/app.sh": "echo wrong"}).code == 1
    cached = jobs.run_pull_request({"notes.txt": "x"})
    assert (cached.code, cached.report["calls"]) == (1, 0)
    assert jobs.run_pull_request({"src/app.sh": "echo ok # fixed"}).code == 0


@pytest.mark.slow
def test_import_omitted_from_the_paths_is_tested(app):
    app.write("app.py", "from prompts import ANSWER\ndef route(prompt): return ANSWER")
    app.write("prompts.py", "ANSWER = 'ok'")
    app.write("evalharness.yml", {"target": {"kind": "function", "function": "app.py:route", "paths": ["app.py"]}})
    app.commit()
    app.write("prompts.py", "ANSWER = 'wrong'")
    assert app.measure("check").statuses == {"a": "regression"}
