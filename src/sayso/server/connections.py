"""Connections, of which none is open for ever, and never more than there are files for."""

import asyncio
import contextlib
import resource
from typing import Any

from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

import sayso.limits as limits
from sayso.dialects.openai.errors import error_body
from sayso.errors import RequestError
from sayso.server.replies import refusal

_OTHER_FILES = 64
_WANTED_FILES = (1 << 16, 10240)  # macOS can refuse the first, though its hard limit is higher


def connection_limit() -> int:
    """Raises the soft limit on open files, which is often lower than the queue is long."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in _WANTED_FILES:
        if soft < (files := wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)):
            with contextlib.suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (files, hard))
                soft = files
    return max(soft - _OTHER_FILES, soft // 2)


class Room:
    """What the connections of one server share."""

    def __init__(self) -> None:
        self.size = connection_limit()
        # Those whose client has yet to send a whole request, the longest silent first.
        self.expecting: dict[Connection, None] = {}


class Connection(HttpToolsProtocol):
    """uvicorn itself only closes a connection that is idle after a response."""

    def __init__(self, room: Room, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._room = room
        self._head_timer: asyncio.TimerHandle | None = None
        self._write_timer: asyncio.TimerHandle | None = None
        self._head_bytes = 0  # received since the last piece of a body, so trailers count too

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._room.expecting[self] = None
        self._expect_head()
        if len(self.connections) > self._room.size:
            message = f"The server is at its limit of {self._room.size} connections: try again."
            next(iter(self._room.expecting))._end(RequestError(message, status=429))

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._room.expecting.pop(self, None)
        for timer in filter(None, (self._head_timer, self._write_timer)):
            timer.cancel()

    def data_received(self, data: bytes) -> None:
        if self in self._room.expecting:
            self._room.expecting[self] = self._room.expecting.pop(self)
        self._head_bytes += len(data)
        super().data_received(data)
        if self._head_bytes > limits.HEADER_BYTES:
            message = f"The headers are larger than the limit of {limits.HEADER_BYTES} bytes."
            self._end(RequestError(message, status=431))
        elif not self._is_answering:
            self._expect_head()

    def on_headers_complete(self) -> None:
        super().on_headers_complete()
        if self._head_timer and self._is_answering:
            self._head_timer.cancel()
            self._head_timer = None

    def on_body(self, body: bytes) -> None:
        super().on_body(body)
        self._head_bytes = 0

    def on_message_complete(self) -> None:
        super().on_message_complete()
        self._head_bytes = 0
        if self._is_answering:
            self._room.expecting.pop(self, None)

    def on_response_complete(self) -> None:
        super().on_response_complete()
        if not self._is_answering and not self.transport.is_closing():
            self._room.expecting[self] = None

    def pause_writing(self) -> None:
        super().pause_writing()
        self._expect_reading()

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._write_timer:
            self._write_timer.cancel()

    @property
    def _is_answering(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    def _expect_head(self) -> None:
        if self._head_timer is None:
            message = f"No request came within the limit of {limits.SENDING_SECONDS} seconds."
            self._head_timer = self.loop.call_later(
                limits.SENDING_SECONDS, self._end, RequestError(message, status=408)
            )

    def _expect_reading(self, unsent_before: int | None = None) -> None:
        if (unsent := self.transport.get_write_buffer_size()) == unsent_before:
            self.transport.abort()
        else:
            self._write_timer = self.loop.call_later(
                limits.READING_SECONDS, self._expect_reading, unsent
            )

    def _end(self, error: RequestError) -> None:
        """A client that has had its answer expects no other."""
        self._room.expecting.pop(self, None)
        if not self.transport.is_closing() and not (self.cycle and self.cycle.response_started):
            response = refusal(error, error_body)
            lines = [b"%b: %b\r\n" % header for header in response.raw_headers]
            self.transport.writelines([STATUS_LINE[error.status], *lines, b"\r\n", response.body])
        if self._is_answering:
            self.cycle.disconnected = True
        self.transport.close()
