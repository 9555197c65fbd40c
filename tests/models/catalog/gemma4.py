"""Gemma 4: its small models, its large dense one, and its mixture of experts."""

from tests.models.catalog.family import SMALL, VOCABULARY_SIZE, family, named, without, wrapped

_WINDOW, _FULL = "sliding_attention", "full_attention"
_ROPES = {
    _WINDOW: {"rope_type": "default", "rope_theta": 50.0},
    _FULL: {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 300.0},
}
_TEXT = (
    without(SMALL, "rope_theta", "hidden_act")
    | named("gemma4_text", "Gemma4ForCausalLM")
    | {
        "num_hidden_layers": 3,
        "layer_types": [_WINDOW, _WINDOW, _FULL],
        "sliding_window": 20,
        "head_dim": 64,
        "global_head_dim": 128,
        "rope_parameters": _ROPES,
        "hidden_activation": "gelu_pytorch_tanh",
        "final_logit_softcapping": 5.0,
        "tie_word_embeddings": True,
        "attention_bias": False,
        "vocab_size_per_layer_input": VOCABULARY_SIZE,
        "pad_token_id": 0,
        "enable_moe_block": False,
        **dict.fromkeys(("expert_intermediate_size", "num_experts", "top_k_experts")),
    }
)
_SMALLER = _TEXT | {
    "num_hidden_layers": 5,
    "layer_types": [_WINDOW, _WINDOW, _FULL, _WINDOW, _FULL],
    "num_kv_shared_layers": 2,
    "use_double_wide_mlp": True,
    "hidden_size_per_layer_input": 32,
    "attention_k_eq_v": False,
    "num_global_key_value_heads": None,
    "use_bidirectional_attention": None,
}
_LARGER = _TEXT | {
    "num_kv_shared_layers": 0,
    "use_double_wide_mlp": False,
    "hidden_size_per_layer_input": 0,
    "attention_k_eq_v": True,
    "num_global_key_value_heads": 1,
    "use_bidirectional_attention": "vision",  # only among an image's tokens
}
_MOE = without(_LARGER, "expert_intermediate_size")
_MOE |= {
    "enable_moe_block": True,
    "num_experts": 8,
    "top_k_experts": 3,
    "moe_intermediate_size": 32,
}
_TOWER = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
_VISION = _TOWER | {"intermediate_size": 8, "num_key_value_heads": 1, "head_dim": 8}
_VISION |= {"patch_size": 2, "position_embedding_size": 4}
_AUDIO = _TOWER | {"subsampling_conv_channels": [8, 8], "output_proj_dims": 8}
# Nothing divides the scores by the root of the head's size, so trained norms are small.
_GAINS = {"q_norm.weight": 0.35, "k_norm.weight": 0.35}
_LAYERS = "model.language_model.layers"


def _multimodal(text, **towers):
    return wrapped(text, "gemma4", "Gemma4ForConditionalGeneration", **towers)


FAMILIES = {
    "gemma4-shared": family(
        _multimodal(_SMALLER, vision_config=_VISION, audio_config=_AUDIO),
        {"sliding_window": 21},
        {"final_logit_softcapping": 30.0},
        "embed_tokens_per_layer.weight",
        "per_layer_projection_norm.weight",
        "language_model.layers.4.self_attn.q_norm.weight",
        # The layers that read earlier keys and values are published with projections of their own.
        strays={
            f"{_LAYERS}.{ours}.self_attn.{name}": f"{_LAYERS}.{theirs}.self_attn.{name}"
            for ours, theirs in ((3, 1), (4, 2))
            for name in ("k_", "v_")
        },
        gains=_GAINS,
    ),
    "gemma4-dense": family(
        _LARGER | {"head_dim": 256, "global_head_dim": 512},
        {"rope_parameters": _ROPES | {_FULL: _ROPES[_FULL] | {"partial_rotary_factor": 0.5}}},
        "layers.2.self_attn.k_norm.weight",
        gains=dict.fromkeys(_GAINS, 0.25),
    ),
    "gemma4-moe": family(
        _multimodal(_MOE, vision_config=_VISION, audio_config=None),
        {"top_k_experts": 2},
        "layers.0.router.per_expert_scale",
        "layers.1.router.scale",
        gains=_GAINS,
    ),
}
