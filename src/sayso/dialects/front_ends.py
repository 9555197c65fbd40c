"""What KoboldCpp and llama.cpp share, since front ends send both one body with every spelling."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, StrictInt

from sayso.api.fields import Fields
from sayso.api.fields.biases import Bias, BiasFields
from sayso.api.fields.samplers import Amount, Share, Window
from sayso.api.generation import Generation
from sayso.engine.rules import check_tokens
from sayso.loading.loaded import LoadedModel


def clamped(low: float, high: float = math.inf) -> BeforeValidator:
    """For fields whose values beyond a bound mean the same as the bound."""

    def clamp(value: Any) -> Any:
        return min(max(value, low), high) if isinstance(value, int | float) else value

    return BeforeValidator(clamp)


def _split_ids(value: Any) -> Any:
    return value.replace(",", " ").split() if isinstance(value, str) else value


Temperature = Annotated[Amount, clamped(0)]
TopK = Annotated[Window, clamped(0)]
ClampedShare = Annotated[Share, clamped(0, 1)]
DryBase = Annotated[Amount, AfterValidator(lambda base: base if base >= 1 else 1.75)]


# Each dialect ranks these after its own names.
ALIASES = {
    "rep_pen": "repetition_penalty",
    "rep_pen_range": "repeat_last_n",
    "sampler_seed": "seed",
    "stopping_strings": "stop",
    "ban_eos_token": "ignore_eos",
    "max_new_tokens": "max_tokens",
    "n_predict": "max_tokens",
    "num_predict": "max_tokens",
    "grammar": "grammar",
    "grammar_string": "grammar",
    "add_bos_token": "add_special_tokens",
}


class SharedFields(Fields):
    ranks_aliases = True
    unsupported = {
        "skew": (0,),
        "max_tokens_second": (0,),
        "guidance_scale": (1,),
        "audio": ([],),
    }
    # A negative prompt acts only through guidance_scale. The three about a dynamic temperature
    # repeat dynatemp_range.
    inert = frozenset(
        {"api_type", "api_server", "legacy_api", "negative_prompt", "quiet"}
        | {"dynamic_temperature", "dynatemp_low", "dynatemp_high"}
    )

    bypass_eos: bool = False
    """The end token can be drawn, but does not end the reply."""

    def applied_to(self, generation: Generation, model: LoadedModel) -> Generation:
        """Here, ignoring the end token means banning it."""
        bans_end = generation.limits.ignore_end and not self.bypass_eos
        bans = dict.fromkeys(model.vocabulary.ends if bans_end else (), -math.inf)
        return replace(
            generation,
            sampling=replace(generation.sampling, bias={**generation.sampling.bias, **bans}),
            limits=replace(generation.limits, ignore_end=self.bypass_eos),
        )


class FrontEndFields(SharedFields):
    """For a route that does not take KoboldCpp's images."""

    unsupported = {"images": ([],)}


class FrontEndBiases(BiasFields):
    logit_bias: dict[str, Bias] | list[tuple[StrictInt | str, Bias]] = {}  # type: ignore[assignment]
    """Added to the logits, as a map or as pairs. A key is a token id, or a text that stands for
    each of its tokens. -100 or less, or `false`, is a ban."""
    custom_token_bans: Annotated[list[int], BeforeValidator(_split_ids)] = []
    """Token ids to ban: a list, or a text with commas between them."""

    def given(self, model: LoadedModel) -> Mapping[int, float]:
        """A text stands for each of its tokens."""
        given, size = self.logit_bias, model.traits.vocabulary_size
        if isinstance(given, dict):
            given = [(_as_id(key), bias) for key, bias in given.items()]
        biases: dict[int, float] = {}
        for key, bias in given:
            for id in [key] if isinstance(key, int) else model.vocabulary.encode(key, wrap=False):
                biases[id] = -math.inf if bias <= -100 else biases.get(id, 0) + bias
        check_tokens(self.custom_token_bans, size, "custom_token_bans")
        return biases | dict.fromkeys(self.custom_token_bans, -math.inf)


def _as_id(key: str) -> int | str:
    return int(key) if key.isascii() and key.removeprefix("-").isdigit() and len(key) < 20 else key
