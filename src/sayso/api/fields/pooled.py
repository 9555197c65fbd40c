"""What embedding and reranking share: texts go in, and one vector comes out for each."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from sayso.api.fields.fitting import FittingFields
from sayso.engine.events import Event
from sayso.engine.request import Notice, Prompt
from sayso.errors import RequestError
from sayso.loading.loaded import LoadedModel
from sayso.prompts.fitting import Fit

# Every model answers to these two, as in sentence-transformers.
_USUAL_PROMPTS = {"query": ("query",), "document": ("document", "passage", "corpus")}


class KeepingTheStart(FittingFields):
    truncation_side: Literal["left", "right"] = "right"

    def within(self, model: LoadedModel) -> Fit | None:
        """A number of tokens that the request names holds, even if the authors would cut sooner."""
        fit = self.beside(model, 0)
        is_named = self.truncation == "disabled" and (self.truncate_prompt_tokens or 0) > 0
        return fit if is_named or not fit else as_its_authors_cut(model, fit)


def as_its_authors_cut(model: LoadedModel, fit: Fit) -> Fit:
    longest = model.readout.longest
    if not longest or longest >= fit.room:
        return fit
    return replace(fit, room=longest, arithmetic=f"The model's max_seq_length is {longest}")


def length_warnings(model: LoadedModel, prompts: Sequence[Prompt], param: str) -> list[Notice]:
    longest = model.readout.longest
    over = [index for index, prompt in enumerate(prompts) if longest and prompt.length > longest]
    if not over:
        return []
    name = f"{param}[{over[0]}]" if len(prompts) > 1 else param
    others = f", and {len(over) - 1} more are too long as well" * (len(over) > 1)
    message = (
        f"{name} has {prompts[over[0]].length} tokens, but the model's max_seq_length is "
        f"{longest}{others}. Its authors cut a text there, so their results differ; "
        '"truncation": "auto" does the same.'
    )
    return [Notice("past_max_seq_length", message)]


def named_prompt(model: LoadedModel, name: str | None) -> str:
    """None is the model's default, and an empty name is no prompt."""
    prompts = model.readout.prompts
    if not name:
        return model.readout.default_prompt if name is None else ""
    if name in _USUAL_PROMPTS:
        return next(filter(None, map(prompts.get, _USUAL_PROMPTS[name])), "")
    if name not in prompts:
        names = ", ".join({**_USUAL_PROMPTS, **prompts})
        message = f"The model has no prompt named {name[:64]!r}; there are: {names}."
        raise RequestError(message, "prompt_name")
    return prompts[name]


def read_out(model: LoadedModel, events: Iterable[Event]) -> NDArray[np.floating]:
    """One row for each prompt."""
    by_index = {event.index: event.embedding for event in events}
    rows = []
    for index in sorted(by_index):
        if (pooled := by_index[index]) is None:
            raise RequestError("The request was cancelled.", code="cancelled")
        rows.append(model.readout(pooled))
    return np.array(rows)
