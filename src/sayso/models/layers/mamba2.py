"""Mamba-2. Each head keeps a matrix, which every token decays and adds to."""

import math
from dataclasses import dataclass

import numpy as np

from sayso._kernels import Activation
from sayso.errors import UnsupportedModel
from sayso.models.graph import Buffer
from sayso.models.layers.convolution import convolve
from sayso.models.layers.linear import linear
from sayso.models.layers.norm import Norm
from sayso.models.module import Module
from sayso.models.settings import Settings


@dataclass(frozen=True, slots=True, kw_only=True)
class Mamba2:
    heads: int
    state_size: int
    groups: int  # of heads, which share B and C, and are normalized together
    taps: int
    activation: Activation  # after the convolution
    norm: Norm

    def __call__(self, block: Module, source: Buffer, out: Buffer) -> Buffer:
        graph, heads = block.graph, self.heads
        width = block.tensor("ssm_out.weight", out.width, None).shape[1]
        mixed_width = width + 2 * self.groups * self.state_size
        rates = block.vector("ssm_a", heads)
        rates = rates if block.settings.is_gguf else -np.exp(rates)  # as the converter does
        block.unfuse("ssm_in", ssm_gate=width, ssm_mixed=mixed_width, ssm_steps=heads)
        bias = block.vector("ssm_dt.bias", heads)
        if (projections := block.bias("ssm_steps", heads)) is not None:
            bias += projections

        gate = linear(block, "ssm_gate", source, width, Activation.silu)
        mixed = linear(block, "ssm_mixed", source, mixed_width)
        # It is tiny, and its rounding would build up in the state.
        steps = linear(
            block, "ssm_steps", source, heads, Activation.softplus, bias=bias, exact=True
        )
        mixed = convolve(block, "ssm_conv1d", mixed, self.taps, self.activation)
        read = graph.buffer("read", width)
        parameters = np.concatenate([rates, block.vector("ssm_d", heads)])
        graph.program.mamba2(mixed.id, steps.id, gate.id, read.id, parameters, self.state_size)
        normed = graph.buffer("attended", width)
        self.norm(block, "ssm_norm", read, normed, group=width // self.groups)
        return linear(block, "ssm_out", normed, out)


def mamba2_names(module: str) -> dict[str, str]:
    parts = {"in_proj": "in", "conv1d": "conv1d", "norm": "norm", "out_proj": "out"}
    parts |= {"A_log": "a", "D": "d", "dt_bias": "dt.bias"}
    return {
        f"layers.{{}}.{module}.{theirs}": f"blk.{{}}.ssm_{ours}" for theirs, ours in parts.items()
    }


def read_mamba2(settings: Settings, keys: str, activation: Activation, norm: Norm) -> Mamba2:
    """`keys` are config.json's for the heads, the state's size, the groups and the taps."""
    heads, state_size, groups, taps = keys.split()
    settings.get(None, "ssm.inner_size")  # which the tensors repeat
    for key in ("time_step_limit", "mamba_dt_limit"):
        if (limits := settings.get(key)) not in (
            None,
            [0, math.inf],
            [0, {"__float__": "Infinity"}],
        ):
            raise UnsupportedModel(f"{key} = {limits!r} is not supported.")
    return Mamba2(
        heads=settings.count(heads, "ssm.time_step_rank", 128),
        state_size=settings.count(state_size, "ssm.state_size"),
        groups=settings.count(groups, "ssm.group_count"),
        taps=settings.count(taps, "ssm.conv_kernel", 4),
        activation=activation,
        norm=norm,
    )
