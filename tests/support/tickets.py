"""A dataset of support tickets, and a scripted model that routes them to teams."""

import json

TEAMS = ("cards", "refunds", "topups")
ROWS = [{"text": f"{team} {number}", "team": team} for team in TEAMS for number in range(20)]
TICKETS = {
    "dataset": "tickets",
    "rows": "data/tickets.jsonl",
    "system_file": "prompt.txt",
    "prompt": "{{ text }}",
    "grader": "exact",
    "expect": {"team": "{{ team }}"},
}


def build_numbered_rows(teams, numbers):
    return {f"{team} {number}" for team in teams for number in numbers}


def build_router(**misrouted_by_prompt):
    """Return a `respond` that misroutes the tickets in `misrouted_by_prompt[system prompt]`.

    A misrouted ticket goes to `topups`, or to `cards` if it belongs to `topups`.
    """

    def respond(request):
        team = request.prompt.split()[0]
        if request.prompt in misrouted_by_prompt.get(request.system, ()):
            team = "cards" if team == "topups" else "topups"
        return json.dumps({"team": team})

    return respond
