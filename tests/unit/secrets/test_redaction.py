"""Secret detection, and that redaction removes every secret and nothing else."""

import json

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from evalharness.runner.redaction import MAX_REASON_LENGTH, redact_reason
from evalharness.secrets import redaction
from evalharness.secrets.environment import find_env_file_secrets, find_env_secrets
from evalharness.secrets.redaction import Redactor
from evalharness.secrets.urls import find_path_secrets

JWT = f"eyJ{'Zq9' * 6}.eyJ{'Zq9' * 9}.{'Zq9-_' * 5}"
TOKENS = {
    "OpenAI": "sk-proj-" + "Zq9" * 12,
    "Stripe": "sk_live_" + "Zq9" * 8,
    "GitHub": "ghp_" + "Zq9" * 12,
    "GitHub, fine-grained": "github_pat_" + "Zq9_" * 12,
    "GitHub App": f"ghs_15368_{JWT}",
    "AWS": "AKIA" + "ZQ79" * 4,
    "AWS, temporary": "ASIA" + "ZQ79" * 4,
    "Google": "AIza" + "Zq9-_" * 7,
    "Slack": "xoxb-" + "Zq9-" * 5,
    "Hugging Face": "hf_" + "Zq9" * 12,
    "JWT": JWT,
    "private key": "-----BEGIN EC PRIVATE KEY-----\nZq9\n-----END EC PRIVATE KEY-----",
}


@pytest.mark.parametrize("name", TOKENS)
def test_known_token_format_is_redacted(name):
    assert Redactor().redact_text(f"a {TOKENS[name]} b") == "a [redacted] b"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("postgres://app:hunter2@db/app", "postgres://app:[redacted]@db/app"),
        ("redis://:a@b%2F@db:6379", "redis://:[redacted]@db:6379"),
        (r"https:\/\/me:caf\u00e9@host", "https://me:[redacted]@host"),
        (r"https://me:caf\u00e9@host", "https://me:[redacted]@host"),
        ("http://host:8080/@me", None),
        ("http://host:8080?to=me@example.com", None),
        ("ssh://git@host:22/a", None),
        (r'"http://host:80\nme@example.com"', None),
        ("task-" + "a" * 30, None),
        (r"nothing to hide \u0041\/", None),
        ("half a pair \ud800 é", "half a pair ? é"),
    ],
)
def test_url_password_is_redacted_and_other_text_is_unchanged(text, expected):
    assert Redactor().redact_text(text) == (expected or text)


PEM = f"-----BEGIN PRIVATE KEY-----\n{'Zq9Z' * 5}\nZq==\n-----END PRIVATE KEY-----"
SECRET_NAMES = """GROQ_API_KEY apikey PGPASSWORD DB_PASS MYSQL_PWD CLIENT_SECRET SECRET_KEY_BASE HF_TOKEN TOKEN_2
    AWS_SECRET_ACCESS_KEY INPUT_GITHUB-TOKEN GOOGLE_CREDENTIALS"""


@pytest.mark.parametrize("name", SECRET_NAMES.split())
def test_secret_variable_is_detected_by_name(name):
    assert find_env_secrets({name: " swordfish\n"}) == {"swordfish"}


@pytest.mark.parametrize(
    ("name", "value", "secrets"),
    [
        ("SIGNING_KEY", "9f8e7d6c", {"9f8e7d6c"}),
        ("SLACK_WEBHOOK_URL", "https://hooks.test/T0/B0", {"https://hooks.test/T0/B0"}),
        ("AUTHORIZATION", "Bearer Zq9Zq9", {"Bearer Zq9Zq9", "Zq9Zq9"}),
        ("AWS_SECRET_ACCESS_KEY", "/Zq9/" + "Zq9" * 11, {"/Zq9/" + "Zq9" * 11}),
        ("DB_PASSWORD", "12345678", {"12345678"}),
        ("DATABASE_URL", "postgres://app:p%40ss/w#rd@db/app", {"p%40ss/w#rd", "p@ss/w#rd"}),
        ("BROKERS", "amqp://a:first@one,amqp://a:second@two", {"first", "second"}),
        ("API-KEY", "swordfish", {"swordfish"}),
        ("DATABASE", "Server=db;Password=swordfish;Pooling=true", {"swordfish"}),
        ("STORAGE", "AccountName=a;AccountKey=Zq9Zq9==;", {"Zq9Zq9=="}),
        ("PRIVATE_KEY", PEM, {"Zq9Z" * 5}),
        ("SECRET", "short\nlines", {"short\nlines"}),
    ],
)
def test_secrets_are_extracted_from_variable_value(name, value, secrets):
    assert find_env_secrets({name: value}) == secrets


def test_secrets_are_collected_from_all_variables():
    env = {"A_TOKEN": "one", "B_TOKEN": "two", "URL": "db://me:three@host", "HOME": "/root"}
    assert find_env_secrets(env) == {"one", "two", "three"}


HARMLESS_ASSIGNMENTS = """GOOGLE_APPLICATION_CREDENTIALS=/home/me/key.json SSH_AUTH_SOCK=/tmp/ssh-Zq9/agent.7 PRIVATE_KEY=~/.ssh/id
    SECRETS=./secrets/app PWD=/home/me USE_TOKEN=true REQUIRE_API_KEY=disabled MAX_TOKENS=100000 TOKEN_BUDGET=2000000
    TOKENIZERS_PARALLELISM=nevermore SORT_KEY=created_at GIT_AUTHOR_EMAIL=dev1@example.com SECRET_NAME=prod-db-1
    PASSWORD_FILE=db1.txt POSTGRES_PASSWORD=postgres KEYBOARD=layout-1 FLAGS=--sort-key=created_at
    REGISTRY=https://host:8443/@scope/name BYPASS=everything"""


@pytest.mark.parametrize("assignment", HARMLESS_ASSIGNMENTS.split())
def test_a_harmless_value_is_not_redacted(assignment):
    name, _, value = assignment.partition("=")
    assert Redactor(find_env_secrets({name: value})).redact_text(value) == value


def test_existing_path_is_not_mistaken_for_base64_key(monkeypatch):
    monkeypatch.setattr("os.path.lexists", lambda path: path == "/Users/Someone/Library/Keys")
    assert find_env_secrets({"SECRETS": "/Users/Someone/Library/Keys"}) == set()


@pytest.mark.parametrize(
    ("url", "secrets"),
    [
        ("", set()),
        ("https://host", set()),
        ("https://host/api/v1/?a=/b", set()),
        ("https://host/v1beta/openai/chat/completions", set()),
        ("https://host/team7/v1/chat/completions", {"/team7/v1", "%2Fteam7%2Fv1"}),
        ("https://host/compatible-mode/a", {"/compatible-mode/a", "%2Fcompatible-mode%2Fa"}),
        ("https://host/to/http://X/", {"/to/http://X", "%2Fto%2Fhttp%3A%2F%2FX"}),
        ("https://host/elevenchars", {"/elevenchars", "%2Felevenchars"}),
        ("https://host/twelve-chars?a", {"/twelve-chars", "%2Ftwelve-chars", "twelve-chars"}),
        ("https://host/longer-than-that", {"/longer-than-that", "%2Flonger-than-that", "longer-than-that"}),
    ],
)
def test_secrets_are_extracted_from_url_path(url, secrets):
    assert find_path_secrets(url) == secrets


def test_longest_key_is_redacted_first_and_placeholder_is_ignored():
    redactor = Redactor(["secret", "a-secret-too", "EMPTY"])
    assert redactor.redact_text("a-secret-too secret EMPTY") == "[redacted] [redacted] EMPTY"


def test_adding_keys_or_patterns_invalidates_cache():
    redactor, text = Redactor(["first-key"], ["one"]), r"first-key second-key one t\u0077o"
    assert redactor.redact_optional(text) == r"[redacted] second-key [redacted] t\u0077o"
    redactor.add_key("second-key")
    assert redactor.redact_optional(text) == r"[redacted] [redacted] [redacted] t\u0077o"
    redactor.add_patterns(["two"])
    assert redactor.redact_optional(text) == " ".join(["[redacted]"] * 4)


@pytest.mark.parametrize("levels", [1, 2, 3])
@pytest.mark.parametrize(("keys", "patterns"), [(['say "é"'], []), ([], ['say "é"'])])
def test_a_secret_is_found_in_json_inside_json(levels, keys, patterns):
    text = 'say "é"'
    for _ in range(levels):
        text = json.dumps(text)
    assert "say" not in Redactor(keys, patterns).redact_text(text)


def test_every_string_in_json_value_is_redacted():
    value = {"my-key": ["my-key", (4111, 7, None, True)]}
    assert Redactor(["my-key"], [r"\d{4}"]).redact_value(value) == {
        "[redacted]": ["[redacted]", ["[redacted]", 7, None, True]]
    }


def test_content_is_redacted_or_kept_as_a_hash():
    assert Redactor(["my-key"]).redact_content("a my-key") == "a [redacted]"
    hashing = Redactor(hashes_only=True)
    assert (hashing.redact_content("abc"), hashing.redact_content(""), hashing.redact_optional(None)) == (
        "[hash ba7816bf8f01]",
        "",
        None,
    )


def test_pattern_timeout_redacts_entire_text(monkeypatch):
    monkeypatch.setattr(redaction, "PATTERN_TIMEOUT_SECONDS", 0.02)
    assert Redactor([], ["^(a+)+$"]).redact_text("a" * 27 + "!") == "[redacted]"


@given(st.text(), st.text(), st.lists(st.booleans(), min_size=12, max_size=12))
def test_a_key_is_redacted_however_it_is_escaped(before, after, escaped):
    key = "Zq9/secret.7"
    encoded = "".join(
        f"\\u{ord(character):04X}" if is_escaped else character
        for character, is_escaped in zip(key, escaped, strict=True)
    )
    assert "[redacted]" in Redactor([key]).redact_text(f"{before} {encoded}{after}")


SECRET_PARTS = [
    *("sk-", "eyJ", ".", "ghp_", "a" * 30, "my/key", "-123", "é", "n", "u", "/", " "),
    *("\\", "\\\\", '\\"', "\\n", "\\/", "\\u00e9", "\\u201c", "\\u002d", "\\u0073", "\\u005c", "k-"),
]


@settings(max_examples=1000)
@given(
    st.lists(st.sampled_from(SECRET_PARTS), max_size=12).map("".join),
    st.sampled_from(["my/key-123", 'my/key"', "my/keyé"]),
)
@example("\\nsk-" + "a" * 30, "")
@example("\\u201csk-" + "a" * 30, "")
@example("my\\\\/key\\u002d123", "my/key-123")
@example('my/key\\"', 'my/key"')
def test_skipped_escapes_never_hide_a_secret(text, key):
    """With a user pattern, the redactor decodes every escape."""
    assert Redactor([key]).redact_text(text) == Redactor([key], ["never there"]).redact_text(text)


@pytest.mark.parametrize("name", TOKENS)
def test_reason_is_redacted_before_truncation(name):
    reason = f"{'x' * (MAX_REASON_LENGTH - 15)} {TOKENS[name]} and more"
    assert "[redacted]" in redact_reason("error", reason, Redactor())


ENV_FILES = {
    "escaped quote": (r'DB_PASSWORD="ab\"cdefgh12"', ['ab"cdefgh12', r"ab\"cdefgh12"]),
    "escaped quote after a long prefix": (r'DB_PASSWORD="abcdefgh\"ijkl"', ['abcdefgh"ijkl']),
    "escaped single quote": (r"DB_PASSWORD='ab\'cd" + '"efgh' + "'", ["ab'cd\"efgh"]),
    "escaped backslash": (r'DB_PASSWORD="ab\\cdefgh"', [r"ab\cdefgh", r"ab\\cdefgh"]),
    "control escapes": (r'DB_PASSWORD="ab\ncd\tefgh"', ["ab\ncd\tefgh", r"ab\ncd\tefgh"]),
    "escaped dollar": (r'DB_PASSWORD="ab\$cdefgh"', ["ab$cdefgh", r"ab\$cdefgh"]),
    "unquoted escape": (r"DB_PASSWORD=ab\&cdefgh", ["ab&cdefgh", r"ab\&cdefgh"]),
    "shell concatenation": (r"DB_PASSWORD='ab'\''cdefgh' # it's new", ["ab'cdefgh"]),
    "backticks": ("DB_PASSWORD=`abcd efgh`", ["abcd efgh"]),
    "trailing backslash": ("A='x\\'\nDB_PASSWORD='abcdefgh\\'\nB_TOKEN='ijkl\nmnop'", ["abcdefgh\\", "ijkl\nmnop"]),
    "no interpolation": ("DB_PASSWORD=abc${HOME}def", ["abc${HOME}def"]),
    "export and comment": ('export DB_PASSWORD = "abcd # efgh" # the "new" one', ["abcd # efgh"]),
    "hash sign": ("DB_PASSWORD=#abcd#efgh # comment", ["#abcd#efgh"]),
    "duplicate name": ("DB_PASSWORD=abcdefgh\nDB_PASSWORD=ijklmnop", ["abcdefgh", "ijklmnop"]),
    "text after the quote": ('DB_PASSWORD="abcdefgh";', ["abcdefgh"]),
    "unclosed quote": ('A="x\nB_TOKEN=ijklmnop\nDB_PASSWORD="abcdefgh # comment', ["ijklmnop", "abcdefgh"]),
    "long and short lines": (f'DB_PASSWORD="{"Zq9" * 7}\nshort"', [f"{'Zq9' * 7}\nshort"]),
    "BOM and CRLF": (
        '\ufeffDB_PASSWORD="abcd\r\nefgh"\r\nB_TOKEN=ijklmé\r\n',
        ["abcd\nefgh", "abcd\r\nefgh", "ijklmé"],
    ),
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize(("content", "values"), ENV_FILES.values(), ids=ENV_FILES)
def test_env_file_value_is_fully_redacted_in_every_escaped_form(tmp_path, content, values, encoding):
    (tmp_path / ".env").write_bytes(content.encode(encoding))
    redactor = Redactor(find_env_file_secrets(tmp_path, tmp_path))
    for value in values:
        for text in (value, repr(value)[1:-1]):
            for _ in range(4):
                assert redactor.redact_text(f"<{text}>") == "<[redacted]>"
                text = json.dumps(text)[1:-1]


def test_env_file_comments_and_ordinary_variables_are_not_secrets(tmp_path):
    (tmp_path / ".env").write_text("# DB_PASSWORD='abcdefgh'\nREGION=\"eu-west-1\"\nA_TOKEN= # it's 'unset'\nB_TOKEN\n")
    assert find_env_file_secrets(tmp_path, tmp_path) == set()
