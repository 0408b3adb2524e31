"""Loopback HTTP servers with scripted responses."""

import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Response:
    status: int = 200
    body: object = ""
    headers: dict = field(default_factory=dict)


@dataclass
class Request:
    method: str
    path: str
    headers: object
    body: object
    handler: BaseHTTPRequestHandler
    raw_body: bytes = b""

    @property
    def prompt(self):
        return self.body["messages"][-1]["content"]

    @property
    def system(self):
        first = self.body["messages"][0]
        return first["content"] if first["role"] == "system" else ""


def build_completion(text, finish="stop", message=None, **extra):
    choice = {"index": 0, "finish_reason": finish, "message": {"role": "assistant", "content": text, **(message or {})}}
    return {"model": "served-1", "choices": [choice], "usage": {"prompt_tokens": 10, "completion_tokens": 5}, **extra}


def build_error(status, message="no", headers=None, **details):
    return Response(status, {"error": {"message": message, **details}}, headers or {})


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle_request(self):
        raw = self.rfile.read(int(self.headers.get("Content-Length") or 0))
        if self.headers.get("Transfer-Encoding") == "chunked":
            while size := int(self.rfile.readline(), 16):
                raw += self.rfile.read(size + 2)[:-2]
            self.rfile.readline()
        request = Request(self.command, self.path, self.headers, json.loads(raw) if raw else None, self, raw)
        self.server.requests.append(request)
        response = self.server.respond(request)
        if response is None:  # `respond` wrote to the socket itself, or wants it closed
            self.close_connection = True
            return
        if not isinstance(response, Response):
            response = Response(200, build_completion(response) if isinstance(response, str) else response)
        body = response.body if isinstance(response.body, str | bytes) else json.dumps(response.body)
        body = body.encode() if isinstance(body, str) else body
        self.send_response(response.status)
        for name, value in {"Content-Length": len(body), **response.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_PATCH = do_DELETE = do_CONNECT = handle_request

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    """`respond` takes a Request, and returns an output's text, a body, a Response, or None to disconnect."""

    request_queue_size = 256

    def __init__(self, respond=lambda request: "ok", tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.respond, self.requests = respond, []
        self.closing = threading.Event()
        self.root = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.url = f"{self.root}/v1"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, *_):
        pass  # tests disconnect clients deliberately

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()
