"""What a reply says of its pace, under llama-server's names."""

from collections.abc import AsyncIterator, Callable
from typing import Annotated, Any

from pydantic import Field

from sayso.api.fields import Fields
from sayso.dialects.route import Framing, Json, per_second
from sayso.engine.report import Report
from sayso.engine.run import Run
from sayso.errors import SaysoError


class Pacing(Fields):
    return_progress: bool = False
    """In a stream, send `prompt_progress` while the prompt is read."""
    sse_ping_interval: Annotated[int, Field(ge=-1, lt=2**31)] | None = None
    """The seconds of silence before a keep-alive; -1 for none."""

    def framing(self, failure: Callable[[SaysoError], bytes], **others: Any) -> Framing:
        return Framing(failure, ping_seconds=self.sse_ping_interval, **others)

    async def progress(self, run: Run) -> AsyncIterator[Json]:
        """Each is to be added to a chunk that has no text."""
        if self.return_progress:
            async for total, reused, known, ms in run.job.prefill():
                figures = {"total": total, "cache": reused, "processed": known, "time_ms": int(ms)}
                yield {"prompt_progress": figures}


def timings(report: Report) -> Json:
    """The first token comes with the prompt, so it is no part of the rate of the others."""
    phases = {
        "prompt": (report.processed, report.processed, report.prompt_ms),
        "predicted": (report.generated, max(0, report.generated - 1), report.generation_ms),
    }
    counts = {"cache_n": report.reused}
    if report.drafted:
        counts |= {"draft_n": report.drafted, "draft_n_accepted": report.accepted}
    return counts | {
        f"{phase}_{key}": value
        for phase, (count, timed, ms) in phases.items()
        for key, value in (
            ("n", count),
            ("ms", ms),
            ("per_token_ms", ms / timed if timed else 0.0),
            ("per_second", per_second(timed, ms)),
        )
    }
