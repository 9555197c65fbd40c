"""OpenAI's completion and chat, without the fields about their delivery."""

from dataclasses import replace
from statistics import fmean
from typing import Annotated, Any, ClassVar

from pydantic import Field

import sayso.limits as limits
from sayso.api.fields.base import Fields, Flat, Neutral
from sayso.api.fields.chat import ChatFields
from sayso.api.fields.options import Options
from sayso.api.fields.texts import TextFields
from sayso.api.generation import Generation
from sayso.engine.request import Prompt
from sayso.engine.run import Output, Reply
from sayso.errors import RequestError
from sayso.loading.loaded import LoadedModel

# These identify, bill or route a request at OpenAI, and change no reply.
BOOKKEEPING = frozenset(
    {"user", "metadata", "service_tier", "safety_identifier", "request_id"}
    | {"prompt_cache_key", "prompt_cache_retention"}
)


class CompletionRequest(Fields):
    unsupported: ClassVar[Neutral] = {"prompt_embeds": ()}
    inert = BOOKKEEPING

    text: Flat[TextFields]
    options: Flat[Options]
    echo: bool = False
    """Text and logprobs begin with the prompt, whose first logprob is null. With `max_tokens` 0, it
    only scores."""
    best_of: Annotated[int, Field(ge=1, le=limits.SAMPLES)] | None = None
    """Draw so many choices, and keep the `n` with the highest mean logprob. No more than `n` in a
    stream."""

    def asking_for(self, model: LoadedModel, is_streamed: bool) -> Generation:
        text, options = self.text, self.options
        if self.echo and text.suffix:
            raise RequestError("echo cannot be combined with suffix.", "echo")
        drawn = self.best_of or options.n
        if drawn < options.n or (drawn > options.n and is_streamed):
            raise RequestError(
                "best_of must be at least n, and cannot be more in a stream.", "best_of"
            )
        changes: dict[str, Any] = {"n": drawn}
        if self.echo and text.logprobs is not None:
            changes["prompt_logprobs"] = max(text.logprobs, options.prompt_logprobs or 0)
        asked = text.generation(model, options.model_copy(update=changes), self.unknown_fields())
        return replace(asked, logprobs=text.logprobs or 0) if drawn > options.n else asked

    def best(self, reply: Reply) -> Reply:
        """Of each prompt's choices, those with the highest mean logprob."""
        kept, drawn = self.options.n, self.best_of or self.options.n
        if kept == drawn:
            return reply

        def mean_logprob(choice: Output) -> float:
            return fmean([token.score.logprob for token in choice.tokens if token.score] or [0])

        best = []
        for first in range(0, len(reply.choices), drawn):
            rivals = reply.choices[first : first + drawn]
            best += sorted(rivals, key=mean_logprob, reverse=True)[:kept]
        report = replace(reply.report, stops=tuple(choice.stop for choice in best if choice.stop))
        return Reply([replace(choice, index=index) for index, choice in enumerate(best)], report)


def as_read(model: LoadedModel, given: str | list[int], prompt: Prompt) -> str:
    """The text of a prompt as the model has it, which `echo` repeats."""
    if prompt.trimmed or not isinstance(given, str):
        return model.vocabulary.decode(prompt.tokens) + prompt.healed
    return given


class ChatRequest(Fields):
    unsupported = {
        "audio": (),
        "modalities": (["text"],),
        "functions": ([],),
        "function_call": ("none",),
        "web_search_options": (),
        "store": (False,),
        "best_of": (1,),
        "echo": (False,),
        "chat_template": (),
        "documents": ([],),
    }
    inert = BOOKKEEPING | {"prediction"}

    asking: Flat[ChatFields]
    options: Flat[Options]

    def generation(self, model: LoadedModel) -> Generation:
        return self.asking.generation(model, self.options, self.unknown_fields())
