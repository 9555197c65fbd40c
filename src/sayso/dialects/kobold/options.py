"""KoboldCpp's names, defaults and meanings."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

import sayso.limits as limits
from sayso.api.fields import Fields, Flat
from sayso.api.fields.constraints import ConstraintFields, Schema, only_one
from sayso.api.fields.limits import Count, LimitFields
from sayso.api.fields.options import Options, Seed
from sayso.api.fields.samplers import Breakers, SamplerFields, Share, Window
from sayso.api.generation import Generation, Infill, Text
from sayso.api.sizes import check_repeated
from sayso.dialects import front_ends
from sayso.dialects.front_ends import ClampedShare, DryBase, Temperature, TopK, clamped
from sayso.dialects.kobold.placeholders import fill, fill_stop
from sayso.engine.request import Notice, Prompt
from sayso.errors import RequestError
from sayso.images.inline import inline
from sayso.loading.loaded import LoadedModel
from sayso.prompts.conversation import Conversation
from sayso.prompts.fitting import Fit, reserved_for_reply
from sayso.sampling import grammar as grammars
from sayso.sampling.candidates import Stage
from sayso.sampling.filters import TopK as KeepBest
from sayso.sampling.grammar import Grammar
from sayso.sampling.penalties import EVERYTHING

_SAMPLERS_BY_ID = {
    0: ["top_k"],
    1: ["top_a"],
    2: ["top_p", "min_p"],
    3: ["tfs"],
    4: ["typical_p"],
    5: ["temperature", "top_n_sigma"],
    6: ["penalties"],
}
_USUAL_ORDER = [6, 0, 1, 3, 4, 2, 5]
_USUAL_LENGTH = 2048
# KoboldCpp never samples from more. Only the samplers that measure their pool can tell.
_POOL = 3000


def _positive_or_none(value: Any) -> Any:
    return None if isinstance(value, int) and value <= 0 else value


class _SchemaText(Fields):
    grammar: Schema


class _Constraints(ConstraintFields):
    def constraint(self) -> Grammar | None:
        if not self.grammar.lstrip().startswith("{"):
            return super().constraint()
        other = self.model_copy(update={"grammar": ""}).constraint()
        schema = _SchemaText.read({"grammar": self.grammar}).grammar
        return only_one(other, grammars.json_schema(schema, "grammar"))


class _Limits(LimitFields):
    max_tokens: Annotated[Count | None, BeforeValidator(_positive_or_none)] = None
    """The most tokens to generate; 2,048 if not given. It is lowered to leave the prompt a fifth of
    the context."""


class _Samplers(SamplerFields):
    sampler_order: Annotated[list[int], Field(max_length=32)] = []
    """The samplers' order, by number: 0 top-k, 1 top-a, 2 top-p and min-p, 3 tail-free, 4 typical,
    5 temperature, 6 penalties."""
    temperature: Temperature = 0.7
    top_k: TopK = 100
    top_p: ClampedShare = 0.9
    min_p: ClampedShare = 0.0
    xtc_threshold: Share = 0.2
    repeat_last_n: Annotated[Window, clamped(1)] = 320
    """All three penalties look at so many last tokens, the prompt's included."""
    rep_pen_slope: Annotated[float, AfterValidator(lambda s: s if 0 < s <= 1 else 1)] = 1.0
    dry_base: DryBase = 1.75
    dry_penalty_last_n: Annotated[Window, clamped(0)] = 320
    """DRY looks for repeats in so many last tokens; 0 is all."""
    dry_sequence_breakers: Breakers = []

    def order(self) -> list[str]:
        if self.samplers is not None and not self.sampler_order:
            return super().order()
        ids = self.sampler_order or _USUAL_ORDER
        names = [name for id in ids for name in _SAMPLERS_BY_ID.get(id, [str(id)])]
        return ["dry", *names, "xtc", "adaptive_p"]

    def chain(
        self, model: LoadedModel, earlier: Sequence[int] = ()
    ) -> tuple[list[Stage], list[Notice]]:
        stages, notices = super().chain(model, earlier)
        measures_pool = self.dynatemp_range or self.top_n_sigma > 0 or self.adaptive_target > 0
        if measures_pool and (self.mirostat or not 0 < self.top_k <= _POOL):
            stages.insert(0, KeepBest(_POOL))
        return stages, notices

    def dry_window(self) -> int:
        return self.dry_penalty_last_n or EVERYTHING


class KoboldOptions(Options):
    aliases = {
        "max_length": "max_tokens",
        "stop": "stop",
        "stop_sequence": "stop",
        "seed": "seed",
        "ban_eos_token": "ignore_eos",
        "use_default_badwordsids": "ignore_eos",
        "temperature": "temperature",
        "temp": "temperature",
        "max_context_length": "max_context_length",
        "truncation_length": "max_context_length",
        "num_ctx": "max_context_length",
        "n_probs": "logprobs",
    } | front_ends.ALIASES
    unsupported = {"grammar_retain_state": (False,)}
    inert = frozenset(
        {"use_story", "use_memory", "use_authors_note", "use_world_info", "singleline"}
    )

    ending: Flat[_Limits]
    sampling: Flat[_Samplers]
    biases: Flat[front_ends.FrontEndBiases]
    constraints: Flat[_Constraints]
    front_end: Flat[front_ends.SharedFields]
    memory: str = ""
    """A text that goes before the prompt, and stays when that is cut."""
    images: Annotated[list[str], Field(max_length=limits.IMAGES)] = []
    """In base64, for a model that can see. They go before the memory."""
    max_context_length: Annotated[int, Field(ge=8, le=2**31)] | None = None
    """A context for this request, if it is less than the model's. The prompt is cut to fit."""
    seed: Annotated[Seed | None, BeforeValidator(_positive_or_none)] = None
    """The same request and seed give the same reply. With 0 or less, one is drawn."""
    genkey: Annotated[str, Field(max_length=256)] = ""
    """A name by which to check or abort this generation."""
    trim_stop: bool = True
    """`false` keeps the stop that matched in the text."""
    render_special: bool = False
    """Show control tokens in the text."""
    replace_instruct_placeholders: bool = True
    """Fill in `{{[INPUT]}}` and the like from the chat template."""

    def fit(self, model: LoadedModel) -> Fit:
        wanted = self.ending.max_tokens or _USUAL_LENGTH
        own = Fit.beside_reply(self._context(model), wanted, model.cutting_step)
        asked = super().fit(model)
        return asked if asked and asked.room < own.room else own

    def generation(
        self,
        model: LoadedModel,
        prompt: Conversation | tuple[Text, ...],
        warnings: tuple[Notice, ...],
        add_special_tokens: bool = False,
    ) -> Generation:
        if self.images and (isinstance(prompt, Conversation) or len(prompt) > 1):
            message = "images go with one prompt. In a chat, they are parts of a message's content."
            raise RequestError(message, "images")
        if not isinstance(prompt, Conversation):
            check_repeated(self.memory, len(prompt), "memory")
            prompt = tuple(self._laid_out(model, text, add_special_tokens) for text in prompt)
        usual = super().generation(model, prompt, warnings, add_special_tokens)
        usual = self.front_end.applied_to(usual, model)
        context, wanted = self._context(model), self.ending.max_tokens
        length = reserved_for_reply(context, wanted or _USUAL_LENGTH)
        lowered = Notice(
            "max_tokens_lowered",
            f"{context} context - {context - length} kept for the prompt leaves room for {length} "
            f"of the {wanted} tokens asked for.",
        )
        stops = usual.limits.stops
        if self.replace_instruct_placeholders:
            stops = tuple(fill_stop(stop, model) for stop in stops)
        return replace(
            usual,
            limits=replace(
                usual.limits,
                context_size=context,
                max_tokens=length,
                stops=stops,
                keep_stop=usual.limits.keep_stop or not self.trim_stop,
            ),
            show_controls=usual.show_controls or self.render_special,
            warnings=usual.warnings + (lowered,) * (length < (wanted or 0)),
        )

    def _context(self, model: LoadedModel) -> int:
        return min(self.max_context_length or EVERYTHING, model.traits.context_size)

    def _laid_out(self, model: LoadedModel, text: Text, wrap: bool) -> Text:
        """With its placeholders filled, and after the images and the memory."""
        memory, fills = self.memory, self.replace_instruct_placeholders
        if isinstance(text, Infill):
            if memory or self.images:
                name = "memory" if memory else "images"
                raise RequestError(f"{name} cannot be combined with suffix.", name)
            return replace(text, prefix=fill([text.prefix], model)[0]) if fills else text
        if fills and isinstance(text, str):
            memory, text = fill([memory, text], model)
        if not (memory or self.images) or isinstance(text, Prompt):
            return text
        raw, fit = model.raw, self.fit(model)
        first = self._opening(model, memory, wrap)
        # Even a memory that fills the context leaves the prompt its last few tokens.
        first = raw.cut(first, replace(fit, room=fit.room - 4, step=1, subject="memory"))
        rest = raw.encode(text, wrap=False, will_cut=True) if isinstance(text, str) else text
        whole = raw.finish(
            [*first.tokens, *rest], text if isinstance(text, str) else "", self.heals(model)
        )
        warnings = first.warnings + whole.warnings
        whole = replace(whole, images=first.images, trimmed=first.trimmed, warnings=warnings)
        return replace(fit, room=fit.room - 1, kept=len(first.tokens)).cut(whole, prefix=())

    def _opening(self, model: LoadedModel, memory: str, wrap: bool) -> Prompt:
        prompts = model.chat.images
        [numbers], images = prompts.take(["".join(map(inline, self.images))], "images")
        text = prompts.laid_out(numbers, images) + memory
        tokens = model.raw.encode(text, wrap=wrap, param="memory", will_cut=True)
        return prompts.placed(Prompt(tokens=tuple(tokens)), numbers, images, "memory")
