"""A worker's two ways to generate."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field
from pydantic_core import to_json

from sayso.api.fields import Flat
from sayso.api.fields.limits import Count, LimitFields
from sayso.api.fields.options import Options
from sayso.api.fields.samplers import Amount, SamplerFields
from sayso.api.fields.texts import TextFields
from sayso.dialects.front_ends import clamped
from sayso.dialects.openai import completions
from sayso.dialects.route import Call, Json, Stream, begin, status_of
from sayso.engine.run import Output
from sayso.errors import ContextOverflow, SaysoError
from sayso.loading.loaded import LoadedModel
from sayso.prompts.fitting import Fit

_CODES = {400: 40302, 401: 40101, 403: 40103, 404: 40301, 413: 40302, 429: 42903, 503: 42903}
_OVERFLOW, _INTERNAL = 40303, 50001
_NOTHING_YET = {"text": "", "error_code": 0, "finish_reason": None, "logprobs": None}


class _Samplers(SamplerFields):
    usual_order = (
        *("penalties", "dry", "temperature", "top_n_sigma", "top_p", "top_k", "top_a", "tfs"),
        *("typical_p", "min_p", "xtc", "adaptive_p"),
    )

    temperature: Annotated[Amount, clamped(0)] = 1.0
    top_k: Annotated[int, Field(le=2**31), clamped(0)] = 0


class _Limits(LimitFields):
    max_tokens: Count | None = 256


class _Options(Options):
    ending: Flat[_Limits]
    sampling: Flat[_Samplers]

    def fit(self, model: LoadedModel) -> Fit:
        context, wanted = model.traits.context_size, self.ending.max_tokens
        return super().fit(model) or Fit.beside_reply(context, wanted, model.cutting_step)


class _OneText(TextFields):
    prompt: str
    """The text to continue."""


class GenerateBody(completions.CompletionShape):
    aliases = {"max_new_tokens": "max_tokens"}
    unsupported = {"n": (1,), "best_of": (1,), "images": ([],)}
    inert = frozenset({"stream"})  # the route decides

    text: Flat[_OneText]
    options: Flat[_Options]
    echo: bool = True


def error_body(error: SaysoError) -> Json:
    code = _OVERFLOW if isinstance(error, ContextOverflow) else _CODES.get(status_of(error))
    return {"text": str(error), "error_code": code or _INTERNAL}


def error_frame(error: SaysoError) -> bytes:
    return _frame(error_body(error))


async def generate(call: Call, body: GenerateBody) -> Json:
    """Continue a prompt."""
    model = await call.hold(body.delivery.model)
    run = await begin(call, body, model)
    reply, total = await run.reply(), _Total(completions.Choices(body, model, run.request.prompts))
    await call.offload(lambda: total.add(reply.choices))
    return total.chunk(reply.choices[0].finish_reason) | {"sayso": reply.report.as_json()}


async def stream(call: Call, body: GenerateBody) -> Stream:
    """Continue a prompt. Each chunk has the whole text so far, and ends with a zero byte."""
    framing = body.delivery.pacing.framing(
        error_frame, media_type="application/octet-stream", keep_alive=lambda: _frame(_NOTHING_YET)
    )
    model = await call.hold(body.delivery.model, framing)
    run = await begin(call, body, model)
    total = _Total(completions.Choices(body, model, run.request.prompts))

    async def frames() -> AsyncIterator[bytes]:
        async for progress in body.delivery.pacing.progress(run):
            yield _frame(total.chunk(None) | progress)
        async for outputs in run.batches():
            total.add(outputs)
            frame = _frame(total.chunk(None))
            if report := outputs[-1].report:  # the API server takes a repeat as the end
                frame += _frame(
                    total.chunk(outputs[-1].finish_reason) | {"sayso": report.as_json()}
                )
            yield frame

    return Stream(frames(), replace(framing, keep_alive=lambda: _frame(total.chunk(None))))


def _frame(chunk: Json) -> bytes:
    return to_json(chunk) + b"\0"


class _Total:
    """OpenAI's chunks, added up."""

    def __init__(self, choices: completions.Choices) -> None:
        self._choices = choices
        self._text = ""
        self._logprobs: dict[str, list[Any]] = {}
        self._count = 0

    def add(self, outputs: Sequence[Output]) -> None:
        for output in outputs:
            choice = self._choices.render(output)
            self._text += choice["text"]
            self._count += len(output.tokens)
            for name, values in (choice["logprobs"] or {}).items():
                self._logprobs.setdefault(name, []).extend(values)

    def chunk(self, finish_reason: str | None) -> Json:
        prompt, logprobs = self._choices.prompts[0].length, self._logprobs
        if offsets := logprobs.get("text_offset"):
            logprobs = logprobs | {"text_offset": [offset - offsets[0] for offset in offsets]}
        return {
            "text": self._text,
            "error_code": 0,
            "usage": {
                "prompt_tokens": prompt,
                "completion_tokens": self._count,
                "total_tokens": prompt + self._count,
            },
            "finish_reason": finish_reason,
            "logprobs": logprobs or None,
        }
