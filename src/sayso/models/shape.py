"""The settings and tensor names that the families which descend from Llama have in common."""

from collections.abc import Mapping
from typing import NamedTuple

from sayso.errors import ModelError
from sayso.models.layers.attention import Attention
from sayso.models.layers.linear import ACTIVATIONS
from sayso.models.layers.mlp import Mlp
from sayso.models.layers.norm import Norm
from sayso.models.module import Module

NAMES = {
    "embed_tokens": "token_embd",
    "norm": "output_norm",
    "lm_head": "output",
    "layers.{}.input_layernorm": "blk.{}.attn_norm",
    "layers.{}.self_attn.q_proj": "blk.{}.attn_q",
    "layers.{}.self_attn.k_proj": "blk.{}.attn_k",
    "layers.{}.self_attn.v_proj": "blk.{}.attn_v",
    "layers.{}.self_attn.q_norm": "blk.{}.attn_q_norm",
    "layers.{}.self_attn.k_norm": "blk.{}.attn_k_norm",
    "layers.{}.self_attn.o_proj": "blk.{}.attn_output",
    "layers.{}.post_attention_layernorm": "blk.{}.ffn_norm",
    "layers.{}.mlp.gate_proj": "blk.{}.ffn_gate",
    "layers.{}.mlp.up_proj": "blk.{}.ffn_up",
    "layers.{}.mlp.down_proj": "blk.{}.ffn_down",
    "layers.{}.mlp.gate": "blk.{}.ffn_gate_inp",
    "layers.{}.mlp.experts.{}.gate_proj": "blk.{}.ffn_gate.{}",
    "layers.{}.mlp.experts.{}.up_proj": "blk.{}.ffn_up.{}",
    "layers.{}.mlp.experts.{}.down_proj": "blk.{}.ffn_down.{}",
    "layers.{}.mlp.experts.gate_up_proj": "blk.{}.ffn_gate_up_exps.weight",
    "layers.{}.mlp.experts.down_proj": "blk.{}.ffn_down_exps.weight",
}


class Shape(NamedTuple):
    blocks: list[Module]
    width: int
    context: int
    norm: Norm
    attention: Attention  # with neither a rotation nor a window yet
    mlp: Mlp


def read_shape(
    model: Module,
    names: Mapping[str, str] = NAMES,
    epsilon: float = 1e-6,
    activation: tuple[str, str] = ("hidden_act", "silu"),
    uneven: bool = False,
    head_size: int | None = None,
) -> Shape:
    """`epsilon` is the family's default, and `activation` its key and default.

    In an `uneven` family layers differ, so each MLP's tensors tell its width.
    """
    settings, weights = model.settings, model.weights
    model.rename(names)
    width = settings.count("hidden_size", "embedding_length")
    heads = settings.count("num_attention_heads", "attention.head_count")
    count = settings.most if uneven else settings.count
    inner = 0 if uneven else settings.size("intermediate_size", "feed_forward_length")
    attention = Attention(
        heads=heads,
        kv_heads=count("num_key_value_heads", "attention.head_count_kv", heads),
        head_size=head_size or settings.count("head_dim", "attention.key_length", width // heads),
    )
    settings.require("is_causal", "attention.causal", True)
    settings.require("use_bidirectional_attention", None, False, "vision")  # not among text
    weights.ignore(r"rotary_emb\.inv_freq")
    return Shape(
        blocks=read_blocks(model),
        width=width,
        context=settings.count("max_position_embeddings", "context_length"),
        norm=Norm(settings.number("rms_norm_eps", "attention.layer_norm_rms_epsilon", epsilon)),
        attention=attention,
        mlp=Mlp(settings.choose(activation[0], None, ACTIVATIONS, activation[1]), inner or None),
    )


def read_blocks(model: Module, key: str = "num_hidden_layers") -> list[Module]:
    """Without the optional layers that predict further tokens, which GGUF counts in."""
    listed = model.settings.count(key, "block_count")
    count = listed - model.settings.size(None, "nextn_predict_layers")
    # The tensors vouch for this number before anything is allocated by it.
    if count < 1 or not any(name.startswith(f"blk.{count - 1}.") for name in model.weights.names()):
        raise ModelError(f"The model has no tensor for blk.{count - 1}, its last layer.")
    model.weights.ignore(r"^(model\.)?mtp\.")
    further = model.settings.size("num_nextn_predict_layers", "nextn_predict_layers")
    for number in range(count, count + min(further, count)):
        model.weights.ignore(rf"^(blk|model\.layers)\.{number}\.")
    return model.blocks(count)
