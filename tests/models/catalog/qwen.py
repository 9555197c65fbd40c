"""Qwen's mixtures of experts, and its hybrids of delta nets and attention."""

from tests.models.catalog.family import SMALL, family, named, rope, without, wrapped

_QWEN_EXPERTS = {"num_experts": 8, "num_experts_per_tok": 3, "moe_intermediate_size": 32}
_QWEN_ROUTING = {"norm_topk_prob": True, "decoder_sparse_step": 1, "mlp_only_layers": []}
_QWEN3_MOE = SMALL | named("qwen3_moe", "Qwen3MoeForCausalLM") | _QWEN_EXPERTS | _QWEN_ROUTING
_QWEN3_MOE |= {
    "head_dim": 64,
    "max_window_layers": 2,
    "sliding_window": None,
    "use_sliding_window": False,
    "rope_scaling": None,
}
_DELTA_NET = SMALL | {
    "num_hidden_layers": 4,
    "full_attention_interval": 4,
    "head_dim": 64,
    "linear_conv_kernel_dim": 4,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    # libllama normalizes queries and keys with this too, where transformers always takes 1e-6.
    "rms_norm_eps": 1e-6,
}
_QWEN3_NEXT = _DELTA_NET | named("qwen3_next", "Qwen3NextForCausalLM") | _QWEN_EXPERTS
_QWEN3_NEXT |= _QWEN_ROUTING | {
    "shared_expert_intermediate_size": 96,
    "partial_rotary_factor": 0.25,
    "use_sliding_window": False,
    "rope_scaling": None,
}
_QWEN35 = without(_DELTA_NET, "rope_theta") | named("qwen3_5_text", "Qwen3_5ForCausalLM")
_QWEN35 |= {
    "layer_types": 3 * ["linear_attention"] + ["full_attention"],
    "attention_bias": False,
    "attn_output_gate": True,
    "mamba_ssm_dtype": "float32",
    "mlp_only_layers": [],
    "mtp_num_hidden_layers": 1,
    "mtp_use_dedicated_embeddings": False,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 300.0,
        "partial_rotary_factor": 0.25,
        "mrope_interleaved": True,
        "mrope_section": [3, 3, 2],
    },
}
_QWEN35_MOE = without(_QWEN35, "intermediate_size") | _QWEN_EXPERTS
_QWEN35_MOE |= named("qwen3_5_moe_text", "Qwen3_5MoeForCausalLM")
_QWEN35_MOE |= {"shared_expert_intermediate_size": 96, "router_aux_loss_coef": 0.001}
_QWEN_VISION = {
    "depth": 1,
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_heads": 1,
    "num_position_embeddings": 4,
    "out_hidden_size": 128,
    "patch_size": 2,
}
_ALTERNATING = {
    "full_attention_interval": 2,
    "layer_types": 2 * ["linear_attention", "full_attention"],
}
# Most files were converted before a delta net's input projections were merged.
_UNMERGED = {"no_mtp": True, "_SHARED_INPUT_MERGES": ()}


def _mtp(prefix):
    norms = ("pre_fc_norm_embedding", "pre_fc_norm_hidden", "norm")
    own = {f"mtp.{name}.weight": (128,) for name in norms} | {"mtp.fc.weight": (128, 256)}
    return own | {"mtp.layers.0.": f"{prefix}.layers.3."}


FAMILIES = {
    "qwen3-moe": family(_QWEN3_MOE, {"norm_topk_prob": False}, {"num_experts_per_tok": 2}),
    "qwen3-next": family(
        _QWEN3_NEXT,
        {"partial_rotary_factor": 0.5},
        "layers.1.linear_attn.in_proj_ba.weight",
        strays=_mtp("model"),
    ),
    "qwen3.5": family(
        wrapped(
            _QWEN35 | {"tie_word_embeddings": True},
            "qwen3_5",
            "Qwen3_5ForConditionalGeneration",
            vision_config=_QWEN_VISION,
        ),
        rope(_QWEN35, partial_rotary_factor=0.5, mrope_section=[6, 5, 5]),
        "layers.1.linear_attn.A_log",
        "layers.0.linear_attn.dt_bias",
        "layers.2.linear_attn.norm.weight",
        strays=_mtp("model.language_model"),
    ),
    "qwen3.5-text": family(
        _QWEN35
        | _ALTERNATING
        | {"linear_key_head_dim": 64, "linear_value_head_dim": 64, "linear_num_value_heads": 4}
        | {"rms_norm_eps": 0.03},
        rope(_QWEN35, rope_theta=600.0),
        {"rms_norm_eps": 1e-6},
        converter=_UNMERGED,
    ),
    "qwen3.5-moe": family(
        wrapped(
            _QWEN35_MOE,
            "qwen3_5_moe",
            "Qwen3_5MoeForConditionalGeneration",
            vision_config=_QWEN_VISION,
        ),
        {"num_experts_per_tok": 2},
        "language_model.layers.1.mlp.experts.down_proj",
        fused=True,
        strays=_mtp("model.language_model"),
    ),
    "qwen3.5-moe-text": family(
        _QWEN35_MOE | _ALTERNATING,
        "layers.1.mlp.shared_expert.up_proj.weight",
        converter={"no_mtp": True, "fuse_gate_up_exps": True},
    ),
}
