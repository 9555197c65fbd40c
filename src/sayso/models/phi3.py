"""Phi-3: fused projections, a window, and a rotation that may cover only part of each head."""

from dataclasses import replace

from sayso.models.graph import add_to
from sayso.models.layers.embedding import embed, unembed
from sayso.models.layers.rotary import read_partial_rotary
from sayso.models.module import Module
from sayso.models.shape import NAMES, read_shape

_NAMES = NAMES | {
    "layers.{}.self_attn.qkv_proj": "blk.{}.attn_qkv",
    "layers.{}.mlp.gate_up_proj": "blk.{}.ffn_up",
}


def phi3(model: Module) -> None:
    blocks, width, context, norm, attention, mlp = read_shape(model, _NAMES, epsilon=1e-5)
    rotary = read_partial_rotary(model, attention.head_size, 1)
    model.graph.set_context(context, rotary.switches_at)
    window = model.settings.size("sliding_window", "attention.sliding_window")
    attention = replace(attention, rotary=rotary, window=window)

    hidden = embed(model, width)
    for block in blocks:
        attention(block, norm(block, "attn_norm", hidden), add_to(hidden))
        mlp(block, norm(block, "ffn_norm", hidden), add_to(hidden))
    unembed(model, norm(model, "output_norm", hidden))
