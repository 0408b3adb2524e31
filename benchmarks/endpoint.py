"""A loopback mock endpoint for benchmarks, with negligible overhead.

The first path segment is a script of options: /delay=0.2,size=100000/v1. A request whose body contains `rate=0.7`
gets the correct output with that probability. With `breaks=7`, the edited prompt gets a wrong output for order 7.
`speed` divides the script's durations. GET returns the counters. Given a PEM file with a key and a certificate, it
also serves HTTPS, where it responds as hosted providers do: with chunked encoding and many headers.
"""

import asyncio
import json
import re
import ssl
import sys
import time
from collections import Counter
from functools import cache
from random import Random

CORRECT_OUTPUT, WRONG_OUTPUT = '{"team": "billing"}', '{"team": "shipping"}'
JUDGE_VERDICT = '{"reason": "It does.", "passes": true}'
TRANSIENT_ERRORS = {
    "reset": b"",
    "cut": b'HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n{"choi',
    "html": (200, "<html>"),
    "inner": (200, '{"error": {"code": 502}}'),
    "500": (500, "{}"),
    "429": (429, "{}"),
    "hang": None,
}
FATAL_ERRORS = {"key": (401, "{}"), "credit": (429, '{"error": {"type": "insufficient_quota"}}')}
HOSTED_HEADERS = "".join(f"X-Provider-Header-{number}: {'0123456789' * 3}\r\n" for number in range(22))
HEAD_PROMPT_MARKER = "Reply with JSON only"  # a substring of head's prompt only
LIFETIME_SECONDS = 4 * 3600


@cache
def pad_output(output: str, size: int) -> str:
    """Pad `output` to about `size` bytes, with the quotes, newlines and accents that a real response must escape."""
    item = {"name": "Café au lait", "qty": 2, "note": 'Asked for it "right away", though the invoice was high.'}
    return json.dumps(json.loads(output) | {"items": [item] * (size // 120)}, indent=1, ensure_ascii=False)


@cache
def encode_json(text: str) -> str:
    return json.dumps(text)


class MockEndpoint:
    def __init__(self) -> None:
        self.counts = Counter[str]()
        self.requests_by_minute = Counter[int]()
        self.in_flight_count = 0
        self.rng = Random(0)
        self.slot = asyncio.Lock()
        self.tokens = 0.0
        self.last_refill_time = 0.0

    async def handle_connection(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while True:
                request_head = (await reader.readuntil(b"\r\n\r\n")).decode()
                length = re.search(r"(?i)content-length: *(\d+)", request_head)
                body = await reader.readexactly(int(length[1])) if length else b""
                script = dict(re.findall(r"(\w+)=([\w.]+)", request_head.split()[1]))
                response = await self.build_response(script, body.decode())
                if not isinstance(response, tuple):
                    writer.write(response if response is not None else await reader.read())
                    break
                retry_after_header = f"Retry-After: {script['wait']}\r\n" if "wait" in script else ""
                status, text = response
                payload = f"Content-Length: {len(text)}\r\n\r\n{text}"
                if writer.get_extra_info("sslcontext"):
                    payload = f"{HOSTED_HEADERS}Transfer-Encoding: chunked\r\n\r\n{len(text):x}\r\n{text}\r\n0\r\n\r\n"
                writer.write(
                    f"HTTP/1.1 {status} -\r\nContent-Type: application/json\r\n{retry_after_header}{payload}".encode()
                )
        except (asyncio.IncompleteReadError, OSError):
            pass
        writer.close()

    async def build_response(self, script: dict[str, str], body: str) -> tuple[int, str] | bytes | None:
        if "github" in script:  # the minimum of the GitHub API needed to post a comment
            self.counts["comments"] += bool(body)
            return 200, '{"user": {"login": "bot"}}' if body else "[]"
        if not body:
            return 200, json.dumps(self.counts)
        self.counts["requests"] += 1
        if "always" in script:
            return (TRANSIENT_ERRORS | FATAL_ERRORS)[script["always"]]
        if "head" in script and HEAD_PROMPT_MARKER in body:
            return TRANSIENT_ERRORS[script["head"]]
        if self.rng.random() < float(script.get("faulty", 0)):
            return TRANSIENT_ERRORS[
                self.rng.choices(list(TRANSIENT_ERRORS), [20] * (len(TRANSIENT_ERRORS) - 1) + [1])[0]
            ]
        if self.rng.random() < float(script.get("hangs", 0)):
            return TRANSIENT_ERRORS["hang"]
        if self.is_rate_limited(script):
            return TRANSIENT_ERRORS["429"]
        rate = re.search(r"rate=([\d.]+)", body)
        is_correct = not rate or self.rng.random() < float(rate[1])
        if "breaks" in script and f"order {script['breaks']}." in body and HEAD_PROMPT_MARKER in body:
            is_correct = False
        self.in_flight_count += 1
        await self.simulate_latency(script, is_correct)
        self.in_flight_count -= 1
        self.counts["responses"] += 1
        text = CORRECT_OUTPUT if is_correct else WRONG_OUTPUT
        if "verdict" in script:
            text = JUDGE_VERDICT
        if "size" in script:
            text = pad_output(text, int(script["size"]))
        choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "TEXT"}}
        usage = {"prompt_tokens": 20, "completion_tokens": 6, "total_tokens": 26}
        identity = {"id": f"c{self.counts['responses']}", "created": 1, "object": "chat.completion", "model": "m"}
        return 200, json.dumps({**identity, "choices": [choice], "usage": usage}).replace('"TEXT"', encode_json(text))

    async def simulate_latency(self, script: dict[str, str], is_correct: bool) -> None:
        if "slot" in script:
            async with self.slot:
                await asyncio.sleep(float(script["slot"]))
        delay = float(script.get("delay", 0)) + float(script.get("right" if is_correct else "wrong", 0))
        if "upto" in script:
            delay = self.rng.uniform(delay, float(script["upto"]))
        if delay:
            await asyncio.sleep(delay / float(script.get("speed", 1)))

    def is_rate_limited(self, script: dict[str, str]) -> bool:
        if "cap" in script and self.in_flight_count >= int(script["cap"]):
            return True
        if "minute" in script:
            minute = int(time.monotonic() * float(script.get("speed", 1)) / 60)
            self.requests_by_minute[minute] += 1
            return self.requests_by_minute[minute] > int(script["minute"])
        if "limit" in script:
            return not self.acquire_token(float(script["limit"]), float(script.get("burst", script["limit"])))
        return False

    def acquire_token(self, rate: float, burst: float) -> bool:
        now = time.monotonic()
        self.tokens = min(burst, self.tokens + (now - self.last_refill_time) * rate)
        self.last_refill_time = now
        has_token = self.tokens >= 1
        self.tokens -= has_token
        return has_token


async def main() -> None:
    endpoint = MockEndpoint()
    contexts: list[ssl.SSLContext | None] = [None]
    for certificate in sys.argv[1:]:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate)
        contexts.append(context)
    servers = [
        await asyncio.start_server(endpoint.handle_connection, "127.0.0.1", 0, backlog=1024, ssl=context)
        for context in contexts
    ]
    print(*(server.sockets[0].getsockname()[1] for server in servers), flush=True)
    await asyncio.sleep(LIFETIME_SECONDS)


if __name__ == "__main__":
    asyncio.run(main())
