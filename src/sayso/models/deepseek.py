"""DeepSeek V3 and GLM-4.7-Flash: latent attention, and experts beside one that every token uses."""

from sayso.models.graph import Buffer, add_to
from sayso.models.layers.embedding import embed, unembed
from sayso.models.layers.experts import read_sigmoid_experts
from sayso.models.layers.latent_attention import LatentAttention
from sayso.models.layers.mlp import Mlp
from sayso.models.layers.rotary import read_rotary
from sayso.models.module import Module
from sayso.models.mtp import offer_head
from sayso.models.shape import NAMES, read_shape

_NAMES = NAMES | {
    "layers.{}.self_attn.q_a_proj": "blk.{}.attn_q_a",
    "layers.{}.self_attn.q_a_layernorm": "blk.{}.attn_q_a_norm",
    "layers.{}.self_attn.q_b_proj": "blk.{}.attn_q_b",
    "layers.{}.self_attn.kv_a_proj_with_mqa": "blk.{}.attn_kv_a_mqa",
    "layers.{}.self_attn.kv_a_layernorm": "blk.{}.attn_kv_a_norm",
    "layers.{}.self_attn.kv_b_proj": "blk.{}.attn_kv_b",
    "layers.{}.mlp.gate.e_score_correction_bias": "blk.{}.exp_probs_b.bias",
    "layers.{}.mlp.shared_experts.gate_proj": "blk.{}.ffn_gate_shexp",
    "layers.{}.mlp.shared_experts.up_proj": "blk.{}.ffn_up_shexp",
    "layers.{}.mlp.shared_experts.down_proj": "blk.{}.ffn_down_shexp",
}


def deepseek_v3(model: Module) -> None:
    _describe(model, rms_norm_eps=1e-6, routed_scaling_factor=2.5, n_group=8, topk_group=4)


def glm4_moe_lite(model: Module) -> None:
    _describe(model, rms_norm_eps=1e-5, routed_scaling_factor=1.8)


def _describe(model: Module, **defaults: float) -> None:
    settings = model.settings
    for key, value in defaults.items():
        settings.assume(key, None, value)
    rotated = settings.count("qk_rope_head_dim", "rope.dimension_count", 64)
    blocks, width, context, norm, usual, mlp = read_shape(model, _NAMES, head_size=rotated)
    attention = _read_attention(model, usual.heads, rotated)
    model.graph.set_context(context, attention.rotary.switches_at)

    def layer(block: Module, hidden: Buffer) -> None:
        attention(block, norm(block, "attn_norm", hidden), add_to(hidden))
        normed = norm(block, "ffn_norm", hidden)
        if "ffn_gate_inp.weight" in block:
            read_sigmoid_experts(block, mlp.activation)(block, normed, add_to(hidden))
            Mlp(mlp.activation, suffix="_shexp")(block, normed, add_to(hidden))
        else:
            mlp(block, normed, add_to(hidden))

    hidden = embed(model, width)
    for block in blocks:
        layer(block, hidden)
    unembed(model, norm(model, "output_norm", hidden))
    offer_head(model, len(blocks), _NAMES, norm, layer)


def _read_attention(model: Module, heads: int, rotated: int) -> LatentAttention:
    settings = model.settings
    # Newer GGUF files give the latent row's sizes under these keys, and older ones a head's.
    key, value = (settings.get(None, f"attention.{part}_length") for part in ("key", "value"))
    size = settings.count("qk_nope_head_dim", "attention.key_length_mla", key)
    return LatentAttention(
        heads=heads,
        query_rank=settings.size("q_lora_rank", "attention.q_lora_rank"),
        rank=settings.count("kv_lora_rank", "attention.kv_lora_rank"),
        plain_size=size - rotated if settings.is_gguf else size,
        value_size=settings.count("v_head_dim", "attention.value_length_mla", value),
        rotary=read_rotary(model, rotated),
        interleaved=bool(settings.get("rope_interleave", None, True)),
    )
