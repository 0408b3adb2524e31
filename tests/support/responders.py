"""Scripted models, as `respond` functions for a Server. The cases of `build_cases` expect "ok"."""

from collections import Counter

from tests.support.server import build_completion


def break_cases(*ids):
    """Fail the cases `ids` if the system prompt contains "bad"."""
    return lambda request: "wrong" if "bad" in request.system and request.prompt in ids else "ok"


def simulate_drift(*ids):
    """Fail the cases `ids` under any system prompt, and report a new served model."""
    return lambda request: build_completion("wrong" if request.prompt in ids else "ok", model="served-2")


def fail_every_third(case_id):
    call_counts = Counter()

    def respond(request):
        call_counts[request.system, request.prompt] += 1
        return "wrong" if request.prompt == case_id and call_counts[request.system, request.prompt] % 3 == 1 else "ok"

    return respond


def block_until_closed(request):
    request.handler.server.closing.wait(20)
