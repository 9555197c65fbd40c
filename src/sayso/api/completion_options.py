"""Continuing a text."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, cast

from pydantic import Field

import sayso.limits as limits
from sayso.api.options import Alternatives, Options, TokenIds
from sayso.engine.request import Prompt, Request
from sayso.errors import RequestError
from sayso.loading.loaded import LoadedModel
from sayso.prompts.infill import infill_ends, infill_tokens

Texts = Annotated[str | TokenIds | list[str] | list[TokenIds], Field(union_mode="left_to_right")]


def each_text(texts: Texts) -> Sequence[str | list[int]]:
    """A list of numbers is one text; any other list is several."""
    if isinstance(texts, str) or not texts or isinstance(texts[0], int):
        return [cast(str | list[int], texts)]
    return texts


class CompletionOptions(Options):
    prompt: Texts = ""
    suffix: str = ""
    logprobs: Alternatives | None = None
    add_special_tokens: bool = True

    def build(self, model: LoadedModel) -> Request:
        texts = self.texts(model)
        if len(texts) * self.n > limits.CHOICES:
            raise RequestError(
                f"{len(texts)} prompts x {self.n} is over the limit of {limits.CHOICES} choices.",
                "prompt",
            )
        request = self.request(model, [self.prompt_of(model, text) for text in texts])
        ends = infill_ends(model.vocabulary) if self.suffix and not self.ignore_eos else frozenset()
        return replace(request, logprobs=self.logprobs, stop_tokens=request.stop_tokens | ends)

    def texts(self, model: LoadedModel) -> Sequence[str | list[int]]:
        return each_text(self.prompt)

    def prompt_of(self, model: LoadedModel, text: str | list[int]) -> Prompt:
        if not self.suffix:
            return model.raw.build(
                text, wrap=self.add_special_tokens, heal=self.heals(model), fit=self.fit(model)
            )
        if not isinstance(text, str):
            raise RequestError("suffix needs a prompt that is text, not token ids.", "suffix")
        return Prompt(tokens=tuple(infill_tokens(model.vocabulary, text, self.suffix, "suffix")))
