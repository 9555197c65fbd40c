"""Each line goes to the server's own application, in this process, and so gets the same reply."""

import asyncio
import time
from collections.abc import Iterator
from typing import Any

import httpx2
from pydantic_core import from_json, to_json

from sayso.batch.lines import Line, Lines
from sayso.batch.results import Results
from sayso.errors import SaysoError
from sayso.loading.catalog import Catalog
from sayso.server.app import create_app
from sayso.server.settings import ServerSettings

_FULL_SECONDS = 0.2


class Work:
    def __init__(self, catalog: Catalog, lines: Lines, results: Results) -> None:
        self._catalog, self._lines, self._results = catalog, lines, results
        self._left = sorted((line for line in lines.all if line not in results), key=_order)
        self._began = time.monotonic()
        self._answered = self._prompt = self._reused = 0

    async def run(self) -> None:
        models = self._catalog.pool.in_memory()
        # Without the version and the instruction set, so that another machine can take over.
        self._results.begin("+".join(model.fingerprint.rpartition("-")[2] for model in models))
        transport = httpx2.ASGITransport(create_app(self._catalog, ServerSettings()))
        left = iter(self._left)
        async with httpx2.AsyncClient(transport=transport, base_url="http://localhost") as client:
            # As many again as can run are made ready meanwhile.
            count = 2 * max(model.engine.slots for model in models)
            workers = [asyncio.create_task(self._take(client, left)) for _ in range(count)]
            try:
                await asyncio.gather(*workers)
            finally:
                for worker in workers:
                    worker.cancel()
                await asyncio.gather(*workers, return_exceptions=True)
        self._results.put_in_order()

    def __str__(self) -> str:
        results, total = self._results, len(self._lines.all)
        words = f"{len(results)} of {total} lines done, {results.failures} with an error"
        if not self._answered:
            return words
        seconds = time.monotonic() - self._began
        if left := total - len(results):
            return f"{words}; about {left * seconds / self._answered:.0f} s left"
        reuse = f"{self._reused} of {self._prompt} prompt tokens reused"
        return f"{words}; {self._answered} answered in {seconds:.1f} s, with {reuse}"

    async def _take(self, client: httpx2.AsyncClient, left: Iterator[Line]) -> None:
        for line in left:
            if line.fault:
                message, param = line.fault
                error = {"code": "invalid_line", "message": message, "param": param}
                self._results.add(line, None, error)
            else:
                self._record(line, await self._ask(client, line))

    async def _ask(self, client: httpx2.AsyncClient, line: Line) -> httpx2.Response:
        """What is no fault of the line is not recorded, so that the next run tries it again."""
        url, body = self._lines.request(line)
        content, headers = to_json(body), {"x-request-id": line.id}
        while True:
            response = await client.post(url, content=content, headers=headers)
            if (task := asyncio.current_task()) and task.cancelling():
                raise asyncio.CancelledError  # the application has answered it, as a server must
            if failure := self._catalog.pool.failure():
                raise SaysoError(f"{failure} Run the same command again to resume.")
            if response.status_code != 429:
                return response
            await asyncio.sleep(_FULL_SECONDS)

    def _record(self, line: Line, response: httpx2.Response) -> None:
        body, error = from_json(response.content), None
        if response.is_success:
            context: dict[str, Any] = body["sayso"]["context"]
            self._answered += 1
            self._prompt += context["prompt"]
            self._reused += context["reused"]
        else:
            cause = body["error"]
            code = cause.get("code") or cause["type"]
            error = {"code": code, "message": cause["message"], "param": cause.get("param")}
        answer = {"status_code": response.status_code, "request_id": line.id, "body": body}
        self._results.add(line, answer, error)


def _order(line: Line) -> bytes:
    return line.order
