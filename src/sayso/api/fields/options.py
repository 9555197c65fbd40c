"""The settings that a chat and a completion share, under OpenAI's and vLLM's names."""

from typing import Annotated, ClassVar

from pydantic import Field

import sayso.limits as limits
from sayso.api.fields.adapters import AdapterScales, by_id
from sayso.api.fields.base import Fields, Flat, Neutral
from sayso.api.fields.biases import BiasFields
from sayso.api.fields.constraints import ConstraintFields
from sayso.api.fields.fitting import FittingFields
from sayso.api.fields.limits import LimitFields
from sayso.api.fields.samplers import SamplerFields
from sayso.api.generation import Generation, Sampling, Text
from sayso.engine.request import Notice
from sayso.loading.loaded import LoadedModel
from sayso.prompts.conversation import Conversation
from sayso.prompts.fitting import Fit

Seed = Annotated[int, Field(ge=-(2**63), lt=2**64)]
Alternatives = Annotated[int, Field(ge=0, le=limits.ALTERNATIVES)]
Salt = Annotated[
    str,
    Field(max_length=1024, description="Only requests with the same salt reuse a cached prefix."),
]
ModelName = Annotated[
    str | None,
    Field(
        description="A model or adapter that `/v1/models` lists. A server that was given just one "
        "model takes any name, or none. Otherwise an unknown name is a 404."
    ),
]


class Options(Fields):
    """A dialect with other defaults or meanings replaces the groups that have them."""

    unsupported: ClassVar[Neutral] = {
        "use_beam_search": (False,),
        "length_penalty": (1,),
        "priority": (0,),
        "logits_processors": ([],),
    }
    inert = frozenset({"spaces_between_special_tokens", "id_slot"})

    ending: Flat[LimitFields]
    sampling: Flat[SamplerFields]
    biases: Flat[BiasFields]
    constraints: Flat[ConstraintFields]
    fitting: Flat[FittingFields]

    n: Annotated[int, Field(ge=1, le=limits.SAMPLES)] = 1
    """The number of choices for each prompt."""
    seed: Seed | None = None
    """The same request and seed give the same reply. With none, or -1, one is drawn and
    reported."""
    skip_special_tokens: bool = True
    """`false` shows control tokens in the text."""
    token_healing: bool | None = None
    """Take off the prompt's last token, and make the reply begin with its text. Default
    `--token-healing`."""
    prompt_logprobs: Alternatives | None = None
    """Score the prompt in vLLM's shape, with so many alternatives for each token."""
    cache_salt: Salt = ""
    cache_prompt: bool = True
    """`false` reuses nothing from the cache, and leaves nothing for others."""
    lora: AdapterScales = []
    """The LoRA adapters to apply, in place of those that `model` stands for."""

    def fit(self, model: LoadedModel) -> Fit | None:
        return self.fitting.beside(model, self.ending.max_tokens)

    def heals(self, model: LoadedModel) -> bool:
        wanted = model.heals_by_default if self.token_healing is None else self.token_healing
        return wanted and self.prompt_logprobs is None

    def generation(
        self,
        model: LoadedModel,
        prompt: Conversation | tuple[Text, ...],
        warnings: tuple[Notice, ...],
        add_special_tokens: bool = False,
    ) -> Generation:
        """`warnings` are about the whole body, of which these fields are a part."""
        stages, skipped = self.sampling.chain(model)
        return Generation(
            prompt=prompt,
            prompt_param="messages" if isinstance(prompt, Conversation) else "prompt",
            add_special_tokens=add_special_tokens,
            heal=self.heals(model),
            fit=self.fit(model),
            n=self.n,
            limits=self.ending.plain(),
            sampling=Sampling(
                seed=None if self.seed == -1 else self.seed,
                stages=tuple(stages),
                bias=self.biases.by_token(model),
                banned_phrases=tuple(self.biases.banned_strings),
            ),
            constraint=self.constraints.constraint(),
            show_controls=not self.skip_special_tokens,
            prompt_logprobs=self.prompt_logprobs,
            adapters=by_id(self.lora),
            salt=self.cache_salt,
            cache_prompt=self.cache_prompt,
            warnings=(*warnings, *skipped),
        )
