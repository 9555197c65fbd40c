"""The lines of a reply. An unstreamed one is a last line that has all of the text."""

import time
from collections.abc import AsyncIterator, Callable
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


def figures(report: Report) -> Json:
    return {
        "total_duration": nanoseconds(report.queue_ms + report.prompt_ms + report.generation_ms),
        "load_duration": 0,
        "prompt_eval_count": report.prompt,
        "sayso": report.as_json(),
    }


class Replies:
    def __init__(self, call: Call, body: TextRequest, model: LoadedModel, shape: Shape) -> None:
        self._call, self._body, self._model, self._shape = call, body, model, shape

    def loaded(self) -> Json:
        """The answer to a request with no prompt, which only asks for the model to be ready."""
        done = {"done": True, "done_reason": "load"}
        return self._piece() | done | warnings_as_json(self._body.unknown_fields())

    async def deliver(
        self, run: Run, more: Callable[[Output], Json] = lambda reply: {}
    ) -> Json | Stream:
        """`more` adds to the last line, given the whole reply."""
        if self._body.stream:
            return Stream(
                self._lines(run, more),
                error_line,
                MEDIA_TYPE,
                keep_alive=lambda: line(self._piece()),
                ping_seconds=self._body.pacing.sse_ping_interval,
            )
        reply = await run.reply()
        [whole] = reply.choices

        def render() -> Json:
            calls = _whole_calls(whole)
            return self._text([whole], calls) | _ending(whole, calls, reply.report) | more(whole)

        return await self._call.offload(render)

    async def _lines(self, run: Run, more: Callable[[Output], Json]) -> AsyncIterator[bytes]:
        """One line to a write, since some clients parse all that they have read as one object."""
        async for progress in self._body.pacing.progress(run):
            yield line(self._piece() | progress)
        seen: list[Output] = []
        async for outputs in run.batches():
            seen += (replace(output, tokens=()) for output in outputs)
            if self._body.logprobs or any(output.text or output.reasoning for output in outputs):
                yield line(self._text(outputs, []))
        reply = collect(seen)
        [whole] = reply.choices
        if calls := _whole_calls(whole):
            yield line(self._text([], calls))
        added = await self._call.offload(lambda: more(whole))
        yield line(self._piece() | _ending(whole, calls, reply.report) | added)

    def _piece(self) -> Json:
        return self._text([], [])

    def _text(self, outputs: list[Output], calls: list[Json]) -> Json:
        text = "".join(output.text for output in outputs)
        reasoning = "".join(output.reasoning for output in outputs)
        piece = {"model": self._model.name, "created_at": timestamp(time.time())}
        piece |= self._shape(text, reasoning, calls)
        tokens = [token for output in outputs for token in output.tokens]
        scores = Logprobs(self._model.vocabulary).chat(tokens)
        return {**piece, "done": False} | ({"logprobs": scores} if scores else {})


def _whole_calls(reply: Output) -> list[Json]:
    return [shaped for call in reply.tool_calls if (shaped := _if_whole(call))]


def _if_whole(call: ToolCall) -> Json | None:
    try:
        arguments = from_json(call.arguments)
    except ValueError:
        return None
    function = {"index": call.number, "name": call.name, "arguments": arguments}
    return {"id": call.id, "function": function}


def _ending(reply: Output, calls: list[Json], report: Report) -> Json:
    if len(calls) < len(reply.tool_calls):
        report = replace(report, warnings=(*report.warnings, _CALL_CUT_OFF))
    return {
        "done": True,
        "done_reason": "length" if reply.finish_reason == "length" else "stop",
        "prompt_eval_cached_count": report.reused,
        "prompt_eval_duration": nanoseconds(report.prompt_ms),
        "eval_count": report.generated,
        "eval_duration": nanoseconds(report.generation_ms),
    } | figures(report)
