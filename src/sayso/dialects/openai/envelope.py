"""What completions and chat share: the fields about delivery, and the wrapping around choices."""

import time
from collections.abc import AsyncIterator, Callable, Iterable

from pydantic import model_validator

from sayso.api.fields import Fields, Flat
from sayso.api.fields.options import ModelName
from sayso.dialects.openai.errors import error_event
from sayso.dialects.pacing import Pacing, timings
from sayso.dialects.route import Framing, Json, Stream, event
from sayso.engine.report import Report
from sayso.engine.run import Output, Run
from sayso.errors import RequestError
from sayso.loading.loaded import LoadedModel


class StreamOptions(Fields):
    unsupported = {"continuous_usage_stats": (False,)}
    inert = frozenset({"include_obfuscation"})

    include_usage: bool = False
    """Add a last chunk with the usage."""


class Delivery(Fields):
    model: ModelName = None
    stream: bool = False
    """Send the reply in pieces, which join to exactly the unstreamed text."""
    stream_options: StreamOptions | None = None
    """Settings for a stream. It needs `stream`."""
    pacing: Flat[Pacing]
    timings_per_token: bool = False
    """In a stream, add llama-server's `timings` to the chunks."""
    return_token_ids: bool = False
    """Add `prompt_token_ids` and `token_ids` to the reply."""
    return_tokens_as_token_ids: bool = False
    """Spell the tokens in logprobs as `token_id:123`."""

    @model_validator(mode="after")
    def _options_need_a_stream(self) -> "Delivery":
        if self.stream_options and not self.stream:
            raise RequestError("stream_options needs stream to be true.", "stream_options")
        return self

    def framing(self) -> Framing | None:
        return self.pacing.framing(error_event) if self.stream else None


def usage(report: Report) -> Json:
    return {
        "prompt_tokens": report.prompt,
        "completion_tokens": report.generated,
        "total_tokens": report.prompt + report.generated,
        "prompt_tokens_details": {"cached_tokens": report.reused},
    }


def ending(output: Output) -> Json:
    return {"finish_reason": output.finish_reason, "stop_reason": output.stop and output.stop.match}


class Envelope:
    def __init__(
        self, id: str, kind: str, model: LoadedModel, usage: Callable[[Report], Json] = usage
    ) -> None:
        self._usage = usage
        self._is_chat = kind.startswith("chat")
        self._head = {
            "id": id,
            "object": kind,
            "created": int(time.time()),
            "model": model.name,
            "system_fingerprint": model.fingerprint,
        }

    def whole(self, choices: list[Json], report: Report) -> Json:
        return {
            **self._head,
            "choices": choices,
            "usage": self._usage(report),
            "sayso": report.as_json(),
        }

    def stream(
        self, run: Run, delivery: Delivery, render: Callable[[Output], Iterable[Json]]
    ) -> Stream:
        """`render` turns an output into the choices of one chunk each."""
        counts = bool(delivery.stream_options and delivery.stream_options.include_usage)
        head = self._head | ({"usage": None} if counts else {})
        blank: Json = {"delta": {}} if self._is_chat else {"text": ""}
        blank |= {"index": 0, "logprobs": None, "finish_reason": None}

        async def frames() -> AsyncIterator[bytes]:
            async for progress in delivery.pacing.progress(run):
                yield event({**head, "choices": [blank], **progress})
            async for outputs in run.batches():
                chunks = [{**head, "choices": [c]} for output in outputs for c in render(output)]
                if report := outputs[-1].report:
                    chunks[-1]["sayso"] = report.as_json()
                    chunks += [{**head, "choices": [], "usage": self._usage(report)}] * counts
                if delivery.timings_per_token and chunks:
                    chunks[-1]["timings"] = timings(report or run.job.report())
                yield b"".join(map(event, chunks)) + (b"data: [DONE]\n\n" if report else b"")

        return Stream(frames(), delivery.pacing.framing(error_event))
