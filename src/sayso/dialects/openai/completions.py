"""POST /v1/completions"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from statistics import fmean
from typing import Annotated

from pydantic import Field

import sayso.limits as limits
from sayso.api.completion_options import CompletionOptions
from sayso.api.options import Count
from sayso.dialects.openai.envelope import BOOKKEEPING, Delivery, Envelope, ending
from sayso.dialects.openai.logprobs import Logprobs, Offsets
from sayso.dialects.route import Call, Json, Stream
from sayso.engine.request import Prompt
from sayso.engine.run import Output, Reply, Run
from sayso.errors import RequestError
from sayso.loading.loaded import LoadedModel
from sayso.text.transcript import Score, Token


class CompletionBody(CompletionOptions, Delivery):
    unsupported = {"prompt_embeds": ()}
    inert = BOOKKEEPING

    max_tokens: Count | None = 16
    echo: bool = False
    best_of: Annotated[int, Field(ge=1, le=limits.SAMPLES)] | None = None

    def start(self, model: LoadedModel) -> Run:
        if self.echo and self.suffix:
            raise RequestError("echo cannot be combined with suffix.", "echo")
        drawn = self.best_of or self.n
        if drawn < self.n or (drawn > self.n and self.stream):
            raise RequestError(
                "best_of must be at least n, and cannot be more in a stream.", "best_of"
            )
        changes: Json = {"n": drawn}
        if drawn > self.n:
            changes["logprobs"] = self.logprobs or 0
        if self.echo and self.logprobs is not None:
            changes["prompt_logprobs"] = max(self.logprobs, self.prompt_logprobs or 0)
        return model.start(self.model_copy(update=changes).build(model))


async def complete(call: Call, body: CompletionBody) -> Json | Stream:
    """Continue one or more prompts, or score them."""
    model = call.catalog.find(body.model)
    return await deliver(call, body, model, await call.start(lambda: body.start(model)))


async def deliver(call: Call, body: CompletionBody, model: LoadedModel, run: Run) -> Json | Stream:
    envelope = Envelope(f"cmpl-{call.id}", "text_completion", model)
    choices = Choices(body, model, run.request.prompts)
    if body.stream:
        return envelope.stream(run, body, lambda output: [choices.render(output)])
    reply = _best(await run.reply(), body.n, run.request.n)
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
        self, body: CompletionBody, model: LoadedModel, prompts: tuple[Prompt, ...]
    ) -> None:
        self._body = body
        self._vocabulary = model.vocabulary
        self.prompts = prompts
        self._model = model
        self._logprobs = Logprobs(model.vocabulary, body.return_tokens_as_token_ids)
        self._offsets: dict[int, Offsets] = {}

    @cached_property
    def _texts(self) -> Sequence[str | list[int]]:
        return self._body.texts(self._model)

    def render(self, output: Output) -> Json:
        body, number = self._body, output.index // self._body.n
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
            if body.echo and body.logprobs is not None:
                tokens = self._echoed(prompt, text, output)
                offsets = [min(offset, len(text)) for offset in Offsets().of(tokens)]
            if body.prompt_logprobs is not None:
                scores = _prompt_scores(output, body.prompt_logprobs)
                choice["prompt_logprobs"] = self._logprobs.by_id(prompt.tokens, scores)
            if body.return_token_ids:
                choice["prompt_token_ids"] = prompt.tokens
        if body.logprobs is not None:
            offsets += self._offsets[output.index].of(output.tokens)
            choice["logprobs"] = self._logprobs.legacy([*tokens, *output.tokens], offsets)
        if body.return_token_ids:
            choice["token_ids"] = [token.id for token in output.tokens]
        return choice

    def _echoed(self, prompt: Prompt, text: str, output: Output) -> list[Token]:
        pieces = self._vocabulary.spell(prompt.tokens)
        if prompt.tokens[0] in self._vocabulary.controls and not text.encode().startswith(
            pieces[0]
        ):
            pieces[0] = b""  # we added it
        scores = [None, *_prompt_scores(output, self._body.logprobs or 0)]
        return list(map(Token, prompt.tokens, pieces, scores))


def _prompt_scores(output: Output, alternatives: int) -> list[Score]:
    """`echo` and `prompt_logprobs` can ask for different numbers of alternatives."""
    return [score._replace(best=score.best[:alternatives]) for score in output.prompt_scores or ()]
