"""Nemotron-H: each layer is only one of Mamba-2, attention with no rotation, an MLP or experts."""

from dataclasses import replace

from sayso.models.graph import Buffer, add_to
from sayso.models.layers.embedding import embed, unembed
from sayso.models.layers.experts import read_sigmoid_experts
from sayso.models.layers.linear import ACTIVATIONS, linear
from sayso.models.layers.mamba2 import mamba2_names, read_mamba2
from sayso.models.layers.mlp import Mlp
from sayso.models.layers.norm import Norm
from sayso.models.layers.rotary import ignore_rotary
from sayso.models.module import Module
from sayso.models.shape import NAMES, read_shape

_NAMES = {
    **{
        theirs.replace("self_attn", "mixer").replace("mlp", "mixer"): ours
        for theirs, ours in NAMES.items()
    },
    **mamba2_names("mixer"),
    "embeddings": "token_embd",
    "norm_f": "output_norm",
    "layers.{}.norm": "blk.{}.attn_norm",
    "layers.{}.mixer.gate.e_score_correction_bias": "blk.{}.exp_probs_b.bias",
    "layers.{}.mixer.experts.up_proj": "blk.{}.ffn_up_exps.weight",
    "layers.{}.mixer.shared_experts.up_proj": "blk.{}.ffn_up_shexp",
    "layers.{}.mixer.shared_experts.down_proj": "blk.{}.ffn_down_shexp",
    "layers.{}.mixer.fc1_latent_proj": "blk.{}.ffn_latent_down",
    "layers.{}.mixer.fc2_latent_proj": "blk.{}.ffn_latent_up",
}
_MAMBA_KEYS = "mamba_num_heads ssm_state_size n_groups conv_kernel"


def nemotron_h(model: Module) -> None:
    settings = model.settings
    settings.assume("head_dim", None, 128)
    if isinstance(kinds := settings.get("layers_block_type"), list):
        settings.assume("num_hidden_layers", None, len(kinds))
    blocks, width, context, norm, attention, mlp = read_shape(
        model, _NAMES, 1e-5, ("mlp_hidden_act", "relu2"), uneven=True
    )
    settings.require("sliding_window", None, None)
    ignore_rotary(settings)
    attention = replace(attention, idly_interleaved_in_gguf=True)
    model.graph.set_context(context)
    norm = Norm(settings.number("layer_norm_epsilon", "attention.layer_norm_epsilon", norm.epsilon))
    activation = settings.choose("mamba_hidden_act", None, ACTIVATIONS, "silu")
    mamba, mlp = read_mamba2(settings, _MAMBA_KEYS, activation, norm), replace(mlp, gated=False)

    hidden = embed(model, width)
    for block in blocks:
        normed = norm(block, "attn_norm", hidden)
        if "ssm_in.weight" in block:
            mamba(block, normed, add_to(hidden))
        elif "attn_output.weight" in block:
            attention(block, normed, add_to(hidden))
        elif "ffn_gate_inp.weight" in block:
            _mix_experts(block, mlp, normed, add_to(hidden))
        else:
            mlp(block, normed, add_to(hidden))
    unembed(model, norm(model, "output_norm", hidden))


def _mix_experts(block: Module, mlp: Mlp, source: Buffer, out: Buffer) -> None:
    experts = replace(read_sigmoid_experts(block, mlp.activation), gated=False)
    if "ffn_latent_down.weight" in block:  # the experts work on a narrower copy
        width = block.any_shape("ffn_latent_down.weight").rows
        narrow = linear(block, "ffn_latent_down", source, width)
        mixed = experts(block, narrow, block.graph.buffer("mixed", width), routed_by=source)
        linear(block, "ffn_latent_up", mixed, out)
    else:
        experts(block, source, out)
    replace(mlp, suffix="_shexp")(block, source, out)
