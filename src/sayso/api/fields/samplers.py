"""Every sampler's fields. A dialect changes their defaults and their order, and nothing else."""

import re
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator, Field
from pydantic_core import from_json

import sayso.limits as limits
from sayso.api.fields.base import Fields
from sayso.engine.request import Notice
from sayso.loading.loaded import LoadedModel
from sayso.sampling import filters
from sayso.sampling.candidates import Stage
from sayso.sampling.dry import Dry
from sayso.sampling.feedback import AdaptiveP, Mirostat1, Mirostat2
from sayso.sampling.penalties import (
    EVERYTHING,
    DecayingPenalty,
    OccurrencePenalty,
    RepetitionPenalty,
)
from sayso.sampling.reshaping import DynamicTemperature, Smoothing, Temperature

# Each sampler's letter in llama.cpp, if it has one, and then its other names.
_SAMPLERS = {
    "penalties": ("e",),
    "dry": ("d",),
    "temperature": ("t", "temp"),
    "top_n_sigma": ("s", "nsigma"),
    "top_k": ("k",),
    "top_a": (),
    "tfs": ("f", "tfs_z"),
    "typical_p": ("y", "typ_p", "typ", "typical"),
    "min_p": ("m",),
    "top_p": ("p", "nucleus"),
    "xtc": ("x",),
    "adaptive_p": ("a",),
}
_BY_SPELLING = {
    spelling.replace("_", ""): name
    for name, others in _SAMPLERS.items()
    for spelling in (name, *others)
}
_BEFORE_MIROSTAT = ("penalties", "dry", "temperature")


def _as_names(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return re.split("[;,]", value) if re.search("[;,_]", value) or _known(value) else list(value)


def _known(name: str) -> str | None:
    return _BY_SPELLING.get(re.sub(r"[-_\s]", "", name.lower()))


def _decoded(value: Any) -> Any:
    return from_json(value or "[]") if isinstance(value, str) else value


Share = Annotated[float, Field(ge=0, le=1)]
Amount = Annotated[float, Field(ge=0, le=1000)]
Window = Annotated[int, Field(ge=-1, le=2**31)]
Breakers = Annotated[
    list[Annotated[str, Field(max_length=limits.BREAKER_LENGTH)]],
    Field(max_length=limits.BREAKERS),
    BeforeValidator(_decoded),
]


class SamplerFields(Fields):
    usual_order: ClassVar[Sequence[str]] = tuple(_SAMPLERS)
    aliases = {
        "repeat_penalty": "repetition_penalty",
        "repetition_penalty_range": "repeat_last_n",
        "typical": "typical_p",
        "tfs_z": "tfs",
        "nsigma": "top_n_sigma",
        "mirostat_mode": "mirostat",
    }

    samplers: Annotated[list[str], Field(max_length=32), BeforeValidator(_as_names)] | None = None
    """The samplers' order: a list, a text such as `"top_k;min_p"`, or llama.cpp's letters."""

    repetition_penalty: Annotated[float, Field(ge=0.01, le=100)] = 1.0
    """Above 1, makes tokens that were seen less likely, the prompt's too."""
    presence_penalty: Annotated[float, Field(ge=-100, le=100)] = 0.0
    """Taken once from the logit of each token that has been generated."""
    frequency_penalty: Annotated[float, Field(ge=-100, le=100)] = 0.0
    """Taken from a token's logit for each time that it has been generated."""
    repeat_last_n: Window | None = None
    """All three penalties look at so many last tokens, the prompt's included; -1 is all."""
    rep_pen_slope: Share = 1.0
    """The share of the repetition penalty that the older half of its window gets."""
    penalty_decay: Share | None = None
    """Makes the presence and frequency penalties fade by this factor with each token."""
    dry_multiplier: Amount = 0.0
    """DRY's penalty for a token that would extend a repeated sequence; 0 is off."""
    dry_base: Annotated[float, Field(ge=1, le=1000)] = 1.75
    """DRY's penalty grows by this factor with each further token of a repeat."""
    dry_allowed_length: Annotated[int, Field(ge=0, le=256)] = 2
    """DRY acts on a repeat once it has so many tokens."""
    dry_penalty_last_n: Window = -1
    """DRY looks for repeats in so many last tokens; -1 is all."""
    dry_sequence_breakers: Breakers = ["\n", ":", '"', "*"]
    """Texts across which DRY matches no repeat."""

    temperature: Amount = 1.0
    """Divides the logits, so higher is more varied. 0 is greedy."""
    dynatemp_range: Amount = 0.0
    """Moves the temperature by up to this much: up where the model is unsure, and down where it is
    sure."""
    dynatemp_exponent: Amount = 1.0
    """The power to which a dynamic temperature raises the normalized entropy."""
    smoothing_factor: Amount = 0.0
    """The strength of quadratic smoothing of the logits; 0 is off."""
    smoothing_curve: Amount = 1.0
    """Above 1, adds a cubic term to the smoothing."""

    top_k: Window = 0
    """Keep so many of the likeliest tokens; 0 or -1 is off."""
    top_p: Share = 1.0
    """Keep the likeliest tokens, until their probabilities add up to this."""
    min_p: Share = 0.0
    """Keep the tokens that have at least this share of the best one's probability."""
    top_a: Amount = 0.0
    """Keep the tokens whose probability is at least this times the square of the best one's."""
    tfs: Share = 1.0
    """Tail-free sampling: cut where the sorted probabilities flatten out; 1 is off."""
    typical_p: Share = 1.0
    """Keep this mass of the tokens whose surprise is nearest the expected one; 1 is off."""
    top_n_sigma: Annotated[float, Field(ge=-1, le=1000)] = 0.0
    """Keep the logits within so many standard deviations of the best; 0 or less is off."""
    xtc_threshold: Share = 0.1
    """Of the tokens that are at least this likely, XTC keeps only the least likely."""
    xtc_probability: Share = 0.0
    """The chance that XTC acts on a token's draw; 0 is off."""
    min_keep: Annotated[int, Field(ge=0, le=2**31)] = 0
    """The fewest tokens that a filter leaves."""

    mirostat: Annotated[int, Field(ge=0, le=2)] = 0
    """The version of Mirostat, which replaces the samplers after the temperature; 0 is off."""
    mirostat_tau: Amount = 5.0
    """The surprise, in bits, at which Mirostat holds the average."""
    mirostat_eta: Amount = 0.1
    """Mirostat's learning rate."""
    adaptive_target: Annotated[float, Field(ge=-1, le=1)] = -1.0
    """Adaptive-p favours tokens of about this probability; 0 or less is off."""
    adaptive_decay: Annotated[float, Field(ge=0, le=0.99)] = 0.9
    """How much of its record of earlier draws adaptive-p keeps at each token."""

    def order(self) -> list[str]:
        """It may have names that we do not know."""
        given = self.usual_order if self.samplers is None else self.samplers
        return [_known(name) or name for name in given]

    def chain(
        self, model: LoadedModel, earlier: Sequence[int] = ()
    ) -> tuple[list[Stage], list[Notice]]:
        """The stages, and a warning for each sampler that was set but has no place among them.

        A decaying penalty starts out with the `earlier` tokens.
        """
        stages = self.stages(model, earlier)
        order = [*_BEFORE_MIROSTAT, "mirostat"] if self.mirostat else self.order()
        order.sort(key=lambda name: name == "adaptive_p")  # it makes the draw
        notices = [
            Notice("unknown_sampler", f"{name[:64]!r} is not a sampler, and was skipped.")
            for name in order
            if name not in stages
        ]
        reason = "Mirostat takes its place" if self.mirostat else "it is not in the samplers' order"
        notices += [
            Notice("sampler_skipped", f"{name} was set but not applied: {reason}.")
            for name in stages
            if stages[name] and name not in order and self._was_set(name)
        ]
        return [stage for name in order for stage in stages.get(name, ())], notices

    def stages(self, model: LoadedModel, earlier: Sequence[int]) -> dict[str, list[Stage]]:
        """By sampler. One that is at its neutral value has none."""
        fewest = max(1, self.min_keep)

        def when(is_on: object, stage: Stage) -> list[Stage]:
            return [stage] if is_on else []

        def filtering(is_on: object, stage: Stage) -> list[Stage]:
            return when(is_on, filters.AtLeast(fewest, stage) if fewest > 1 else stage)

        steering = self.mirostat_tau, self.mirostat_eta
        exclusion = filters.ExcludeTopChoices(self.xtc_threshold, self.xtc_probability, fewest)
        return {
            "penalties": list(self._penalties(earlier)),
            "dry": when(self.dry_multiplier and self.dry_window(), self._dry(model)),
            "temperature": list(self._reshaping()),
            "top_n_sigma": when(self.top_n_sigma > 0, filters.TopNSigma(self.top_n_sigma)),
            "top_k": when(self.top_k > 0, filters.TopK(self.top_k)),
            "top_a": filtering(self.top_a, filters.TopA(self.top_a)),
            "tfs": filtering(self.tfs < 1, filters.TailFree(self.tfs)),
            "typical_p": when(self.typical_p < 1, filters.Typical(self.typical_p, fewest)),
            "min_p": filtering(self.min_p, filters.MinP(self.min_p)),
            "top_p": filtering(self.top_p < 1, filters.TopP(self.top_p)),
            "xtc": when(self.xtc_probability and self.xtc_threshold <= 0.5, exclusion),
            "adaptive_p": when(
                self.adaptive_target > 0, AdaptiveP(self.adaptive_target, self.adaptive_decay)
            ),
            "mirostat": when(self.mirostat == 2, Mirostat2(*steering))
            or when(self.mirostat == 1, Mirostat1(*steering, model.traits.vocabulary_size)),
        }

    def penalty_window(self) -> int | None:
        """None is OpenAI's way, where only the repetition penalty looks at the prompt."""
        return EVERYTHING if self.repeat_last_n == -1 else self.repeat_last_n

    def dry_window(self) -> int:
        return EVERYTHING if self.dry_penalty_last_n == -1 else self.dry_penalty_last_n

    def _penalties(self, earlier: Sequence[int]) -> Iterator[Stage]:
        window, amounts = self.penalty_window(), (self.presence_penalty, self.frequency_penalty)
        if self.repetition_penalty != 1 and window != 0:
            yield RepetitionPenalty(
                self.repetition_penalty, window or EVERYTHING, self.rep_pen_slope
            )
        if any(amounts) and self.penalty_decay is not None:
            yield DecayingPenalty(*amounts, self.penalty_decay, earlier)
        elif any(amounts) and window != 0:
            yield OccurrencePenalty(*amounts, window)

    def _dry(self, model: LoadedModel) -> Dry:
        return Dry(
            multiplier=self.dry_multiplier,
            base=self.dry_base,
            allowed_length=max(1, self.dry_allowed_length),
            window=self.dry_window(),
            breakers=tuple(text.encode() for text in self.dry_sequence_breakers if text),
            piece=model.vocabulary.piece,
        )

    def _reshaping(self) -> Iterator[Stage]:
        if self.dynatemp_range:
            yield DynamicTemperature(self.temperature, self.dynatemp_range, self.dynatemp_exponent)
        elif self.temperature != 1:
            yield Temperature(self.temperature)
        if self.smoothing_factor:
            yield Smoothing(self.smoothing_factor, self.smoothing_curve)

    def _was_set(self, sampler: str) -> bool:
        """Only these can be on by a dialect's default."""
        usual = sampler in ("temperature", "top_k", "top_p", "min_p")
        return sampler in self.model_fields_set or not usual
