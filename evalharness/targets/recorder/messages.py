"""Reading of HTTP/1 requests and TLS ClientHello messages from a client."""

import io
import re
import socket
import struct
from contextlib import suppress
from typing import NamedTuple

MAX_HEAD_BYTES = 2**20
_HEAD_END = b"\r\n\r\n"
# A worker precedes each request with a line that has its attempt's tag.
_REQUEST_LINE = re.compile(r"(?:TAG (\w+)\r\n)*([A-Z]+) (\S+) (HTTP/1\.[01])\r\n")
_SERVER_NAME_EXTENSION = 0
_ALPN_EXTENSION = 16


class RequestHead(NamedTuple):
    tag: str | None
    method: str
    target: str
    version: str
    headers: list[tuple[str, str]]  # in their original order and case

    @property
    def is_persistent(self) -> bool:
        """Whether the client expects the connection to stay open after the response."""
        option = self.get_header("connection").lower()
        return option == "keep-alive" or (option != "close" and self.version == "HTTP/1.1")

    def get_header(self, name: str) -> str:
        return next((value for key, value in self.headers if key.lower() == name), "")


class ClientHello(NamedTuple):
    server_name: str | None = None
    supports_http1: bool = True


def parse_head(data: bytes) -> RequestHead:
    """Parse a request's head. Raise ValueError if `data` is not one."""
    text = data.decode("latin-1")
    match = _REQUEST_LINE.match(text)
    if not match or not data.endswith(_HEAD_END):
        raise ValueError("not an HTTP/1 request")
    fields = (line.partition(":") for line in text[match.end() :].split("\r\n") if line)
    return RequestHead(
        match[1], match[2], match[3], match[4], [(name, value.strip(" \t")) for name, _, value in fields]
    )


def receive_head(sock: socket.socket) -> bytes:
    """Receive a head from the plain socket `sock`, leaving all later bytes unread."""
    head = b""
    while not head.endswith(_HEAD_END) and len(head) < MAX_HEAD_BYTES:
        available = sock.recv(2**16, socket.MSG_PEEK)
        if not available:
            break
        end = (head + available).find(_HEAD_END)
        head += sock.recv(len(available) if end < 0 else end + len(_HEAD_END) - len(head))
    return head


def read_head(reader: io.BufferedReader) -> bytes:
    head = b""
    while not head.endswith(_HEAD_END) and (line := reader.readline(MAX_HEAD_BYTES - len(head))):
        head += line
    return head


def read_body(reader: io.BufferedReader, head: RequestHead) -> tuple[bytes, bytes]:
    """Return the request's body as it was transmitted, and without its chunk framing."""
    if "chunked" not in head.get_header("transfer-encoding").lower():
        body = reader.read(max(0, int(head.get_header("content-length") or 0)))
        return body, body
    raw_parts = [reader.readline()]
    chunks = []
    while size := int(raw_parts[-1].partition(b";")[0], 16):
        chunks.append(reader.read(size))
        raw_parts += [chunks[-1], reader.readline(), reader.readline()]
    while raw_parts[-1].strip():  # trailers
        raw_parts.append(reader.readline())
    return b"".join(raw_parts), b"".join(chunks)


def parse_client_hello(record: bytes) -> ClientHello:
    """Parse the TLS `record` that opens a connection (RFC 8446, section 4.1.2)."""
    hello = ClientHello()
    with suppress(struct.error, UnicodeError):
        offset = 43  # the record header, the handshake header, the version and the random bytes
        for length_size in (1, 2, 1):  # the session id, the cipher suites and the compression methods
            offset += length_size + int.from_bytes(record[offset : offset + length_size])
        offset += 2
        while offset < len(record):
            extension_type, length = struct.unpack_from(">HH", record, offset)
            data = record[offset + 4 : offset + 4 + length]
            offset += 4 + length
            if extension_type == _SERVER_NAME_EXTENSION:
                hello = hello._replace(server_name=data[5:].decode("ascii"))
            elif extension_type == _ALPN_EXTENSION:
                hello = hello._replace(supports_http1=b"http/1." in data)
    return hello
