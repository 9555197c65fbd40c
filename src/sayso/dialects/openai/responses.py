"""/v1/responses, and the store that `previous_response_id` refers to."""

import secrets
from collections import OrderedDict
from collections.abc import AsyncIterator
from typing import Any, NamedTuple

from pydantic_core import from_json, to_json

import sayso.limits as limits
from sayso.api.chat_options import ChatOptions
from sayso.dialects.openai.responses_body import ResponsesBody, as_messages
from sayso.dialects.openai.responses_events import ResponseEvents
from sayso.dialects.route import Call, Json, Stream, event
from sayso.engine.run import Run
from sayso.errors import RequestError
from sayso.loading.loaded import LoadedModel

__all__ = ["Responses", "ResponsesBody"]

# Errors come from the chat request that this one is turned into, but must name the client's fields.
_OWN_NAMES = {
    "messages": "input",
    "response_format": "text.format",
    "max_tokens": "max_output_tokens",
}


class _Stored(NamedTuple):
    """As JSON, whose size is known."""

    response: bytes
    history: bytes


class Responses:
    def __init__(self) -> None:
        self._stored: OrderedDict[str, _Stored] = OrderedDict()
        self._size = 0

    async def create(self, call: Call, body: ResponsesBody) -> Json | Stream:
        """Answer an input, which may follow a stored response."""
        model = call.catalog.find(body.model)
        history = as_messages(body.input)
        if body.previous_response_id is not None:
            earlier = self._find(body.previous_response_id, "previous_response_id")
            history = from_json(earlier.history) + history
        run = await call.start(lambda: _start(body, history, model))
        # The id tells a cluster's ingress which replica stores the response.
        id = "_".join(filter(None, ("resp", call.replica, secrets.token_hex(16))))
        events = ResponseEvents(body, model, id)

        async def frames() -> AsyncIterator[bytes]:
            async for outputs in run.batches():
                chunk = b"".join(_frame(item) for output in outputs for item in events.add(output))
                if outputs[-1].report and body.store:
                    self._keep(events.response, history)
                yield chunk

        if body.stream:
            return Stream(frames(), lambda error: _frame(events.fail(error)))
        await run.job.finished()
        async for _ in frames():
            pass
        return events.response

    async def retrieve(self, call: Call, body: None) -> Any:
        """Fetch a stored response."""
        return from_json(self._find(call.path["id"], "id").response)

    async def delete(self, call: Call, body: None) -> Json:
        """Forget a stored response."""
        self._find(call.path["id"], "id")
        self._forget(call.path["id"])
        return {"id": call.path["id"], "object": "response", "deleted": True}

    def _find(self, id: str, param: str) -> _Stored:
        if id not in self._stored:
            raise RequestError(
                f"There is no response {id[:80]!r}: only recent ones are kept, and only in memory.",
                param,
                code="response_not_found",
                status=404,
            )
        self._stored.move_to_end(id)
        return self._stored[id]

    def _keep(self, response: Json, history: list[Json]) -> None:
        answer = as_messages(ResponsesBody.read({"input": response["output"]}).input)
        stored = self._stored[response["id"]] = _Stored(
            to_json(response), to_json(history + answer)
        )
        self._size += sum(map(len, stored))
        while self._size > limits.STORED_RESPONSE_BYTES:
            self._forget(next(iter(self._stored)))

    def _forget(self, id: str) -> None:
        self._size -= sum(map(len, self._stored.pop(id)))


def _start(body: ResponsesBody, history: list[Json], model: LoadedModel) -> Run:
    try:
        return ChatOptions.read(body.chat_fields(history)).start(model, body.unknown_fields())
    except RequestError as error:
        if own_name := _OWN_NAMES.get(error.param or ""):
            error.args = (str(error).replace(f"{error.param}:", f"{own_name}:"),)
            error.param = own_name
        raise


def _frame(item: Json) -> bytes:
    return event(item, item["type"])
