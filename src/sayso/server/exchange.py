"""One HTTP request: read it, hand it to its dialect, and send what comes back."""

import asyncio
import codecs
import logging
import secrets
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from typing import Any

from pydantic_core import from_json, to_json
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

import sayso.limits as limits
from sayso.api.run import Run
from sayso.dialects.openai.errors import error_body
from sayso.dialects.route import Catalog, Result, Route, Stream, status_of
from sayso.engine.report import Report
from sayso.errors import EngineError, RequestError, SaysoError

_log = logging.getLogger("sayso.requests")

# Parsing a larger body on the event loop would be felt by the streams that it serves.
_INLINE_BYTES = 64 << 10


def json_response(data: Any, status: int = 200, id: str | None = None) -> Response:
    return Response(to_json(data), status, {"x-request-id": id} if id else {}, "application/json")


class Endpoint:
    def __init__(self, route: Route, catalog: Catalog, executor: Executor) -> None:
        self.route = route
        self.catalog = catalog
        self.executor = executor

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await Exchange(self, Request(scope, receive), send).serve()


class Exchange:
    def __init__(self, endpoint: Endpoint, request: Request, send: Send) -> None:
        self.id = secrets.token_hex(12)
        self.catalog = endpoint.catalog
        self.path: Mapping[str, str] = request.path_params
        self._route = endpoint.route
        self._executor = endpoint.executor
        self._request = request
        self._send = send
        self._runs: list[Run] = []
        self._is_abandoned = False

    async def offload(self, work: Callable[[], Result]) -> Result:
        return await asyncio.wrap_future(self._executor.submit(work))

    async def start(self, begin: Callable[[], Run]) -> Run:
        run = await self.offload(begin)
        self._runs.append(run)
        asyncio.wrap_future(run.job.outcome).add_done_callback(self._log_outcome)
        if self._is_abandoned:
            run.job.cancel()
        return run

    async def serve(self) -> None:
        watcher = None
        try:
            body = await self._read_body()
            watcher = asyncio.create_task(self._watch_for_disconnect())
            reply = await self._route.handler(self, body)
            if isinstance(reply, Stream):
                return await self._send_stream(reply)
            response = json_response(reply, id=self.id)
        except ClientDisconnect:
            return None
        except Exception as error:
            failure = self._explain(error)
            response = json_response(error_body(failure), status_of(failure), self.id)
        finally:
            if watcher:
                watcher.cancel()
            self._abandon()
        return await response(self._request.scope, self._request.receive, self._send)

    async def _read_body(self) -> Any:
        if (shape := self._route.body) is None:
            return None
        too_large = RequestError(
            f"The body is larger than the limit of {limits.BODY_BYTES} bytes.", status=413
        )
        if int(self._request.headers.get("content-length", 0)) > limits.BODY_BYTES:
            raise too_large
        data = bytearray()
        async for chunk in self._request.stream():
            data += chunk
            if len(data) > limits.BODY_BYTES:
                raise too_large

        def parse() -> Any:
            try:
                values = from_json(data.removeprefix(codecs.BOM_UTF8) or b"{}", allow_inf_nan=False)
            except ValueError as error:
                raise RequestError(f"The body is not valid JSON in UTF-8: {error}.") from None
            return shape.read(values)

        return parse() if len(data) <= _INLINE_BYTES else await self.offload(parse)

    async def _watch_for_disconnect(self) -> None:
        while (await self._request.receive())["type"] != "http.disconnect":
            pass
        self._abandon()

    def _abandon(self) -> None:
        self._is_abandoned = True
        for run in self._runs:
            run.job.cancel()

    async def _send_stream(self, stream: Stream) -> None:
        # The status waits for the first frame, so that an early failure still gets one of its own.
        frame = await anext(stream.frames)
        headers = {
            "content-type": stream.media_type,
            "cache-control": "no-cache",
            "x-accel-buffering": "no",
            "x-request-id": self.id,
        }
        encoded = [(name.encode(), value.encode()) for name, value in headers.items()]
        await self._send({"type": "http.response.start", "status": 200, "headers": encoded})
        last = b""
        try:
            await self._send({"type": "http.response.body", "body": frame, "more_body": True})
            async for frame in stream.frames:
                await self._send({"type": "http.response.body", "body": frame, "more_body": True})
        except Exception as error:
            last = stream.failure(self._explain(error))
        await self._send({"type": "http.response.body", "body": last})

    def _explain(self, error: Exception) -> SaysoError:
        if not isinstance(error, SaysoError):
            _log.error("%s failed", self._label, exc_info=error)
            return EngineError(
                f"sayso failed on this request ({type(error).__name__}); see its log."
            )
        if not self._runs:
            # The message can quote the client's text, so the log only gets the field's name.
            cause = getattr(error, "code", None) or ascii(
                getattr(error, "param", None) or "request"
            )
            _log.info("%s: refused with %d (%s)", self._label, status_of(error), cause)
        return error

    def _log_outcome(self, outcome: asyncio.Future[Report]) -> None:
        if error := outcome.exception():
            _log.warning("%s: failed (%s)", self._label, getattr(error, "code", None) or error)
        else:
            _log.info("%s: %s", self._label, outcome.result())

    @property
    def _label(self) -> str:
        return f"{self._route.path} {self.id}"
