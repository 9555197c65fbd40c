"""Gemma 3's text model: mostly windowed layers, with a rotation of their own, and many norms."""

from dataclasses import replace

from sayso.models.graph import add_to
from sayso.models.layers.embedding import embed, unembed
from sayso.models.layers.rotary import read_rotary, read_window_rotary
from sayso.models.module import Module
from sayso.models.settings import Settings
from sayso.models.shape import NAMES, read_shape

GEMMA_NAMES = NAMES | {
    "layers.{}.post_attention_layernorm": "blk.{}.post_attention_norm",
    "layers.{}.pre_feedforward_layernorm": "blk.{}.ffn_norm",
    "layers.{}.post_feedforward_layernorm": "blk.{}.post_ffw_norm",
}
# Published configs leave out whatever equals these defaults of transformers.
_DEFAULTS = {
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "max_position_embeddings": 131_072,
    "query_pre_attn_scalar": 256,
    "sliding_window": 4096,
}
_LAYERS_OF_27B = 62


def gemma3(model: Module) -> None:
    settings = model.settings
    settings.lift("text_config", _DEFAULTS)
    model.weights.ignore("vision_tower|multi_modal_projector")
    blocks, width, context, norm, attention, mlp = read_shape(
        model, GEMMA_NAMES, activation=("hidden_activation", "gelu_pytorch_tanh")
    )
    settings.require("final_logit_softcapping", "final_logit_softcapping", None)
    settings.require("attn_logit_softcapping", "attn_logit_softcapping", None)
    model.graph.set_context(context)
    norm = replace(norm, offset=0 if settings.is_gguf else 1)  # the converter has added it
    size = attention.head_size
    # GGUF does not store the scalar. Only the 27B model's differs from the size of a head.
    usual = width // attention.heads if len(blocks) == _LAYERS_OF_27B else size
    scale = settings.number("query_pre_attn_scalar", None, usual) ** -0.5
    far, near = read_rotary(model, size, "full_attention", 1e6), read_window_rotary(settings, size)
    attention = replace(attention, scale=scale, norm=norm, bidirectional_in_images=True)

    hidden = embed(model, width, scale=width**0.5)
    for block, window in zip(blocks, _windows(settings, len(blocks)), strict=True):
        attention = replace(attention, window=window, rotary=near if window else far)
        attended = attention(block, norm(block, "attn_norm", hidden))
        norm(block, "post_attention_norm", attended, add_to(hidden))
        norm(block, "post_ffw_norm", mlp(block, norm(block, "ffn_norm", hidden)), add_to(hidden))
    unembed(model, norm(model, "output_norm", hidden))


def _windows(settings: Settings, layers: int) -> list[int]:
    window = settings.size("sliding_window", "attention.sliding_window")
    period = settings.count("sliding_window_pattern", "attention.sliding_window_pattern", 6)
    by_rule = [window * bool((layer + 1) % period) for layer in range(layers)]
    return settings.each_layer({"full_attention": 0, "sliding_attention": window}, by_rule)
