"""Rotary position embeddings, and the ways in which models stretch them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sayso.errors import ModelError
from sayso.models.network import Weights
from sayso.models.settings import Settings


class Rotary(NamedTuple):
    frequencies: NDArray[np.float32]
    magnitude: float = 1.0


def plain_frequencies(base: float, dimensions: int) -> NDArray[np.float32]:
    return (base ** -(np.arange(0, dimensions, 2) / dimensions)).astype(np.float32)


def read_rotary(settings: Settings, weights: Weights, head_size: int) -> Rotary:
    # transformers 5 gathers under rope_parameters what was once spread over the config.
    group = "rope_parameters" if settings.get("rope_parameters") else "rope_scaling"
    base = settings.number(
        f"{group}.rope_theta", "rope.freq_base", settings.get("rope_theta", default=10_000.0)
    )
    settings.require(
        "partial_rotary_factor", "rope.dimension_count", *([head_size] if settings.is_gguf else [1])
    )
    frequencies = plain_frequencies(base, head_size)

    kinds = {"default": None, "none": None, "linear": _linear, "llama3": _llama3}
    legacy_kind = settings.get(f"{group}.type", default="default")
    if stretch := settings.choose(f"{group}.rope_type", "rope.scaling.type", kinds, legacy_kind):
        frequencies = stretch(frequencies, settings, group)
    if "rope_freqs.weight" in weights:
        frequencies = frequencies / weights.vector("rope_freqs.weight", head_size // 2)
    return Rotary(frequencies)


def _linear(
    frequencies: NDArray[np.float32], settings: Settings, group: str
) -> NDArray[np.float32]:
    return frequencies / np.float32(settings.number(f"{group}.factor", "rope.scaling.factor"))


def _llama3(
    frequencies: NDArray[np.float32], settings: Settings, group: str
) -> NDArray[np.float32]:
    """Slow waves are stretched, fast ones are not, and those in between are blended."""
    low = settings.number(f"{group}.low_freq_factor")
    high = settings.number(f"{group}.high_freq_factor")
    if high < low:
        raise ModelError("The model's high_freq_factor is below its low_freq_factor.")
    turns = settings.count(f"{group}.original_max_position_embeddings") * frequencies / (2 * np.pi)
    kept = np.interp(turns, [low, high], [0, 1])
    stretched = _linear(frequencies, settings, group)
    return np.array(kept * frequencies + (1 - kept) * stretched, np.float32)
