"""One HTTP request: read it, hand it to its dialect, and send what comes back."""

import asyncio
import contextlib
import re
import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

import sayso.limits as limits
from sayso.api.fields.defaults import with_defaults
from sayso.dialects.route import Document, Framing, Result, Route, Stream
from sayso.engine.report import Report
from sayso.engine.run import Run
from sayso.errors import EngineError, ModelError, RequestError, SaysoError
from sayso.loading.loaded import LoadedModel
from sayso.loading.pool import Hold
from sayso.models.readout import Purpose
from sayso.server.access import check_key, key_salt
from sayso.server.bodies import parse_body, receive_body
from sayso.server.journal import Journal
from sayso.server.replies import is_large, json_response, large_json_response, refusal
from sayso.server.shared import Shared
from sayso.server.streams import Streaming

# Parsing a larger body on the event loop would be felt by the streams that it serves.
_INLINE_BYTES = 64 << 10
# A client's own id is taken if it is harmless in a header and in the log.
_REQUEST_ID = re.compile(r"[\w.:-]{1,64}", re.ASCII)


class Endpoint:
    def __init__(self, routes: Sequence[Route], shared: Shared) -> None:
        """The routes have one method and path."""
        [self.usual] = [route for route in routes if not route.chosen_by]
        self.routes = routes
        self.shared = shared

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # A client that does not read cannot be told that the server is stopping.
        with contextlib.suppress(asyncio.CancelledError):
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
        self.tenant = 0
        self.replica = shared.settings.replica
        self.load_ms = 0.0
        self._endpoint = endpoint
        self._route = endpoint.usual
        self._journal = Journal(self.id, self._route)
        self._request = request
        self._send = send
        self._arrived_at = time.perf_counter()
        self._runs: list[Run] = []
        self._hold: Hold | None = None
        self._streaming: Streaming | None = None
        self._abandoned = asyncio.Event()
        self._body_bytes = self._reserved = 0

    @property
    def query(self) -> Mapping[str, str]:
        return self._request.query_params

    @property
    def base_url(self) -> str:
        return str(self._request.base_url).removesuffix("/")

    async def hold(
        self,
        name: str | None = None,
        framing: Framing | None = None,
        *,
        purpose: Purpose = "generate",
        keep_alive: float | None = None,
    ) -> LoadedModel:
        listed, pool = await self.catalog.find(name, purpose), self.catalog.pool
        self._journal.model = listed.name
        self.catalog.check_autoload(listed, self.query.get("autoload"))
        self._release()  # two requests that each held one model could wait for the other's
        self._hold = hold = pool.hold(listed, keep_alive)
        if not hold.ready.done():
            await self._wait_for_load(hold.ready, framing)
        hold.ready.result()
        assert listed.model
        self._shared.metrics.watch(listed.model)
        return self.catalog.as_named(listed, name)

    async def wait(self, future: Future[Any], seconds: float | None = None) -> bool:
        """Unlike a wrapper, this never cancels the future."""
        loop, done = asyncio.get_running_loop(), asyncio.Event()
        future.add_done_callback(lambda _: loop.is_closed() or loop.call_soon_threadsafe(done.set))
        waits = [asyncio.create_task(event.wait()) for event in (done, self._abandoned)]
        try:
            await asyncio.wait(waits, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in waits:
                task.cancel()
        if self._abandoned.is_set():
            raise ClientDisconnect
        return future.done()

    def reserve(self, size: int) -> None:
        self._body_bytes += size
        if self._body_bytes > _INLINE_BYTES:
            self._shared.bodies.take(self._body_bytes - self._reserved)
            self._reserved = self._body_bytes

    async def offload(self, work: Callable[[], Result]) -> Result:
        def unless_abandoned() -> Result:
            if self._abandoned.is_set():
                raise ClientDisconnect
            return work()

        executor = self._shared.executor(self._body_bytes)
        return await asyncio.wrap_future(executor.submit(unless_abandoned))

    async def start(self, begin: Callable[[], Run]) -> Run:
        self._shared.runs.take(1)
        try:
            run = await self.offload(begin)
        except BaseException:
            self._shared.runs.give_back(1)
            raise
        self._runs.append(run)
        outcome = asyncio.wrap_future(run.job.outcome)
        outcome.add_done_callback(partial(self._record, run))
        self._journal.follow(run.job, outcome)
        if self._abandoned.is_set():
            run.job.cancel()
        return run

    async def serve(self) -> None:
        watcher, response, last = None, None, b""
        try:
            if not self._route.is_public:
                self.tenant = check_key(self._request.headers, self._shared.settings.api_keys)
            data = await receive_body(self._request, self.reserve) if self._route.body else None
            watcher = asyncio.create_task(self._watch_for_disconnect())
            body = await self._parse(data)
            del data
            reply = await self._route.handler(self, body)
            if isinstance(reply, Stream):
                streaming = await self._open_stream(reply.framing)
                await streaming.send_frames(reply.frames, self._ping_seconds(reply.framing))
            else:
                response = await self._whole(reply)
        except ClientDisconnect:
            return
        except BaseException as error:  # a panic in a Rust library is not an Exception
            if self._streaming:
                last = self._streaming.framing.failure(self._explain(error))
            else:
                response = refusal(self._explain(error), self._route.error)
        finally:
            if watcher:
                watcher.cancel()
            self._abandon()
            self._release()
            self._shared.bodies.give_back(self._reserved)
        if response:
            await self._begin_response(response.status_code, response.raw_headers)
        await self._send(
            {"type": "http.response.body", "body": response.body if response else last}
        )

    async def _parse(self, data: bytearray | None) -> Any:
        if data is None:
            return None

        def parse() -> Any:
            values = parse_body(data, self._route.may_be_empty)
            self._route = self._journal.route = self._endpoint.route_for(values)
            assert self._route.body
            if isinstance(values := self._route.body.unwrapped(values), dict):
                defaults = self.catalog.defaults_for(values.get("model"))
                values = with_defaults(self._route.body, values, defaults)
            body = self._route.body.read(values)
            # Reuse is counted to the token, so one key could otherwise spell out another's prompt.
            if self.tenant and "cache_salt" in body.places:
                own = key_salt(self._shared.settings.api_keys[self.tenant - 1])
                body.change("cache_salt", lambda salt: f"{own}:{salt}")
            return body

        is_slow = len(data) > _INLINE_BYTES or self.catalog.reads_defaults
        return await self.offload(parse) if is_slow else parse()

    async def _wait_for_load(self, ready: Future[None], framing: Framing | None) -> None:
        """A stream keeps back its status until its first keep-alive, in case it is refused."""
        self._shared.runs.take(1)
        began = time.perf_counter()
        try:
            if framing and (seconds := self._ping_seconds(framing)) > 0:
                while not await self.wait(ready, seconds):
                    await (await self._open_stream(framing)).write(framing.keep_alive())
            await self.wait(ready)
        finally:
            self._shared.runs.give_back(1)
            self.load_ms += 1000 * (time.perf_counter() - began)

    def _release(self) -> None:
        """A run that has been cancelled needs its model until the end of its step."""
        hold, self._hold = self._hold, None
        if hold and (running := [run.job for run in self._runs if not run.job.outcome.done()]):
            ended = asyncio.gather(*(job.finished() for job in running), return_exceptions=True)
            ended.add_done_callback(lambda _: self.catalog.pool.release(hold))
        elif hold:
            self.catalog.pool.release(hold)

    async def _whole(self, reply: Any) -> Response:
        if isinstance(reply, Document):
            return Response(reply.content, headers=reply.headers, media_type=reply.media_type)
        if self._route.body and is_large(reply):
            return await self.offload(lambda: large_json_response(reply))
        return json_response(reply)

    async def _watch_for_disconnect(self) -> None:
        while (await self._request.receive())["type"] != "http.disconnect":
            pass
        self._abandon()

    def _abandon(self) -> None:
        self._abandoned.set()
        for run in self._runs:
            run.job.cancel()

    async def _begin_response(self, status: int, headers: list[tuple[bytes, bytes]]) -> None:
        self._shared.metrics.responses.labels(self._route.path, status, self._journal.model).inc()
        headers = [*headers, (b"x-request-id", self.id.encode())]
        await self._send({"type": "http.response.start", "status": status, "headers": headers})

    async def _open_stream(self, framing: Framing) -> Streaming:
        if not self._streaming:
            unbuffered = [(b"cache-control", b"no-cache"), (b"x-accel-buffering", b"no")]
            await self._begin_response(
                200, [(b"content-type", framing.media_type.encode()), *unbuffered]
            )
        self._streaming = Streaming(framing, self._send)
        return self._streaming

    def _ping_seconds(self, framing: Framing) -> float:
        asked = framing.ping_seconds
        return self._shared.settings.ping_seconds if asked is None else asked

    def _explain(self, error: BaseException) -> SaysoError:
        if isinstance(error, asyncio.CancelledError):  # by uvicorn, when it stops waiting for us
            error = RequestError(
                "The server is shutting down, which gives requests at most "
                f"{limits.DRAIN_SECONDS} seconds to finish: try again.",
                code="shutting_down",
                status=503,
            )
            self._journal.failed(error)
        elif isinstance(error, ModelError):
            error = RequestError(str(error), "model", code="model_load_failed", status=500)
            self._journal.failed(error)
        elif not isinstance(error, SaysoError):
            self._journal.crashed(error)
            name = type(error).__name__
            error = EngineError(f"sayso failed on this request ({name}); see its log.")
        elif not self._runs:
            self._journal.refused(error)
        return error

    def _record(self, run: Run, outcome: asyncio.Future[Report]) -> None:
        self._shared.runs.give_back(1)
        if error := outcome.exception():
            self._shared.metrics.failures.labels(self._journal.model).inc()
            self._journal.failed(error)
        else:
            report = outcome.result()
            self._shared.metrics.record(
                self._journal.model, report, run.job.submitted_at - self._arrived_at
            )
            self._journal.finished(report)
