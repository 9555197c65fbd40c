"""Turning texts into vectors."""

from collections.abc import Iterable
from functools import partial
from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

import sayso.limits as limits
from sayso.api.fields.base import Fields, Flat
from sayso.api.fields.fitting import FittingFields
from sayso.api.fields.options import Salt
from sayso.api.fields.texts import Mixed, MixedTexts, each_mixed, encode_mixed
from sayso.api.sizes import build_prompts
from sayso.engine.events import Event
from sayso.engine.request import Notice, Prompt, Request
from sayso.engine.run import Run
from sayso.errors import RequestError
from sayso.loading.loaded import LoadedModel
from sayso.prompts.fitting import Fit


class _KeepingTheStart(FittingFields):
    truncation_side: Literal["left", "right"] = "right"


class EmbeddingFields(Fields):
    input: MixedTexts
    dimensions: Annotated[int, Field(ge=1)] | None = None
    add_special_tokens: bool = True
    cache_salt: Salt = ""
    fitting: Flat[_KeepingTheStart]

    def context_size(self, model: LoadedModel) -> int:
        return model.traits.context_size

    def fit(self, model: LoadedModel) -> Fit | None:
        return self.fitting.beside(model, 0)

    def start(self, model: LoadedModel, warnings: tuple[Notice, ...]) -> Run:
        texts = each_mixed(self.input)
        if len(texts) > limits.CHOICES:
            raise RequestError(f"input has more than the limit of {limits.CHOICES} items.", "input")
        for index, text in enumerate(texts):
            if not text:
                name = f"input[{index}]" if len(texts) > 1 else "input"
                raise RequestError(f"{name} cannot be empty.", "input")
        if (self.dimensions or 0) > model.width:
            raise RequestError(f"dimensions is more than this model's {model.width}.", "dimensions")
        request = Request(
            prompts=build_prompts(model, texts, partial(self._prompt, model), "input", False),
            context_size=self.context_size(model),
            max_tokens=0,
            pooling=model.pooling,
            salt=self.cache_salt,
            warnings=warnings,
            prompt_param="input",
        )
        return model.start(request)

    def vectors(self, events: Iterable[Event]) -> NDArray[np.float32]:
        """One row for each text, of unit length."""
        by_index = {event.index: event.embedding for event in events}
        rows = [by_index[index] for index in sorted(by_index)]
        if any(row is None for row in rows):
            raise RequestError("The request was cancelled.", code="cancelled")
        vectors = np.array(rows)[:, : self.dimensions]
        lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
        return np.array(vectors / np.where(lengths > 0, lengths, 1), np.float32)

    def _prompt(self, model: LoadedModel, text: str | Mixed) -> Prompt:
        fit = self.fit(model)
        tokens = encode_mixed(model, text, "input", self.add_special_tokens, bool(fit))
        return model.raw.cut(Prompt(tokens=tuple(tokens)), fit)
