"""Llama; Mistral, which may add a sliding window; and Mixtral, which has experts."""

from dataclasses import replace

from sayso.models.graph import add_to
from sayso.models.layers.embedding import embed, unembed
from sayso.models.layers.experts import read_experts
from sayso.models.layers.rotary import read_rotary
from sayso.models.module import Module
from sayso.models.shape import NAMES, read_shape

_NAMES = NAMES | {
    "layers.{}.block_sparse_moe.gate": "blk.{}.ffn_gate_inp",
    "layers.{}.block_sparse_moe.experts.{}.w1": "blk.{}.ffn_gate.{}",
    "layers.{}.block_sparse_moe.experts.{}.w2": "blk.{}.ffn_down.{}",
    "layers.{}.block_sparse_moe.experts.{}.w3": "blk.{}.ffn_up.{}",
}


def llama(
    model: Module,
    window: int = 0,
    epsilon: float = 1e-6,
    rope_base: float = 1e4,
    growth: tuple[float, int] = (0, 0),
) -> None:
    settings = model.settings
    blocks, width, context, norm, attention, mlp = read_shape(model, _NAMES, epsilon)
    rotary = read_rotary(model, attention.head_size, usual_base=rope_base)
    model.graph.set_context(context, rotary.switches_at)
    attention = replace(
        attention, rotary=rotary, window=window, interleaved_in_gguf=True, growth=growth
    )
    has_experts = settings.size("num_local_experts", "expert_count")
    feed_forward = read_experts(settings, mlp.activation) if has_experts else mlp

    hidden = embed(model, width)
    for block in blocks:
        attention(block, norm(block, "attn_norm", hidden), add_to(hidden))
        feed_forward(block, norm(block, "ffn_norm", hidden), add_to(hidden))
    unembed(model, norm(model, "output_norm", hidden))


def mistral(model: Module) -> None:
    settings = model.settings
    settings.require("layer_types", None, None)
    # To transformers, null means no window, but a missing key means this one.
    llama(model, settings.size("sliding_window") if "sliding_window" in settings else 4096)


def mixtral(model: Module) -> None:
    model.settings.require("layer_types", None, None)
    llama(model, model.settings.size("sliding_window"), epsilon=1e-5, rope_base=1e6)
