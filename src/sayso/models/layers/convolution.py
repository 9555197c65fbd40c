"""A short causal convolution of each channel by itself. It keeps the last few tokens' inputs."""

from dataclasses import dataclass

import numpy as np

from sayso._kernels import Activation
from sayso.models.graph import Buffer
from sayso.models.layers.linear import linear
from sayso.models.module import Module


def convolve(
    block: Module,
    name: str,
    source: Buffer,
    taps: int,
    activation: Activation,
    gate: Buffer | None = None,
) -> Buffer:
    width = source.width
    weights = block.vector(f"{name}.weight", width * taps).reshape(width, taps).T
    bias = block.bias(name, width)
    parameters = np.vstack([weights, np.zeros(width, np.float32) if bias is None else bias])
    out = block.graph.buffer("convolved", width)
    block.graph.program.convolve(
        source.id, out.id, np.ascontiguousarray(parameters), activation, gate.id if gate else None
    )
    return out


@dataclass(frozen=True, slots=True)
class GatedConvolution:
    """LFM2's layer, with one gate before the convolution and one after."""

    taps: int

    def __call__(self, block: Module, source: Buffer, out: Buffer) -> Buffer:
        width = source.width
        block.unfuse("shortconv.in_proj", conv_before=width, conv_after=width, conv_in=width)
        mixed = linear(block, "conv_in", source, width, up="conv_before")
        gate = linear(block, "conv_after", source, width)
        mixed = convolve(block, "shortconv.conv", mixed, self.taps, Activation.identity, gate)
        return linear(block, "shortconv.out_proj", mixed, out)
