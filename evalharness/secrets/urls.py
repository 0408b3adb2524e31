"""URL origins, URL validation, and the secrets that a URL can contain."""

import re
from urllib.parse import quote, unquote, urlsplit

_HOST = re.compile(r"\w[\w.:-]*|:[0-9a-f:]+")
_KEY_NAME = re.compile("key|code|token|secret|sig", re.IGNORECASE)
# Digits and a slash after the colon are a port and a path, and the path may contain an @.
_PASSWORD = re.compile(r"://[^\s:/]*:(?![0-9]+/)((?:(?!://)\S)+)@")
_STANDARD_API_PATH = re.compile(
    r"(/(v[0-9]\w{0,6}|api|openai|anthropic|inference|compatible-mode|deployments|chat|completions|responses|messages))*"
)
_MIN_SECRET_SEGMENT_LENGTH = 12


def get_origin(url: str) -> str:
    """Return the scheme, host and port of `url`. URLs that differ in any of these count as different hosts."""
    scheme, _, rest = url.lower().partition("://")
    host = re.split("[/?#]", rest)[0]
    default_port = ":443" if scheme == "https" else ":80"
    return f"{scheme}://{host.removesuffix(default_port)}"


def find_url_error(url: str) -> str | None:
    """Return why the endpoint `url` is invalid, or None. The message never quotes `url`, which may be secret."""
    if not _is_well_formed(url):
        return "the endpoint's URL must look like https://host/v1"
    if "@" in urlsplit(url).netloc:
        return "the endpoint's URL must not contain a password; use `api-key-env` or `headers`"
    return None


def _is_well_formed(url: str) -> bool:
    try:
        parts = urlsplit(url)
        host = parts.hostname or ""
        host.encode("idna")
        if parts.scheme not in ("http", "https") or parts.port == 0:
            return False
    except ValueError:
        return False
    return bool(_HOST.fullmatch(host)) and not re.search(r"[\s\\]", url)


def _get_encodings(text: str) -> set[str]:
    return {text, unquote(text)}


def find_query_keys(url: str) -> set[str]:
    """Return the values of the query parameters in `url` whose names indicate a key."""
    keys = set()
    for parameter in url.partition("?")[2].split("&"):
        name, _, value = parameter.partition("=")
        if _KEY_NAME.search(name):
            keys |= _get_encodings(value)
    return keys


def find_url_passwords(text: str) -> set[str]:
    """Return the passwords of the URLs in `text`, both as is and percent-decoded."""
    passwords = set()
    for password in _PASSWORD.findall(text):
        passwords |= _get_encodings(password)
    return passwords


def find_path_secrets(url: str) -> set[str]:
    """Return the path of `url` and its long segments, unless it is a standard API path such as /api/v1.

    Segments count separately because a page that echoes the path may escape its slashes.
    """
    after_scheme = url.partition("://")[2].partition("?")[0]
    path = "/" + after_scheme.partition("/")[2]
    path = path.removesuffix("/chat/completions").rstrip("/")
    if _STANDARD_API_PATH.fullmatch(path):
        return set()
    secrets = {*_get_encodings(path), quote(path, safe="")}
    for segment in path.split("/"):
        if len(segment) >= _MIN_SECRET_SEGMENT_LENGTH and not _STANDARD_API_PATH.fullmatch(f"/{segment}"):
            secrets |= _get_encodings(segment)
    return secrets
