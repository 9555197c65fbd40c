"""Mixtures of experts that have attention in every layer."""

from tests.models.catalog.family import SMALL, VOCABULARY_SIZE, family, named, rope

_MIXTRAL = SMALL | named("mixtral", "MixtralForCausalLM")
_MIXTRAL |= {"num_local_experts": 4, "num_experts_per_tok": 2, "sliding_window": None}
_GPT_OSS = (
    SMALL
    | named("gpt_oss", "GptOssForCausalLM")
    | {
        "intermediate_size": 96,
        "head_dim": 64,
        "attention_bias": True,
        "layer_types": ["sliding_attention", "full_attention"],
        "sliding_window": 20,
        "num_local_experts": 8,
        "num_experts_per_tok": 3,
        "experts_per_token": 3,
        "swiglu_limit": 7.0,
        "initial_context_length": 64,
        "rope_scaling": {
            "rope_type": "yarn",
            "factor": 4.0,
            "original_max_position_embeddings": 64,
            "beta_fast": 32.0,
            "beta_slow": 1.0,
            "truncate": False,
        },
    }
)
_KEPT = ["model.layers.*.self_attn", "model.layers.*.mlp.router", "model.embed_tokens", "lm_head"]
_MXFP4 = {"quantization_config": {"quant_method": "mxfp4", "modules_to_not_convert": _KEPT}}
# Some values must reach the clamp, and a sink must be able to outweigh the keys.
_GPT_OSS_GAINS = {"gate_up_proj": 4.0, "down_proj": 0.1, "sinks": 6.0}
_LATENT = SMALL | {
    "num_hidden_layers": 3,
    "num_attention_heads": 3,
    "num_key_value_heads": 3,
    "attention_bias": False,
    "q_lora_rank": 96,
    "first_k_dense_replace": 1,
    "moe_intermediate_size": 32,
    "n_shared_experts": 1,
    "num_experts_per_tok": 3,
    "norm_topk_prob": True,
    "topk_method": "noaux_tc",
    "num_nextn_predict_layers": 1,
    # libllama takes this for the norms of the latent rows too, where transformers takes 1e-6.
    "rms_norm_eps": 1e-5,
}
# Its config names no scoring function, so its GGUF file does not say that it is the sigmoid.
_GLM = (
    _LATENT
    | named("glm4_moe_lite", "Glm4MoeLiteForCausalLM")
    | {
        "kv_lora_rank": 512,
        "qk_rope_head_dim": 64,
        "qk_nope_head_dim": 32,
        "v_head_dim": 96,
        "n_routed_experts": 8,
        "n_group": 1,
        "topk_group": 1,
        "routed_scaling_factor": 1.8,
        "partial_rotary_factor": 1.0,
        "rope_scaling": None,
    }
)
_DEEPSEEK = (
    _LATENT
    | named("deepseek_v3", "DeepseekV3ForCausalLM")
    | {
        "kv_lora_rank": 160,
        "qk_rope_head_dim": 32,
        "qk_nope_head_dim": 64,
        "v_head_dim": 64,
        "n_routed_experts": 16,
        "n_group": 4,
        "topk_group": 2,
        "routed_scaling_factor": 2.5,
        "scoring_func": "sigmoid",
        "moe_layer_freq": 1,
        "ep_size": 1,
        "rope_scaling": {
            "type": "yarn",
            "factor": 4,
            "original_max_position_embeddings": 64,
            "beta_fast": 32,
            "beta_slow": 1,
            "mscale": 1.0,
            "mscale_all_dim": 1.0,
        },
    }
)
_MTP = {"model.layers.3.": "model.layers.2."} | {
    f"model.layers.3.{name}.weight": shape
    for name, shape in {
        **dict.fromkeys(("enorm", "hnorm", "shared_head.norm"), (128,)),
        **dict.fromkeys(("embed_tokens", "shared_head.head"), (VOCABULARY_SIZE, 128)),
        "eh_proj": (128, 256),
    }.items()
}

FAMILIES = {
    "mixtral": family(_MIXTRAL, {"num_experts_per_tok": 3}, "1.block_sparse_moe.gate.weight"),
    "gpt-oss": family(
        _GPT_OSS,
        {"sliding_window": 21},
        {"swiglu_limit": 70.0},
        rope(_GPT_OSS, truncate=True),
        "layers.0.self_attn.sinks",
        "layers.0.mlp.router.bias",
        "layers.0.mlp.experts.gate_up_proj_bias",
        gains=_GPT_OSS_GAINS | {"proj_bias": 2.0},
    ),
    "gpt-oss-mxfp4": family(
        _GPT_OSS | _MXFP4, "layers.0.mlp.experts.down_proj_blocks", gains=_GPT_OSS_GAINS
    ),
    "glm4-moe-lite": family(
        _GLM,
        {"routed_scaling_factor": 1.0},
        "layers.1.self_attn.kv_a_layernorm.weight",
        "layers.1.mlp.gate.e_score_correction_bias",
        strays=_MTP,
    ),
    "deepseek-v3": family(
        _DEEPSEEK,
        {"topk_group": 4},
        {"norm_topk_prob": False},
        rope(_DEEPSEEK, mscale=0.5, mscale_all_dim=0.5),
        strays=_MTP,
    ),
}
