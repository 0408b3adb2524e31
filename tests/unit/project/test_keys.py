"""Table-driven tests of which key is sent to which host."""

import os

import pytest

from evalharness.config import load_config
from evalharness.errors import InvalidFilesError, UsageError
from evalharness.git.trees import WorkingTree
from evalharness.project.keys import (
    Overrides,
    build_program_env,
    build_target_env,
    find_foreign_secrets,
    find_secrets_in_use,
    get_origin,
    resolve_target,
)
from evalharness.project.secret_sources import collect_secrets
from tests.support.repo import Repo

SUITE_URL, OTHER_URL = "https://home.test/v1", "https://away.test/v1"
OPENAI, ANTHROPIC = "https://api.openai.com/v1", "https://api.anthropic.com/v1"
# Each variable's value is its name, so that an expected key identifies its source.
ALL_KEYS = {name: name for name in ("LLM_API_KEY", "OPENAI_API_KEY", "ANTHROPIC_API_KEY", "OWN", "GATE")}


@pytest.fixture
def make_config(tmp_path):
    def load(target, nightly=None):
        lanes = {"lanes": {"nightly": {"target": nightly}}} if nightly else {}
        Repo(tmp_path).write("evalharness.yml", {"target": {"model": "m", **target}, **lanes})
        return load_config(WorkingTree(tmp_path), "evalharness.yml")

    return load


@pytest.mark.parametrize(
    ("other_url", "is_same_origin"),
    [
        ("https://HOME.test:443/other", True),
        ("https://home.test?a=b", True),
        ("https://home.test#a", True),
        ("https://home.test/to/https://away.test", True),
        ("http://home.test/v1", False),
        ("http://home.test:443/v1", False),
        ("https://home.test:80/v1", False),
        ("https://home.test:8443/v1", False),
        ("https://home.test.away.test/v1", False),
        ("https://away.test/https://home.test", False),
    ],
)
def test_key_is_withheld_from_other_origins(make_config, other_url, is_same_origin):
    withheld = find_foreign_secrets(
        other_url, make_config({"base-url": SUITE_URL}), Overrides({"OPENAI_API_KEY": "key"})
    )
    assert withheld == (set() if is_same_origin else {"key"})


def test_default_port_depends_on_scheme():
    assert get_origin("http://a:80/v1") == get_origin("http://a") != get_origin("http://a:443")


@pytest.mark.parametrize(
    ("target", "env", "api_key", "key"),
    [
        ({}, ALL_KEYS, "input", "input"),
        ({}, ALL_KEYS, None, "LLM_API_KEY"),
        ({}, ALL_KEYS | {"LLM_API_KEY": " "}, None, "OPENAI_API_KEY"),
        ({}, {"ANTHROPIC_API_KEY": "another vendor's"}, None, None),
        ({"api-key-env": "OWN"}, ALL_KEYS, "input", "OWN"),
        ({"api-key-env": "UNSET"}, ALL_KEYS, "input", "input"),
        ({"api-key-env": "UNSET"}, ALL_KEYS, None, None),
        ({"kind": "http", "url": SUITE_URL}, ALL_KEYS, None, None),
        ({"kind": "command", "command": ["app"], "api-key-env": "UNSET"}, ALL_KEYS, "input", "input"),
    ],
)
def test_target_key_precedence(make_config, target, env, api_key, key):
    assert resolve_target(make_config(target), "smoke", Overrides(env, api_key=api_key)).key == key


@pytest.mark.parametrize(
    ("lane", "key", "headers"),
    [
        ({"model": "other"}, "OWN", {"x-gate": "GATE"}),
        ({"base-url": OTHER_URL}, None, {}),
        ({"base-url": "https://z.test/v1"}, None, {}),
        ({"base-url": "http://home.test/v1"}, None, {}),
        ({"base-url": OTHER_URL, "api-key-env": "GATE"}, "GATE", {}),
        ({"base-url": OTHER_URL, "api-key-env": "UNSET"}, None, {}),
        ({"base-url": OPENAI}, "OPENAI_API_KEY", {}),
        ({"base-url": "https://a.test/v1"}, None, {}),
        ({"kind": "anthropic", "model": "m", "params": {"max_tokens": 1}}, "ANTHROPIC_API_KEY", {}),
    ],
)
def test_lane_inherits_credentials_only_on_same_host(make_config, lane, key, headers):
    config = make_config({"base-url": SUITE_URL, "api-key-env": "OWN", "headers": {"x-gate": "${GATE}"}}, lane)
    target = resolve_target(config, "nightly", Overrides(ALL_KEYS, api_key="input"))
    assert (target.key, target.headers) == (key, headers)


@pytest.mark.parametrize(
    ("url", "allowed"),
    [
        (SUITE_URL, {"OWN", "GATE"}),
        ("https://base.test/ask", {"OWN", "GATE"}),
        (OTHER_URL, set()),
        (OPENAI, {"OPENAI_API_KEY"}),
        (ANTHROPIC, {"ANTHROPIC_API_KEY"}),
    ],
)
def test_each_secret_is_limited_to_its_origins(make_config, url, allowed):
    target = {"kind": "http", "url": SUITE_URL, "api-key-env": "OWN", "headers": {"x-gate": "${GATE}"}}
    base = make_config(target | {"base-side": {"url": "https://base.test"}})
    assert find_foreign_secrets(url, base, Overrides(ALL_KEYS, api_key="input")) == {*ALL_KEYS, "input"} - allowed


def test_vendor_key_used_for_another_host_is_withheld_from_vendor(make_config):
    base = make_config({"base-url": SUITE_URL}, {"base-url": OTHER_URL, "api-key-env": "OWN"})
    overrides = Overrides({"OPENAI_API_KEY": "home", "OWN": "away"})
    assert [find_foreign_secrets(url, base, overrides) for url in (SUITE_URL, OTHER_URL, OPENAI)] == [
        {"away"},
        {"home"},
        {"home", "away"},
    ]


def test_a_header_is_sent_only_with_all_its_secrets(make_config):
    headers = {"plain": "1", "both": " ${OWN}:${GATE} ", "own": "a ${OWN}", "unset": "${OWN}${UNSET}"}
    config, overrides = make_config({"headers": headers}), Overrides(ALL_KEYS | {"OWN": "OWN\n"})
    assert resolve_target(config, "smoke", overrides).headers == {"plain": "1", "both": "OWN:GATE", "own": "a OWN"}
    guarded = resolve_target(config, "smoke", overrides, frozenset({"GATE", "LLM_API_KEY"}))
    assert (guarded.key, guarded.headers) == (None, {"plain": "1", "own": "a OWN"})


@pytest.mark.parametrize("name", ["GITHUB_TOKEN", "gh_token", "ACTIONS_RUNTIME_TOKEN", "INPUT_KEY", "RUNNER_TEMP"])
@pytest.mark.parametrize("base_url", [None, SUITE_URL])
def test_runner_variables_are_rejected(make_config, name, base_url):
    for target, line in (({"api-key-env": name}, 3), ({"params": {}, "headers": {"a": f"${{{name}}}"}}, 4)):
        with pytest.raises(InvalidFilesError, match=f"yml:{line}: .*runner's own"):
            resolve_target(make_config(target), "smoke", Overrides({}, base_url=base_url))


@pytest.mark.parametrize(
    "url",
    [
        *("home.test/v1", "ftp://home.test", "https://", "https://home.test:0", "https://home.test:x"),
        *("https://home..test", "https://*.test", "https://home.test/a b", "https://home.test/\\away.test"),
        "https://me:hunter2@home.test",
    ],
)
def test_invalid_url_is_rejected_without_being_quoted(make_config, url):
    with pytest.raises(UsageError, match="endpoint's URL") as raised:
        resolve_target(make_config({}), "smoke", Overrides({}, base_url=url))
    assert type(raised.value) is UsageError and "hunter2" not in str(raised.value)


def test_invalid_config_url_is_reported_with_its_line(make_config):
    with pytest.raises(InvalidFilesError, match=r"evalharness\.yml:3: .*must not contain a password"):
        resolve_target(make_config({"base-url": "https://me:hunter2@home.test"}), "smoke", Overrides({}))


@pytest.mark.parametrize("url", ["http://[::1]:1/v1", "http://my_app:8000", "https://home.test/a@b"])
def test_unusual_url_is_accepted(make_config, url):
    assert resolve_target(make_config({}), "smoke", Overrides({}, base_url=url)).url == url


@pytest.mark.parametrize("env", [{"LLM_API_KEY": "a\nb"}, {"LLM_API_KEY": "é"}, {"GATE": "a\rb"}])
def test_secret_with_invalid_header_character_is_rejected(make_config, env):
    with pytest.raises(UsageError, match="HTTP cannot carry"):
        resolve_target(make_config({"headers": {"a": "${GATE}"}}), "smoke", Overrides(env))


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        (Overrides({}), ("m", SUITE_URL, False)),
        (Overrides({"LLM_MODEL": "n", "OPENAI_BASE_URL": OTHER_URL}), ("n", OTHER_URL, False)),
        (Overrides({"LLM_ENDPOINT": OPENAI, "OPENAI_BASE_URL": OTHER_URL}), ("m", OPENAI, True)),
        (Overrides({"LLM_MODEL": "n", "LLM_ENDPOINT": OTHER_URL}, "o", OTHER_URL), ("o", OTHER_URL, False)),
    ],
)
def test_flag_overrides_environment_and_environment_overrides_config(make_config, overrides, expected):
    target = resolve_target(make_config({"base-url": SUITE_URL}), "smoke", overrides)
    assert (target.model, target.url, target.is_full_url) == expected


def test_only_model_targets_require_model_and_read_llm_model(make_config, tmp_path):
    assert (
        resolve_target(make_config({"kind": "http", "url": SUITE_URL}), "smoke", Overrides({"LLM_MODEL": "n"})).model
        == "m"
    )
    Repo(tmp_path).write("app.yml", {"target": {"kind": "http", "url": SUITE_URL}})
    assert resolve_target(load_config(WorkingTree(tmp_path), "app.yml"), "smoke", Overrides({})).model == "http"
    with pytest.raises(UsageError, match="no model"):
        resolve_target(load_config(WorkingTree(tmp_path), "none.yml"), "smoke", Overrides({}))


def test_secrets_in_use_include_every_key_that_could_be_sent(make_config):
    config = make_config(
        {"base-url": f"{SUITE_URL}?api-version=1&code=a%2Fb&sig=c?d==", "headers": {"a": "${GATE}"}},
        {"api-key-env": "OWN"},
    )
    overrides = Overrides(ALL_KEYS | {"OTHER": "x"}, api_key="input")
    assert find_secrets_in_use(config, overrides) == {*ALL_KEYS, "input", "a%2Fb", "a/b", "c?d=="}


def test_only_override_url_path_is_secret_except_model_name(make_config):
    url = "https://home.test/openai/deployments/our-large-model"
    assert collect_secrets(make_config({"base-url": url}), Overrides({"A_TOKEN": "token"}, api_key="key")) == {
        "token",
        "key",
    }
    for config, model in ((make_config({}), "our-large-model"), (make_config({"model": "our-large-model"}), None)):
        secrets = collect_secrets(config, Overrides({}, model, url))
        assert "/openai/deployments/our-large-model" in secrets and "our-large-model" not in secrets


def test_program_env_has_target_key_and_no_action_secrets(make_config):
    env = dict.fromkeys(["INPUT_API-KEY", "ACTIONS_RUNTIME_TOKEN", "GITHUB_TOKEN", "GH_TOKEN", "GITHUB_SHA"], "x")
    assert build_program_env(env) == {"GITHUB_SHA": "x", "PYTHONDONTWRITEBYTECODE": "1"}
    command = {"kind": "command", "command": ["app"]}
    for key_setting, api_key, expected_env in (
        ({"api-key-env": "A"}, "key", {"A": "key"}),
        ({"api-key-env": "A"}, None, {}),
        ({}, "key", {}),
    ):
        target = resolve_target(make_config(command | key_setting), "smoke", Overrides({}, api_key=api_key))
        assert build_target_env(target, env) == build_program_env(env) | expected_env
    assert build_target_env(target, {"PYTHONPYCACHEPREFIX": os.devnull}) == {"PYTHONDONTWRITEBYTECODE": "1"}
