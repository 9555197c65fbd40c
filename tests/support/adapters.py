"""Seeded random LoRA adapters, in both formats."""

import json

import gguf
import numpy as np
from safetensors.numpy import save_file

ALPHA = 6


def draw(shapes, seed=0, rank=3, gain=0.3):
    """A and B for each matrix, which has the shape (outputs, inputs)."""
    random = np.random.default_rng(seed)
    return {
        name: (
            random.standard_normal((rank, inputs), np.float32) * inputs**-0.5,
            random.standard_normal((outputs, rank), np.float32) * (gain * rank**0.5 / ALPHA),
        )
        for name, (outputs, inputs) in shapes.items()
    }


def change(pair):
    down, up = pair
    return ALPHA / len(down) * up @ down


def write_peft(folder, pairs, further=(), **config):
    folder.mkdir(parents=True, exist_ok=True)
    tensors = dict(further)
    for name, pair in pairs.items():
        is_table = "embed_tokens." in name
        for half, values in zip("AB", pair, strict=True):
            ending = f"lora_embedding_{half}" if is_table else f"lora_{half}.weight"
            tensors[f"base_model.model.{name.removesuffix('weight')}{ending}"] = values
    save_file(tensors, folder / "adapter_model.safetensors")
    usual = {"peft_type": "LORA", "lora_alpha": ALPHA, "use_dora": False, "bias": "none"}
    (folder / "adapter_config.json").write_text(json.dumps(usual | config))
    return folder


def write_gguf(path, architecture, pairs):
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_float32("adapter.lora.alpha", ALPHA)
    for name, (down, up) in pairs.items():
        down = down.T if name == "token_embd.weight" else down
        writer.add_tensor(f"{name}.lora_a", np.ascontiguousarray(down))
        writer.add_tensor(f"{name}.lora_b", np.ascontiguousarray(up))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
