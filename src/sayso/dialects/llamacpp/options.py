"""llama.cpp's names, defaults and meanings."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated

from pydantic import BeforeValidator, Field

from sayso.api.fields import Flat
from sayso.api.fields.constraints import ConstraintFields
from sayso.api.fields.limits import Count, LimitFields
from sayso.api.fields.options import Options, Seed
from sayso.api.fields.samplers import SamplerFields, Window
from sayso.api.fields.texts import MixedTexts, TextFields, each_mixed, encode_mixed
from sayso.api.generation import Generation, Text
from sayso.dialects import front_ends
from sayso.dialects.front_ends import ClampedShare, DryBase, Temperature, TopK
from sayso.dialects.route import Json
from sayso.engine.adapters import Mix
from sayso.engine.request import Notice
from sayso.loading.loaded import LoadedModel
from sayso.prompts.conversation import Conversation
from sayso.prompts.fitting import Fit
from sayso.sampling.grammar import Grammar

_RANDOM_SEED = 2**32 - 1
_OWN_NAMES = {"repetition_penalty": "repeat_penalty"}
_OWN_SAMPLERS = {"typical_p": "typ_p"}


def _none_if(*meanings: int) -> BeforeValidator:
    return BeforeValidator(lambda value: None if value in meanings else value)


class _Limits(LimitFields):
    max_tokens: Annotated[Count | None, _none_if(-1, -2)] = None


class _Samplers(SamplerFields):
    usual_order = (
        *("penalties", "dry", "top_n_sigma", "top_k", "top_a", "tfs", "typical_p", "top_p"),
        *("min_p", "xtc", "temperature"),
    )

    temperature: Temperature = 0.8
    top_k: TopK = 40
    top_p: ClampedShare = 0.95
    min_p: ClampedShare = 0.05
    top_n_sigma: Annotated[float, Field(ge=-1, le=1000)] = -1.0
    repeat_last_n: Window = 64
    dry_base: DryBase = 1.75
    dry_penalty_last_n: Window = 64

    def order(self) -> list[str]:
        # Names from the time when the penalties always came first, and could not be listed.
        is_old = {"tfs_z", "typical_p"}.intersection(self.samplers or ())
        order = super().order()
        return ["penalties", *order] if is_old and "penalties" not in order else order

    def settings(self) -> Json:
        idle = {"top_a", "tfs"} - self.model_fields_set  # llama.cpp has neither
        order = [_OWN_SAMPLERS.get(name, name) for name in self.order() if name not in idle]
        return {_OWN_NAMES.get(name, name): value for name, value in self} | {"samplers": order}


class _Constraints(ConstraintFields):
    def constraint(self) -> Grammar | None:
        # SillyTavern always sends both, and an empty schema when it means none.
        if self.json_schema == {}:
            meant = None if self.has("grammar") else {"type": "object"}
            return self.model_copy(update={"json_schema": meant}).constraint()
        return super().constraint()


class LlamaOptions(Options):
    aliases = {
        "n_predict": "max_tokens",
        "max_completion_tokens": "max_tokens",
        "repeat_penalty": "repetition_penalty",
        "repeat_last_n": "repeat_last_n",
        "typical_p": "typical_p",
        "seed": "seed",
        "stop": "stop",
        "n_probs": "logprobs",
        "n_cmpl": "n",
    } | front_ends.ALIASES
    unsupported = {"post_sampling_probs": (False,)}
    # SillyTavern's note of the size to which it has already cut the prompt.
    inert = frozenset({"truncation_length", "num_ctx", "oai_compat"})

    ending: Flat[_Limits]
    sampling: Flat[_Samplers]
    biases: Flat[front_ends.FrontEndBiases]
    constraints: Flat[_Constraints]
    front_end: Flat[front_ends.FrontEndFields]
    seed: Annotated[Seed | None, _none_if(_RANDOM_SEED)] = None
    n_keep: Window = 0
    """Above 0, a prompt that does not fit is cut, and so many first tokens stay."""
    n_discard: Count = 0
    """With `n_keep`, tokens are dropped in steps of this size."""

    def fit(self, model: LoadedModel) -> Fit | None:
        fit = super().fit(model)
        if self.n_keep > 0:
            context = model.traits.context_size
            fit = fit or Fit.beside_reply(context, self.ending.max_tokens, model.cutting_step)
            return replace(fit, kept=self.n_keep, step=self.n_discard or fit.step)
        return fit

    def generation(
        self,
        model: LoadedModel,
        prompt: Conversation | tuple[Text, ...],
        warnings: tuple[Notice, ...],
        add_special_tokens: bool = False,
    ) -> Generation:
        usual = super().generation(model, prompt, warnings, add_special_tokens)
        return self.front_end.applied_to(usual, model)

    def settings(self, seed: int | None = None, n_probs: int | None = None, mix: Mix = ()) -> Json:
        """The effective settings, under llama.cpp's names."""
        limit = -1 if self.ending.max_tokens is None else self.ending.max_tokens
        return self.sampling.settings() | {
            "stop": self.ending.stop,
            "ignore_eos": self.ending.ignore_eos,
            "n_keep": self.n_keep,
            "n_discard": self.n_discard,
            "grammar": self.constraints.grammar,
            "seed": _RANDOM_SEED if seed is None else seed,
            "n_predict": limit,
            "max_tokens": limit,
            "n_probs": n_probs or 0,
            "post_sampling_probs": False,
            "lora": [{"id": adapter.number, "scale": adapter.scale} for adapter in mix],
        }


class LlamaTexts(TextFields):
    prompt: MixedTexts = ""  # type: ignore[assignment]
    """A text, a list of strings and token ids that make one text, or a list of either."""

    def texts(self, model: LoadedModel, options: Options) -> Sequence[str | list[int]]:
        wrap, will_cut = self.add_special_tokens, options.fit(model) is not None
        return [
            each if isinstance(each, str) else encode_mixed(model, each, "prompt", wrap, will_cut)
            for each in each_mixed(self.prompt)
        ]
