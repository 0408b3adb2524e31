"""What `Transport` sends, and when it reuses a connection. The command-level tests are in test_connections.py."""

import gzip
import socket
import threading
from base64 import b64encode
from contextlib import closing

import pytest

from evalharness.model import ErrorCategory
from evalharness.targets.http.connector import Connector, Destination
from evalharness.targets.http.transport import Transport
from tests.support.server import Response, Server


@pytest.fixture
def server(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    with Server(lambda request: Response(200, "ok")) as server:
        yield server


def post_once(url, headers=None, body=b"{}"):
    with closing(Transport(url, headers or {})) as transport:
        return transport.post(body, 20)


@pytest.mark.parametrize(
    ("suffix", "expected"),
    [
        ("", "/"),
        ("/v1/chat?api-version=1&a=b%20c#part", "/v1/chat?api-version=1&a=b%20c"),
        ("/café/m:generate?q=ü", "/caf%C3%A9/m:generate?q=%C3%BC"),
    ],
)
def test_the_request_target_is_percent_encoded_once(server, suffix, expected):
    assert post_once(server.root + suffix).text == "ok"
    assert server.requests[0].path == expected


def test_a_configured_header_replaces_the_default_in_any_case_except_the_length(server):
    post_once(server.root, {"HOST": "gateway.example", "user-agent": "mine", "content-length": "0"})
    headers = server.requests[0].headers
    assert [headers.get_all(name) for name in ("Host", "User-Agent", "Content-Length")] == [
        ["gateway.example"],
        ["mine"],
        ["2"],
    ]


def test_a_response_is_decompressed_and_its_headers_ignore_case(server):
    server.respond = lambda request: Response(200, gzip.compress("é".encode()), {"Content-Encoding": "gzip"})
    response = post_once(server.root)
    assert (response.text, response.headers["content-encoding"]) == ("é", "gzip")


def test_an_idle_connection_that_the_server_closed_is_replaced(server):
    with closing(Transport(server.root, {})) as transport:
        transport.post(b"{}", 20)
        server.requests[0].handler.connection.shutdown(socket.SHUT_RDWR)
        assert transport.post(b"{}", 20).text == "ok"
    assert len({request.handler.client_address for request in server.requests}) == 2


def test_a_response_is_read_if_the_server_closes_before_it_has_read_the_body(server):
    def reject_request():
        with listener.accept()[0] as connection:
            connection.recv(1000)
            connection.sendall(b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=reject_request, daemon=True).start()
        assert post_once(f"http://127.0.0.1:{listener.getsockname()[1]}", body=b" " * 30_000_000).status == 413


def test_a_proxy_gets_its_own_credentials(server, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", server.root.replace("//", "//me:p%40ss@"))
    server.respond = lambda request: Response(407)
    assert post_once("http://127.0.0.1:1/v1").status == 407
    assert "HTTP 407" in post_once("https://127.0.0.1:1/v1").reason
    expected = f"Basic {b64encode(b'me:p@ss').decode()}"
    assert [(request.path, request.headers["Proxy-Authorization"]) for request in server.requests] == [
        ("http://127.0.0.1:1/v1", expected),
        ("127.0.0.1:1", expected),
    ]


@pytest.mark.parametrize(
    "proxy", ["socks5://me:hunter2@127.0.0.1:1", "http://me:hunter2@127.0.0.1:port", "http://me:hunter2@["]
)
def test_an_unusable_proxy_is_fatal_and_is_neither_bypassed_nor_quoted(server, monkeypatch, proxy):
    monkeypatch.setenv("HTTP_PROXY", proxy)
    error = post_once(server.root)
    assert (error.category, server.requests) == (ErrorCategory.FATAL, [])
    assert "a proxy's URL must look like" in error.reason and "hunter2" not in error.reason


@pytest.mark.parametrize(
    ("env", "url", "is_proxied"),
    [
        ({"NO_PROXY": "example.com"}, "http://api.example.com", False),
        ({"NO_PROXY": "example.com"}, "http://myexample.com", True),
        ({"NO_PROXY": "a.test, .example.com:81"}, "http://api.example.com:81", False),
        ({"NO_PROXY": "example.com:81"}, "http://example.com", True),
        ({"NO_PROXY": "10.0.0.0/8"}, "http://10.1.2.3", False),
        ({"NO_PROXY": "10.0.0.0/8,1.2.3"}, "http://11.1.2.4", True),
        ({"NO_PROXY": "::1"}, "http://[::1]:8000", False),
        ({"NO_PROXY": "*"}, "http://example.com", False),
        ({"http_proxy": ""}, "http://example.com", False),
        ({}, "https://example.com", False),
    ],
)
def test_proxy_selection(env, url, is_proxied):
    connector = Connector({"HTTP_PROXY": "proxy.test:3128"} | env, get_context=None)
    assert bool(connector.find_proxy(Destination.parse(url))) == is_proxied


def test_an_international_host_name_is_encoded_as_browsers_do():
    assert Destination.parse("https://faß.example/v1").host == "xn--fa-hia.example"
