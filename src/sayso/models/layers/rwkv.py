"""RWKV's layers. Each keeps the last token's input, and those that mix in time a state too."""

import numpy as np

from sayso._kernels import Activation, Recurrent
from sayso.models.graph import Buffer
from sayso.models.layers.linear import linear
from sayso.models.module import Module, Vector


def blocks_of(model: Module) -> list[Module]:
    count = sum(name.endswith(".att.key.weight") for name in model.weights.names())
    return [model.at(f"blocks.{number}") for number in range(count)]


def vectors(module: Module, width: int, *names: str) -> Vector:
    return np.concatenate([module.vector(name, width) for name in names])


def token_shift(module: Module, source: Buffer, letters: str, shares: Vector) -> dict[str, Buffer]:
    """Each token blended with the one before it, whose shares these are, once for each letter."""
    shifted = {letter: module.graph.buffer(f"shifted {letter}", source.width) for letter in letters}
    outputs = [buffer.id for buffer in shifted.values()]
    module.graph.program.recur(Recurrent.shift, [source.id], outputs, shares)
    return shifted


def wkv(
    module: Module, kind: Recurrent, inputs: list[Buffer], parameters: Vector, out: Buffer
) -> None:
    mixed = module.graph.buffer("mixed", out.width)
    module.graph.program.recur(kind, [buffer.id for buffer in inputs], [mixed.id], parameters)
    linear(module, "output", mixed, out)


def channel_mix(module: Module, source: Buffer, out: Buffer, gate: Buffer | None = None) -> None:
    width = module.tensor("key.weight", None, source.width).shape[0]
    inner = module.graph.buffer("inner", width)
    linear(module, "key", source, inner, Activation.relu_squared)
    linear(module, "value", inner, out, gate=gate)
