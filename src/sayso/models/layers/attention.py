"""Grouped-query attention. It keeps the keys and values of every token, or of a window."""

from dataclasses import dataclass

import numpy as np

from sayso._kernels import Activation
from sayso.errors import ModelError, UnsupportedModel
from sayso.models.graph import Buffer
from sayso.models.layers.linear import linear
from sayso.models.layers.norm import Norm
from sayso.models.layers.rotary import Rotary
from sayso.models.module import Module, Vector

_LARGEST_HEAD = 256


@dataclass(frozen=True, slots=True, kw_only=True)
class Attention:
    heads: int
    kv_heads: int
    head_size: int
    scale: float | None = None  # of the scores, if it is not one over the root of the head's size
    window: int = 0  # how many positions a token sees; 0 for all of them
    rotary: Rotary | None = None
    interleaved: bool = False  # the file pairs neighbouring dimensions for rotation, not halves
    norm: Norm | None = None  # of each query and key
    gated: bool = False  # each head's query is followed by a gate for its output

    def __post_init__(self) -> None:
        if self.heads % self.kv_heads:
            raise ModelError(f"{self.heads} heads cannot share {self.kv_heads} KV heads evenly.")
        if self.head_size % 32 or not 0 < self.head_size <= _LARGEST_HEAD:
            raise UnsupportedModel(
                f"Attention heads of size {self.head_size} are not supported: the size must be a "
                f"multiple of 32, at most {_LARGEST_HEAD}."
            )

    def __call__(self, block: Module, source: Buffer, out: Buffer | None = None) -> Buffer:
        graph, size = block.graph, self.head_size
        width, kv_width = self.heads * size, self.kv_heads * size
        block.unfuse("attn_qkv", attn_q=width * (1 + self.gated), attn_k=kv_width, attn_v=kv_width)
        if self.gated:
            block.unfuse("attn_q", self.heads, attn_q=size, attn_gate=size)
        if self.interleaved:
            self._pair_halves(block)
        rotation = self.rotary.angles(graph) if self.rotary else None
        epsilon = self.norm.epsilon if self.norm else 0

        query = linear(block, "attn_q", source, width)
        key = linear(block, "attn_k", source, kv_width)
        value = linear(block, "attn_v", source, kv_width)
        gate = linear(block, "attn_gate", source, width, Activation.sigmoid) if self.gated else None
        keys = graph.program.store_kv(
            key.id,
            value.id,
            self.kv_heads,
            self.window if self.window < graph.context_size else 0,
            rotation,
            self._head_norm(block, "attn_k_norm"),
            epsilon,
        )
        attended = graph.buffer("attended", width)
        graph.program.attend(
            query.id,
            keys,
            attended.id,
            self.scale or size**-0.5,
            graph.causal,
            rotation,
            self._head_norm(block, "attn_q_norm"),
            epsilon,
            gate.id if gate else None,
        )
        return linear(block, "attn_output", attended, out or source.width)

    def _head_norm(self, block: Module, name: str) -> Vector | None:
        return self.norm.weight(block, name, self.head_size) if self.norm else None

    def _pair_halves(self, block: Module) -> None:
        for name in ("attn_q.weight", "attn_q.bias", "attn_k.weight", "attn_k.bias"):
            if name in block and (tensor := block.any_shape(name)).rows % self.head_size == 0:
                pairs = np.arange(tensor.rows).reshape(-1, self.head_size // 2, 2)
                block.put(name, tensor.take_rows(pairs.swapaxes(1, 2).reshape(-1)))
