"""The lines of a reply. An unstreamed one is a last line that has all of the text."""

import time
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import replace

from pydantic_core import from_json, to_json

from sayso.dialects.ollama.options import TextRequest
from sayso.dialects.openai.logprobs import Logprobs
from sayso.dialects.route import Call, Json, Stream, timestamp, warnings_as_json
from sayso.engine.report import Report
from sayso.engine.request import Notice
from sayso.engine.run import Output, Run, ToolCall, collect
from sayso.errors import SaysoError
from sayso.loading.loaded import LoadedModel

MEDIA_TYPE = "application/x-ndjson"
_CALL_CUT_OFF = Notice(
    "call_cut_off",
    "The reply ended inside a tool call, which was left out: Ollama's API has only whole ones.",
)

# Puts a text, its reasoning and its calls under a route's keys.
Shape = Callable[[str, str, list[Json]], Json]


def line(data: Json) -> bytes:
    return to_json(data) + b"\n"


def error_body(error: SaysoError) -> Json:
    return {"error": str(error)}


def error_line(error: SaysoError) -> bytes:
    return line(error_body(error))


def nanoseconds(milliseconds: float) -> int:
    """Never 0, since clients divide by it."""
    return max(1, round(milliseconds * 1e6))


def figures(call: Call, report: Report) -> Json:
    working_ms = report.queue_ms + report.prompt_ms + report.generation_ms
    return {
        "total_duration": nanoseconds(call.load_ms + working_ms),
        "load_duration": round(call.load_ms * 1e6),
        "prompt_eval_count": report.prompt,
        "sayso": report.as_json(),
    }


class Replies:
    def __init__(self, call: Call, body: TextRequest, shape: Shape) -> None:
        self._call, self._body, self._shape = call, body, shape
        self._name = ""
        self._framing = body.pacing.framing(
            error_line, media_type=MEDIA_TYPE, keep_alive=lambda: line(self._piece())
        )

    async def only_load(self) -> Json:
        """The answer to a request with no prompt."""
        self._name = await self._body.only_load(self._call)
        done = {"done": True, "done_reason": "unload" if self._body.keep_alive == 0 else "load"}
        return self._piece() | done | warnings_as_json(self._body.unknown_fields())

    async def hold(self) -> LoadedModel:
        call, body = self._call, self._body
        listed = await call.catalog.find(body.model)
        self._name = call.catalog.adapter_named(body.model or "") or listed.name
        framing = self._framing if body.stream else None
        return await call.hold(body.model or listed.name, framing, keep_alive=body.keep_alive)

    async def deliver(
        self, model: LoadedModel, run: Run, more: Callable[[Output], Json] = lambda reply: {}
    ) -> Json | Stream:
        """`more` adds to the last line, given the whole reply."""
        logprobs = Logprobs(model.vocabulary)
        if self._body.stream:
            return Stream(self._lines(run, logprobs, more), self._framing)
        reply = await run.reply()
        [whole] = reply.choices

        def render() -> Json:
            calls = _whole_calls(whole)
            ending = _ending(self._call, whole, calls, reply.report)
            return self._text([whole], logprobs, calls) | ending | more(whole)

        return await self._call.offload(render)

    async def _lines(
        self, run: Run, logprobs: Logprobs, more: Callable[[Output], Json]
    ) -> AsyncIterator[bytes]:
        """One line to a write, since some clients parse all that they have read as one object."""
        async for progress in self._body.pacing.progress(run):
            yield line(self._piece() | progress)
        seen: list[Output] = []
        async for outputs in run.batches():
            seen += (replace(output, tokens=()) for output in outputs)
            if self._body.logprobs or any(output.text or output.reasoning for output in outputs):
                yield line(self._text(outputs, logprobs))
        reply = collect(seen)
        [whole] = reply.choices
        if calls := _whole_calls(whole):
            yield line(self._piece(calls=calls))
        added = await self._call.offload(lambda: more(whole))
        yield line(self._piece() | _ending(self._call, whole, calls, reply.report) | added)

    def _piece(self, text: str = "", reasoning: str = "", calls: Sequence[Json] = ()) -> Json:
        head = {"model": self._name, "created_at": timestamp(time.time())}
        return head | self._shape(text, reasoning, list(calls)) | {"done": False}

    def _text(self, outputs: list[Output], logprobs: Logprobs, calls: Sequence[Json] = ()) -> Json:
        text = "".join(output.text for output in outputs)
        reasoning = "".join(output.reasoning for output in outputs)
        scores = logprobs.chat([token for output in outputs for token in output.tokens])
        return self._piece(text, reasoning, calls) | ({"logprobs": scores} if scores else {})


def _whole_calls(reply: Output) -> list[Json]:
    return [shaped for call in reply.tool_calls if (shaped := _if_whole(call))]


def _if_whole(call: ToolCall) -> Json | None:
    try:
        arguments = from_json(call.arguments)
    except ValueError:
        return None
    function = {"index": call.number, "name": call.name, "arguments": arguments}
    return {"id": call.id, "function": function}


def _ending(call: Call, reply: Output, calls: list[Json], report: Report) -> Json:
    if len(calls) < len(reply.tool_calls):
        report = replace(report, warnings=(*report.warnings, _CALL_CUT_OFF))
    return {
        "done": True,
        "done_reason": "length" if reply.finish_reason == "length" else "stop",
        "prompt_eval_cached_count": report.reused,
        "prompt_eval_duration": nanoseconds(report.prompt_ms),
        "eval_count": report.generated,
        "eval_duration": nanoseconds(report.generation_ms),
    } | figures(call, report)
