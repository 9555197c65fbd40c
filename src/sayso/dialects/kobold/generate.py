"""Generating, and following a generation from outside."""

from collections.abc import AsyncIterator, Sequence
from typing import Any

from pydantic import field_validator

from sayso.api.fields import Fields
from sayso.dialects.kobold.options import KoboldCompletion, KoboldOptions
from sayso.dialects.kobold.watch import Generations
from sayso.dialects.openai import chat, completions
from sayso.dialects.openai.logprobs import Logprobs, Offsets
from sayso.dialects.route import Call, Json, Stream, event, status_of
from sayso.engine.request import Notice
from sayso.engine.run import Output, Run, collect
from sayso.errors import RequestError, SaysoError
from sayso.loading.loaded import LoadedModel
from sayso.text.transcript import Token

_ALTERNATIVES = 10
_ERROR_TYPES = {401: "unauthorized", 429: "service_unavailable", 503: "service_unavailable"}
_KOBOLD_MEANINGS = Notice(
    "kobold_fields",
    "The request has a field that only KoboldCpp has, so its defaults and its trimming apply.",
)


class GenerateBody(KoboldCompletion):
    inert = frozenset({"stream"})  # the route decides

    model: str | None = None
    prompt: str = ""

    @field_validator("logprobs", mode="before")
    @classmethod
    def _is_a_switch(cls, value: Any) -> Any:
        return _ALTERNATIVES if value else None


class CompletionBody(KoboldCompletion, completions.CompletionBody):
    def unknown_fields(self) -> tuple[Notice, ...]:
        return (_KOBOLD_MEANINGS, *super().unknown_fields())


class ChatBody(KoboldOptions, chat.ChatBody):
    unsupported = {"memory": ("",)}

    def unknown_fields(self) -> tuple[Notice, ...]:
        return (_KOBOLD_MEANINGS, *super().unknown_fields())


class KeyBody(Fields):
    genkey: str = ""


def error_body(error: SaysoError) -> Json:
    status = status_of(error)
    type = _ERROR_TYPES.get(status, "bad_input" if status < 500 else "server_error")
    detail = {"msg": str(error), "type": type}
    return {"detail": detail | ({"error": "Unauthorized"} if status == 401 else {})}


class Generator:
    def __init__(self, generations: Generations) -> None:
        self._generations = generations

    async def generate(self, call: Call, body: GenerateBody) -> Json:
        """Continue a prompt."""
        model, run = await self._start(call, body)
        reply = collect([output async for outputs in run.batches() for output in outputs])

        def render(choice: Output) -> Json:
            return {
                "text": choice.text,
                "finish_reason": choice.finish_reason,
                "logprobs": _logprobs(model, choice.tokens),
                "tool_calls": [],
                "prompt_tokens": reply.report.prompt,
                "completion_tokens": len(choice.tokens),
            }

        results = await call.offload(lambda: [render(choice) for choice in reply.choices])
        return {"results": results, "sayso": reply.report.as_json()}

    async def stream(self, call: Call, body: GenerateBody) -> Stream:
        """Continue a prompt, as server-sent events."""
        if body.n > 1:
            raise RequestError("A stream has room for one result, so n must be 1.", "n")
        _, run = await self._start(call, body)

        async def frames() -> AsyncIterator[bytes]:
            async for outputs in run.batches():
                text, last = "".join(output.text for output in outputs), outputs[-1]
                frame = _frame(text, None) if text else b""
                if last.report:
                    frame += _frame("", last.finish_reason, sayso=last.report.as_json())
                yield frame

        return Stream(frames(), lambda error: _frame("", "error", **error_body(error)))

    async def complete(self, call: Call, body: CompletionBody) -> Json | Stream:
        """OpenAI's completions, with KoboldCpp's meanings."""
        model = call.catalog.find(body.model)
        run = await self._generations.start(call, body.genkey, model, lambda: body.start(model))
        return await completions.deliver(call, body, model, run)

    async def answer(self, call: Call, body: ChatBody) -> Json | Stream:
        """OpenAI's chat, with KoboldCpp's meanings."""
        model = call.catalog.find(body.model)
        run = await self._generations.start(call, body.genkey, model, lambda: body.start(model))
        return await chat.deliver(call, body, model, run)

    async def check(self, call: Call, body: KeyBody) -> Json:
        """The text so far of the generation with this genkey."""
        generation = self._generations.find(call, body.genkey)
        return {"results": [{"text": "".join(generation.texts) if generation else ""}]}

    async def last_logprobs(self, call: Call, body: KeyBody) -> Json:
        """The logprobs of the generation with this genkey, if it asked for them."""
        if not (generation := self._generations.find(call, body.genkey)):
            return {"logprobs": None}
        tokens = list(generation.tokens)
        return {"logprobs": await call.offload(lambda: _logprobs(generation.model, tokens))}

    async def abort(self, call: Call, body: KeyBody) -> Json:
        """End the generation with this genkey, or else the only one from this address."""
        done = str(self._generations.abort(call, body.genkey)).lower()
        return {"success": done, "done": done}

    async def _start(self, call: Call, body: GenerateBody) -> tuple[LoadedModel, Run]:
        if not body.model_fields_set & {"prompt", "memory"}:
            raise RequestError("prompt is required.", "prompt")
        model = call.catalog.find(body.model)
        return model, await self._generations.start(
            call, body.genkey, model, lambda: model.start(body.build(model))
        )


def _frame(token: str, finish_reason: str | None, **more: Any) -> bytes:
    return event({"token": token, "finish_reason": finish_reason, **more}, "message")


def _logprobs(model: LoadedModel, tokens: Sequence[Token]) -> Json | None:
    """OpenAI's two shapes at once, with ids."""
    if not tokens or not tokens[0].score:
        return None
    logprobs = Logprobs(model.vocabulary)
    return {
        "content": logprobs.with_ids(tokens, "token_id"),
        "token_ids": [token.id for token in tokens],
        **logprobs.legacy(tokens, Offsets().of(tokens)),
    }
