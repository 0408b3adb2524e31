"""One case from standard input, or with a port, a service."""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.error import URLError

from ticket_router import route


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["message"]
        try:
            ticket = route(message)
        except URLError:
            self.send_error(502)  # the provider's trouble, not ours
            return
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"ticket": ticket}).encode())


if len(sys.argv) > 1:
    ThreadingHTTPServer.request_queue_size = 128
    server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler)
    print(server.server_port, flush=True)
    server.serve_forever()
try:
    print(json.dumps(route(json.load(sys.stdin)["prompt"])))
except URLError:
    sys.exit(75)  # the same, for a command
