"""Operations on a plain socket, a TLS socket, or TLS inside a proxy's TLS."""

import selectors
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)  # select() is limited to few sockets


def is_readable(sock: Any) -> bool:
    """Return whether the idle `sock` has data, which usually means that its peer has closed it."""
    selector = Selector()
    selector.register(sock, selectors.EVENT_READ)
    return bool(selector.select(0))


@contextmanager
def close_on_error(sock: Any) -> Iterator[None]:
    try:
        yield
    except BaseException:
        sock.close()
        raise


def shutdown_socket(sock: Any) -> None:
    """Interrupt any thread that is blocked on `sock`, which may be None."""
    sock = getattr(sock, "socket", sock)  # TLS inside a proxy's TLS
    if sock is not None:
        # `SSLSocket.shutdown` would first disable encryption, while the other thread may be about to send an API key.
        with suppress(OSError):
            socket.socket.shutdown(sock, socket.SHUT_RDWR)
