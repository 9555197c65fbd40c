"""Qwen3.5 and Qwen3-Next: mostly gated delta nets, with gated attention in every fourth layer.

Those with experts also have one that every token goes through, under a gate of its own.
"""

from dataclasses import replace

from sayso._kernels import Activation
from sayso.errors import ModelError
from sayso.models.graph import Buffer, add_to
from sayso.models.layers.delta_net import DeltaNet
from sayso.models.layers.embedding import embed, unembed
from sayso.models.layers.experts import read_experts, shared_gate
from sayso.models.layers.mlp import Mlp
from sayso.models.layers.norm import Norm
from sayso.models.layers.rotary import read_partial_rotary
from sayso.models.module import Module
from sayso.models.mtp import offer_head
from sayso.models.settings import Settings
from sayso.models.shape import NAMES, read_shape

_NAMES = NAMES | {
    "layers.{}.post_attention_layernorm": "blk.{}.post_attention_norm",
    "layers.{}.linear_attn.in_proj_qkv": "blk.{}.attn_qkv",
    "layers.{}.linear_attn.in_proj_z": "blk.{}.attn_gate",
    "layers.{}.linear_attn.in_proj_a": "blk.{}.ssm_alpha",
    "layers.{}.linear_attn.in_proj_b": "blk.{}.ssm_beta",
    "layers.{}.linear_attn.in_proj_qkvz": "blk.{}.ssm_in",
    "layers.{}.linear_attn.in_proj_ba": "blk.{}.ssm_ba",
    "layers.{}.linear_attn.conv1d": "blk.{}.ssm_conv1d",
    "layers.{}.linear_attn.A_log": "blk.{}.ssm_a",
    "layers.{}.linear_attn.dt_bias": "blk.{}.ssm_dt.bias",
    "layers.{}.linear_attn.norm": "blk.{}.ssm_norm",
    "layers.{}.linear_attn.out_proj": "blk.{}.ssm_out",
    "layers.{}.mlp.shared_expert_gate": "blk.{}.ffn_gate_inp_shexp",
    "layers.{}.mlp.shared_expert.gate_proj": "blk.{}.ffn_gate_shexp",
    "layers.{}.mlp.shared_expert.up_proj": "blk.{}.ffn_up_shexp",
    "layers.{}.mlp.shared_expert.down_proj": "blk.{}.ffn_down_shexp",
}


def qwen3_5(model: Module, reordered_in_gguf: bool = True) -> None:
    settings = model.settings
    settings.lift("text_config", {"head_dim": 256})
    model.weights.ignore(r"^(model\.)?visual\.")
    blocks, width, context, plain_norm, attention, mlp = read_shape(model, _NAMES)
    settings.require("attn_output_gate", None, True)
    rotary = read_partial_rotary(model, attention.head_size, 0.25)
    rotary = replace(rotary, axes=_axes(settings, len(rotary.frequencies)))
    model.graph.set_context(context, rotary.switches_at)
    norm = replace(plain_norm, offset=0 if settings.is_gguf else 1)  # the converter has added it
    attention = replace(attention, rotary=rotary, norm=norm, gated=True)
    delta_net = _read_delta_net(settings, mlp.activation, plain_norm, reordered_in_gguf)

    def layer(block: Module, hidden: Buffer, is_recurrent: bool = False) -> None:
        mixer = delta_net if is_recurrent else attention
        mixer(block, norm(block, "attn_norm", hidden), add_to(hidden))
        normed = norm(block, "post_attention_norm", hidden)
        if "ffn_gate_inp.weight" in block:
            read_experts(settings, mlp.activation)(block, normed, add_to(hidden))
            Mlp(mlp.activation, suffix="_shexp")(
                block, normed, add_to(hidden), shared_gate(block, normed)
            )
        else:
            mlp(block, normed, add_to(hidden))

    hidden = embed(model, width)
    for block, is_recurrent in zip(blocks, _recurrent_layers(settings, len(blocks)), strict=True):
        layer(block, hidden, is_recurrent)
    unembed(model, norm(model, "output_norm", hidden))
    offer_head(model, len(blocks), _NAMES, norm, layer)


def qwen3_next(model: Module) -> None:
    qwen3_5(model, reordered_in_gguf=False)


def _axes(settings: Settings, frequencies: int) -> tuple[int, ...]:
    """Time, lines and columns take the frequencies in turn. For text, all three are the same."""
    usual = settings.get("rope_scaling.mrope_section", default=[11, 11, 10])
    sections = settings.get("rope_parameters.mrope_section", "rope.dimension_sections", usual)
    match sections:
        case [int(), int(), int(), *_]:
            return tuple(n % 3 * (n // 3 < sections[n % 3]) for n in range(frequencies))
    raise ModelError(f"The rotation's sections are {sections!r}; they must be three numbers.")


def _read_delta_net(
    settings: Settings, activation: Activation, norm: Norm, tiled_in_gguf: bool
) -> DeltaNet:
    heads = settings.count("linear_num_value_heads", "ssm.time_step_rank", 32)
    size = settings.count("linear_value_head_dim", "ssm.inner_size", 128)
    return DeltaNet(
        key_heads=settings.count("linear_num_key_heads", "ssm.group_count", 16),
        key_size=settings.count("linear_key_head_dim", "ssm.state_size", 128),
        value_heads=heads,
        value_size=size // heads if settings.is_gguf else size,
        taps=settings.count("linear_conv_kernel_dim", "ssm.conv_kernel", 4),
        activation=activation,
        norm=norm,
        tiled_in_gguf=tiled_in_gguf,
    )


def _recurrent_layers(settings: Settings, layers: int) -> list[bool]:
    period = settings.count("full_attention_interval", "full_attention_interval", 4)
    kinds = {"linear_attention": True, "full_attention": False, True: True, False: False}
    by_rule = [(number + 1) % period != 0 for number in range(layers)]
    return settings.each_layer(kinds, by_rule, gguf="attention.recurrent_layers")
