"""Ollama's names, defaults and meanings, which its chat and its generate share."""

from dataclasses import replace
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

import sayso.limits as limits
from sayso.api.fields import Fields, Flat
from sayso.api.fields.chat import Effort, Prefilling
from sayso.api.fields.constraints import ANY_OBJECT, Schema, only_one
from sayso.api.fields.limits import Count, LimitFields
from sayso.api.fields.options import Alternatives, ModelName, Options
from sayso.api.fields.samplers import SamplerFields, Window
from sayso.api.generation import Generation, Text
from sayso.dialects.front_ends import ClampedShare, Temperature, TopK
from sayso.dialects.ollama.keep_alive import KeepAlive
from sayso.dialects.pacing import Pacing
from sayso.dialects.route import Call
from sayso.engine.request import Notice
from sayso.errors import RequestError
from sayso.images.inline import inline
from sayso.loading.loaded import LoadedModel
from sayso.models.readout import Purpose
from sayso.prompts.conversation import Conversation, Messages
from sayso.prompts.fitting import Fit
from sayso.sampling.grammar import json_schema

Images = Annotated[
    list[str],
    Field(
        max_length=limits.IMAGES,
        description="In base64, for a model that can see. They go before the text.",
    ),
]


def after_images(images: list[str], text: str) -> str:
    return "".join([*map(inline, images), text])


def _none_unless_positive(value: Any) -> Any:
    return None if type(value) is int and value <= 0 else value


def _as_schema(format: Any) -> Any:
    if isinstance(format, str) and not format.lstrip().startswith("{"):
        if (word := format.strip().lower()) not in ("", "json"):
            raise ValueError('it must be "json" or a JSON schema')
        return ANY_OBJECT if word else None
    return format


class ModelRequest(Fields):
    """What every request for a model's work has."""

    # Ollama loads a model again when these change. Here they are the operator's to choose.
    inert = frozenset(
        {"numa", "num_batch", "num_gpu", "main_gpu", "low_vram", "f16_kv", "logits_all"}
        | {"vocab_only", "use_mmap", "use_mlock", "embedding_only", "num_thread", "num_gqa"}
        | {"metadata"}
    )

    model: ModelName = None
    keep_alive: KeepAlive | None = None
    """How long the model stays when idle: seconds, or "5m". Below 0 is for ever."""
    options: dict[str, Any] = {}
    """Settings such as `temperature`, which may also stand beside it."""

    async def only_load(self, call: Call, purpose: Purpose = "generate") -> str:
        """For a request with no work in it, which may also ask to unload. It gives the name."""
        if self.keep_alive != 0:
            keep_alive = self.keep_alive
            model = await call.hold(self.model, purpose=purpose, keep_alive=keep_alive)
            return model.name
        listed = await call.catalog.find(self.model, purpose)
        await call.wait(call.catalog.pool.unload(listed))
        return listed.name

    @classmethod
    def unwrapped(cls, values: Any) -> Any:
        if not isinstance(values, dict) or not isinstance(options := values.get("options"), dict):
            return values
        settings = {name: value for name, value in options.items() if value is not None}
        return {**values, **settings, "model": values.get("model"), "options": None}


class Context(Fields):
    num_ctx: Annotated[Count | None, BeforeValidator(_none_unless_positive)] = None
    """A context for this request, if it is less than the model's."""
    truncate: bool = True
    """Cut a prompt that is too long, and say so."""

    def size(self, model: LoadedModel) -> int:
        return min(self.num_ctx or model.traits.context_size, model.traits.context_size)

    def warnings(self, model: LoadedModel) -> tuple[Notice, ...]:
        size = self.size(model)
        message = f"num_ctx is {self.num_ctx}, but this model is served with a context of {size}."
        return (Notice("context_lowered", message),) if (self.num_ctx or 0) > size else ()


class _Limits(LimitFields):
    aliases = {"num_predict": "max_tokens"}

    max_tokens: Annotated[Count | None, BeforeValidator(_none_unless_positive)] = None


class _Samplers(SamplerFields):
    temperature: Temperature = 0.8
    top_k: TopK = 40
    top_p: ClampedShare = 0.9
    min_p: ClampedShare = 0.0
    repeat_last_n: Window = 64


class OllamaOptions(Options):
    unsupported = {"n": (1,), "prompt_logprobs": (), "penalize_newline": (True,)}
    inert = frozenset({"shift"})

    ending: Flat[_Limits]
    sampling: Flat[_Samplers]
    window: Flat[Context]
    num_keep: Window = 0
    """The first tokens of a raw prompt that survive a cut. -1: all."""

    def fit(self, model: LoadedModel) -> Fit | None:
        if (asked := super().fit(model)) or not self.window.truncate:
            return asked
        size = self.window.size(model)
        fit = Fit.beside_reply(size, self.ending.max_tokens, model.cutting_step)
        return replace(fit, kept=size if self.num_keep == -1 else self.num_keep)


class TextRequest(ModelRequest):
    """A request for text."""

    stream: bool = True
    """Send the reply in pieces, one JSON object on each line."""
    format: Annotated[Schema | None, BeforeValidator(_as_schema)] = None
    """A JSON schema, or "json" for any object."""
    think: Effort | bool = None
    """Whether to reason, or how much."""
    logprobs: bool = False
    """Return the logprob of each token."""
    top_logprobs: Alternatives = 0
    """The number of alternatives to return for each token. It needs `logprobs`."""
    settings: Flat[OllamaOptions]
    rendering: Flat[Prefilling]
    pacing: Flat[Pacing]

    def conversation(self, messages: Messages) -> Conversation:
        if not isinstance(self.think, bool):
            return self.rendering.conversation(messages, self.think)
        conversation = self.rendering.conversation(messages)
        return replace(conversation, reasoning=replace(conversation.reasoning, enabled=self.think))

    def generation_of(
        self, model: LoadedModel, prompt: Conversation | tuple[Text, ...]
    ) -> Generation:
        if self.top_logprobs and not self.logprobs:
            raise RequestError("top_logprobs needs logprobs to be true.", "top_logprobs")
        window, is_raw = self.settings.window, not isinstance(prompt, Conversation)
        warnings = self.unknown_fields() + window.warnings(model)
        usual = self.settings.generation(model, prompt, warnings, add_special_tokens=is_raw)
        format = None if self.format is None else json_schema(self.format, "format")
        return replace(
            usual,
            limits=replace(usual.limits, context_size=window.size(model)),
            constraint=only_one(usual.constraint, format),
            logprobs=self.top_logprobs if self.logprobs else None,
        )
