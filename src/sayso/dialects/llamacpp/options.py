"""llama.cpp's names, defaults and meanings."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, StrictInt

from sayso.api.completion_options import CompletionOptions
from sayso.api.options import Count, Seed
from sayso.api.sampling_options import SamplingOptions, Window
from sayso.dialects.front_ends import ClampedShare, FrontEndOptions, Temperature, TopK
from sayso.dialects.route import Json
from sayso.loading.loaded import LoadedModel
from sayso.prompts.fitting import Fit
from sayso.sampling.grammar import Grammar

_RANDOM_SEED = 2**32 - 1
_OWN_NAMES = {"repetition_penalty": "repeat_penalty"}
_OWN_SAMPLERS = {"typical_p": "typ_p"}
_REPEATED = (
    *(name for name in SamplingOptions.model_fields if name != "samplers"),
    *("stop", "n_keep", "n_discard", "ignore_eos", "grammar"),
)

Mixed = list[StrictInt | str]


def _none_if(*meanings: int) -> BeforeValidator:
    return BeforeValidator(lambda value: None if value in meanings else value)


class LlamaOptions(FrontEndOptions, CompletionOptions):
    usual_order = (
        *("penalties", "dry", "top_n_sigma", "top_k", "top_a", "tfs", "typical_p", "top_p"),
        *("min_p", "xtc", "temperature"),
    )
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
    }
    unsupported = {"lora": ([],), "post_sampling_probs": (False,), "return_progress": (False,)}
    # SillyTavern's note of the size to which it has already cut the prompt.
    inert = frozenset({"truncation_length", "num_ctx", "oai_compat"})

    prompt: Annotated[str | Mixed | list[str | Mixed], Field(union_mode="left_to_right")] = ""  # type: ignore[assignment]
    max_tokens: Annotated[Count | None, _none_if(-1, -2)] = None
    seed: Annotated[Seed | None, _none_if(_RANDOM_SEED)] = None
    n_keep: Window = 0
    n_discard: Count = 0

    temperature: Temperature = 0.8
    top_k: TopK = 40
    top_p: ClampedShare = 0.95
    min_p: ClampedShare = 0.05
    top_n_sigma: Annotated[float, Field(ge=-1, le=1000)] = -1.0
    repeat_last_n: Window = 64
    dry_penalty_last_n: Window = 64

    def order(self) -> list[str]:
        # Names from the time when the penalties always came first, and could not be listed.
        is_old = {"tfs_z", "typical_p"}.intersection(self.samplers or ())
        order = super().order()
        return ["penalties", *order] if is_old and "penalties" not in order else order

    def constraint(self) -> Grammar | None:
        # SillyTavern always sends both, and an empty schema when it means none.
        if self.json_schema == {} and "grammar" in self.model_fields_set:
            return self.model_copy(update={"json_schema": None}).constraint()
        if self.json_schema == {}:
            return self.model_copy(update={"json_schema": {"type": "object"}}).constraint()
        return super().constraint()

    def fit(self, model: LoadedModel) -> Fit | None:
        fit = super().fit(model)
        if self.n_keep > 0:
            context = model.traits.context_size
            fit = fit or Fit.beside_reply(context, self.max_tokens, model.cutting_step)
            return replace(fit, kept=self.n_keep, step=self.n_discard or fit.step)
        return fit

    def texts(self, model: LoadedModel) -> Sequence[str | list[int]]:
        """A list with a number in it is one prompt, of texts and tokens."""
        prompt: Any = self.prompt
        is_one = isinstance(prompt, str) or not prompt or any(isinstance(p, int) for p in prompt)
        return [
            each if isinstance(each, str) else self._joined(model, each)
            for each in ([prompt] if is_one else prompt)
        ]

    def settings(self, seed: int | None = None) -> Json:
        """The effective settings, under llama.cpp's names."""
        limit = -1 if self.max_tokens is None else self.max_tokens
        idle = {"top_a", "tfs"} - self.model_fields_set  # llama.cpp has neither
        return {_OWN_NAMES.get(name, name): getattr(self, name) for name in _REPEATED} | {
            "seed": _RANDOM_SEED if seed is None else seed,
            "n_predict": limit,
            "max_tokens": limit,
            "n_probs": self.logprobs or 0,
            "samplers": [
                _OWN_SAMPLERS.get(name, name) for name in self.order() if name not in idle
            ],
            "post_sampling_probs": False,
            "lora": [],
        }

    def _joined(self, model: LoadedModel, parts: Mixed) -> list[int]:
        tokens: list[int] = []
        will_cut = self.fit(model) is not None
        for number, part in enumerate(parts):
            if isinstance(part, int):
                tokens.append(part)
            else:
                wrap = number == 0 and self.add_special_tokens
                tokens += model.raw.encode(part, wrap=wrap, will_cut=will_cut)
        return tokens
