"""A small random Llama with SmolLM2's vocabulary, as safetensors or as GGUF."""

import json
import shutil

import gguf
import numpy as np
from safetensors.numpy import save_file

from sayso.weights.folder import read_folder

CONFIG = {
    "model_type": "llama",
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "num_hidden_layers": 2,
    "max_position_embeddings": 1024,
    "rms_norm_eps": 1e-5,
    "rope_theta": 500.0,
    "tie_word_embeddings": True,
}
_LAYER = {
    "input_layernorm": (64,),
    "self_attn.q_proj": (64, 64),
    "self_attn.k_proj": (32, 64),
    "self_attn.v_proj": (32, 64),
    "self_attn.o_proj": (64, 64),
    "post_attention_layernorm": (64,),
    "mlp.gate_proj": (96, 64),
    "mlp.up_proj": (96, 64),
    "mlp.down_proj": (64, 96),
}


def tensors():
    shapes = {"embed_tokens": (49152, 64), "norm": (64,)}
    shapes |= {f"layers.{n}.{name}": shape for n in range(2) for name, shape in _LAYER.items()}
    random = np.random.default_rng(0)
    return {
        f"model.{name}.weight": random.normal(len(shape) == 1, 0.2, shape).astype(np.float32)
        for name, shape in shapes.items()
    }


def write_folder(folder, vocabulary_folder, weights=None, shards=1, **config):
    folder.mkdir(exist_ok=True)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copyfile(vocabulary_folder / name, folder / name)
    (folder / "config.json").write_text(json.dumps(CONFIG | config))
    weights = weights or tensors()
    if shards == 1:
        save_file(weights, folder / "model.safetensors")
        return folder
    places = {name: f"model-{n % shards}.safetensors" for n, name in enumerate(weights)}
    for file in set(places.values()):
        save_file({name: weights[name] for name in places if places[name] == file}, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    return folder


def write_gguf(
    path,
    vocabulary_folder,
    type="Q8_0",
    adjust=lambda writer: None,
    weights=None,
    config=CONFIG,
    **splitting,
):
    writer = gguf.GGUFWriter(path, "llama", **splitting)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    add_vocabulary(writer, vocabulary_folder)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    half = config["hidden_size"] // config["num_attention_heads"] // 2
    for name, weight in (weights or tensors()).items():
        if "q_proj" in name or "k_proj" in name:
            weight = (
                weight.reshape(-1, 2, half, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)
            )
        kind = gguf.GGMLQuantizationType[type if weight.ndim == 2 else "F32"]
        data = gguf.quantize(weight, kind)
        writer.add_tensor(names.get_name(name, [".weight"]), data, raw_dtype=kind)
    adjust(writer)
    return finish(writer, path)


def finish(writer, path):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def write_trained_gguf(path, folder):
    checkpoint = read_folder(folder)
    weights = {name: tensor.floats() for name, tensor in checkpoint.tensors.items()}
    return write_gguf(path, folder, weights=weights, config=checkpoint.settings)


def add_vocabulary(writer, folder):
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    controls = {token["id"] for token in tokenizer["added_tokens"]}
    ids = tokenizer["model"]["vocab"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(ids, key=ids.get))
    writer.add_token_types([3 if id in controls else 1 for id in range(len(ids))])
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
    settings = json.loads((folder / "tokenizer_config.json").read_bytes())
    writer.add_chat_template(settings["chat_template"])
