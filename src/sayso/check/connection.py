"""Sends requests, and reads no more of a reply than a check can need."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

import httpx2

from sayso.check.findings import Broken, Inconclusive, Unreachable, quote
from sayso.check.request import Request

_MAX_BYTES = 16 << 20
# Far more than any probe asks for, so it only ever cuts off a server that ignores the limit.
_MAX_EVENTS = 200


@dataclass(frozen=True, slots=True, kw_only=True)
class Exchange:
    request: Request
    status: int
    json: Any = None  # None unless the body is JSON
    events: list[Any] = field(default_factory=list)
    streamed: bool = False
    done: bool = False  # the stream ended with [DONE]
    abandoned: bool = False  # we stopped reading the stream
    words: str = ""  # the error's message or else the body, quoted and without the key

    @property
    def summary(self) -> str:
        return f"HTTP {self.status} {self.words}".strip()

    @property
    def refused(self) -> bool:
        """Whether the request itself was turned down, rather than the caller or the moment."""
        return self.status in (400, 404, 405, 415, 422, 501)


class Connection:
    def __init__(self, key: str | None) -> None:
        self._key = key
        self._client = httpx2.AsyncClient(
            headers={"Accept-Encoding": "identity", "User-Agent": "sayso-check"}
            | ({"Authorization": f"Bearer {key}"} if key else {}),
            follow_redirects=False,
            timeout=None,  # each probe has one deadline for all its requests
            # Reusing a connection that the server is closing would look like the server's fault.
            limits=httpx2.Limits(max_keepalive_connections=0),
        )

    @property
    def keyed(self) -> bool:
        return bool(self._key)

    async def aclose(self) -> None:
        await self._client.aclose()

    async def send(self, request: Request, max_events: int = _MAX_EVENTS) -> Exchange:
        posting = request.body is not None
        try:
            async with self._client.stream(
                "POST" if posting else "GET",
                request.url,
                content=request.content if posting else None,
                headers={"Content-Type": "application/json"} if posting else None,
            ) as response:
                kind = response.headers.get("content-type", "").lower()
                if response.is_success and kind.startswith("text/event-stream"):
                    return await self._read_events(request, response, max_events)
                return await self._read_body(request, response)
        except (httpx2.ConnectError, httpx2.ProxyError) as error:
            raise Unreachable(f"Cannot connect to {request.url}: {_cause(error)}.") from error
        except httpx2.RequestError as error:
            raise Broken(f"The reply broke off: {self._quote(_cause(error))}") from error

    async def _read_body(self, request: Request, response: httpx2.Response) -> Exchange:
        content = bytearray()
        async for piece in response.aiter_bytes():
            content += piece
            if len(content) > _MAX_BYTES:
                raise Inconclusive(f"The reply is longer than {_MAX_BYTES >> 20} MiB")
        text = content.decode(errors="replace")
        body = _parse(text)
        if response.has_redirect_location:
            words = f"to {self._quote(response.headers['location'])}, which is not followed"
        else:
            words = self._quote(_message(body) or text.strip()) if text.strip() else ""
        return Exchange(request=request, status=response.status_code, json=body, words=words)

    async def _read_events(
        self, request: Request, response: httpx2.Response, max_events: int
    ) -> Exchange:
        events: list[Any] = []
        done, words = False, ""
        async for event in httpx2.EventSource(response):
            if done := event.data.strip() == "[DONE]":
                break
            if event.data:
                events.append(body := _parse(event.data))
                if not isinstance(body, dict) or body.get("error"):
                    words = self._quote(_message(body) or event.data)
            if words or len(events) >= max_events:
                break
        return Exchange(
            request=request,
            status=response.status_code,
            events=events,
            streamed=True,
            done=done,
            abandoned=len(events) >= max_events,
            words=words,
        )

    def _quote(self, text: str) -> str:
        """Some servers repeat the key in their errors."""
        if self._key:
            text = re.sub(rf"(?<![^\W_]){re.escape(self._key)}(?![^\W_])", "[key]", text)
        return quote(text, 200)


def _parse(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _message(body: Any) -> str | None:
    match body:
        case {"error": {"message": str(text)}} | {"error": str(text)} | {"message": str(text)}:
            return text
    return None


def _cause(error: BaseException) -> str:
    """The client wraps "connection refused" in several layers that say less."""
    while deeper := error.__cause__ or error.__context__:
        if isinstance(deeper, ExceptionGroup):
            deeper = deeper.exceptions[0]
        elif not isinstance(deeper, OSError) and not deeper.__cause__ and not deeper.__context__:
            break
        error = deeper
    if isinstance(error, ConnectionRefusedError):
        return "nothing is listening there"
    return str(error) or type(error).__name__
