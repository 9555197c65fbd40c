"""Tiny seeded random models of each family, as a transformers folder or as GGUF.

`python -m tests.models.make_references` records what transformers computes for them, and what
llama.cpp's converter makes of them.
"""

import hashlib
import json
from functools import cache, lru_cache
from pathlib import Path

import gguf
import numpy as np
from safetensors.numpy import save_file

from tests.support.tiny import finish

REFERENCES = Path(__file__).with_name("references.json")
VOCABULARY_SIZE = 300
TOKENS = np.random.default_rng(1).integers(0, VOCABULARY_SIZE, 72).tolist()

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

CONFIGS = {
    "llama": _LLAMA | {"attention_bias": True, "mlp_bias": True},
    "llama-3": _LLAMA | {"rope_scaling": _LLAMA3, "tie_word_embeddings": True},
    "llama-linear": _LLAMA | {"rope_scaling": {"type": "linear", "factor": 4.0}},
    "mistral": _MISTRAL | {"sliding_window": None, "head_dim": 128},
    "mistral-window": _MISTRAL | {"sliding_window": 20},
    "qwen2": _QWEN2 | {"sliding_window": 20, "use_sliding_window": False, "max_window_layers": 1},
    "qwen2-window": _QWEN2
    | {"sliding_window": 20, "use_sliding_window": True, "max_window_layers": 1},
    "qwen2-yarn": _QWEN2 | {"rope_scaling": _YARN},
    "qwen3": _QWEN3 | {"head_dim": 128, "tie_word_embeddings": True},
    "qwen3-yarn": _QWEN3 | {"head_dim": 64, "rope_scaling": _YARN | {"beta_fast": 4.0}},
    "gemma3": _GEMMA3,
    "gemma3-odd": _GEMMA3
    | {"num_hidden_layers": 3, "sliding_window_pattern": 2, "query_pre_attn_scalar": 80},
    "phi3": _PHI3 | {"original_max_position_embeddings": 256},
    "phi3-window": _PHI3 | {"original_max_position_embeddings": 256, "sliding_window": 20},
    "phi3-short": _PHI3_MINI | {"original_max_position_embeddings": 128},
    "phi3-long": _PHI3_MINI | {"original_max_position_embeddings": 32},
    "gpt2": {
        "model_type": "gpt2",
        "architectures": ["GPT2LMHeadModel"],
        "vocab_size": VOCABULARY_SIZE,
        "n_embd": _WIDTH,
        "n_head": 4,
        "n_layer": 2,
        "n_positions": 256,
        "n_ctx": 256,
        "layer_norm_epsilon": 0.03,
        **dict.fromkeys(("bos_token_id", "eos_token_id")),
    },
    "bert": {
        "model_type": "bert",
        "architectures": ["BertModel"],
        "vocab_size": VOCABULARY_SIZE,
        "hidden_size": _WIDTH,
        "intermediate_size": _INNER,
        "max_position_embeddings": 256,
        "num_hidden_layers": 2,
        "num_attention_heads": 8,
        "type_vocab_size": 2,
        "layer_norm_eps": 0.03,
    },
}
# The converter drops a setting of these, so their GGUF files are other models.
ALTERED_BY_CONVERTER = {"mistral-window", "qwen2-window", "gemma3-odd"}
# Between LongRoPE's two thresholds, so that one case takes each set of frequencies.
LOADING = {"context_size": 96, "threads": 1, "quantize": "none"}


@cache
def references():
    return json.loads(REFERENCES.read_text())


def measure(model, name):
    """What is compared: each token's logprob, or an encoder's embedding at the same scale."""
    if name == "bert":
        return model.embed(TOKENS)[0] * _WIDTH**0.5
    [choice] = model.generate(TOKENS, max_tokens=0, prompt_logprobs=0).choices
    return np.array([score.logprob for score in choice.prompt_scores])


def _decoder_shapes(config):
    family, head = config["model_type"], config.get("head_dim", 64)
    attention = {"q_proj": 4 * head, "k_proj": 2 * head, "v_proj": 2 * head}
    widening = {"gate_proj": _INNER, "up_proj": _INNER}
    if family == "phi3":
        attention, widening = {"qkv_proj": 8 * head}, {"gate_up_proj": 2 * _INNER}
    layer = {f"self_attn.{name}": (rows, _WIDTH) for name, rows in attention.items()}
    biased = list(layer) if family == "qwen2" else []
    layer |= {f"mlp.{name}": (rows, _WIDTH) for name, rows in widening.items()}
    layer |= {"self_attn.o_proj": (_WIDTH, 4 * head), "mlp.down_proj": (_WIDTH, _INNER)}
    biased += list(layer) if config.get("attention_bias") else []
    norms = ["input", "post_attention"]
    if family == "gemma3_text":
        norms += ["pre_feedforward", "post_feedforward"]
    if family in ("qwen3", "gemma3_text"):
        layer |= {"self_attn.q_norm": (head,), "self_attn.k_norm": (head,)}
    layer |= {f"{name}_layernorm": (_WIDTH,) for name in norms}

    layers = [f"model.layers.{n}" for n in range(config["num_hidden_layers"])]
    shapes = {"model.embed_tokens": (VOCABULARY_SIZE, _WIDTH), "model.norm": (_WIDTH,)}
    shapes |= {} if config["tie_word_embeddings"] else {"lm_head": (VOCABULARY_SIZE, _WIDTH)}
    shapes |= {f"{at}.{name}": shape for at in layers for name, shape in layer.items()}
    return shapes, {f"{at}.{name}": layer[name][0] for at in layers for name in biased}


def _gpt2_shapes():
    layer = {"ln_1": (_WIDTH,), "ln_2": (_WIDTH,)}
    layer |= {"attn.c_attn": (_WIDTH, 3 * _WIDTH), "attn.c_proj": (_WIDTH, _WIDTH)}
    layer |= {"mlp.c_fc": (_WIDTH, 4 * _WIDTH), "mlp.c_proj": (4 * _WIDTH, _WIDTH)}
    biased = {f"transformer.h.{n}.{name}": shape for n in (0, 1) for name, shape in layer.items()}
    biased["transformer.ln_f"] = (_WIDTH,)
    tables = {"transformer.wte": (VOCABULARY_SIZE, _WIDTH), "transformer.wpe": (256, _WIDTH)}
    return tables | biased, {name: shape[-1] for name, shape in biased.items()}


def _bert_shapes():
    square = ("self.query", "self.key", "self.value", "output.dense")
    layer = {f"attention.{name}": (_WIDTH, _WIDTH) for name in square}
    layer |= {"intermediate.dense": (_INNER, _WIDTH), "output.dense": (_WIDTH, _INNER)}
    layer |= {"attention.output.LayerNorm": (_WIDTH,), "output.LayerNorm": (_WIDTH,)}
    biased = {f"encoder.layer.{n}.{name}": shape for n in (0, 1) for name, shape in layer.items()}
    biased["embeddings.LayerNorm"] = (_WIDTH,)
    rows = {"word": VOCABULARY_SIZE, "position": 256, "token_type": 2}
    tables = {f"embeddings.{name}_embeddings": (count, _WIDTH) for name, count in rows.items()}
    return tables | biased, {name: shape[0] for name, shape in biased.items()}


def tensors(name):
    return dict(_tensors(name))


@lru_cache(maxsize=1)
def _tensors(name):
    """Matrices magnify a little, which makes attention sharp, and no norm or bias is neutral."""
    config = CONFIGS[name]
    own = {"gpt2": _gpt2_shapes, "bert": _bert_shapes}
    shapes, biases = own[name]() if name in own else _decoder_shapes(config)
    random, usual_norm = np.random.default_rng(0), float(not name.startswith("gemma"))

    def around(centre, reach, shape):
        return np.float32(centre - reach) + np.float32(2 * reach) * random.random(shape, np.float32)

    weights = {
        f"{module}.weight": around(usual_norm, 0.5, shape)
        if len(shape) == 1
        else around(0, 0.14, shape)
        for module, shape in shapes.items()
    }
    return weights | {f"{module}.bias": around(0, 0.3, size) for module, size in biases.items()}


def _vocabulary():
    """Every byte, and enough pairs of them to fill the rows."""
    spellings = list(gguf.vocab.bytes_to_unicode().values())
    pairs = [("a", second) for second in spellings[: VOCABULARY_SIZE - 256]]
    return [*spellings, *map("".join, pairs)], [" ".join(pair) for pair in pairs]


def write_folder(folder, name, config=None, weights=None):
    folder.mkdir(exist_ok=True)
    tokens, merges = _vocabulary()
    bytewise = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    model = {"type": "BPE", "vocab": {token: id for id, token in enumerate(tokens)}}
    tokenizer = {"version": "1.0", "added_tokens": [], "model": model | {"merges": merges}}
    tokenizer |= {"pre_tokenizer": bytewise, "decoder": bytewise}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "config.json").write_text(json.dumps(config or CONFIGS[name]))
    save_file(weights or tensors(name), folder / "model.safetensors")
    return folder


def add_vocabulary(writer):
    tokens, merges = _vocabulary()
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(tokens)
    writer.add_token_types([1] * len(tokens))
    writer.add_token_merges(merges)
    writer.add_token_type_count(2)


def digest(named_arrays):
    summed = hashlib.sha256()
    for name, values in sorted(named_arrays.items()):
        summed.update(f"{name}{values.shape}".encode() + values.tobytes())
    return summed.hexdigest()[:16]


def write_gguf(path, name, changes=None, **splitting):
    """The converter's F32 file, from its recorded settings, with tensors checked against its."""
    recorded, config = references()["families"][name]["gguf"], CONFIGS[name]
    architecture = recorded["architecture"]
    [number] = [key for key, value in gguf.MODEL_ARCH_NAMES.items() if value == architecture]
    names = gguf.get_tensor_name_map(number, recorded["settings"]["block_count"])
    converted = {key: np.float32(values) for key, values in recorded["rope_tensors"].items()}
    for theirs, values in tensors(name).items():
        if architecture == "llama" and ("q_proj" in theirs or "k_proj" in theirs):
            halves = values.reshape(-1, 2, config.get("head_dim", 64) // 2, *values.shape[1:])
            values = halves.swapaxes(1, 2).reshape(values.shape)
        elif architecture == "gemma3" and values.ndim == 1:
            values = values + 1
        elif architecture == "gpt2" and ".c_" in theirs:
            values = np.ascontiguousarray(values.T)
        converted[names.get_name(theirs, [".weight", ".bias"])] = values
    assert digest(converted) == recorded["digest"]

    writer = gguf.GGUFWriter(path, architecture, **splitting)
    for key, value in (recorded["settings"] | (changes or {})).items():
        kind = gguf.GGUFValueType.get_type(value)
        is_count = kind == gguf.GGUFValueType.INT32
        writer.add_key_value(
            f"{architecture}.{key}", value, gguf.GGUFValueType.UINT32 if is_count else kind
        )
    add_vocabulary(writer)
    for key, values in converted.items():
        writer.add_tensor(key, values)
    return finish(writer, path)
