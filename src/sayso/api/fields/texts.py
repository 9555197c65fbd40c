"""Texts to continue."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, cast

from pydantic import Field

import sayso.limits as limits
from sayso.api.fields.base import Fields
from sayso.api.fields.limits import TokenIds
from sayso.api.fields.options import Alternatives, Options
from sayso.api.generation import Generation, Infill, Text
from sayso.api.sizes import check_repeated
from sayso.engine.request import Notice
from sayso.errors import RequestError
from sayso.loading.loaded import LoadedModel

Texts = Annotated[str | TokenIds | list[str] | list[TokenIds], Field(union_mode="left_to_right")]


def each_text(texts: Texts) -> Sequence[str | list[int]]:
    """A list of numbers is one text; any other list is several."""
    if isinstance(texts, str) or not texts or isinstance(texts[0], int):
        return [cast(str | list[int], texts)]
    return texts


class TextFields(Fields):
    prompt: Texts = ""
    suffix: str = ""
    logprobs: Alternatives | None = None
    add_special_tokens: bool = True

    def texts(self, model: LoadedModel, options: Options) -> Sequence[str | list[int]]:
        return each_text(self.prompt)

    def generation(
        self, model: LoadedModel, options: Options, warnings: tuple[Notice, ...]
    ) -> Generation:
        texts = self.texts(model, options)
        if len(texts) * options.n > limits.CHOICES:
            raise RequestError(
                f"{len(texts)} prompts x {options.n} is over the limit of {limits.CHOICES} "
                "choices.",
                "prompt",
            )
        check_repeated(self.suffix, len(texts), "suffix")
        prompts = tuple(self._with_suffix(text, options) for text in texts)
        generation = options.generation(model, prompts, warnings, self.add_special_tokens)
        return replace(generation, logprobs=self.logprobs)

    def _with_suffix(self, text: str | list[int], options: Options) -> Text:
        if not self.suffix:
            return text
        if not isinstance(text, str):
            raise RequestError("suffix needs a prompt that is text, not token ids.", "suffix")
        return Infill(prefix=text, suffix=self.suffix, ends_with_gap=not options.ending.ignore_eos)
