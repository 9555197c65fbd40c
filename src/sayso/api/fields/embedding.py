"""Turning texts into vectors."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

import sayso.limits as limits
from sayso.api.fields.base import Fields, Flat
from sayso.api.fields.options import Salt
from sayso.api.fields.pooled import KeepingTheStart, length_warnings, named_prompt, read_out
from sayso.api.fields.texts import Mixed, MixedTexts, each_mixed, encode_mixed
from sayso.api.sizes import build_prompts
from sayso.engine.events import Event
from sayso.engine.request import Notice, Prompt, Request
from sayso.engine.run import Run
from sayso.errors import RequestError
from sayso.loading.loaded import LoadedModel
from sayso.models.readout import unit_length
from sayso.prompts.fitting import Fit

_NO_PROMPT = Notice(
    "no_prompt", "The model's files have no prompt of that name, so none was put before the input."
)


class Embedder:
    """Makes the prompts of texts that all begin with one of the model's own."""

    def __init__(
        self, model: LoadedModel, opening: str, fit: Fit | None, param: str, wraps: bool = True
    ) -> None:
        self._model, self._opening, self._param, self._wraps = model, opening, param, wraps
        self._fit = fit and replace(fit, kept=self._opening_length)

    def __call__(self, text: str | Mixed) -> Prompt:
        model, skipped = self._model, 0
        parts: Mixed = [text] if isinstance(text, str) else list(text)
        if isinstance(parts[0], str):  # token ids are used as they are
            parts[0] = self._opening + parts[0]
            if self._opening and not model.readout.pools_prompt:
                skipped = self._opening_length + self._wraps * len(self._prefix)
        if model.readout.lowercases:
            parts = [part.lower() if isinstance(part, str) else part for part in parts]
        tokens = encode_mixed(model, parts, self._param, self._wraps, bool(self._fit))
        return model.raw.cut(Prompt(tokens=tuple(tokens), pooled_from=skipped), self._fit)

    @property
    def _prefix(self) -> tuple[int, ...]:
        return tuple(self._model.vocabulary.conventions.prefix)

    @cached_property
    def _opening_length(self) -> int:
        opening = self._opening.lower() if self._model.readout.lowercases else self._opening
        return len(self._model.vocabulary.encode(opening, wrap=False)) if opening else 0


class EmbeddingFields(Fields):
    input: MixedTexts
    """A text or a list of token ids, or a list of either. llama-server's forms work too."""
    dimensions: Annotated[int, Field(ge=1)] | None = None
    """Shorten each vector to this length. It is then scaled to unit length again."""
    prompt_name: str | None = None
    """Which of the model's prompts goes before each text, such as `query` or `document`. If it is
    empty, not even the model's default does."""
    add_special_tokens: bool = True
    """Add the tokenizer's BOS and the like."""
    cache_salt: Salt = ""
    fitting: Flat[KeepingTheStart]

    def context_size(self, model: LoadedModel) -> int:
        return model.traits.context_size

    def fit(self, model: LoadedModel) -> Fit | None:
        return self.fitting.within(model)

    def start(self, model: LoadedModel, warnings: tuple[Notice, ...]) -> Run:
        if model.readout.purpose == "rerank":
            raise RequestError("This model is a reranker; it makes no embeddings.", "model")
        texts = each_mixed(self.input)
        if len(texts) > limits.CHOICES:
            raise RequestError(f"input has more than the limit of {limits.CHOICES} items.", "input")
        for index, text in enumerate(texts):
            name = f"input[{index}]" if len(texts) > 1 else "input"
            if not text:
                raise RequestError(f"{name} cannot be empty.", "input")
            if self.prompt_name and isinstance(text[0], int):
                raise RequestError(f"{name} is token ids, which take no prompt.", "prompt_name")
        if (self.dimensions or 0) > (width := model.readout.width):
            raise RequestError(f"dimensions is more than this model's {width}.", "dimensions")
        opening = named_prompt(model, self.prompt_name)
        if self.prompt_name and not opening and self.prompt_name not in model.readout.prompts:
            warnings += (_NO_PROMPT,)
        embedder = Embedder(model, opening, self.fit(model), "input", self.add_special_tokens)
        prompts = build_prompts(model, texts, embedder, "input", False)
        request = Request(
            prompts=prompts,
            context_size=self.context_size(model),
            max_tokens=0,
            pooling=model.readout.pooling,
            salt=self.cache_salt,
            warnings=(*warnings, *length_warnings(model, prompts, "input")),
            prompt_param="input",
        )
        return model.start(request)

    def vectors(self, model: LoadedModel, events: Iterable[Event]) -> NDArray[np.float32]:
        """One row for each text, of unit length."""
        return unit_length(read_out(model, events)[:, : self.dimensions])
