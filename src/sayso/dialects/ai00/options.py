"""ai00's names, defaults and meanings."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

import sayso.limits as limits
from sayso.api.fields import Fields, Flat
from sayso.api.fields.constraints import ConstraintFields, Source, only_one
from sayso.api.fields.limits import Count, LimitFields, StopStrings
from sayso.api.fields.messages import TextContent, text_of
from sayso.api.fields.options import Options
from sayso.api.fields.requests import BOOKKEEPING
from sayso.api.fields.samplers import Amount, SamplerFields, Share, Window
from sayso.api.fields.texts import TextFields
from sayso.api.generation import Generation
from sayso.dialects.openai.envelope import Delivery
from sayso.engine.request import Prompt
from sayso.loading.loaded import LoadedModel
from sayso.sampling.candidates import Stage
from sayso.sampling.feedback import GenerousMirostat
from sayso.sampling.filters import Typical
from sayso.sampling.grammar import Grammar
from sayso.sampling.kbnf import kbnf

DEFAULT_STATE = "00000000-0000-0000-0000-000000000000"
_PENALTY = 0.3
_BLANK_LINES = re.compile(r"\n(?:[^\S\n]*\n)+")


def _joined(value: Any) -> Any:
    is_texts = isinstance(value, list) and all(isinstance(item, str) for item in value)
    return "".join(value) if is_texts else value


Joined = Annotated[str, BeforeValidator(_joined)]
Penalty = Annotated[float, Field(ge=-100, le=100)]


def _only_default(state: Any) -> Any:
    if state != DEFAULT_STATE:
        raise ValueError("only the default, a UUID of zeros, is supported")
    return state


State = Annotated[
    Any, AfterValidator(_only_default), Field(description="Any but the default is refused.")
]


class _Filtering(Fields):
    top_k: Window = 128
    """As the body's `top_k`, in place of it."""
    temperature: Amount = 1.0
    """As the body's `temperature`, in place of it."""
    presence_penalty: Penalty = _PENALTY
    """As the body's `presence_penalty`, in place of it."""
    frequency_penalty: Penalty = _PENALTY
    """As the body's `frequency_penalty`, in place of it."""
    penalty_decay: Share = 0.99654026
    """As the body's `penalty_decay`, in place of it."""

    def settings(self) -> dict[str, Any]:
        return self.model_dump(include=set(type(self).model_fields) - {"type"})


class NucleusSampler(_Filtering):
    type: Literal["Nucleus"]
    top_p: Share = 0.5
    """As the body's `top_p`, in place of it."""


class TypicalSampler(_Filtering):
    type: Literal["Typical"]
    aliases = {"tau": "typical_p"}

    typical_p: Share = 0.5
    """As the body's `typical_p`, in place of it."""

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"top_p": 1.0}


class MirostatSampler(Fields):
    type: Literal["Mirostat"]
    aliases = {"learning_rate": "rate"}

    tau: Amount = 3.0
    """As `mirostat_tau`."""
    rate: Amount = 0.1
    """As `mirostat_eta`."""

    def settings(self) -> dict[str, Any]:
        steering = {"mirostat": 2, "mirostat_tau": self.tau, "mirostat_eta": self.rate}
        return steering | {"temperature": 1.0, "presence_penalty": 0.0, "frequency_penalty": 0.0}


Sampler = Annotated[NucleusSampler | TypicalSampler | MirostatSampler, Field(discriminator="type")]


class _Samplers(SamplerFields):
    # Its top_p looks at the whole distribution, so that comes before top_k.
    usual_order = (
        *("penalties", "dry", "top_n_sigma", "top_p", "typical_p", "top_k", "top_a", "tfs"),
        *("min_p", "xtc", "temperature", "adaptive_p"),
    )

    sampler: Sampler | None = None
    """ai00's sampler, whose settings take precedence over those beside it."""
    top_p: Share = 0.5
    top_k: Window = 128
    presence_penalty: Penalty = _PENALTY
    frequency_penalty: Penalty = _PENALTY
    penalty_decay: Share | None = 0.99654026

    @model_validator(mode="after")
    def _settle_sampler(self) -> "_Samplers":
        # Not through setattr, which would count these as the client's own.
        if self.sampler:
            self.__dict__.update(self.sampler.settings())
        elif self.temperature == 0:  # greedy means greedy, unless a penalty was asked for
            unasked = {"presence_penalty", "frequency_penalty"} - self.model_fields_set
            self.__dict__.update(dict.fromkeys(unasked, 0.0))
        return self

    def stages(self, model: LoadedModel, earlier: Sequence[int]) -> dict[str, list[Stage]]:
        stages = super().stages(model, earlier)
        if isinstance(self.sampler, MirostatSampler):
            stages["mirostat"] = [GenerousMirostat(self.mirostat_tau, self.mirostat_eta)]
        if isinstance(self.sampler, TypicalSampler):
            stages["typical_p"] = [Typical(self.typical_p, most=max(self.top_k, 0) or None)]
        return stages


class _Limits(LimitFields):
    max_tokens: Count | None = 256
    stop: StopStrings = ["\n\n"]


class _Constraints(ConstraintFields):
    bnf_schema: Source = ""
    """Hold the reply to this KBNF grammar."""

    def constraint(self) -> Grammar | None:
        source = self.bnf_schema.removeprefix("\ufeff")
        return only_one(super().constraint(), kbnf(source, "bnf_schema") if source else None)


class _Options(Options):
    aliases = {"bias": "logit_bias", "sampler_override": "sampler"}
    unsupported = {
        "logprobs": (False,),
        "top_logprobs": (0,),
        "prompt_logprobs": (),
        "echo": (False,),
        "best_of": (1,),
        "tools": ([],),
        "return_token_ids": (False,),
        "return_tokens_as_token_ids": (False,),
    }
    inert = BOOKKEEPING

    ending: Flat[_Limits]
    sampling: Flat[_Samplers]
    constraints: Flat[_Constraints]
    state: State = DEFAULT_STATE


class _JoinedText(TextFields):
    prompt: Joined = ""
    """The text to continue. A list is joined into one."""


class CompletionBody(Fields):
    text: Flat[_JoinedText]
    options: Flat[_Options]
    delivery: Flat[Delivery]

    def generation(self, model: LoadedModel) -> Generation:
        return self.text.generation(model, self.options, self.unknown_fields())


def _as_role(value: Any) -> Any:
    role = value.capitalize() if isinstance(value, str) else value
    return (
        {"Tool": "Observation", "Developer": "System"}.get(role, role)
        if role == str(role)
        else role
    )


Role = Annotated[Literal["System", "User", "Assistant", "Observation"], BeforeValidator(_as_role)]


class Record(Fields):
    inert = frozenset({"refusal", "annotations"})

    role: Role
    """Who speaks."""
    content: TextContent
    """A text, or its parts."""


class Template(Fields):
    record: Annotated[str, Field(max_length=1024)]
    """One message, with `{role}` and `{content}`."""
    prefix: Annotated[str, Field(max_length=1024)]
    """The start of the reply, with `{assistant}` or `{user}`."""
    sep: Annotated[str, Field(max_length=1024)]
    """What comes between messages."""

    @field_validator("record")
    @classmethod
    def _grows_little(cls, record: str) -> str:
        if record.count("{content}") > 1:
            raise ValueError("it may have {content} only once")
        return record


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, dict) else value


class ChatBody(Fields):
    messages: Annotated[list[Record], Field(max_length=limits.MESSAGES), BeforeValidator(_as_list)]
    """The conversation, which `template` lays out."""
    names: dict[Role, Annotated[str, Field(max_length=256)]] = {}
    """What the prompt calls each role."""
    template: Template = Template(record="{role}: {content}", prefix="{assistant}:", sep="\n\n")
    """Takes the place of the model's chat template."""
    options: Flat[_Options]
    delivery: Flat[Delivery]

    def generation(self, model: LoadedModel) -> Generation:
        generation = self.options.generation(model, (self._prompt(model),), self.unknown_fields())
        stages, _ = self.options.sampling.chain(model, self._earlier_replies(model))
        sampling = replace(generation.sampling, stages=tuple(stages))
        return replace(generation, sampling=sampling, prompt_param="messages")

    def _prompt(self, model: LoadedModel) -> Prompt:
        fit = self.options.fit(model)

        def prompt_of(messages: Sequence[Any]) -> Prompt:
            text = self._render(model, [message["record"] for message in messages])
            tokens = model.raw.encode(text, wrap=True, param="messages", will_cut=bool(fit))
            return model.raw.finish(tokens, text, self.options.heals(model))

        messages = [{"role": record.role.lower(), "record": record} for record in self.messages]
        if fit and fit.whole_turns:
            return fit.drop_turns(messages, prompt_of)
        return model.raw.cut(prompt_of(messages), fit)

    def _earlier_replies(self, model: LoadedModel) -> Sequence[int]:
        replies = [_tidy(record) for record in self.messages if record.role == "Assistant"]
        return model.vocabulary.encode(self.template.sep.join(replies), wrap=False, controls=False)

    def _render(self, model: LoadedModel, records: Sequence[Record]) -> str:
        def filled(template: str, **values: str) -> str:
            shield = model.vocabulary.shield
            return re.sub(r"\{(\w+)\}", lambda m: shield(values.get(m[1], m[0])), template)

        def name(role: Any) -> str:
            return self.names.get(role, role)

        template = self.template
        lines = [filled(template.record, role=name(r.role), content=_tidy(r)) for r in records]
        opening = filled(template.prefix, assistant=name("Assistant"), user=name("User"))
        return template.sep.join(lines) + template.sep + opening


def _tidy(record: Record) -> str:
    return _BLANK_LINES.sub("\n", text_of(record.content)).strip()
