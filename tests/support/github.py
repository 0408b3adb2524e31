"""A fake of the parts of GitHub's API that Gitea lacks: pagination, size limits, rate limits and bots."""

import re
from itertools import count
from urllib.parse import parse_qs, urlsplit

from tests.support.server import Response, Server

BOT = "github-actions[bot]"
REPOSITORY = "/repos/dev/demo"


class GitHub(Server):
    def __init__(self):
        super().__init__(self._handle_request)
        self.comments, self.issues, self.exchanges = [], [], []
        self.login, self.head_sha = BOT, None
        self.interruptions = []  # returned instead of the next responses
        self._ids = count(1)

    def add(self, items, login, **fields):
        number = next(self._ids)
        user = {"login": login, "type": "Bot" if login.endswith("[bot]") else "User"}
        items.append(
            {
                "id": number,
                "user": user,
                **({"number": number, "state": "open"} if items is self.issues else {}),
                **fields,
            }
        )
        return items[-1]

    def _handle_request(self, request):
        if self.interruptions:
            return self.interruptions.pop(0)
        response = self._route_request(request, request.method, urlsplit(request.path).path.removeprefix(REPOSITORY))
        self.exchanges.append((request, response))
        return response

    def _route_request(self, request, method, path):
        if len((request.body or {}).get("body", "")) > 65_536:
            return Response(422, {"message": "Validation Failed"})
        number = int(match[0]) if (match := re.search(r"\d+", path)) else None
        match method, re.sub(r"\d+", "N", path):
            case "GET", "/user":
                return Response(403, {"message": "Resource not accessible by integration"})
            case "GET", "/pulls/N":
                return (
                    Response(200, {"head": {"sha": self.head_sha}})
                    if self.head_sha
                    else Response(404, {"message": "Not Found"})
                )
            case "GET", "/issues/N/comments":
                return self._build_page(request, self.comments)
            case "POST", "/issues/N/comments":
                return Response(201, self.add(self.comments, self.login, **request.body))
            case "DELETE", "/issues/comments/N":
                self.comments[:] = [entry for entry in self.comments if entry["id"] != number]
                return Response(204)
            case "GET", "/issues":
                return self._build_page(request, [entry for entry in self.issues if entry["state"] == "open"])
            case "POST", "/issues":
                return Response(201, self.add(self.issues, self.login, **request.body))
            case "PATCH", "/issues/N" | "/issues/comments/N":
                item = next(entry for entry in self.comments + self.issues if entry["id"] == number)
                item.update(request.body)
                return Response(200, item)
        return Response(404, {"message": "Not Found"})

    def _build_page(self, request, items):
        query = {key: values[0] for key, values in parse_qs(urlsplit(request.path).query).items()}
        size, page = min(100, int(query.get("per_page", 30))), int(query.get("page", 1))
        next_url = f"{self.root}{urlsplit(request.path).path}?per_page={size}&page={page + 1}"
        headers = {"Link": f'<{next_url}>; rel="next"'} if page * size < len(items) else {}
        return Response(200, items[(page - 1) * size : page * size], headers)
