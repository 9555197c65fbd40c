"""One HTTP request: read it, hand it to its dialect, and send what comes back."""

import asyncio
import logging
import re
import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from sayso.dialects.route import Catalog, Document, Result, Route, Stream, status_of
from sayso.engine.report import Report
from sayso.engine.run import Run
from sayso.errors import EngineError, RequestError, SaysoError
from sayso.server.access import check_key
from sayso.server.bodies import parse_body, receive_body
from sayso.server.metrics import Metrics
from sayso.server.replies import json_response, refusal
from sayso.server.settings import ServerSettings

_log = logging.getLogger("sayso.requests")

# Parsing a larger body on the event loop would be felt by the streams that it serves.
_INLINE_BYTES = 64 << 10
# Enough that a few slow grammars do not hold up other requests' tokenizing.
_PREPARING_THREADS = 32
# A client's own id is taken if it is harmless in a header and in the log.
_REQUEST_ID = re.compile(r"[\w.:-]{1,64}", re.ASCII)


class Shared:
    """What all of a server's requests have in common."""

    def __init__(self, catalog: Catalog, settings: ServerSettings) -> None:
        self.catalog = catalog
        self.settings = settings
        self.metrics = Metrics(catalog.models)
        self.executor = ThreadPoolExecutor(_PREPARING_THREADS, "sayso-prepare")
        self.unfinished = 0  # runs that are being prepared, waiting or running


class Endpoint:
    def __init__(self, routes: Sequence[Route], shared: Shared) -> None:
        """The routes have one method and path."""
        [self.usual] = [route for route in routes if not route.chosen_by]
        self.routes = routes
        self.shared = shared

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await Exchange(self, Request(scope, receive), send).serve()

    def route_for(self, values: Any) -> Route:
        others = self.routes if isinstance(values, dict) else ()
        return next((r for r in others if r.chosen_by and r.chosen_by(values)), self.usual)


class Exchange:
    def __init__(self, endpoint: Endpoint, request: Request, send: Send) -> None:
        self._shared = shared = endpoint.shared
        offered = request.headers.get("x-request-id", "")
        self.id = offered if _REQUEST_ID.fullmatch(offered) else secrets.token_hex(12)
        self.catalog = shared.catalog
        self.path: Mapping[str, str] = request.path_params
        self.address = request.client.host if request.client else ""
        self.needs_key = bool(shared.settings.api_keys)
        self.replica = shared.settings.replica
        self._endpoint = endpoint
        self._route = endpoint.usual
        self._request = request
        self._send = send
        self._arrived_at = time.perf_counter()
        self._runs: list[Run] = []
        self._is_abandoned = False

    @property
    def query(self) -> Mapping[str, str]:
        return self._request.query_params

    async def offload(self, work: Callable[[], Result]) -> Result:
        return await asyncio.wrap_future(self._shared.executor.submit(work))

    async def start(self, begin: Callable[[], Run]) -> Run:
        shared = self._shared
        if shared.unfinished >= shared.settings.max_requests:
            raise RequestError(
                f"The queue is at its limit of {shared.settings.max_requests} requests: try again.",
                code="queue_full",
                status=429,
            )
        shared.unfinished += 1
        try:
            run = await self.offload(begin)
        except BaseException:
            shared.unfinished -= 1
            raise
        self._runs.append(run)
        asyncio.wrap_future(run.job.outcome).add_done_callback(partial(self._record, run))
        if self._is_abandoned:
            run.job.cancel()
        return run

    async def serve(self) -> None:
        watcher = None
        try:
            if not self._route.is_public:
                check_key(self._request.headers, self._shared.settings.api_keys)
            body = await self._read_body()
            watcher = asyncio.create_task(self._watch_for_disconnect())
            reply = await self._route.handler(self, body)
            if isinstance(reply, Stream):
                return await self._send_stream(reply)
            response = _whole(reply)
        except ClientDisconnect:
            return None
        except Exception as error:
            response = refusal(self._explain(error), self._route.error)
        finally:
            if watcher:
                watcher.cancel()
            self._abandon()
        await self._begin_response(response.status_code, response.raw_headers)
        return await self._send({"type": "http.response.body", "body": response.body})

    async def _read_body(self) -> Any:
        if self._route.body is None:
            return None
        data = await receive_body(self._request)

        def parse() -> Any:
            values = parse_body(data)
            self._route = self._endpoint.route_for(values)
            return self._route.body and self._route.body.read(values)

        return parse() if len(data) <= _INLINE_BYTES else await self.offload(parse)

    async def _watch_for_disconnect(self) -> None:
        while (await self._request.receive())["type"] != "http.disconnect":
            pass
        self._abandon()

    def _abandon(self) -> None:
        self._is_abandoned = True
        for run in self._runs:
            run.job.cancel()

    async def _begin_response(self, status: int, headers: list[tuple[bytes, bytes]]) -> None:
        self._shared.metrics.responses.labels(self._route.path, status).inc()
        headers = [*headers, (b"x-request-id", self.id.encode())]
        await self._send({"type": "http.response.start", "status": status, "headers": headers})

    async def _send_stream(self, stream: Stream) -> None:
        # The status waits for the first frame, so that an early failure still gets one of its own.
        frame = await anext(stream.frames)
        unbuffered = [(b"cache-control", b"no-cache"), (b"x-accel-buffering", b"no")]
        await self._begin_response(
            200, [(b"content-type", stream.media_type.encode()), *unbuffered]
        )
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
            self._log(logging.ERROR, "failed", {}, error)
            return EngineError(
                f"sayso failed on this request ({type(error).__name__}); see its log."
            )
        if not self._runs:
            # The message can quote the client's text, so the log only gets the field's name.
            cause = getattr(error, "code", None) or ascii(
                getattr(error, "param", None) or "request"
            )
            facts = {"status": status_of(error), "cause": cause}
            self._log(logging.INFO, f"refused with {status_of(error)} ({cause})", facts)
        return error

    def _record(self, run: Run, outcome: asyncio.Future[Report]) -> None:
        self._shared.unfinished -= 1
        if error := outcome.exception():
            cause = str(getattr(error, "code", None) or error)
            self._shared.metrics.failures.inc()
            self._log(logging.WARNING, f"failed ({cause})", {"cause": cause})
        else:
            report = outcome.result()
            self._shared.metrics.record(report, run.job.submitted_at - self._arrived_at)
            self._log(logging.INFO, str(report), report.facts())

    def _log(
        self, level: int, words: str, facts: dict[str, Any], error: Exception | None = None
    ) -> None:
        facts = {"route": self._route.path, "request_id": self.id} | facts
        _log.log(
            level,
            "%s %s: %s",
            self._route.path,
            self.id,
            words,
            exc_info=error,
            extra={"facts": facts},
        )


def _whole(reply: Any) -> Response:
    if isinstance(reply, Document):
        return Response(reply.content, headers=reply.headers, media_type=reply.media_type)
    return json_response(reply)
