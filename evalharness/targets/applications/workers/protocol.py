"""The worker protocol: message types, and a loopback socket that carries one line of JSON per message.

Standard input and output are unsuitable, because the user's code, libraries and subprocesses all use them.
"""

import json
import re
import secrets
import socket
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from queue import SimpleQueue
from typing import BinaryIO, Literal, NamedTuple

from evalharness.errors import InvalidValueError
from evalharness.model import CallError, Json

_POLL_SECONDS = 0.05
_HANDSHAKE_TIMEOUT_SECONDS = 5.0
_STARTUP_MESSAGE_ID = 0  # the unsolicited message that reports the import's result
_JAVASCRIPT_FILE = re.compile(r".*\.([cm]?[jt]s|[jt]sx)")
_DOTTED_NAME = re.compile(r"[\w$]+(\.[\w$]+)*")


class FunctionName(NamedTuple):
    location: str  # a file, or a Python module
    name: str

    @classmethod
    def parse(cls, text: str) -> "FunctionName":
        location, _, name = text.strip().rpartition(":")
        parsed = cls(location, name)
        if not _DOTTED_NAME.fullmatch(name) or not (parsed.is_file or _DOTTED_NAME.fullmatch(location)):
            raise InvalidValueError(
                "a function must have the form `app.py:route`, `package.module:route` or `src/route.mjs:route`"
            )
        if location.startswith("/"):
            raise InvalidValueError(
                "a function's path must be relative to the config's directory, so that base runs its own copy"
            )
        return parsed

    @property
    def is_javascript(self) -> bool:
        return bool(_JAVASCRIPT_FILE.fullmatch(self.location))

    @property
    def is_file(self) -> bool:
        return self.is_javascript or self.location.endswith(".py")

    def __str__(self) -> str:
        return f"{self.location}:{self.name}"


class FunctionParameter(NamedTuple):
    name: str
    # An "object" is JavaScript's `{prompt, city}`. The last two are Python's `*args` and `**kwargs`.
    kind: Literal["positional", "keyword", "object", "any positional", "any keyword"]
    default: Literal["explicit", "none", "undefined"]  # "undefined" is JavaScript's implicit default


@dataclass(frozen=True)
class CallArguments:
    positional: Sequence[Json] = ()
    keyword: dict[str, Json] = field(default_factory=dict)  # Python only
    default_indexes: Sequence[int] = ()  # indexes in `positional` that use the parameter's default


class WorkerResult(NamedTuple):
    """`error` has the category BROKEN and the type "import", "crash", "timeout" or "too_large"."""

    value: Json = None
    error: CallError | None = None
    log: str = ""  # printed output and any traceback
    is_worker_lost: bool = False  # the worker exited or became unresponsive


class WorkerListener:
    """Accepts a connection from one worker, which authenticates with `secret`."""

    def __init__(self) -> None:
        self._socket = socket.create_server(("127.0.0.1", 0))
        self._socket.settimeout(_POLL_SECONDS)
        self.port: int = self._socket.getsockname()[1]
        self.secret = secrets.token_hex(16)

    def accept(self, should_wait: Callable[[], bool]) -> "WorkerConnection | None":
        while True:
            is_last_poll = not should_wait()
            with suppress(OSError):
                client_socket, _ = self._socket.accept()
                client_socket.settimeout(_HANDSHAKE_TIMEOUT_SECONDS)
                lines = client_socket.makefile("rb")
                if secrets.compare_digest(lines.readline(100).strip(), self.secret.encode()):
                    return WorkerConnection(client_socket, lines)
            if is_last_poll:
                return None

    def close(self) -> None:
        self._socket.close()


class WorkerConnection:
    """A reply is None if the worker has disconnected. Waiting for one raises queue.Empty on timeout."""

    def __init__(self, client_socket: socket.socket, lines: BinaryIO) -> None:
        client_socket.settimeout(None)
        client_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.is_open = True
        self._socket = client_socket
        self._startup_reply: SimpleQueue[Json] = SimpleQueue()
        self._pending_replies = {_STARTUP_MESSAGE_ID: self._startup_reply}
        self._outbox: SimpleQueue[bytes | None] = SimpleQueue()
        self._message_ids = count(_STARTUP_MESSAGE_ID + 1)
        self._lock = threading.Lock()
        threading.Thread(target=self._read_messages, args=(lines,), daemon=True).start()
        # An unresponsive worker does not read, which must not block the caller.
        threading.Thread(target=self._write_messages, daemon=True).start()

    def wait_for_startup(self, timeout: float) -> Json:
        return self._startup_reply.get(timeout=timeout)

    def send_request(self, message: Json, timeout: float) -> Json:
        reply: SimpleQueue[Json] = SimpleQueue()
        with self._lock:
            if not self.is_open:
                return None
            message_id = next(self._message_ids)
            self._pending_replies[message_id] = reply
        self._outbox.put(json.dumps({"id": message_id, **message}).encode() + b"\n")
        return reply.get(timeout=timeout)

    def stop_reading(self) -> None:
        """Shut down the read side. Messages already received are still delivered."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RD)

    def _write_messages(self) -> None:
        with suppress(OSError):
            for line in iter(self._outbox.get, None):
                self._socket.sendall(line)

    def _read_messages(self, lines: BinaryIO) -> None:
        with suppress(OSError, ValueError, RecursionError), lines:
            for line in lines:
                message = json.loads(line)
                with self._lock:
                    self._pending_replies.pop(message["id"]).put(message)
        with self._lock:
            self.is_open = False
            for reply in self._pending_replies.values():
                reply.put(None)
        self._outbox.put(None)
        self._socket.close()
