"""The table of tiny models: each one's config.json, how it is saved, and what would be a mistake.

After a change, `python -m tests.models.record NAME` records that family again.
"""

from dataclasses import dataclass, field

VOCABULARY_SIZE = 300


@dataclass(frozen=True)
class Family:
    config: dict
    # Each is a changed setting, or the end of the name of a tensor whose rows are reversed.
    mistakes: tuple = ()
    # Whether a layer's experts are saved as one tensor, whatever transformers would write.
    fused: bool = False
    # Whether there are tensors for multi-token prediction, which transformers passes over.
    mtp: bool = False
    # Attributes of llama.cpp's converter, which stand for its flags or for its older releases.
    converter: dict = field(default_factory=dict)
    # The converter drops a setting of some, so that their GGUF files are other models.
    survives_conversion: bool = True


def _family(config, *mistakes, **layout):
    return Family(config, mistakes, **layout)


def _named(model_type, architecture):
    return {"model_type": model_type, "architectures": [architecture]}


def _wrapped(text, model_type, architecture, **towers):
    """The text model inside a multimodal one."""
    inner = {key: value for key, value in text.items() if key != "architectures"}
    tied = {"tie_word_embeddings": text["tie_word_embeddings"]}
    return _named(model_type, architecture) | tied | {"text_config": inner} | towers


def _without(config, *keys):
    return {key: value for key, value in config.items() if key not in keys}


def _rope(config, **changes):
    key = "rope_scaling" if "rope_scaling" in config else "rope_parameters"
    return {key: config[key] | changes}


_WIDTH, _INNER = 256, 512  # whole blocks of the K types
_DECODER = {
    "vocab_size": VOCABULARY_SIZE,
    "hidden_size": _WIDTH,
    "intermediate_size": _INNER,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "rms_norm_eps": 0.03,  # large enough to matter
    "rope_theta": 300.0,
    "tie_word_embeddings": False,
    **dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id")),
}
_LLAMA, _MISTRAL, _QWEN2, _QWEN3, _PHI3 = (
    _DECODER | {"model_type": family.lower(), "architectures": [f"{family}ForCausalLM"]}
    for family in ("Llama", "Mistral", "Qwen2", "Qwen3", "Phi3")
)
_GEMMA3 = _DECODER | {
    "model_type": "gemma3_text",
    "architectures": ["Gemma3ForCausalLM"],
    "num_hidden_layers": 7,  # every sixth sees the whole context
    "head_dim": 128,
    "query_pre_attn_scalar": 128,
    "sliding_window": 20,
    "rope_local_base_freq": 50.0,
    "rope_scaling": {"rope_type": "linear", "factor": 8.0},
    "tie_word_embeddings": True,
}
_YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
_LLAMA3 = _YARN | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
_LONGROPE = {
    "type": "longrope",
    "short_factor": [1 + n / 16 for n in range(24)],
    "long_factor": [2 + n / 2 for n in range(24)],
}
_PHI3_MINI = _PHI3 | {"partial_rotary_factor": 0.75, "rope_scaling": _LONGROPE}
_PHI3_SHORT, _PHI3_LONG = (_PHI3_MINI | {"original_max_position_embeddings": n} for n in (128, 32))
_GPT2 = _named("gpt2", "GPT2LMHeadModel") | {
    "vocab_size": VOCABULARY_SIZE,
    "n_embd": _WIDTH,
    "n_head": 4,
    "n_layer": 2,
    "n_positions": 256,
    "n_ctx": 256,
    "layer_norm_epsilon": 0.03,
    **dict.fromkeys(("bos_token_id", "eos_token_id")),
}
_BERT = _named("bert", "BertModel") | {
    "vocab_size": VOCABULARY_SIZE,
    "hidden_size": _WIDTH,
    "intermediate_size": _INNER,
    "max_position_embeddings": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 8,
    "type_vocab_size": 2,
    "layer_norm_eps": 0.03,
}

# No two of these sizes are equal, so that none can be mistaken for another.
_SMALL = _DECODER | {"hidden_size": 128, "intermediate_size": 160, "hidden_act": "silu"}
_MIXTRAL = _SMALL | _named("mixtral", "MixtralForCausalLM")
_MIXTRAL |= {"num_local_experts": 4, "num_experts_per_tok": 2, "sliding_window": None}
_QWEN_EXPERTS = {"num_experts": 8, "num_experts_per_tok": 3, "moe_intermediate_size": 32}
_QWEN_ROUTING = {"norm_topk_prob": True, "decoder_sparse_step": 1, "mlp_only_layers": []}
_QWEN3_MOE = _SMALL | _named("qwen3_moe", "Qwen3MoeForCausalLM") | _QWEN_EXPERTS | _QWEN_ROUTING
_QWEN3_MOE |= {
    "head_dim": 64,
    "max_window_layers": 2,
    "sliding_window": None,
    "use_sliding_window": False,
    "rope_scaling": None,
}
_DELTA_NET = _SMALL | {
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
_QWEN3_NEXT = _DELTA_NET | _named("qwen3_next", "Qwen3NextForCausalLM") | _QWEN_EXPERTS
_QWEN3_NEXT |= _QWEN_ROUTING | {
    "shared_expert_intermediate_size": 96,
    "partial_rotary_factor": 0.25,
    "use_sliding_window": False,
    "rope_scaling": None,
}
_QWEN35 = _without(_DELTA_NET, "rope_theta") | _named("qwen3_5_text", "Qwen3_5ForCausalLM")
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
_QWEN35_MOE = _without(_QWEN35, "intermediate_size") | _QWEN_EXPERTS
_QWEN35_MOE |= _named("qwen3_5_moe_text", "Qwen3_5MoeForCausalLM")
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

FAMILIES = {
    "llama": _family(
        _LLAMA | {"attention_bias": True, "mlp_bias": True},
        {"rope_theta": 400.0},
        {"rms_norm_eps": 1e-6},
        "layers.1.self_attn.k_proj.bias",
    ),
    "llama-3": _family(
        _LLAMA | {"rope_scaling": _LLAMA3, "tie_word_embeddings": True},
        {"rope_scaling": None},
        {"rope_scaling": _LLAMA3 | {"high_freq_factor": 3.0}},
    ),
    "llama-linear": _family(
        _LLAMA | {"rope_scaling": {"type": "linear", "factor": 4.0}},
        {"rope_scaling": {"type": "linear", "factor": 3.0}},
    ),
    "mistral": _family(_MISTRAL | {"sliding_window": None, "head_dim": 128}),
    "mistral-window": _family(
        _MISTRAL | {"sliding_window": 20}, {"sliding_window": 21}, survives_conversion=False
    ),
    "qwen2": _family(
        _QWEN2 | {"sliding_window": 20, "use_sliding_window": False, "max_window_layers": 1},
        "layers.0.self_attn.q_proj.bias",
    ),
    "qwen2-window": _family(
        _QWEN2 | {"sliding_window": 20, "use_sliding_window": True, "max_window_layers": 1},
        {"max_window_layers": 2},
        survives_conversion=False,
    ),
    "qwen2-yarn": _family(
        _QWEN2 | {"rope_scaling": _YARN}, {"rope_scaling": _YARN | {"attention_factor": 1.0}}
    ),
    "qwen3": _family(
        _QWEN3 | {"head_dim": 128, "tie_word_embeddings": True},
        "layers.1.self_attn.q_norm.weight",
        "layers.1.self_attn.k_norm.weight",
    ),
    "qwen3-yarn": _family(
        _QWEN3 | {"head_dim": 64, "rope_scaling": _YARN | {"beta_fast": 4.0}},
        {"rope_scaling": _YARN | {"beta_fast": 32.0}},
    ),
    "gemma3": _family(
        _GEMMA3, {"sliding_window": 19}, {"sliding_window_pattern": 7}, {"rope_scaling": None}
    ),
    "gemma3-odd": _family(
        _GEMMA3
        | {"num_hidden_layers": 3, "sliding_window_pattern": 2, "query_pre_attn_scalar": 80},
        {"rope_local_base_freq": 300.0},
        {"query_pre_attn_scalar": 128},
        "layers.2.post_feedforward_layernorm.weight",
        survives_conversion=False,
    ),
    "phi3": _family(_PHI3 | {"original_max_position_embeddings": 256}),
    "phi3-window": _family(
        _PHI3 | {"original_max_position_embeddings": 256, "sliding_window": 20},
        {"sliding_window": 21},
    ),
    "phi3-short": _family(_PHI3_SHORT, _rope(_PHI3_SHORT, attention_factor=1.0)),
    "phi3-long": _family(_PHI3_LONG, _rope(_PHI3_LONG, long_factor=_LONGROPE["short_factor"])),
    "gpt2": _family(_GPT2, {"layer_norm_epsilon": 1e-5}, "h.1.ln_2.bias"),
    "bert": _family(_BERT, {"layer_norm_eps": 1e-12}, "layer.0.output.LayerNorm.weight"),
    "mixtral": _family(_MIXTRAL, {"num_experts_per_tok": 3}, "1.block_sparse_moe.gate.weight"),
    "qwen3-moe": _family(_QWEN3_MOE, {"norm_topk_prob": False}, {"num_experts_per_tok": 2}),
    "qwen3-next": _family(
        _QWEN3_NEXT,
        {"partial_rotary_factor": 0.5},
        "layers.1.linear_attn.in_proj_ba.weight",
        mtp=True,
    ),
    "qwen3.5": _family(
        _wrapped(
            _QWEN35 | {"tie_word_embeddings": True},
            "qwen3_5",
            "Qwen3_5ForConditionalGeneration",
            vision_config=_QWEN_VISION,
        ),
        _rope(_QWEN35, partial_rotary_factor=0.5, mrope_section=[6, 5, 5]),
        "layers.1.linear_attn.A_log",
        "layers.0.linear_attn.dt_bias",
        "layers.2.linear_attn.norm.weight",
        mtp=True,
    ),
    "qwen3.5-text": _family(
        _QWEN35
        | _ALTERNATING
        | {"linear_key_head_dim": 64, "linear_value_head_dim": 64, "linear_num_value_heads": 4}
        | {"rms_norm_eps": 0.03},
        _rope(_QWEN35, rope_theta=600.0),
        {"rms_norm_eps": 1e-6},
        converter=_UNMERGED,
    ),
    "qwen3.5-moe": _family(
        _wrapped(
            _QWEN35_MOE,
            "qwen3_5_moe",
            "Qwen3_5MoeForConditionalGeneration",
            vision_config=_QWEN_VISION,
        ),
        {"num_experts_per_tok": 2},
        "language_model.layers.1.mlp.experts.down_proj",
        fused=True,
        mtp=True,
    ),
    "qwen3.5-moe-text": _family(
        _QWEN35_MOE | _ALTERNATING,
        "layers.1.mlp.shared_expert.up_proj.weight",
        converter={"no_mtp": True, "fuse_gate_up_exps": True},
    ),
}
# Between them, these decoders have each kind of layer, norm, activation, position and mask.
DISTINCT = ["gemma3-odd", "phi3-long", "gpt2", "mixtral", "qwen3-next", "qwen3.5", "qwen3.5-moe"]
