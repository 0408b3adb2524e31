"""The `javascript` grader, through the command line."""

import shutil

import pytest

from evalharness.runner import grading

pytestmark = pytest.mark.skipif(not shutil.which("node"), reason="needs Node")

# Each grader's source, and its expected valid and passed counts.
FUNCTIONS = {
    "yes": ("(answer, { id, vars }) => answer === 'ok' && id === 'yes' && vars.n === 1", (1, 1)),
    "no": ("async () => [false, 0.5, 'why']", (1, 0)),
    "result": ("() => { console.log('noise'); return { passed: true, score: 0.9 }; }", (1, 1)),
    "keyless": ("() => !JSON.stringify(process.env).includes('a-key-of-ours')", (1, 1)),
    "forgets": ("() => {}", (0, 0)),
    "truthy": ("() => 1", (0, 0)),
    "nan": ("() => [true, NaN]", (0, 0)),
    "throws": ("() => JSON.parse('{')", (0, 0)),
    "exits": ("() => process.exit(0)", (0, 0)),
}


def build_case(name, file="graders.mjs"):
    return {"id": name, "prompt": name, "vars": {"n": 1}, "grader": "javascript", "expect": f"{file}:{name}"}


def get_pass_counts(result):
    return {case["id"]: (case["head"]["valid"], case["head"]["passed"]) for case in result.report["cases"]}


def test_only_a_well_formed_result_is_a_valid_attempt(repo, endpoint):
    repo.write("graders.mjs", "".join(f"export const {name} = {code};\n" for name, (code, _) in FUNCTIONS.items()))
    repo.commit_suite(endpoint.url, [build_case(name) for name in FUNCTIONS])
    result = repo.measure("run", "--repeats", "1", env={"LLM_API_KEY": "a-key-of-ours"})
    assert get_pass_counts(result) == {name: expected for name, (_, expected) in FUNCTIONS.items()}


def test_hanging_grader_times_out(repo, endpoint, monkeypatch):
    monkeypatch.setattr(grading, "CODE_GRADER_TIMEOUT_SECONDS", 0.2)
    repo.write("graders.mjs", "export const hangs = () => new Promise(() => {});")
    repo.commit_suite(endpoint.url, [build_case("hangs")])
    assert get_pass_counts(repo.measure("run", "--repeats", "1")) == {"hangs": (0, 0)}


def test_each_variant_uses_its_own_grader_code_and_the_installed_packages(repo, endpoint):
    repo.write(".gitignore", "node_modules\n.evalharness\n")
    repo.write("node_modules/same/index.js", "module.exports = (a, b) => a === b;")
    repo.write("expected.cjs", "module.exports = 'ok';")
    repo.write("graders.cjs", "exports.fits = (answer) => require('same')(answer, require('./expected.cjs'));")
    base = repo.commit_suite(endpoint.url, [build_case("fits", "graders.cjs")])
    repo.write("expected.cjs", "module.exports = 'other';")
    case_result = repo.measure("check", "--base", base).get_case("fits")
    assert case_result["base"]["passed"] == case_result["base"]["valid"] > 0
    assert case_result["head"]["passed"] == 0 < case_result["head"]["valid"]


def test_missing_function_is_rejected_at_load_time(repo, endpoint):
    repo.write("graders.mjs", "export const other = () => true;")
    repo.commit_suite(endpoint.url, [build_case("absent")])
    result = repo.run_cli("validate")
    assert result.code == 2 and "has no function `absent`" in result.err
