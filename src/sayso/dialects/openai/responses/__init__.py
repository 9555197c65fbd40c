"""/v1/responses"""

from collections import deque
from collections.abc import AsyncIterator

from sayso.api.prepare import count_tokens, start
from sayso.dialects.openai.errors import error_body
from sayso.dialects.openai.responses.body import InputTokensBody, ResponsesBody
from sayso.dialects.openai.responses.events import ResponseEvents
from sayso.dialects.openai.responses.store import Store, as_history
from sayso.dialects.route import Call, Document, Json, Stream, event, warnings_as_json
from sayso.errors import SaysoError

__all__ = ["InputTokensBody", "Responses", "ResponsesBody"]


class Responses:
    def __init__(self) -> None:
        self._store = Store()

    async def create(self, call: Call, body: ResponsesBody) -> Json | Stream:
        """Answer an input, which may follow a stored response."""
        history = await self._history(call, body)
        model = await call.hold(body.model, body.pacing.framing(_refusal) if body.stream else None)
        run = await call.start(lambda: start(model, body.generation(model, history)))
        events = ResponseEvents(body, model, call.replica)

        async def frames() -> AsyncIterator[bytes]:
            yield _frame(events.status("created")) + _frame(events.status())
            async for progress in body.pacing.progress(run):
                yield _frame(events.status() | progress)
            async for outputs in run.batches():
                chunk = b"".join(_frame(item) for output in outputs for item in events.add(output))
                if outputs[-1].report:
                    keep()
                yield chunk

        def keep() -> None:
            if body.store:
                self._store.keep(call.tenant, events.response, history)

        def whole() -> Json:
            for output in run:
                deque(events.add(output), maxlen=0)
            keep()
            return events.response

        if body.stream:
            framing = body.pacing.framing(
                lambda error: _frame(events.fail(error)),
                # Not a comment: Codex times the gaps between events, and sees no comments.
                keep_alive=lambda: _frame(events.status()),
            )
            return Stream(frames(), framing)
        await run.job.finished()
        return await call.offload(whole)

    async def count(self, call: Call, body: InputTokensBody) -> Json:
        """The number of tokens in the prompt that this request would get."""
        history, model = await self._history(call, body), await call.hold(body.model)
        generation = await call.offload(lambda: body.generation(model, history))
        return {
            "object": "response.input_tokens",
            "input_tokens": await call.offload(lambda: count_tokens(model, generation)),
        } | warnings_as_json(generation.warnings)

    async def retrieve(self, call: Call, body: None) -> Document:
        """Fetch a stored response."""
        return Document(self._store.response(call.tenant, call.path["id"]), "application/json")

    async def delete(self, call: Call, body: None) -> Json:
        """Forget a stored response."""
        self._store.forget(call.tenant, call.path["id"])
        return {"id": call.path["id"], "object": "response", "deleted": True}

    async def _history(self, call: Call, body: ResponsesBody) -> list[Json]:
        earlier = self._store.history(call.tenant, body.previous_response_id)
        referred = self._store.referred(call.tenant, body.input)
        call.reserve(len(earlier) + sum(map(len, referred.values())))
        return await call.offload(lambda: as_history(earlier, body.input, referred))


def _refusal(error: SaysoError) -> bytes:
    """Ends a stream that has no response yet. SDKs look for the cause in either place."""
    body = error_body(error)
    return _frame(body["error"] | body | {"type": "error", "sequence_number": 0})


def _frame(item: Json) -> bytes:
    return event(item, item["type"])
