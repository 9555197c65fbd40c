"""The settings of a generation, under OpenAI's and vLLM's names."""

import math
import secrets
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, StrictInt

import sayso.limits as limits
from sayso.api.constraint_options import ConstraintOptions
from sayso.api.fitting_options import FittingOptions
from sayso.api.sampling_options import SamplingOptions
from sayso.engine.request import Prompt, Request
from sayso.engine.rules import check_tokens
from sayso.errors import RequestError
from sayso.loading.loaded import LoadedModel
from sayso.prompts.fitting import Fit


def listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _ban_if_false(value: Any) -> Any:
    return -100 if value is False else value


Count = Annotated[int, Field(ge=0, le=2**31)]
Seed = Annotated[int, Field(ge=-(2**63), lt=2**64)]
Alternatives = Annotated[int, Field(ge=0, le=limits.ALTERNATIVES)]
TokenIds = list[StrictInt]
Bias = Annotated[float, BeforeValidator(_ban_if_false), Field(le=1e6)]
_Strings = list[Annotated[str, Field(max_length=limits.STOP_LENGTH)]]
StopStrings = Annotated[_Strings, Field(max_length=limits.STOPS), BeforeValidator(listed)]
BannedStrings = Annotated[
    _Strings, Field(max_length=limits.BANNED_STRINGS), BeforeValidator(listed)
]


class Options(ConstraintOptions, SamplingOptions, FittingOptions):
    unsupported = {
        "guided_whitespace_pattern": (),
        "use_beam_search": (False,),
        "length_penalty": (1,),
        "priority": (0,),
        "logits_processors": ([],),
        "bad_words": ([],),
    }
    inert = frozenset({"guided_decoding_backend", "spaces_between_special_tokens", "id_slot"})
    aliases = {"max_completion_tokens": "max_tokens", "banned_tokens": "banned_strings"}

    max_tokens: Count | None = None
    min_tokens: Count = 0
    n: Annotated[int, Field(ge=1, le=limits.SAMPLES)] = 1
    seed: Seed | None = None

    logit_bias: dict[int, Bias] = {}
    allowed_token_ids: Annotated[TokenIds, Field(min_length=1)] | None = None
    banned_strings: BannedStrings = []

    stop: StopStrings = []
    stop_token_ids: TokenIds = []
    ignore_eos: bool = False
    include_stop_str_in_output: bool = False
    skip_special_tokens: bool = True

    token_healing: bool | None = None
    prompt_logprobs: Alternatives | None = None
    cache_salt: Annotated[str, Field(max_length=1024)] = ""
    cache_prompt: bool = True

    def fit(self, model: LoadedModel) -> Fit | None:
        return self.fit_beside(model, self.max_tokens)

    def biases(self, model: LoadedModel) -> Mapping[int, float]:
        return self.logit_bias

    def heals(self, model: LoadedModel) -> bool:
        wanted = model.heals_by_default if self.token_healing is None else self.token_healing
        return wanted and self.prompt_logprobs is None

    def request(self, model: LoadedModel, prompts: list[Prompt]) -> Request:
        if self.max_tokens is not None and self.min_tokens > self.max_tokens:
            raise RequestError("min_tokens is more than max_tokens.", "min_tokens")
        stages, skipped = self.chain(model)
        return Request(
            prompts=tuple(prompts),
            n=self.n,
            seed=None if self.seed == -1 else self.seed,
            stages=tuple(stages),
            bias=self._bias(model),
            grammar=self.constraint(),
            banned_phrases=tuple(self.banned_strings),
            max_tokens=self.max_tokens,
            min_tokens=self.min_tokens,
            stops=tuple(self.stop),
            stop_tokens=frozenset(self.stop_token_ids),
            ignore_end=self.ignore_eos,
            keep_stop=self.include_stop_str_in_output,
            shown_controls=frozenset() if self.skip_special_tokens else model.vocabulary.controls,
            prompt_logprobs=self.prompt_logprobs,
            salt=self.cache_salt if self.cache_prompt else secrets.token_hex(16),
            warnings=(*self.unknown_fields(), *skipped),
        )

    def _bias(self, model: LoadedModel) -> dict[int, float]:
        given, size = self.biases(model), model.traits.vocabulary_size
        bias = {id: -math.inf if bias <= -100 else bias for id, bias in given.items() if bias}
        check_tokens(given, size, "logit_bias")
        if self.allowed_token_ids:
            check_tokens(self.allowed_token_ids, size, "allowed_token_ids")
            bias |= dict.fromkeys(set(range(size)).difference(self.allowed_token_ids), -math.inf)
        return bias
