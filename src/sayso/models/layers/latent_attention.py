"""DeepSeek's latent attention. It keeps one row for each token, which all the heads read.

The projections that would expand that row into each head's key and value are applied to the
queries and to the results instead.
"""

from dataclasses import dataclass

import numpy as np

from sayso.models.graph import Buffer
from sayso.models.layers.linear import linear
from sayso.models.layers.norm import Norm
from sayso.models.layers.rotary import Rotary, pair_halves
from sayso.models.module import Module
from sayso.models.weights import each_transposed

_NORM = Norm(1e-6)  # in transformers, whatever the model's other norms take


@dataclass(frozen=True, slots=True, kw_only=True)
class LatentAttention:
    heads: int
    query_rank: int  # 0 if queries come straight from the input
    rank: int
    plain_size: int  # of the part of a query or key that is not rotated
    value_size: int
    rotary: Rotary
    interleaved: bool

    def __call__(self, block: Module, source: Buffer, out: Buffer) -> Buffer:
        graph, heads, rotated = block.graph, self.heads, 2 * len(self.rotary.frequencies)
        self._unfuse(block, rotated)
        rotation = self.rotary.angles(graph)

        key = linear(block, "attn_k", source, rotated)
        latent = linear(block, "attn_latent", source, self.rank)
        if self.query_rank:
            source = linear(block, "attn_q_a", source, self.query_rank)
            source = _NORM(block, "attn_q_a_norm", source, graph.buffer("queried", source.width))
        query = linear(block, "attn_q_rotated", source, heads * rotated)
        plain = linear(block, "attn_q_plain", source, heads * self.plain_size)
        absorbed = linear(block, "attn_k_b", plain, heads * self.rank, heads=heads)
        norm = _NORM.weight(block, "attn_kv_a_norm", self.rank)
        keys = graph.program.store_kv(
            key.id, latent.id, 1, 0, rotation, None, _NORM.epsilon, norm, latent=True
        )
        attended = graph.buffer("attended", heads * self.rank)
        scale = (self.plain_size + rotated) ** -0.5 * self.rotary.head_magnitude**2
        graph.program.attend(
            query.id, keys, attended.id, scale, rotation=rotation, latent_query=absorbed.id
        )
        values = linear(block, "attn_v_b", attended, heads * self.value_size, heads=heads)
        return linear(block, "attn_output", values, out)

    def _unfuse(self, block: Module, rotated: int) -> None:
        query = "attn_q_b" if self.query_rank else "attn_q"
        block.unfuse(query, self.heads, attn_q_plain=self.plain_size, attn_q_rotated=rotated)
        block.unfuse("attn_kv_a_mqa", attn_latent=self.rank, attn_k=rotated)
        for file in block.files() if self.interleaved else ():
            pair_halves(file, rotated, "attn_q_rotated", "attn_k")
        if "attn_kv_b.weight" in block:  # the converter has done this for newer GGUF files
            block.unfuse(
                "attn_kv_b", self.heads, attn_k_b=self.plain_size, attn_v_b=self.value_size
            )
            block.put(
                "attn_k_b.weight", each_transposed(block.any_shape("attn_k_b.weight"), self.heads)
            )
        for name in ("attn_k_b.weight", "attn_v_b.weight"):
            tensor = block.any_shape(name)
            block.put(name, tensor.take_rows(np.arange(tensor.rows)))
