"""Anthropic's Messages API. It shares /v1/models with OpenAI's dialect."""

from collections import deque
from collections.abc import AsyncIterator
from functools import partial

from sayso.api.prepare import count_tokens
from sayso.dialects.anthropic.body import MessagesBody
from sayso.dialects.anthropic.errors import error_body, error_event
from sayso.dialects.anthropic.events import MessageEvents
from sayso.dialects.route import Call, Json, Route, Stream, begin, event, warnings_as_json

_PING = {"type": "ping"}


def routes() -> list[Route]:
    own = partial(Route, "POST", error=error_body)
    return [
        own("/v1/messages", create, MessagesBody),
        own("/v1/messages/count_tokens", count, MessagesBody),
    ]


async def create(call: Call, body: MessagesBody) -> Json | Stream:
    """Answer a conversation."""
    framing = body.pacing.framing(error_event, keep_alive=lambda: _frame(_PING))
    model = await call.hold(await _model_name(call, body), framing if body.stream else None)
    run = await begin(call, body, model)
    events = MessageEvents(f"msg_{call.id}", body, model, run.request.prompts[0].length)

    async def frames() -> AsyncIterator[bytes]:
        yield _frame(events.start())
        async for progress in body.pacing.progress(run):
            yield _frame(_PING | progress)
        async for outputs in run.batches():
            yield b"".join(_frame(item) for output in outputs for item in events.add(output))

    def whole() -> Json:
        for output in run:
            deque(events.add(output), maxlen=0)
        return events.message

    if body.stream:
        return Stream(frames(), framing)
    await run.job.finished()
    return await call.offload(whole)


async def count(call: Call, body: MessagesBody) -> Json:
    """The number of tokens in the prompt that this request would get."""
    model = await call.hold(await _model_name(call, body))
    generation = await call.offload(lambda: body.generation(model))
    tokens = await call.offload(lambda: count_tokens(model, generation))
    return {"input_tokens": tokens} | warnings_as_json(generation.warnings)


async def _model_name(call: Call, body: MessagesBody) -> str | None:
    """Agents ask for Claude by name for their side tasks, whichever model they were given."""
    name = body.model or ""
    return None if name.startswith("claude") and not await call.catalog.look_up(name) else name


def _frame(item: Json) -> bytes:
    return event(item, item["type"])
