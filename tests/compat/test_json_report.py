"""The JSON report keeps the keys of format 1, and `merge` reads reports that a released version wrote."""

import pytest

from tests.compat.projects import STORED, read_stored_json, respond_with_regression, write_prompt_project


def list_key_paths(value, prefix=""):
    """Return the path of every key in a JSON value, with the type of its value."""
    if isinstance(value, list):
        return {path for item in value for path in list_key_paths(item, f"{prefix}[]")}
    if not isinstance(value, dict):
        return {(prefix, "number" if type(value) in (int, float) else type(value).__name__)}
    return {path for key, item in value.items() for path in list_key_paths(item, f"{prefix}.{key}")} | {(prefix, "")}


def test_a_report_has_every_released_key_with_its_type(repo, endpoint):
    write_prompt_project(repo)
    repo.write("prompt.txt", "bad")
    endpoint.respond = respond_with_regression
    report = repo.measure("check", env={"http_proxy": endpoint.root}).report
    released = read_stored_json("report-1.json")
    assert list_key_paths(released) <= list_key_paths(report)
    assert report["format"] == 1
    assert report["confirmed"] == released["confirmed"]


@pytest.mark.parametrize("names", [["report-1.json"], ["report-1-shard-1.json", "report-1-shard-2.json"]])
def test_merge_reads_released_reports(repo, names):
    result = repo.measure("merge", *(STORED / name for name in names))
    released = read_stored_json("report-1.json")
    assert result.code == 1
    assert result.statuses == {case["id"]: case["status"] for case in released["cases"]}
    assert result.get_case("a")["culprit"] == {"file": "prompt.txt", "line": 1}
    (dataset,) = result.report["datasets"]
    assert (dataset["status"], dataset["base"], dataset["head"], dataset["broken"]) == ("regression", 1, 0, 24)
