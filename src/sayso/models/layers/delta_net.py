"""The gated delta net. Each value head keeps a matrix, which every token decays and corrects."""

from dataclasses import dataclass

import numpy as np

from sayso._kernels import Activation
from sayso.errors import ModelError
from sayso.models.graph import Buffer
from sayso.models.layers.convolution import convolve
from sayso.models.layers.linear import linear
from sayso.models.layers.norm import Norm
from sayso.models.module import Module


@dataclass(frozen=True, slots=True, kw_only=True)
class DeltaNet:
    key_heads: int
    key_size: int
    value_heads: int
    value_size: int
    taps: int
    activation: Activation  # after the convolution
    norm: Norm
    tiled_in_gguf: bool  # neighbouring value heads read different key heads, not the same one

    def __post_init__(self) -> None:
        if self.value_heads % self.key_heads:
            raise ModelError(
                f"{self.value_heads} value heads cannot share {self.key_heads} key heads evenly."
            )

    def __call__(self, block: Module, source: Buffer, out: Buffer) -> Buffer:
        graph, heads = block.graph, self.value_heads
        width, key_width = heads * self.value_size, self.key_heads * self.key_size
        rates = block.vector("ssm_a", heads)
        rates = rates if block.settings.is_gguf else -np.exp(rates)  # as the converter does
        for file in block.files():
            self._unfuse(file, width, key_width)
        if self.tiled_in_gguf:
            self._order_adapters(block, key_width)

        mixed = linear(block, "attn_qkv", source, 2 * key_width + width)
        gate = linear(block, "attn_gate", source, width, Activation.silu)
        bias = block.vector("ssm_dt.bias", heads)
        # These two are tiny, and their rounding would build up in the state.
        steps = linear(
            block, "ssm_alpha", source, heads, Activation.softplus, bias=bias, exact=True
        )
        strengths = linear(block, "ssm_beta", source, heads, Activation.sigmoid, exact=True)
        mixed = convolve(block, "ssm_conv1d", mixed, self.taps, self.activation)

        group = heads // self.key_heads
        is_tiled = self.tiled_in_gguf and block.weights.is_gguf
        key_heads = [n % self.key_heads if is_tiled else n // group for n in range(heads)]
        read = graph.buffer("read", width)
        graph.program.delta_rule(
            mixed.id, steps.id, strengths.id, read.id, rates, key_heads, self.key_size
        )
        gated = graph.buffer("attended", width)
        self.norm(block, "ssm_norm", read, gated, head_size=self.value_size, gate=gate)
        return linear(block, "ssm_out", gated, out)

    def _unfuse(self, block: Module, width: int, key_width: int) -> None:
        group = self.value_heads // self.key_heads
        block.unfuse("attn_qkv_gate", attn_qkv=2 * key_width + width, attn_gate=width)
        block.unfuse("ssm_beta_alpha", ssm_beta=self.value_heads, ssm_alpha=self.value_heads)
        # Qwen3-Next groups its fused projections by key head.
        block.unfuse("ssm_ba", self.key_heads, ssm_beta=group, ssm_alpha=group)
        if "ssm_in.weight" in block:
            fused = block.tensor("ssm_in.weight", 2 * (key_width + width), None)
            rows = np.arange(fused.rows).reshape(self.key_heads, -1)
            ends = np.cumsum([self.key_size, self.key_size, group * self.value_size])
            *mixed, gate = (part.reshape(-1) for part in np.split(rows, ends, axis=1))
            block.put("attn_qkv.weight", fused.take_rows(np.concatenate(mixed)))
            block.put("attn_gate.weight", fused.take_rows(gate))

    def _order_adapters(self, block: Module, key_width: int) -> None:
        """One of the other format gets its value heads in the model's order."""
        tiled = np.arange(self.value_heads).reshape(self.key_heads, -1).T.ravel()
        heads = tiled if block.weights.is_gguf else np.argsort(tiled)
        values = (heads[:, None] * self.value_size + np.arange(self.value_size)).ravel()
        mixed = np.concatenate([np.arange(2 * key_width), 2 * key_width + values])
        orders = {"attn_qkv": mixed, "attn_gate": values, "ssm_alpha": heads, "ssm_beta": heads}
        for adapter, file in zip(block.adapters, block.files()[1:], strict=True):
            if file.weights.is_gguf == block.weights.is_gguf:
                continue
            for part, rows in orders.items():
                if (name := f"{part}.weight") in file:
                    file.put(name, file.tensor(name, len(rows), None).take_rows(rows))
            if "ssm_out.weight" in file:
                adapter.take_columns(f"{block.prefix}ssm_out.weight", values)
