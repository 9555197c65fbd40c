"""Asking for a prompt that is too long to be cut, instead of refused."""

from dataclasses import replace
from typing import Annotated, Literal

from pydantic import Field

from sayso.api.fields.base import Fields
from sayso.errors import RequestError
from sayso.loading.loaded import LoadedModel
from sayso.prompts.fitting import Fit


class FittingFields(Fields):
    truncation: Literal["auto", "disabled"] = "disabled"
    """With `auto`, a prompt that does not fit is cut instead of refused. A chat loses its oldest
    whole turns."""
    truncate_prompt_tokens: Annotated[int, Field(ge=-1, le=2**31)] | None = None
    """Cut the prompt to so many tokens; -1 is as many as fit."""
    truncation_side: Literal["left", "right"] = "left"
    """The end of the prompt that a cut removes."""

    def beside(self, model: LoadedModel, reply: int | None) -> Fit | None:
        kept = self.truncate_prompt_tokens
        if kept is None and self.truncation == "disabled":
            return None
        if kept == 0:
            raise RequestError(
                "truncate_prompt_tokens must be 1 or more, or -1 for as many as fit.",
                "truncate_prompt_tokens",
            )
        context = model.traits.context_size
        fit = Fit.beside_reply(context, reply, model.cutting_step)
        if kept is not None and 0 < kept < (fit.room if self.truncation == "auto" else context):
            fit = replace(fit, room=kept, arithmetic=f"truncate_prompt_tokens is {kept}")
        drops_newest = self.truncation_side == "right"
        whole_turns = self.truncation == "auto" and not drops_newest
        return replace(fit, drops_newest=drops_newest, whole_turns=whole_turns)
