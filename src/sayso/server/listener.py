"""The socket, and the HTTP server on it."""

import errno
import os
import signal
import socket
import threading
from collections.abc import Callable, Sequence
from functools import partial
from ipaddress import ip_address
from types import FrameType
from typing import cast

import uvicorn
from starlette.types import ASGIApp

import sayso.limits as limits
from sayso.errors import SaysoError
from sayso.server.connections import Connection, Room


def bind(host: str, port: int) -> socket.socket:
    """Done before a model is loaded, so that a busy port does not cost a wait."""
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        return socket.create_server((str(address[0]), port), family=family, backlog=2048)
    except UnicodeError as error:
        raise SaysoError(f"Cannot listen on {host}: it is not a host name.") from error
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise SaysoError(f"Port {port} is in use: choose another with --port.") from error
        cause = (
            error.strerror if isinstance(error, socket.gaierror) else os.strerror(error.errno or 0)
        )
        raise SaysoError(f"Cannot listen on {host} port {port}: {cause}.") from error


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def is_loopback(listener: socket.socket) -> bool:
    return ip_address(listener.getsockname()[0]).is_loopback


class HttpServer(uvicorn.Server):
    """On SIGTERM it lets requests finish. On Ctrl-C it makes them fail, by calling `closers`."""

    def __init__(self, app: ASGIApp, closers: Sequence[Callable[[], None]] = ()) -> None:
        config = uvicorn.Config(
            app,
            log_config=None,
            access_log=False,
            http=cast(type[Connection], partial(Connection, Room())),
            ws="none",
            timeout_keep_alive=75,
            timeout_graceful_shutdown=limits.DRAIN_SECONDS,
        )
        super().__init__(config)
        self._closers = closers

    def run_until_signalled(self, listener: socket.socket, announce: Callable[[], None]) -> None:
        # uvicorn raises a signal again when it has finished, which would skip our own clean-up.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self.handle_exit)
        announce()
        self.run([listener])

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        super().handle_exit(sig, frame)
        if sig == signal.SIGINT:
            self.config.timeout_graceful_shutdown = 1  # for clients that have stopped reading
            for close in self._closers:
                threading.Thread(target=close, daemon=True).start()
