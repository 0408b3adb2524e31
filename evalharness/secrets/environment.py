"""Secrets in environment variables, and in the `.env` files that an application loads by itself."""

import codecs
import io
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from evalharness.secrets.urls import find_url_passwords

# These match a variable name in upper snake case.
_SECRET_NAME = re.compile(
    r"PASSW(OR)?D|PASSPHRASE|SECRET|CREDENTIAL|(API|ACCESS|PRIVATE)_?KEY|TOKEN(_|$)|_(PASS|PWD)(_|$)"
)
_AMBIGUOUS_NAME = re.compile(r"(^|_)(KEYS?|AUTH|AUTHORIZATION|PAT|COOKIE|WEBHOOK|DSN)(_|$)")
_SECRET_METADATA_NAME = re.compile(
    r"_(FILE|PATH|DIR|NAME|ID|ENV|TYPE|MODE|METHOD|HEADER|HOST|DOMAIN|USER|USERNAME|MODEL|PROVIDER|REGION|LIMIT|TTL)$"
)
# One parameter of a connection string or a query string.
_SECRET_PARAMETER = re.compile(r"(password|pwd|key|token|secret|sig)=([^\s;&]+)", re.IGNORECASE)
_PLACEHOLDER = re.compile(
    r"[0-9.]{,7}|enabled|disabled|required|optional|default|example|changeme|password|secret|postgres|bearer",
    re.IGNORECASE,
)
_PATH = re.compile(r"(~|\.{,2})(/[\w.@-]+)+/?")
_PLAIN_WORDS = re.compile(r"[A-Za-z]{,15}([_.:, -][A-Za-z]{,15})*")
_BASE64 = re.compile(r"(?=.*[A-Z])(?=.*[a-z])[A-Za-z0-9/]{20,}")
_MIN_SECRET_LINE_LENGTH = 20

MAX_ENV_FILE_BYTES = 4_000_000
_MAX_SHELL_WORD_LENGTH = 20_000  # shlex takes quadratic time
_TEMPLATE_SUFFIXES = (".example", ".sample", ".template")
_BACKSLASH_MASK = "\ud800"  # a lone surrogate, which decoded text never contains
_INLINE_COMMENT = re.compile(r"(^|\s)#.*")


def find_env_secrets(env: Mapping[str, str]) -> set[str]:
    """Return the values in `env` whose names indicate a secret, and the passwords embedded in any value."""
    secrets = set()
    for name, value in env.items():
        secrets |= find_url_passwords(value)
        for parameter_name, parameter_value in _SECRET_PARAMETER.findall(value):
            if parameter_name.lower() != "key" or not _PLAIN_WORDS.fullmatch(parameter_value):
                secrets.add(parameter_value)
        if _is_secret_variable(name, value.strip()):
            secrets |= _split_secret(value.strip())
    return {secret for secret in secrets if not _is_harmless(secret)}


def _is_secret_variable(name: str, value: str) -> bool:
    name = name.upper().replace("-", "_")
    if _SECRET_METADATA_NAME.search(name):
        return False
    if _SECRET_NAME.search(name):
        return True
    # SORT_KEY=created_at and SIGNING_KEY=9f8e7d6c differ only in their values.
    return bool(_AMBIGUOUS_NAME.search(name)) and not _PLAIN_WORDS.fullmatch(value)


def _split_secret(value: str) -> set[str]:
    """Return the substrings to redact for `value`. Long lines count separately, so any line separator matches."""
    lines = {line.strip() for line in value.splitlines()}
    if len(lines) == 1:
        return {value, value.removeprefix("Bearer ")}
    # PEM boundary lines are excluded because the redactor matches the entire block by them.
    long_lines = {line for line in lines if len(line) >= _MIN_SECRET_LINE_LENGTH and not line.startswith("-----")}
    return long_lines if long_lines and "PRIVATE KEY-----" in value else long_lines | {value}


def _is_harmless(value: str) -> bool:
    """Return whether `value` is a path, a short number or a placeholder word, all common in ordinary text."""
    if _PLACEHOLDER.fullmatch(value):
        return True
    if not _PATH.fullmatch(value):
        return False
    return not _BASE64.fullmatch(value) or os.path.lexists(value)  # one base64 key in 64 starts with a slash


def find_env_file_secrets(directory: Path, root: Path) -> set[str]:
    """Return the secrets in the `.env` and `.env.*` files of `directory` and its ancestors up to `root`."""
    secrets = set()
    for ancestor in (directory, *directory.parents):
        if not ancestor.is_relative_to(root):
            break
        for path in (ancestor / ".env", *ancestor.glob(".env.*")):
            if path.name.endswith(_TEMPLATE_SUFFIXES) or not (text := _read_env_file(path)):
                continue
            for name, value in set(_iterate_assignments(text)):
                secrets |= find_env_secrets({name: value})
                if "\n" in value:  # a shell keeps the CRLF line endings of a multi-line value
                    secrets |= find_env_secrets({name: value.replace("\n", "\r\n")})
    return secrets


def _read_env_file(path: Path) -> str:
    """Return the text of `path` with LF line endings, or "" if it is unreadable or not a regular file."""
    try:
        if not path.is_file():  # reading a named pipe could block forever
            return ""
        with path.open("rb") as stream:
            content = stream.read(MAX_ENV_FILE_BYTES)
    except OSError:
        return ""
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = content.decode("utf-16" if is_utf16 else "utf-8-sig", errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _iterate_assignments(text: str) -> Iterator[tuple[str, str]]:
    """Yield each variable name in `text` with every value that a loader could give it, without interpolation.

    The application's loader is unknown, and loaders disagree on escapes and on which duplicate assignment wins.
    """
    # Imported only if there is a file to parse. `dotenv_values` would drop duplicates and invalid statements.
    from dotenv.parser import parse_stream

    # With its backslashes masked, the text parses as in a loader that has no escape sequences.
    for source in {text, text.replace("\\", _BACKSLASH_MASK)}:
        for binding in parse_stream(io.StringIO(source)):
            if binding.key and binding.value:
                yield binding.key, binding.value.replace(_BACKSLASH_MASK, "\\")
            statement = binding.original.string.replace(_BACKSLASH_MASK, "\\").strip()
            # An unclosed quote makes an invalid statement extend over the assignments that follow it.
            for assignment in {statement, *statement.split("\n")} if binding.error else {statement}:
                left_side, _, raw_value = assignment.partition("=")
                words = left_side.split()
                if words and not words[0].startswith("#"):
                    for value in _iterate_alternative_values(raw_value.strip()):
                        yield words[-1], value


def _iterate_alternative_values(raw_value: str) -> Iterator[str]:
    """Yield what loaders other than python-dotenv, such as a shell or Node.js, make of `raw_value`."""
    quote, rest = raw_value[:1], raw_value[1:]
    if quote in ('"', "'", "`"):
        if quote in rest:
            yield rest.partition(quote)[0]
            yield rest.rpartition(quote)[0]
        else:
            yield _INLINE_COMMENT.sub("", rest)
            yield _INLINE_COMMENT.sub("", raw_value)
    if re.match(r"""[^\s#]*["'\\]""", raw_value):
        lexer = shlex.shlex(raw_value[:_MAX_SHELL_WORD_LENGTH], posix=True)
        lexer.whitespace_split = True
        lexer.commenters = ""
        with suppress(ValueError):  # an unclosed quote
            word = lexer.get_token() or ""
            yield word
            yield re.sub(r"\\([$`])", r"\1", word)  # unlike a shell, shlex keeps these escapes in double quotes
