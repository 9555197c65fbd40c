"""Rotary position embeddings, and the ways in which models stretch them."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sayso.errors import ModelError
from sayso.models.graph import Graph
from sayso.models.module import Module
from sayso.models.settings import Settings

Frequencies = NDArray[np.float64]


@dataclass(frozen=True, eq=False, slots=True)
class Rotary:
    frequencies: Frequencies
    magnitude: float = 1.0
    # LongRoPE has a second set for long contexts. We choose by the context size, not by the length
    # of each sequence, since keys that were cached under one set are wrong under the other.
    switches_at: int | None = None
    long_frequencies: Frequencies | None = None
    head_magnitude: float = 1.0  # by which DeepSeek's YaRN multiplies all of each query and key
    axes: tuple[
        int, ...
    ] = ()  # for each frequency: 0 turns with time, 1 with lines, 2 with columns

    def angles(self, graph: Graph) -> int:
        """The buffer of each token's angles, which the layers that rotate alike share."""
        is_long = self.switches_at is not None and graph.context_size > self.switches_at
        frequencies = np.array(self.long_frequencies if is_long else self.frequencies, np.float32)
        return graph.once(
            self, lambda: graph.program.rotation(frequencies, self.magnitude, self.axes)
        )


def plain_frequencies(base: float, dimensions: int) -> Frequencies:
    return base ** -(np.arange(0, dimensions, 2) / dimensions)


def pair_halves(block: Module, size: int, *projections: str, undo: bool = False) -> None:
    """For a file that rotates neighbouring dimensions together, where the kernels take halves."""
    for name in (f"{name}.{kind}" for name in projections for kind in ("weight", "bias")):
        if name in block and (tensor := block.any_shape(name)).rows % size == 0:
            pairs = np.arange(tensor.rows).reshape(-1, size // 2, 2)
            order = pairs.swapaxes(1, 2).reshape(-1)
            block.put(name, tensor.take_rows(np.argsort(order) if undo else order))


def ignore_rotary(settings: Settings) -> None:
    """The converter writes these even for a model that rotates nothing."""
    for key in ("rope.freq_base", "rope.dimension_count"):
        settings.get(None, key)


def read_window_rotary(settings: Settings, head_size: int) -> Rotary:
    """The one that Gemma's windowed layers have to themselves."""
    group = "rope_parameters.sliding_attention"
    settings.require(f"{group}.rope_type", None, "default")
    settings.require(None, "rope.dimension_count_swa", head_size)
    usual = settings.get("rope_local_base_freq", default=10_000.0)
    base = settings.number(f"{group}.rope_theta", "rope.freq_base_swa", usual)
    return Rotary(plain_frequencies(base, head_size))


def read_rotary(model: Module, head_size: int, layers: str = "", usual_base: float = 1e4) -> Rotary:
    """For a family that rotates whole heads.

    `layers` names a kind of layer, for configs that give each kind its own parameters.
    """
    for group in ("", "rope_parameters.", "rope_scaling."):
        model.settings.require(f"{group}partial_rotary_factor", None, 1)
    if model.settings.is_gguf:
        model.settings.require(None, "rope.dimension_count", head_size)
    return _read(model, head_size, layers, usual_base)


def read_partial_rotary(model: Module, head_size: int, usual_share: float) -> Rotary:
    settings = model.settings
    share = settings.get("partial_rotary_factor", default=usual_share)
    share = settings.number("rope_parameters.partial_rotary_factor", None, share)
    dimensions = settings.count(None, "rope.dimension_count", int(head_size * share))
    if dimensions > head_size or dimensions % 2:
        raise ModelError(f"Cannot rotate {dimensions} of a head's {head_size} dimensions.")
    return _read(model, dimensions)


def _read(model: Module, dimensions: int, layers: str = "", usual_base: float = 1e4) -> Rotary:
    settings = model.settings
    # transformers 5 gathers under rope_parameters what was once spread over the config.
    gathered = f"rope_parameters.{layers}" if layers else "rope_parameters"
    gathered = gathered if settings.get(gathered) else "rope_parameters"
    # Model cards tell users to add rope_scaling, so it wins, as it does in transformers.
    group = "rope_scaling" if settings.get("rope_scaling") else gathered
    for key in ("rope_theta", f"{gathered}.rope_theta"):
        usual_base = settings.get(key, default=usual_base)
    base = settings.number(f"{group}.rope_theta", "rope.freq_base", usual_base)
    if base <= 1:
        raise ModelError(f"The base of the model's rotation is {base}; it must be more than 1.")
    stretch = _Stretch(settings, model, group, base, plain_frequencies(base, dimensions))
    kinds = {
        **dict.fromkeys(("default", "none"), stretch.none),
        **dict.fromkeys(("longrope", "su"), stretch.longrope),
        "linear": stretch.linear,
        "proportional": stretch.proportional,
        "llama3": stretch.llama3,
        "yarn": stretch.yarn,
    }
    implied = "longrope" if "rope_factors_long.weight" in model else "default"
    older_kind = settings.get(f"{group}.type", default=implied)
    return settings.choose(f"{group}.rope_type", "rope.scaling.type", kinds, older_kind)()


@dataclass(frozen=True, slots=True)
class _Stretch:
    settings: Settings
    model: Module
    group: str
    base: float
    plain: Frequencies

    def none(self) -> Rotary:
        if "rope_freqs.weight" in self.model:  # how GGUF stores Llama 3's and Gemma 4's
            factors = self.model.vector("rope_freqs.weight", len(self.plain))
            # 1e30 means no rotation, and would leave denormal numbers, which are slow.
            return Rotary(self.plain / np.where(factors < 1e20, factors, np.inf))
        return Rotary(self.plain)

    def linear(self) -> Rotary:
        return Rotary(self.plain / self._number("factor"))

    def proportional(self) -> Rotary:
        """Only the fastest waves are kept."""
        kept = int(min(self._number("partial_rotary_factor", default=1), 1) * len(self.plain))
        is_kept = np.arange(len(self.plain)) < kept
        return Rotary(self.plain * is_kept / self._number("factor", default=1))

    def llama3(self) -> Rotary:
        """Slow waves are stretched, fast ones are not, and those in between are blended."""
        low, high = self._number("low_freq_factor"), self._number("high_freq_factor")
        turns = self._original_context() * self.plain / (2 * np.pi)
        return Rotary(self._blend(np.interp(turns, [low, max(low, high)], [1, 0])))

    def yarn(self) -> Rotary:
        """The same idea, blended over the dimensions instead of the turns."""
        self.settings.require(None, "rope.scaling.yarn_ext_factor", 1)

        def index_with(turns: float) -> float:
            wavelengths = self._original_context() / (2 * math.pi * turns)
            return len(self.plain) * math.log(wavelengths, self.base)

        first = index_with(self._number("beta_fast", "yarn_beta_fast", 32))
        last = index_with(self._number("beta_slow", "yarn_beta_slow", 1))
        if self.settings.get(f"{self.group}.truncate", "rope.scaling.yarn_truncate", True):
            first, last = math.floor(first), math.ceil(last)
        first = max(first, 0)
        last = max(min(last, 2 * len(self.plain) - 1), first + 0.001)
        blended = self._blend(np.interp(np.arange(len(self.plain)), [first, last], [0, 1]))
        usual, of_head = self._yarn_magnitudes()
        magnitude = self._number("attention_factor", "(not in GGUF)", usual)
        return Rotary(blended, magnitude, head_magnitude=of_head)

    def _yarn_magnitudes(self) -> tuple[float, float]:
        """Of the rotated dimensions, and of the whole head."""
        log = math.log(max(self._number("factor"), 1))
        if not self.settings.get(
            f"{self.group}.mscale_all_dim", "rope.scaling.yarn_log_multiplier"
        ):
            return 1 + 0.1 * log, 1
        if self.settings.is_gguf:  # which has no mscale: published models have the two equal
            return 1, 1 + self._number("", "yarn_log_multiplier") * log
        of_head = 1 + 0.1 * self._number("mscale_all_dim") * log
        if not self.settings.get(f"{self.group}.mscale"):
            return 1 + 0.1 * log, of_head
        return (1 + 0.1 * self._number("mscale") * log) / of_head, of_head

    def longrope(self) -> Rotary:
        original = self._original_context()
        reach = self.settings.count("max_position_embeddings", "context_length") / original
        usual = math.sqrt(1 + math.log(max(self._number("factor", default=reach), 1), original))
        magnitude = self._number("attention_factor", "attn_factor", usual)
        short, long = (self.plain / self._factors(length) for length in ("short", "long"))
        return Rotary(short, magnitude, original, long)

    def _factors(self, length: str) -> NDArray[np.floating]:
        if self.settings.is_gguf:
            return self.model.vector(f"rope_factors_{length}.weight", len(self.plain))
        return np.array(self.settings.numbers(f"{self.group}.{length}_factor", len(self.plain)))

    def _blend(self, stretched: Frequencies) -> Frequencies:
        return self.plain * (1 - stretched + stretched / self._number("factor"))

    def _original_context(self) -> int:
        key = "original_max_position_embeddings"
        whole = self.settings.count("max_position_embeddings", "context_length")
        within_group = self.settings.get(f"{self.group}.{key}", default=whole)
        return max(
            2, self.settings.count(key, "rope.scaling.original_context_length", within_group)
        )

    def _number(self, name: str, gguf: str | None = None, default: float | None = None) -> float:
        return self.settings.number(f"{self.group}.{name}", f"rope.scaling.{gguf or name}", default)
