"""The single issue that stays open while a suite has drift."""

from evalharness.github.api import GitHubClient
from evalharness.model import Json


class TrackingIssue:
    def __init__(self, api: GitHubClient, suite: str) -> None:
        self._api = api
        self._marker = f"<!-- evalharness drift {suite} -->"
        self._issues_url = f"{api.repository_url}/issues"

    def fetch_body(self) -> str:
        """Return the open issue's body, or an empty string if there is none."""
        issues = self._list_open_issues()
        return str(issues[0]["body"]) if issues else ""

    def open_or_update(self, title: str, text: str) -> None:
        fields = {"title": title, "body": f"{self._marker}\n{text}"}
        issues = self._list_open_issues()
        if issues:
            self._update_issue(issues[0], fields)
        else:
            self._api.request_json("POST", self._issues_url, fields)
            issues = self._list_open_issues()
        for duplicate in issues[1:]:  # two runs can each open one concurrently
            self._update_issue(duplicate, {"state": "closed"})

    def post_comment(self, text: str, *, close: bool) -> None:
        for issue in self._list_open_issues():
            self._api.request_json("POST", f"{self._issues_url}/{issue['number']}/comments", {"body": text})
            if close:
                self._update_issue(issue, {"state": "closed"})

    def _list_open_issues(self) -> list[Json]:
        issues = filter(self._is_tracking_issue, self._api.iter_items(f"{self._issues_url}?state=open&per_page=100"))
        return sorted(issues, key=lambda issue: issue["number"])

    def _is_tracking_issue(self, issue: Json) -> bool:
        """Return whether `issue` has the marker and the token's author, as anyone can paste the marker.

        An App token cannot query its login. Any bot then matches, as only repository owners can install one.
        """
        if issue.get("pull_request") or not (issue.get("body") or "").startswith(self._marker):
            return False
        author = (issue.get("user") or {}).get("login", "")
        return bool(author == self._api.login or (author.endswith("[bot]") and self._api.login.endswith("[bot]")))

    def _update_issue(self, issue: Json, fields: Json) -> None:
        self._api.request_json("PATCH", f"{self._issues_url}/{issue['number']}", fields)
