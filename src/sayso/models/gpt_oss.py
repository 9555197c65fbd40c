"""gpt-oss: a window in every second layer, a sink for each head, and experts with biases."""

from dataclasses import replace

from sayso.models.graph import add_to
from sayso.models.layers.embedding import embed, unembed
from sayso.models.layers.experts import read_experts
from sayso.models.layers.rotary import read_rotary
from sayso.models.module import Module
from sayso.models.shape import NAMES, read_shape
from sayso.models.weights import each_transposed
from sayso.weights.mxfp4 import join_mxfp4

_NAMES = NAMES | {
    "layers.{}.post_attention_layernorm": "blk.{}.post_attention_norm",
    "layers.{}.self_attn.sinks": "blk.{}.attn_sinks.weight",
    "layers.{}.mlp.router": "blk.{}.ffn_gate_inp",
    **{
        f"layers.{{}}.mlp.experts.{matrix}_proj_{part}": f"blk.{{}}.ffn_{matrix}_exps.{part}"
        for matrix in ("gate_up", "down")
        for part in ("bias", "blocks", "scales")
    },
}
_YARN = {
    "rope_type": "yarn",
    "factor": 32,
    "original_max_position_embeddings": 4096,
    "truncate": False,
}


def gpt_oss(model: Module) -> None:
    settings = model.settings
    settings.assume("rope_parameters", None, _YARN)
    settings.assume(None, "rope.scaling.yarn_truncate", False)  # older files do not say
    blocks, width, context, norm, attention, mlp = read_shape(model, _NAMES, epsilon=1e-5)
    settings.require("swiglu_alpha", None, 1.702)
    rotary = read_rotary(model, attention.head_size, usual_base=150_000)
    model.graph.set_context(context, rotary.switches_at)
    attention = replace(attention, rotary=rotary, sinks=True)
    experts = replace(
        read_experts(settings, mlp.activation), clamp=settings.number("swiglu_limit", None, 7)
    )
    window = settings.count("sliding_window", "attention.sliding_window", 128)
    kinds = {"sliding_attention": window, "full_attention": 0, True: window, False: 0}
    by_rule = [window * (number % 2 == 0) for number in range(len(blocks))]
    windows = settings.each_layer(kinds, by_rule, gguf="attention.sliding_window_pattern")

    hidden = embed(model, width)
    for block, window in zip(blocks, windows, strict=True):
        if not settings.is_gguf:
            _arrange_experts(block, experts.count)
        replace(attention, window=window)(block, norm(block, "attn_norm", hidden), add_to(hidden))
        experts(block, norm(block, "post_attention_norm", hidden), add_to(hidden))
    unembed(model, norm(model, "output_norm", hidden))


def _arrange_experts(block: Module, count: int) -> None:
    """They come as MXFP4, or with their inputs first. Rows of the gate and of up alternate."""
    for name in ("ffn_gate_up_exps", "ffn_down_exps"):
        if f"{name}.blocks" in block:
            tensor = join_mxfp4(block.raw(f"{name}.blocks"), block.raw(f"{name}.scales"))
        else:
            tensor = each_transposed(block.tensor(f"{name}.weight", count, None, None), count)
        block.put(f"{name}.weight", tensor)
    rows = block.any_shape("ffn_gate_up_exps.weight").rows
    values = block.vector("ffn_gate_up_exps.bias", rows)
    flat = block.any_shape("ffn_gate_up_exps.bias").computed((rows,), lambda taken: values[taken])
    block.put("ffn_gate_up_exps.bias", flat)
    block.unfuse("ffn_gate_up_exps", rows // 2, ffn_gate_exps=1, ffn_up_exps=1)
