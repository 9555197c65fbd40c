"""Hybrids of attention with short convolutions or with Mamba-2."""

from tests.models.catalog.family import SMALL, family, named, without

_LFM = without(SMALL, "rms_norm_eps", "hidden_act", "tie_word_embeddings")
_LFM |= {"num_hidden_layers": 4, "norm_eps": 0.03, "conv_L_cache": 3, "conv_bias": False}
# Its MLP is two thirds of block_ff_dim, rounded up: 192.
_LFM2 = (
    without(_LFM, "intermediate_size")
    | named("lfm2", "Lfm2ForCausalLM")
    | {
        "full_attn_idxs": [2],
        "block_ff_dim": 256,
        "block_auto_adjust_ff_dim": True,
        "block_ffn_dim_multiplier": 1.0,
        "block_multiple_of": 32,
        "block_norm_eps": 0.03,
        "num_heads": 4,
        **dict.fromkeys(("block_dim", "conv_dim", "conv_dim_out"), 128),
        **dict.fromkeys(("block_use_swiglu", "block_use_xavier_init", "use_pos_enc"), True),
    }
)
_LFM2_MOE = (
    _LFM
    | named("lfm2_moe", "Lfm2MoeForCausalLM")
    | {
        "layer_types": ["conv", "conv", "full_attention", "conv"],
        "num_dense_layers": 2,
        "num_experts": 8,
        "num_experts_per_tok": 3,
        "moe_intermediate_size": 32,
        "norm_topk_prob": True,
        "routed_scaling_factor": 1.0,
        "use_expert_bias": True,
    }
)
_GRANITE = (
    SMALL
    | named("granitemoehybrid", "GraniteMoeHybridForCausalLM")
    | {
        "num_hidden_layers": 3,
        "layer_types": ["mamba", "attention", "mamba"],
        "position_embedding_type": "nope",
        "normalization_function": "rmsnorm",
        "rope_scaling": None,
        "attention_bias": False,
        "tie_word_embeddings": True,
        "attention_multiplier": 0.25,
        "embedding_multiplier": 3,
        "residual_multiplier": 0.6,
        "logits_scaling": 1.5,
        "shared_intermediate_size": 160,
        "num_local_experts": 0,
        "num_experts_per_tok": 0,
        "mamba_expand": 2,
        "mamba_n_heads": 8,
        "mamba_d_head": 32,
        "mamba_d_state": 128,
        "mamba_n_groups": 1,
        "mamba_d_conv": 4,
        "mamba_chunk_size": 16,
        "mamba_conv_bias": True,
        "mamba_proj_bias": False,
    }
)
_GRANITE_MOE = _GRANITE | {
    "intermediate_size": 32,
    "num_local_experts": 8,
    "num_experts_per_tok": 3,
}
_GRANITE_MOE |= {"mamba_n_heads": 4, "mamba_d_head": 64}
_NEMOTRON = without(SMALL, "rms_norm_eps", "rope_theta", "hidden_act")
_NEMOTRON |= named("nemotron_h", "NemotronHForCausalLM") | {
    "num_hidden_layers": 5,
    "hybrid_override_pattern": "M-M*-",
    "layer_norm_epsilon": 0.03,
    "head_dim": 64,
    "sliding_window": None,
    "mlp_hidden_act": "relu2",
    "mamba_hidden_act": "silu",
    "expand": 2,  # which the heads, and not this, decide
    "mamba_num_heads": 6,
    "mamba_head_dim": 32,
    "ssm_state_size": 64,
    "n_groups": 2,
    "conv_kernel": 4,
    "chunk_size": 16,
    "time_step_min": 0.001,
    "time_step_max": 0.1,
    "time_step_floor": 0.0001,
    "use_conv_bias": True,
    **dict.fromkeys(("attention_bias", "mamba_proj_bias", "mlp_bias", "use_bias"), False),
}
_NEMOTRON_MOE = _NEMOTRON | {
    "hybrid_override_pattern": "MEM*E",
    "mamba_head_dim": 64,
    "norm_eps": 0.03,
    "rope_theta": 10000,  # which it never uses
    "partial_rotary_factor": 1.0,
    "n_routed_experts": 8,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 32,
    "n_shared_experts": 1,
    "moe_shared_expert_intermediate_size": 96,
    "n_group": 1,
    "topk_group": 1,
    "norm_topk_prob": True,
    "routed_scaling_factor": 2.5,
}
_NEMOTRON_LATENT = without(_NEMOTRON_MOE, "hybrid_override_pattern") | {
    "layers_block_type": ["mamba", "moe", "mamba", "attention", "moe"],
    "moe_latent_size": 64,
    "num_nextn_predict_layers": 1,
    "mtp_layers_block_type": ["attention", "moe"],
}
_NEMOTRON_MTP = {
    "mtp.layers.0.": "backbone.layers.3.",
    "mtp.layers.1.": "backbone.layers.4.",
    "mtp.layers.0.eh_proj.weight": (128, 256),
    **{f"mtp.layers.{name}.weight": (128,) for name in ("0.enorm", "0.hnorm", "1.final_layernorm")},
}

FAMILIES = {
    "lfm2": family(_LFM2, {"rope_theta": 900.0}, "layers.1.conv.conv.weight"),
    "lfm2-moe": family(_LFM2_MOE, {"num_experts_per_tok": 2}, "layers.2.feed_forward.expert_bias"),
    "granite-h": family(
        _GRANITE,
        {"attention_multiplier": 0.18},
        {"embedding_multiplier": 2.5},
        {"residual_multiplier": 0.5},
        {"logits_scaling": 1.4},
        "layers.0.mamba.A_log",
        "layers.0.mamba.D",
    ),
    "granite-h-moe": family(_GRANITE_MOE, {"num_experts_per_tok": 2}),
    "nemotron-h": family(
        _NEMOTRON,
        "layers.0.mixer.dt_bias",
        "layers.2.mixer.conv1d.bias",
        "2.mixer.norm.weight",
        raw_config=True,  # transformers 5 fills in experts, and then the file is broken
    ),
    "nemotron-h-moe": family(_NEMOTRON_MOE, {"routed_scaling_factor": 2.0}),
    "nemotron-h-latent": family(
        _NEMOTRON_LATENT, "layers.1.mixer.gate.e_score_correction_bias", strays=_NEMOTRON_MTP
    ),
}
