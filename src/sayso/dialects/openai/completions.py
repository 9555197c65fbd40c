"""POST /v1/completions"""

from collections.abc import Sequence
from functools import cached_property

from sayso.api.fields import Flat
from sayso.api.fields.limits import Count, LimitFields
from sayso.api.fields.options import Options
from sayso.api.fields.requests import CompletionRequest, as_read
from sayso.api.generation import Generation
from sayso.dialects.openai.envelope import Delivery, Envelope, ending
from sayso.dialects.openai.logprobs import Logprobs, Offsets
from sayso.dialects.route import Call, Json, Stream, begin
from sayso.engine.request import Prompt
from sayso.engine.run import Output, Run
from sayso.loading.loaded import LoadedModel
from sayso.text.transcript import Score, Token


class CompletionShape(CompletionRequest):
    """OpenAI's shape, into which other dialects put their own options."""

    delivery: Flat[Delivery]

    def generation(self, model: LoadedModel) -> Generation:
        return self.asking_for(model, self.delivery.stream)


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
    reply = body.best(await run.reply())
    rendered = await call.offload(lambda: [choices.render(choice) for choice in reply.choices])
    return envelope.whole(rendered, reply.report)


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
            text = as_read(self._model, self._texts[number], prompt)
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
