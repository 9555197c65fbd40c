"""Models with attention and one MLP in each layer."""

from tests.models.catalog.family import (
    DECODER,
    INNER,
    SMALL,
    VOCABULARY_SIZE,
    WIDTH,
    family,
    named,
    rope,
    without,
    wrapped,
)

_LLAMA, _MISTRAL, _QWEN2, _QWEN3, _PHI3 = (
    DECODER | {"model_type": family.lower(), "architectures": [f"{family}ForCausalLM"]}
    for family in ("Llama", "Mistral", "Qwen2", "Qwen3", "Phi3")
)
_GEMMA3 = DECODER | {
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
_GPT2 = named("gpt2", "GPT2LMHeadModel") | {
    "vocab_size": VOCABULARY_SIZE,
    "n_embd": WIDTH,
    "n_head": 4,
    "n_layer": 2,
    "n_positions": 256,
    "n_ctx": 256,
    "layer_norm_epsilon": 0.03,
    **dict.fromkeys(("bos_token_id", "eos_token_id")),
}
_BERT = named("bert", "BertModel") | {
    "vocab_size": VOCABULARY_SIZE,
    "hidden_size": WIDTH,
    "intermediate_size": INNER,
    "max_position_embeddings": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 8,
    "type_vocab_size": 2,
    "layer_norm_eps": 0.03,
}
_XLM_ROBERTA = _BERT | named("xlm-roberta", "XLMRobertaModel")
_XLM_ROBERTA |= {"max_position_embeddings": 258, "pad_token_id": 1, "type_vocab_size": 1}

_MINISTRAL3 = without(SMALL, "rope_theta") | named("ministral3", "Ministral3ForCausalLM")
_MINISTRAL3 |= {
    "head_dim": 64,
    "sliding_window": None,
    "tie_word_embeddings": True,
    "rope_parameters": {
        "rope_type": "yarn",
        "type": "yarn",
        "rope_theta": 300.0,
        "factor": 16.0,
        "original_max_position_embeddings": 16,
        "beta_fast": 32.0,
        "beta_slow": 1.0,
        "mscale": 1.0,
        "mscale_all_dim": 1.0,
        "llama_4_scaling_beta": 0.1,
    },
}
_PIXTRAL = {
    "model_type": "pixtral",
    "hidden_size": 8,
    "intermediate_size": 8,
    "head_dim": 8,
    "num_attention_heads": 1,
    "num_hidden_layers": 1,
    "image_size": 4,
    "patch_size": 2,
}
_SMOLLM3 = (
    SMALL
    | named("smollm3", "SmolLM3ForCausalLM")
    | {
        "num_hidden_layers": 4,
        "layer_types": 4 * ["full_attention"],
        "no_rope_layer_interval": 4,
        "no_rope_layers": [1, 1, 1, 0],
        "max_window_layers": 2,
        "pretraining_tp": 2,
        "rope_scaling": None,
        "sliding_window": None,
        "use_sliding_window": False,
        "tie_word_embeddings": True,
    }
)

FAMILIES = {
    "llama": family(
        _LLAMA | {"attention_bias": True, "mlp_bias": True},
        {"rope_theta": 400.0},
        {"rms_norm_eps": 1e-6},
        "layers.1.self_attn.k_proj.bias",
    ),
    "llama-3": family(
        _LLAMA | {"rope_scaling": _LLAMA3, "tie_word_embeddings": True},
        {"rope_scaling": None},
        {"rope_scaling": _LLAMA3 | {"high_freq_factor": 3.0}},
    ),
    "llama-linear": family(
        _LLAMA | {"rope_scaling": {"type": "linear", "factor": 4.0}},
        {"rope_scaling": {"type": "linear", "factor": 3.0}},
    ),
    "mistral": family(_MISTRAL | {"sliding_window": None, "head_dim": 128}),
    "mistral-window": family(
        _MISTRAL | {"sliding_window": 20}, {"sliding_window": 21}, survives_conversion=False
    ),
    "qwen2": family(
        _QWEN2 | {"sliding_window": 20, "use_sliding_window": False, "max_window_layers": 1},
        "layers.0.self_attn.q_proj.bias",
    ),
    "qwen2-window": family(
        _QWEN2 | {"sliding_window": 20, "use_sliding_window": True, "max_window_layers": 1},
        {"max_window_layers": 2},
        survives_conversion=False,
    ),
    "qwen2-yarn": family(
        _QWEN2 | {"rope_scaling": _YARN}, {"rope_scaling": _YARN | {"attention_factor": 1.0}}
    ),
    "qwen3": family(
        _QWEN3 | {"head_dim": 128, "tie_word_embeddings": True},
        "layers.1.self_attn.q_norm.weight",
        "layers.1.self_attn.k_norm.weight",
    ),
    "qwen3-yarn": family(
        _QWEN3 | {"head_dim": 64, "rope_scaling": _YARN | {"beta_fast": 4.0}},
        {"rope_scaling": _YARN | {"beta_fast": 32.0}},
    ),
    "gemma3": family(
        _GEMMA3, {"sliding_window": 19}, {"sliding_window_pattern": 7}, {"rope_scaling": None}
    ),
    "gemma3-odd": family(
        _GEMMA3
        | {"num_hidden_layers": 3, "sliding_window_pattern": 2, "query_pre_attn_scalar": 80},
        {"rope_local_base_freq": 300.0},
        {"query_pre_attn_scalar": 128},
        "layers.2.post_feedforward_layernorm.weight",
        survives_conversion=False,
    ),
    "phi3": family(_PHI3 | {"original_max_position_embeddings": 256}),
    "phi3-window": family(
        _PHI3 | {"original_max_position_embeddings": 256, "sliding_window": 20},
        {"sliding_window": 21},
    ),
    "phi3-short": family(_PHI3_SHORT, rope(_PHI3_SHORT, attention_factor=1.0)),
    "phi3-long": family(_PHI3_LONG, rope(_PHI3_LONG, long_factor=_LONGROPE["short_factor"])),
    "gpt2": family(_GPT2, {"layer_norm_epsilon": 1e-5}, "h.1.ln_2.bias"),
    "bert": family(_BERT, {"layer_norm_eps": 1e-12}, "layer.0.output.LayerNorm.weight"),
    "xlm-roberta": family(_XLM_ROBERTA, {"pad_token_id": 0}),
    "ministral3": family(
        wrapped(
            _MINISTRAL3, "mistral3", "Mistral3ForConditionalGeneration", vision_config=_PIXTRAL
        ),
        rope(_MINISTRAL3, llama_4_scaling_beta=0.0),
        rope(_MINISTRAL3, mscale=1.5),
    ),
    "smollm3": family(_SMOLLM3, {"no_rope_layers": [1, 1, 1, 1]}),
}
