"""Texts to continue."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, cast

from pydantic import BeforeValidator, Field, StrictInt

import sayso.limits as limits
from sayso.api.fields.base import Fields
from sayso.api.fields.limits import TokenIds
from sayso.api.fields.options import Alternatives, Options
from sayso.api.generation import Generation, Infill, Text
from sayso.api.sizes import check_repeated
from sayso.engine.request import Notice
from sayso.errors import ContextOverflow, RequestError
from sayso.loading.loaded import LoadedModel

Texts = Annotated[str | TokenIds | list[str] | list[TokenIds], Field(union_mode="left_to_right")]


def each_text(texts: Texts) -> Sequence[str | list[int]]:
    """A list of numbers is one text; any other list is several."""
    if isinstance(texts, str) or not texts or isinstance(texts[0], int):
        return [cast(str | list[int], texts)]
    return texts


def _unwrapped(value: Any) -> Any:
    """llama-server also takes a text as an object, so that media can go beside it."""
    match value:
        case {"prompt_string": str(text)} if not value.get("multimodal_data"):
            return text
        case {"content": [*parts]} if all(map(_is_text_part, parts)):
            return "".join(part["text"] for part in parts)
        case {"prompt_string": str()} | {"content": [*_]}:
            raise ValueError("Only text is supported")
    return value


def _is_text_part(part: Any) -> bool:
    return isinstance(part, dict) and isinstance(part.get("text"), str)


# One text, as llama-server has it: strings and token ids in any order.
Mixed = list[StrictInt | str]
_Text = Annotated[str, BeforeValidator(_unwrapped)]
MixedTexts = Annotated[_Text | Mixed | list[_Text | Mixed], Field(union_mode="left_to_right")]


def each_mixed(texts: MixedTexts) -> Sequence[str | Mixed]:
    """A list with a number in it is one text; any other list is several."""
    is_one = isinstance(texts, str) or not texts or any(isinstance(t, int) for t in texts)
    return cast(Sequence[str | Mixed], [texts] if is_one else texts)


def encode_mixed(
    model: LoadedModel, parts: str | Mixed, param: str, wrap: bool, will_cut: bool
) -> list[int]:
    """Only a string at the start gets the tokenizer's own tokens, such as a BOS."""
    tokens: list[int] = []
    for number, part in enumerate([parts] if isinstance(parts, str) else parts):
        if isinstance(part, int):
            tokens.append(part)
        elif len(tokens) > model.traits.context_size and not will_cut:
            raise ContextOverflow(len(tokens), model.traits.context_size, param, at_least=True)
        else:
            is_wrapped = wrap and number == 0
            tokens += model.raw.encode(part, wrap=is_wrapped, param=param, will_cut=will_cut)
    return tokens


class TextFields(Fields):
    prompt: Texts = ""
    """A text or a list of token ids, or a list of either. Ids are used as they are."""
    suffix: str = ""
    """The text after a gap that is to be filled. Refused with `echo`, token ids, or a model that
    lacks the tokens for it."""
    logprobs: Alternatives | None = None
    """Return the logprob of each token, with so many alternatives."""
    add_special_tokens: bool = True
    """Add the tokenizer's BOS and the like."""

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
