"""Grouped-query attention. It keeps the keys and values of every token, or of a window."""

from dataclasses import dataclass

import numpy as np

from sayso._kernels import Activation
from sayso.errors import ModelError, UnsupportedModel
from sayso.models.graph import Buffer
from sayso.models.layers.linear import linear
from sayso.models.layers.norm import Norm
from sayso.models.layers.rotary import Rotary, pair_halves
from sayso.models.module import Module, Vector

_LARGEST_HEAD = 512


@dataclass(frozen=True, slots=True, kw_only=True)
class Attention:
    heads: int
    kv_heads: int
    head_size: int
    scale: float | None = None  # of the scores, if it is not one over the root of the head's size
    window: int = 0  # how many positions a token sees; 0 for all of them
    rotary: Rotary | None = None
    interleaved_in_gguf: bool = False  # it pairs neighbouring dimensions for rotation, not halves
    idly_interleaved_in_gguf: bool = False  # it does so though nothing rotates, and stays so
    norm: Norm | None = None  # of each query and key
    gated: bool = False  # each head's query is followed by a gate for its output
    normalizes_values: bool = False  # with no weights
    keys_are_values: bool = False  # one projection gives both
    borrows: bool = False  # it reads the keys and values of the last layer that has its window
    sinks: bool = False  # each head has a learned score that takes a share of the softmax
    growth: tuple[float, int] = (0.0, 0)  # scores are times 1 + a log(1 + position // b)
    bidirectional_in_images: bool = False
    padding: int = 0  # zeros at the end of each head, which its norms must not count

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
        for file in block.files():
            if self.interleaved_in_gguf and file.weights.is_gguf:
                pair_halves(file, size, "attn_q", "attn_k")
            elif self.idly_interleaved_in_gguf and file.weights.is_gguf != block.weights.is_gguf:
                pair_halves(file, size, "attn_q", "attn_k", undo=block.weights.is_gguf)
        rotation = self.rotary.angles(graph) if self.rotary else None
        epsilon = self.norm.epsilon * self._unpadded if self.norm else 0
        is_bidirectional = self.bidirectional_in_images and graph.takes_images
        graph.needs_whole_tiles |= is_bidirectional

        query = linear(block, "attn_q", source, width)
        gate = linear(block, "attn_gate", source, width, Activation.sigmoid) if self.gated else None
        if not self.borrows:
            key = linear(block, "attn_k", source, kv_width)
            value = key if self.keys_are_values else linear(block, "attn_v", source, kv_width)
            graph.latest_keys[self.window] = graph.program.store_kv(
                key.id,
                value.id,
                self.kv_heads,
                self.window if self.window < graph.context_size else 0,
                rotation,
                self._head_norm(block, "attn_k_norm"),
                epsilon,
                np.full(size, self._unpadded**0.5, np.float32) if self.normalizes_values else None,
                # An encoder reads a whole text in one step, so its layers can share one room.
                overwrites=None if graph.causal else graph.latest_keys.get(self.window),
            )
        elif self.window not in graph.latest_keys:
            raise ModelError(f"No layer before {block.prefix[:-1]} has keys that it could share.")
        attended = graph.buffer("attended", width)
        graph.program.attend(
            query.id,
            graph.latest_keys[self.window],
            attended.id,
            self.scale or size**-0.5,
            graph.causal,
            rotation,
            self._head_norm(block, "attn_q_norm"),
            epsilon,
            gate.id if gate else None,
            block.vector("attn_sinks.weight", self.heads) if self.sinks else None,
            *self.growth,
            bidirectional_in_given=is_bidirectional,
        )
        return linear(block, "attn_output", attended, out or source.width)

    @property
    def _unpadded(self) -> float:
        return 1 - self.padding / self.head_size

    def _head_norm(self, block: Module, name: str) -> Vector | None:
        if not self.norm:
            return None
        return self.norm.weight(block, name, self.head_size) * np.float32(self._unpadded**0.5)
