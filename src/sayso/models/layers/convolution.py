"""A short causal convolution of each channel by itself. It keeps the last few tokens' inputs."""

import numpy as np

from sayso._kernels import Activation
from sayso.models.graph import Buffer
from sayso.models.module import Module


def convolve(block: Module, name: str, source: Buffer, taps: int, activation: Activation) -> Buffer:
    width = source.width
    weights = block.vector(f"{name}.weight", width * taps).reshape(width, taps).T
    bias = block.bias(name, width)
    parameters = np.vstack([weights, np.zeros(width, np.float32) if bias is None else bias])
    out = block.graph.buffer("convolved", width)
    block.graph.program.convolve(source.id, out.id, np.ascontiguousarray(parameters), activation)
    return out
