"""Write a seeded random RWKV-7 in the shape of the 0.4B model, as GGUF. It is for speed only."""

import argparse
from pathlib import Path

import gguf
import numpy as np
from numpy.typing import NDArray

from sayso.text.world import WORLD_SIZE, read_world

Tensors = dict[str, NDArray[np.float32]]

RANKS = {"w": 64, "a": 64, "v": 32, "g": 128}
_GGUF_NAMES = {
    "emb": "token_embd",
    "blocks.0.ln0": "token_embd_norm",
    "ln_out": "output_norm",
    "head": "output",
    "blocks": "blk",
    "ln1": "attn_norm",
    "ln2": "attn_norm_2",
    "att.ln_x": "time_mix_ln",
    "att.": "time_mix_",
    "ffn.x_k": "channel_mix_lerp_k",
    "ffn.": "channel_mix_",
}


def random_tensors(layers: int, width: int) -> Tensors:
    """Under the names, and in the shapes, that RWKV's training code saves."""
    random = np.random.default_rng(7)
    tensors: Tensors = {}

    def normal(name: str, spread: float, *shape: int, mean: float = 0) -> None:
        tensors[name] = random.standard_normal(shape, np.float32) * spread + mean

    def norm(name: str) -> None:
        normal(f"{name}.weight", 0.2, width, mean=1)
        normal(f"{name}.bias", 0.2, width)

    normal("emb.weight", 1, WORLD_SIZE, width)
    norm("blocks.0.ln0")
    for layer in range(layers):
        att, ffn = f"blocks.{layer}.att", f"blocks.{layer}.ffn"
        for name in (f"blocks.{layer}.ln1", f"blocks.{layer}.ln2", f"{att}.ln_x"):
            norm(name)
        for name in (*(f"{att}.x_{letter}" for letter in "rwkvag"), f"{att}.k_k", f"{att}.k_a"):
            normal(name, 0.2, 1, 1, width, mean=0.5)
        for letter, rank in RANKS.items():
            if letter != "g":
                normal(f"{att}.{letter}0", 2, 1, 1, width, mean=-2 * (letter == "w"))
            normal(f"{att}.{letter}1", width**-0.5, width, rank)
            normal(f"{att}.{letter}2", rank**-0.5, rank, width)
        normal(f"{att}.r_k", 0.1, width // 64, 64)
        for name in ("receptance", "key", "value", "output"):
            normal(f"{att}.{name}.weight", width**-0.5, width, width)
        normal(f"{ffn}.x_k", 0.2, 1, 1, width, mean=0.5)
        normal(f"{ffn}.key.weight", width**-0.5, 4 * width, width)
        normal(f"{ffn}.value.weight", (4 * width) ** -0.5, width, 4 * width)
    norm("ln_out")
    normal("head.weight", 2 * width**-0.5, WORLD_SIZE, width)
    return tensors


def write_gguf(path: Path, tensors: Tensors, weight_type: str = "Q8_0") -> Path:
    layers = sum(name.endswith(".r_k") for name in tensors)
    width = tensors["emb.weight"].shape[1]
    writer = gguf.GGUFWriter(path, "rwkv7")
    sizes = {
        "context_length": 1 << 20,
        "embedding_length": width,
        "feed_forward_length": 4 * width,
        "block_count": layers,
        "wkv.head_size": 64,
        "attention.head_count": 0,
        "attention.decay_lora_rank": RANKS["w"],
        "attention.iclr_lora_rank": RANKS["a"],
        "attention.value_residual_mix_lora_rank": RANKS["v"],
        "attention.gate_lora_rank": RANKS["g"],
    }
    for key, size in sizes.items():
        writer.add_uint32(f"rwkv7.{key}", size)
    writer.add_layer_norm_eps(1e-5)
    _add_vocabulary(writer)
    for name, values in _as_gguf_has_them(tensors, layers).items():
        is_low_rank = name[-8] in "12" and values.ndim == 2
        stored = "F32" if values.ndim != 2 else "F16" if is_low_rank else weight_type
        kind = gguf.GGMLQuantizationType["F32" if weight_type == "F32" else stored]
        writer.add_tensor(name, gguf.quantize(np.ascontiguousarray(values), kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def _as_gguf_has_them(tensors: Tensors, layers: int) -> Tensors:
    tensors = dict(tensors)
    for att in (f"blocks.{layer}.att" for layer in range(layers)):
        shares = [tensors.pop(f"{att}.x_{letter}") for letter in "rwkvag"]
        tensors[f"{att}.lerp_fused"] = np.stack(shares)
        tensors[f"{att}.r_k"] = tensors[f"{att}.r_k"].reshape(-1)
        for name in (f"{att}.{letter}{step}" for letter in RANKS for step in "12"):
            tensors[name] = tensors[name].T
    for step in "12":  # unused, but llama.cpp's converter fills them in like this
        tensors[f"blocks.0.att.v{step}"] = tensors[f"blocks.0.att.a{step}"]
    renamed = {}
    for name, values in tensors.items():
        for ours, theirs in _GGUF_NAMES.items():
            name = name.replace(ours, theirs)
        name = name if name.endswith((".weight", ".bias")) else f"{name}.weight"
        renamed[name] = values.reshape(-1) if values.ndim == 3 else values
    return renamed


def _add_vocabulary(writer: gguf.GGUFWriter) -> None:
    vocabulary = read_world()
    pieces = [vocabulary.piece(id) for id in range(WORLD_SIZE)]
    writer.add_tokenizer_model("rwkv")
    writer.add_token_list([repr(piece)[2:-1] or f"[PAD{id}]" for id, piece in enumerate(pieces)])
    writer.add_token_types([3, *(1 if piece else 5 for piece in pieces[1:])])
    writer.add_bos_token_id(0)
    writer.add_eos_token_id(0)
    writer.add_chat_template("rwkv-world")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m bench.random_rwkv", description=__doc__)
    parser.add_argument("out", type=Path)
    write_gguf(parser.parse_args().out, random_tensors(layers=24, width=1024))
