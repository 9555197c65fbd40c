"""Granite 4 H: mostly Mamba-2, with attention in a few layers, and four multipliers."""

from dataclasses import replace

from sayso.models.graph import add_to
from sayso.models.layers.embedding import embed, unembed
from sayso.models.layers.experts import read_experts
from sayso.models.layers.mamba2 import mamba2_names, read_mamba2
from sayso.models.layers.rotary import ignore_rotary, read_rotary
from sayso.models.module import Module
from sayso.models.shape import NAMES, read_shape

_NAMES = NAMES | mamba2_names("mamba")
_NAMES |= {
    "layers.{}.shared_mlp.input_linear": "blk.{}.ffn_up_shexp",
    "layers.{}.shared_mlp.output_linear": "blk.{}.ffn_down_shexp",
    "layers.{}.block_sparse_moe.router.layer": "blk.{}.ffn_gate_inp",
    "layers.{}.block_sparse_moe.input_linear": "blk.{}.ffn_gate_up_exps",
    "layers.{}.block_sparse_moe.output_linear": "blk.{}.ffn_down_exps",
}
_MAMBA_KEYS = "mamba_n_heads mamba_d_state mamba_n_groups mamba_d_conv"
_ATTENDS = {"attention": True, "full_attention": True, "mamba": False, "linear_attention": False}
_ROTATES = {"rope": True, "nope": False, None: False, True: True, False: False}


def granite_hybrid(model: Module) -> None:
    settings = model.settings
    settings.assume(None, "rope.scaling.finetuned", True)  # GGUF's way to say that it rotates
    blocks, width, context, norm, attention, mlp = read_shape(model, _NAMES, uneven=True)
    settings.require("normalization_function", None, "rmsnorm")
    if settings.choose("position_embedding_type", "rope.scaling.finetuned", _ROTATES, None):
        rotary = read_rotary(model, attention.head_size)
        attention = replace(attention, rotary=rotary, interleaved_in_gguf=True)
    else:
        ignore_rotary(settings)
        attention = replace(attention, idly_interleaved_in_gguf=True)
    if "blk.0.ffn_gate_inp.weight" not in model:  # as the converter does
        model.rename({f"blk.{{}}.ffn_{n}_shexp": f"blk.{{}}.ffn_{n}" for n in ("up", "down")})
    model.graph.set_context(context)
    attention = replace(attention, scale=settings.number("attention_multiplier", "attention.scale"))
    mamba = read_mamba2(settings, _MAMBA_KEYS, mlp.activation, norm)
    attending = settings.each_layer(_ATTENDS, ["attn_output.weight" in block for block in blocks])

    hidden = embed(model, width, settings.number("embedding_multiplier", "embedding_scale", 1))
    residual = add_to(hidden, settings.number("residual_multiplier", "residual_scale", 1))
    for block, attends in zip(blocks, attending, strict=True):
        (attention if attends else mamba)(block, norm(block, "attn_norm", hidden), residual)
        normed = norm(block, "ffn_norm", hidden)
        if "ffn_gate_inp.weight" in block:
            read_experts(settings, mlp.activation)(block, normed, residual)
        suffix = "_shexp" if "ffn_down_shexp.weight" in block else ""
        replace(mlp, suffix=suffix)(block, normed, residual)
    scale = 1 / settings.number("logits_scaling", "logit_scale", 1)
    unembed(model, norm(model, "output_norm", hidden), scale=scale)
