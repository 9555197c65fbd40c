"""Qwen2 and 2.5, whose later layers may have a window; Qwen3, which normalizes each query and key;
and Qwen3 with experts."""

from dataclasses import replace

from sayso.models.graph import add_to
from sayso.models.layers.embedding import CLASSIFIERS, embed, unembed
from sayso.models.layers.experts import read_experts
from sayso.models.layers.rotary import read_rotary
from sayso.models.module import Module
from sayso.models.shape import read_shape


def qwen2(model: Module, normalizes_heads: bool = False, first_window: int | None = None) -> None:
    settings = model.settings
    blocks, width, context, norm, attention, mlp = read_shape(model)
    rotary = read_rotary(model, attention.head_size)
    model.graph.set_context(context, rotary.switches_at)
    attention = replace(attention, rotary=rotary, norm=norm if normalizes_heads else None)
    window = (
        settings.count("sliding_window", None, 4096) if settings.get("use_sliding_window") else 0
    )
    if first_window is None:
        first_window = settings.size("max_window_layers", None, 28)
    by_rule = [window * (number >= first_window) for number in range(len(blocks))]
    windows = settings.each_layer({"full_attention": 0, "sliding_attention": window}, by_rule)

    hidden = embed(model, width)
    for block, window in zip(blocks, windows, strict=True):
        replace(attention, window=window)(block, norm(block, "attn_norm", hidden), add_to(hidden))
        has_experts = "ffn_gate_inp.weight" in block
        feed_forward = read_experts(settings, mlp.activation, False) if has_experts else mlp
        feed_forward(block, norm(block, "ffn_norm", hidden), add_to(hidden))
    unembed(model, norm(model, "output_norm", hidden))


def qwen3(model: Module) -> None:
    model.weights.ignore(f"^({'|'.join(CLASSIFIERS)})$")
    qwen2(model, normalizes_heads=True)


def qwen3_moe(model: Module) -> None:
    qwen2(model, normalizes_heads=True, first_window=0)
