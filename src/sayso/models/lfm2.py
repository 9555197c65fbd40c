"""LFM2: mostly gated short convolutions, with attention in a few layers, and perhaps experts."""

from dataclasses import replace

from sayso.models.graph import add_to
from sayso.models.layers.convolution import GatedConvolution
from sayso.models.layers.embedding import embed, unembed
from sayso.models.layers.experts import read_sigmoid_experts
from sayso.models.layers.norm import Norm
from sayso.models.layers.rotary import read_rotary
from sayso.models.module import Module
from sayso.models.shape import NAMES, read_shape

_MATRICES = {"w1": "gate", "w2": "down", "w3": "up"}
_NAMES = NAMES | {
    "embedding_norm": "token_embd_norm",  # which comes last, despite its name
    "layers.{}.operator_norm": "blk.{}.attn_norm",
    "layers.{}.ffn_norm": "blk.{}.ffn_norm",
    "layers.{}.self_attn.q_layernorm": "blk.{}.attn_q_norm",
    "layers.{}.self_attn.k_layernorm": "blk.{}.attn_k_norm",
    "layers.{}.self_attn.out_proj": "blk.{}.attn_output",
    "layers.{}.conv.in_proj": "blk.{}.shortconv.in_proj",
    "layers.{}.conv.conv": "blk.{}.shortconv.conv",
    "layers.{}.conv.out_proj": "blk.{}.shortconv.out_proj",
    "layers.{}.feed_forward.gate": "blk.{}.ffn_gate_inp",
    "layers.{}.feed_forward.expert_bias": "blk.{}.exp_probs_b.bias",
    "layers.{}.feed_forward.experts.gate_up_proj": "blk.{}.ffn_gate_up_exps.weight",
    "layers.{}.feed_forward.experts.down_proj": "blk.{}.ffn_down_exps.weight",
    **{f"layers.{{}}.feed_forward.{w}": f"blk.{{}}.ffn_{ours}" for w, ours in _MATRICES.items()},
    **{
        f"layers.{{}}.feed_forward.experts.{{}}.{w}": f"blk.{{}}.ffn_{ours}.{{}}"
        for w, ours in _MATRICES.items()
    },
}


def lfm2(model: Module) -> None:
    settings = model.settings
    settings.assume(None, "expert_weights_norm", True)
    blocks, width, context, norm, attention, mlp = read_shape(model, _NAMES, 1e-5, uneven=True)
    norm = Norm(settings.number("norm_eps", None, norm.epsilon))
    rotary = read_rotary(model, attention.head_size, usual_base=1e6)
    model.graph.set_context(context, rotary.switches_at)
    attention = replace(attention, rotary=rotary, norm=norm)
    convolution = GatedConvolution(settings.count("conv_L_cache", "shortconv.l_cache", 3))
    by_tensors = ["attn_output.weight" in block for block in blocks]
    attending = settings.each_layer({"full_attention": True, "conv": False}, by_tensors)

    hidden = embed(model, width)
    for block, attends in zip(blocks, attending, strict=True):
        mixer = attention if attends else convolution
        mixer(block, norm(block, "attn_norm", hidden), add_to(hidden))
        has_experts = "ffn_gate_inp.weight" in block
        feed_forward = read_sigmoid_experts(block, mlp.activation) if has_experts else mlp
        feed_forward(block, norm(block, "ffn_norm", hidden), add_to(hidden))
    unembed(model, norm(model, "token_embd_norm", hidden))
