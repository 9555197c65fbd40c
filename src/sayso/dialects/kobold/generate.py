"""Generating, and following a generation from outside."""

from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any

from pydantic import field_validator

from sayso.api.fields import Fields, Flat
from sayso.api.fields.options import Alternatives, ModelName
from sayso.api.fields.texts import TextFields
from sayso.api.generation import Generation
from sayso.dialects.kobold.options import KoboldOptions
from sayso.dialects.kobold.watch import Watcher
from sayso.dialects.openai import chat, completions
from sayso.dialects.openai.logprobs import Logprobs, Offsets
from sayso.dialects.route import Call, Framing, Json, Stream, begin, event, status_of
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


class _OneText(TextFields):
    prompt: str = ""
    """The text to continue."""
    logprobs: Alternatives | None = None
    """Any true value returns the logprob of each token, with its alternatives."""

    @field_validator("logprobs", mode="before")
    @classmethod
    def _is_a_switch(cls, value: Any) -> Any:
        return _ALTERNATIVES if value else None


class GenerateBody(Fields):
    inert = frozenset({"stream"})  # the route decides

    text: Flat[_OneText]
    options: Flat[KoboldOptions]
    model: ModelName = None

    def generation(self, model: LoadedModel) -> Generation:
        if not self.has("prompt") and not self.has("memory"):
            raise RequestError("prompt is required.", "prompt")
        return self.text.generation(model, self.options, self.unknown_fields())


class CompletionBody(completions.CompletionShape):
    options: Flat[KoboldOptions]

    def unknown_fields(self) -> tuple[Notice, ...]:
        return (_KOBOLD_MEANINGS, *super().unknown_fields())


class ChatBody(chat.ChatBody):
    unsupported = {"memory": ("",)}

    options: Flat[KoboldOptions]

    def unknown_fields(self) -> tuple[Notice, ...]:
        return (_KOBOLD_MEANINGS, *super().unknown_fields())


class KeyBody(Fields):
    genkey: str = ""
    """The `genkey` of a generation that came from the same address."""


def error_body(error: SaysoError) -> Json:
    status = status_of(error)
    type = _ERROR_TYPES.get(status, "bad_input" if status < 500 else "server_error")
    detail = {"msg": str(error), "type": type}
    return {"detail": detail | ({"error": "Unauthorized"} if status == 401 else {})}


class Generator:
    def __init__(self, watchers: Mapping[int, Watcher]) -> None:
        self._watchers = watchers

    async def generate(self, call: Call, body: GenerateBody) -> Json:
        """Continue a prompt."""
        model, run = await self._start(call, body, body.model)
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
        if body.options.n > 1:
            raise RequestError("A stream has room for one result, so n must be 1.", "n")
        framing = Framing(
            lambda error: _frame("", "error", **error_body(error)),
            keep_alive=lambda: _frame("", None),
        )
        _, run = await self._start(call, body, body.model, framing)

        async def frames() -> AsyncIterator[bytes]:
            async for outputs in run.batches():
                text, last = "".join(output.text for output in outputs), outputs[-1]
                frame = _frame(text, None) if text else b""
                if last.report:
                    frame += _frame("", last.finish_reason, sayso=last.report.as_json())
                yield frame

        return Stream(frames(), framing)

    async def complete(self, call: Call, body: CompletionBody) -> Json | Stream:
        """OpenAI's completions, with KoboldCpp's meanings."""
        model, run = await self._start(call, body, body.delivery.model, body.delivery.framing())
        return await completions.deliver(call, body, model, run)

    async def answer(self, call: Call, body: ChatBody) -> Json | Stream:
        """OpenAI's chat, with KoboldCpp's meanings."""
        model, run = await self._start(call, body, body.delivery.model, body.delivery.framing())
        return await chat.deliver(call, body, model, run)

    async def check(self, call: Call, body: KeyBody) -> Json:
        """The text so far of the generation with this genkey."""
        watched = self._watchers[call.tenant].find(call, body.genkey)
        return {"results": [{"text": "".join(watched.texts) if watched else ""}]}

    async def last_logprobs(self, call: Call, body: KeyBody) -> Json:
        """The logprobs of the generation with this genkey, if it asked for them."""
        watched = self._watchers[call.tenant].find(call, body.genkey)
        if not watched or not (tokens := list(watched.tokens)):
            return {"logprobs": None}
        model = await call.hold(watched.model)
        return {"logprobs": await call.offload(lambda: _logprobs(model, tokens))}

    async def abort(self, call: Call, body: KeyBody) -> Json:
        """End the generation with this genkey, or else the only one from this address."""
        done = str(self._watchers[call.tenant].abort(call, body.genkey)).lower()
        return {"success": done, "done": done}

    async def _start(
        self,
        call: Call,
        body: GenerateBody | CompletionBody | ChatBody,
        name: str | None,
        framing: Framing | None = None,
    ) -> tuple[LoadedModel, Run]:
        with self._watchers[call.tenant].watching(call, body.options.genkey) as watched:
            model = await call.hold(name, framing)
            run = await begin(call, body, model)
            watched.follow(model.name, run)
        return model, run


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
