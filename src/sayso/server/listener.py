"""The socket, and the HTTP server on it."""

import errno
import os
import socket

import uvicorn
from starlette.types import ASGIApp

from sayso.errors import SaysoError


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


def http_server(app: ASGIApp) -> uvicorn.Server:
    config = uvicorn.Config(
        app, log_config=None, access_log=False, lifespan="off", ws="none", timeout_keep_alive=75
    )
    return uvicorn.Server(config)
