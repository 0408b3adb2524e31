"""A REST API client with pagination, retries and rate limit handling."""

import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from functools import cached_property
from urllib.parse import urlsplit

import requests

from evalharness.model import Json
from evalharness.retry_after import parse_retry_after

TIMEOUT_SECONDS = 10.0
MAX_TOTAL_WAIT_SECONDS = 90.0  # summed over all requests
MAX_ATTEMPTS = 4
MAX_PAGES = 100
ACTIONS_BOT_LOGIN = "github-actions[bot]"


class GitHubError(Exception):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class GitHubClient:
    def __init__(self, url: str, token: str, repository: str) -> None:
        self.api_url = url.rstrip("/")
        self.repository_url = f"{self.api_url}/repos/{repository}"
        self._session = requests.Session()
        self._session.headers["Accept"] = "application/vnd.github+json"
        self._token = token
        self._waited_seconds = 0.0

    def _add_authorization(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        """Add the token. Passing this as `auth` keeps a .netrc file from overriding it."""
        request.headers["Authorization"] = f"Bearer {self._token}"
        return request

    @cached_property
    def login(self) -> str:
        """The token's user name. The job's token may not query it, and always belongs to the same bot."""
        try:
            return str(self.request_json("GET", f"{self.api_url}/user")["login"])
        except GitHubError as error:
            if error.status in (403, 404):
                return ACTIONS_BOT_LOGIN
            raise

    def request_json(self, method: str, url: str, body: Json = None) -> Json:
        response = self._send_with_retries(method, url, body)
        return _parse_json(response) if response.content else None

    def iter_items(self, url: str) -> Iterator[Json]:
        for _ in range(MAX_PAGES):
            response = self._send_with_retries("GET", url, None)
            yield from _parse_json(response)
            url = response.links.get("next", {}).get("url", "")
            if urlsplit(url)[:2] != urlsplit(self.api_url)[:2]:  # the last page, or a host that must not get the token
                return

    def _send_once(self, method: str, url: str, body: Json) -> requests.Response:
        """Send one request in a daemon thread, for an overall deadline: the timeout of requests restarts per byte."""
        future = Future[requests.Response]()

        def send_request() -> None:
            try:
                response = self._session.request(
                    method, url, json=body, auth=self._add_authorization, timeout=TIMEOUT_SECONDS
                )
                future.set_result(response)
            except Exception as error:
                future.set_exception(error)

        threading.Thread(target=send_request, daemon=True).start()
        return future.result(3 * TIMEOUT_SECONDS)

    def _send_with_retries(self, method: str, url: str, body: Json) -> requests.Response:
        """Send a request, and retry it after a rate limit or a server error."""
        for attempt in range(1, MAX_ATTEMPTS + 1):
            try:
                response = self._send_once(method, url, body)
            except OSError as error:
                raise GitHubError(f"GitHub could not be reached ({type(error).__name__})") from None
            if response.ok:
                return response
            wait_seconds = _parse_rate_limit_wait(response)
            # A POST that got a 5xx may have been applied, and a retry would post twice.
            if wait_seconds is None and response.status_code >= 500 and method != "POST":
                wait_seconds = 0.25 * 2**attempt
            if (
                wait_seconds is None
                or attempt == MAX_ATTEMPTS
                or self._waited_seconds + wait_seconds > MAX_TOTAL_WAIT_SECONDS
            ):
                break
            self._waited_seconds += wait_seconds
            time.sleep(wait_seconds)
        if _parse_rate_limit_wait(response) is not None:
            raise GitHubError("GitHub's rate limit did not reset in time")
        raise GitHubError(f"GitHub returned HTTP {response.status_code}", response.status_code)


def _parse_json(response: requests.Response) -> Json:
    try:
        return response.json()
    except ValueError:
        raise GitHubError("GitHub's response was not JSON") from None


def _parse_rate_limit_wait(response: requests.Response) -> float | None:
    """Return the seconds to wait if `response` is a rate limit, or None. A 403 may also be a missing permission."""
    headers = response.headers
    if response.status_code not in (403, 429):
        return None
    retry_after = parse_retry_after(headers)
    if retry_after is not None:
        return retry_after
    resets_at = headers.get("x-ratelimit-reset", "")
    if headers.get("x-ratelimit-remaining") == "0" and resets_at.isdecimal():
        return max(0.0, int(resets_at) - time.time()) + 1
    # A secondary limit may have no header, and is then identified only by its message.
    if response.status_code == 429 or "rate limit" in response.text.lower():
        return 60.0
    return None
