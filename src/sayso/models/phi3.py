"""Phi-3: fused projections, a window, and a rotation that may cover only part of each head."""

import numpy as np

from sayso.errors import ModelError
from sayso.models.decoder import Decoder
from sayso.models.rotary import Rotary, read_rotary
from sayso.weights.checkpoint import Tensor


class Phi3(Decoder):
    names = Decoder.names | {
        "blk.{}.attn_qkv": "layers.{}.self_attn.qkv_proj",
        "blk.{}.ffn_up": "layers.{}.mlp.gate_up_proj",
    }
    usual_epsilon = 1e-5

    def read_windows(self) -> list[int]:
        return [self.settings.size("sliding_window", "attention.sliding_window")] * self.layers

    def read_rotaries(self) -> list[Rotary]:
        settings = self.settings
        share = settings.get("partial_rotary_factor", default=1)
        share = settings.number("rope_parameters.partial_rotary_factor", None, share)
        dimensions = settings.count(None, "rope.dimension_count", int(self.head_size * share))
        if dimensions > self.head_size or dimensions % 2:
            raise ModelError(f"Cannot rotate {dimensions} of a head's {self.head_size} dimensions.")
        return [read_rotary(settings, self.weights, dimensions)] * self.layers

    def part(self, name: str, *shape: int) -> Tensor | None:
        block, module, parameter = name.rsplit(".", 2)
        queries, keys = self.heads * self.head_size, self.kv_heads * self.head_size
        places = {
            "attn_q": ("attn_qkv", 0, queries + 2 * keys),
            "attn_k": ("attn_qkv", queries, queries + 2 * keys),
            "attn_v": ("attn_qkv", queries + keys, queries + 2 * keys),
            "ffn_gate": ("ffn_up", 0, 2 * self.inner),
            "ffn_up": ("ffn_up", self.inner, 2 * self.inner),
        }
        fused, first, rows = places.get(module, (module, 0, shape[0]))
        tensor = super().part(f"{block}.{fused}.{parameter}", rows, *shape[1:])
        return tensor and tensor.take_rows(np.arange(first, first + shape[0]))
