"""A small application around a model: it asks for a team, and turns the reply into a ticket."""

import json
import os
from urllib.request import Request, urlopen

PROMPT = "Which team should answer this message: billing or shipping? Reply with one word."
QUEUES = {"billing": 1, "shipping": 2}


def ask_model(message: str) -> str:
    messages = [{"role": "system", "content": PROMPT}, {"role": "user", "content": message}]
    body = json.dumps({"model": os.environ.get("ROUTER_MODEL", "any"), "messages": messages}).encode()
    headers = {"Content-Type": "application/json", "Authorization": f"Bearer {os.environ.get('ROUTER_KEY', '')}"}
    with urlopen(Request(f"{os.environ['ROUTER_URL']}/chat/completions", body, headers), timeout=30) as reply:
        return json.load(reply)["choices"][0]["message"]["content"]


def route(message: str) -> dict:
    team = ask_model(message).strip(" .").lower()
    return {"team": team, "queue": QUEUES.get(team, 0)}
