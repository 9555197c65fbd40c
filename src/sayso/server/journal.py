"""One request's lines in the log. None has a client's text: messages, which quote it, stay out."""

import asyncio
import logging
import re
from typing import Any

from sayso.dialects.route import Route, status_of
from sayso.engine.job import Job
from sayso.engine.report import Report
from sayso.errors import RequestError, SaysoError, without_message

_log = logging.getLogger("sayso.requests")

PROGRESS_SECONDS = 5.0


class Journal:
    def __init__(self, id: str, route: Route) -> None:
        self._id = id
        self.route = route
        self.model = ""  # a listed name, once the request has found its model

    def refused(self, error: SaysoError) -> None:
        status, cause = status_of(error), self._cause(error)
        self._write(logging.INFO, f"refused with {status} ({cause})", status=status, cause=cause)

    def failed(self, error: BaseException) -> None:
        cause = self._cause(error)
        self._write(logging.WARNING, f"failed ({cause})", cause=cause)

    def crashed(self, error: BaseException) -> None:
        self._write(logging.ERROR, "failed", without_message(error))

    def finished(self, report: Report) -> None:
        self._write(logging.INFO, str(report), **report.facts())

    def follow(self, job: Job, outcome: asyncio.Future[Report]) -> None:
        """Say how far its prefill has got, for as long as that takes."""
        timer: asyncio.TimerHandle

        def look() -> None:
            nonlocal timer
            if job.progress:
                if (latest := job.progress[-1]).known == latest.total:
                    return
                self._write(logging.INFO, f"at {latest}", progress=latest._asdict())
            timer = loop.call_later(PROGRESS_SECONDS, look)

        loop = asyncio.get_running_loop()
        timer = loop.call_later(PROGRESS_SECONDS, look)
        outcome.add_done_callback(lambda _: timer.cancel())

    def _cause(self, error: BaseException) -> str:
        """Of a field's path, only the start is sure to be a name of ours."""
        if not isinstance(error, RequestError):
            return type(error).__name__
        field, shape = re.split(r"[.\[]", error.param or "")[0], self.route.body
        is_ours = shape and (field in shape.places or field in shape.aliases)
        return error.code or (repr(field) if is_ours else "request")

    def _write(
        self, level: int, words: str, error: Exception | None = None, /, **facts: Any
    ) -> None:
        path = self.route.path
        facts = {"route": path, "request_id": self._id} | facts
        if self.model:
            facts["model"], path = self.model, f"{self.model} {path}"
        _log.log(level, "%s %s: %s", path, self._id, words, exc_info=error, extra={"facts": facts})
