"""/v1/responses"""

from collections.abc import AsyncIterator
from typing import Any

from sayso.api.prepare import count_tokens, start
from sayso.dialects.openai.responses.body import InputTokensBody, ResponsesBody
from sayso.dialects.openai.responses.events import ResponseEvents
from sayso.dialects.openai.responses.items import as_messages
from sayso.dialects.openai.responses.store import Store
from sayso.dialects.route import Call, Json, Stream, event, warnings_as_json

__all__ = ["InputTokensBody", "Responses", "ResponsesBody"]


class Responses:
    def __init__(self) -> None:
        self._store = Store()

    async def create(self, call: Call, body: ResponsesBody) -> Json | Stream:
        """Answer an input, which may follow a stored response."""
        model, history = call.catalog.find(body.model), await self._history(call, body)
        run = await call.start(lambda: start(model, body.generation(model, history)))
        events = ResponseEvents(body, model, call.replica)

        async def frames() -> AsyncIterator[bytes]:
            async for outputs in run.batches():
                chunk = b"".join(_frame(item) for output in outputs for item in events.add(output))
                if outputs[-1].report and body.store:
                    self._store.keep(events.response, history)
                yield chunk

        if body.stream:
            return Stream(frames(), lambda error: _frame(events.fail(error)))
        await run.job.finished()
        async for _ in frames():
            pass
        return events.response

    async def count(self, call: Call, body: InputTokensBody) -> Json:
        """The number of tokens in the prompt that this request would get."""
        model, history = call.catalog.find(body.model), await self._history(call, body)
        generation = await call.offload(lambda: body.generation(model, history))
        return {
            "object": "response.input_tokens",
            "input_tokens": await call.offload(lambda: count_tokens(model, generation)),
        } | warnings_as_json(generation.warnings)

    async def retrieve(self, call: Call, body: None) -> Any:
        """Fetch a stored response."""
        return self._store.response(call.path["id"])

    async def delete(self, call: Call, body: None) -> Json:
        """Forget a stored response."""
        self._store.forget(call.path["id"])
        return {"id": call.path["id"], "object": "response", "deleted": True}

    async def _history(self, call: Call, body: ResponsesBody) -> list[Json]:
        # The store has no lock, so it is only used on the event loop.
        earlier = self._store.history(body.previous_response_id)
        items = self._store.resolved(body.input)
        return [*earlier, *await call.offload(lambda: as_messages(items))]


def _frame(item: Json) -> bytes:
    return event(item, item["type"])
