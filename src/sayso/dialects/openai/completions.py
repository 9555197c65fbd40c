"""POST /v1/completions"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from statistics import fmean
from typing import Annotated, ClassVar

from pydantic import Field

import sayso.limits as limits
from sayso.api.fields import Fields, Flat, Neutral
from sayso.api.fields.limits import Count, LimitFields
from sayso.api.fields.options import Options
from sayso.api.fields.texts import TextFields
from sayso.api.generation import Generation
from sayso.dialects.openai.envelope import BOOKKEEPING, Delivery, Envelope, ending
from sayso.dialects.openai.logprobs import Logprobs, Offsets
from sayso.dialects.route import Call, Json, Stream, begin
from sayso.engine.request import Prompt
from sayso.engine.run import Output, Reply, Run
from sayso.errors import RequestError
from sayso.loading.loaded import LoadedModel
from sayso.text.transcript import Score, Token


class CompletionShape(Fields):
    """OpenAI's shape, into which other dialects put their own options."""

    unsupported: ClassVar[Neutral] = {"prompt_embeds": ()}
    inert = BOOKKEEPING

    text: Flat[TextFields]
    options: Flat[Options]
    delivery: Flat[Delivery]
    echo: bool = False
    best_of: Annotated[int, Field(ge=1, le=limits.SAMPLES)] | None = None

    def generation(self, model: LoadedModel) -> Generation:
        text, options = self.text, self.options
        if self.echo and text.suffix:
            raise RequestError("echo cannot be combined with suffix.", "echo")
        drawn = self.best_of or options.n
        if drawn < options.n or (drawn > options.n and self.delivery.stream):
            raise RequestError(
                "best_of must be at least n, and cannot be more in a stream.", "best_of"
            )
        changes: Json = {"n": drawn}
        if self.echo and text.logprobs is not None:
            changes["prompt_logprobs"] = max(text.logprobs, options.prompt_logprobs or 0)
        asked = text.generation(model, options.model_copy(update=changes), self.unknown_fields())
        return replace(asked, logprobs=text.logprobs or 0) if drawn > options.n else asked


class _Limits(LimitFields):
    max_tokens: Count | None = 16


class _Options(Options):
    ending: Flat[_Limits]


class CompletionBody(CompletionShape):
    options: Flat[_Options]


async def complete(call: Call, body: CompletionShape) -> Json | Stream:
    """Continue one or more prompts, or score them."""
    model = await call.hold(body.delivery.model, body.delivery.framing())
    return await deliver(call, body, model, await begin(call, body, model))


async def deliver(call: Call, body: CompletionShape, model: LoadedModel, run: Run) -> Json | Stream:
    envelope = Envelope(f"cmpl-{call.id}", "text_completion", model)
    choices = Choices(body, model, run.request.prompts)
    if body.delivery.stream:
        return envelope.stream(run, body.delivery, lambda output: [choices.render(output)])
    reply = _best(await run.reply(), body.options.n, run.request.n)
    rendered = await call.offload(lambda: [choices.render(choice) for choice in reply.choices])
    return envelope.whole(rendered, reply.report)


def _best(reply: Reply, kept: int, drawn: int) -> Reply:
    """Of each prompt's choices, those with the highest mean logprob."""
    if kept == drawn:
        return reply

    def mean_logprob(choice: Output) -> float:
        return fmean([token.score.logprob for token in choice.tokens if token.score] or [0])

    best = []
    for first in range(0, len(reply.choices), drawn):
        best += sorted(reply.choices[first : first + drawn], key=mean_logprob, reverse=True)[:kept]
    report = replace(reply.report, stops=tuple(choice.stop for choice in best if choice.stop))
    return Reply([replace(choice, index=index) for index, choice in enumerate(best)], report)


class Choices:
    def __init__(
        self, body: CompletionShape, model: LoadedModel, prompts: tuple[Prompt, ...]
    ) -> None:
        self._body = body
        self._vocabulary = model.vocabulary
        self.prompts = prompts
        self._model = model
        self._logprobs = Logprobs(model.vocabulary, body.delivery.return_tokens_as_token_ids)
        self._offsets: dict[int, Offsets] = {}

    @cached_property
    def _texts(self) -> Sequence[str | list[int]]:
        return self._body.text.texts(self._model, self._body.options)

    def render(self, output: Output) -> Json:
        body, number = self._body, output.index // self._body.options.n
        prompt = self.prompts[number]
        choice = {"index": output.index, "text": output.text, "logprobs": None, **ending(output)}
        tokens: list[Token] = []
        offsets: list[int] = []
        if output.index not in self._offsets:
            text = self._texts[number]
            if prompt.trimmed or not isinstance(text, str):
                text = self._vocabulary.decode(prompt.tokens) + prompt.healed
            self._offsets[output.index] = Offsets(len(text))
            if body.echo:
                choice["text"] = text + output.text
            if body.echo and body.text.logprobs is not None:
                tokens = self._echoed(prompt, text, output)
                offsets = [min(offset, len(text)) for offset in Offsets().of(tokens)]
            if body.options.prompt_logprobs is not None:
                scores = _prompt_scores(output, body.options.prompt_logprobs)
                choice["prompt_logprobs"] = self._logprobs.by_id(prompt.tokens, scores)
            if body.delivery.return_token_ids:
                choice["prompt_token_ids"] = prompt.tokens
        if body.text.logprobs is not None:
            offsets += self._offsets[output.index].of(output.tokens)
            choice["logprobs"] = self._logprobs.legacy([*tokens, *output.tokens], offsets)
        if body.delivery.return_token_ids:
            choice["token_ids"] = [token.id for token in output.tokens]
        return choice

    def _echoed(self, prompt: Prompt, text: str, output: Output) -> list[Token]:
        pieces = self._vocabulary.spell(prompt.tokens)
        if prompt.tokens[0] in self._vocabulary.controls and not text.encode().startswith(
            pieces[0]
        ):
            pieces[0] = b""  # we added it
        scores = [None, *_prompt_scores(output, self._body.text.logprobs or 0)]
        return list(map(Token, prompt.tokens, pieces, scores))


def _prompt_scores(output: Output, alternatives: int) -> list[Score]:
    """`echo` and `prompt_logprobs` can ask for different numbers of alternatives."""
    return [score._replace(best=score.best[:alternatives]) for score in output.prompt_scores or ()]
