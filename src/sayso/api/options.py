"""The settings of a generation, under OpenAI's and vLLM's names."""

import math
from collections.abc import Iterator, Sequence
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, StrictInt

import sayso.limits as limits
from sayso.api.constraint_options import ConstraintOptions
from sayso.api.loaded import LoadedModel
from sayso.engine.request import Prompt, Request
from sayso.engine.rules import check_tokens
from sayso.errors import RequestError
from sayso.sampling.candidates import Stage
from sayso.sampling.filters import MinP, Temperature, TopK, TopP
from sayso.sampling.penalties import OccurrencePenalty, RepetitionPenalty


def listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _ban_if_false(value: Any) -> Any:
    return -100 if value is False else value


Count = Annotated[int, Field(ge=0, le=2**31)]
Share = Annotated[float, Field(ge=0, le=1)]
Alternatives = Annotated[int, Field(ge=0, le=limits.ALTERNATIVES)]
TokenIds = list[StrictInt]
Bias = Annotated[float, BeforeValidator(_ban_if_false), Field(le=1e6)]
StopStrings = Annotated[
    list[Annotated[str, Field(max_length=limits.STOP_LENGTH)]],
    Field(max_length=limits.STOPS),
    BeforeValidator(listed),
]


class Options(ConstraintOptions):
    unsupported = {
        "guided_whitespace_pattern": (),
        "use_beam_search": (False,),
        "length_penalty": (1,),
        "priority": (0,),
        "logits_processors": ([],),
        "bad_words": ([],),
        "truncate_prompt_tokens": (),
    }
    inert = frozenset({"guided_decoding_backend", "spaces_between_special_tokens"})
    aliases = {"max_completion_tokens": "max_tokens"}

    max_tokens: Count | None = None
    min_tokens: Count = 0
    n: Annotated[int, Field(ge=1, le=limits.SAMPLES)] = 1
    seed: Annotated[int, Field(ge=-(2**63), lt=2**64)] | None = None

    temperature: Annotated[float, Field(ge=0, le=1000)] = 1.0
    top_k: Annotated[int, Field(ge=-1, le=2**31)] = 0
    top_p: Share = 1.0
    min_p: Share = 0.0
    presence_penalty: Annotated[float, Field(ge=-100, le=100)] = 0.0
    frequency_penalty: Annotated[float, Field(ge=-100, le=100)] = 0.0
    repetition_penalty: Annotated[float, Field(ge=0.01, le=100)] = 1.0
    logit_bias: dict[int, Bias] = {}
    allowed_token_ids: Annotated[TokenIds, Field(min_length=1)] | None = None

    stop: StopStrings = []
    stop_token_ids: TokenIds = []
    ignore_eos: bool = False
    include_stop_str_in_output: bool = False
    skip_special_tokens: bool = True

    token_healing: bool | None = None
    prompt_logprobs: Alternatives | None = None
    cache_salt: Annotated[str, Field(max_length=1024)] = ""

    def heals(self, model: LoadedModel) -> bool:
        wanted = model.heals_by_default if self.token_healing is None else self.token_healing
        return wanted and self.prompt_logprobs is None

    def request(self, model: LoadedModel, prompts: Sequence[Prompt]) -> Request:
        if self.max_tokens is not None and self.min_tokens > self.max_tokens:
            raise RequestError("min_tokens is more than max_tokens.", "min_tokens")
        return Request(
            prompts=tuple(prompts),
            n=self.n,
            seed=None if self.seed == -1 else self.seed,
            stages=tuple(self._stages()),
            bias=self._bias(model.traits.vocabulary_size),
            grammar=self.constraint(),
            max_tokens=self.max_tokens,
            min_tokens=self.min_tokens,
            stops=tuple(self.stop),
            stop_tokens=frozenset(self.stop_token_ids),
            ignore_end=self.ignore_eos,
            keep_stop=self.include_stop_str_in_output,
            shown_controls=frozenset() if self.skip_special_tokens else model.vocabulary.controls,
            prompt_logprobs=self.prompt_logprobs,
            salt=self.cache_salt,
            warnings=self.unknown_fields(),
        )

    def _bias(self, size: int) -> dict[int, float]:
        bias = {
            id: -math.inf if bias <= -100 else bias for id, bias in self.logit_bias.items() if bias
        }
        check_tokens(self.logit_bias, size, "logit_bias")
        if self.allowed_token_ids:
            check_tokens(self.allowed_token_ids, size, "allowed_token_ids")
            bias |= dict.fromkeys(set(range(size)).difference(self.allowed_token_ids), -math.inf)
        return bias

    def _stages(self) -> Iterator[Stage]:
        if self.repetition_penalty != 1:
            yield RepetitionPenalty(self.repetition_penalty)
        if self.presence_penalty or self.frequency_penalty:
            yield OccurrencePenalty(self.presence_penalty, self.frequency_penalty)
        yield Temperature(self.temperature)
        if self.top_k > 0:
            yield TopK(self.top_k)
        if self.min_p > 0:
            yield MinP(self.min_p)
        if self.top_p < 1:
            yield TopP(self.top_p)
