"""Write seeded random weights in the shape of a published model, as GGUF. It is for speed only."""

import argparse
import json
from math import prod
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType, GGUFValueType, GGUFWriter, TokenType
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray

from bench.shapes import SHAPES, Shape, Tensor

TOKENIZER_REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
# What Qwen3.5's template writes. They take the place of SmolLM2's markers for source code.
MARKERS = ("<think>", "</think>", "<tool_call>", "</tool_call>")
FIRST_MARKER = 3
# Quantizing billions of values takes minutes, so a tensor is drawn from this many, by the block.
POOL = 1 << 20


def write_model(path: Path, shape: Shape, template: str | None = None) -> None:
    writer = GGUFWriter(path, shape.architecture)
    for key, value in shape.settings.items():
        kind = GGUFValueType.UINT32 if type(value) is int else GGUFValueType.get_type(value)
        writer.add_key_value(f"{shape.architecture}.{key}", value, kind)
    _add_vocabulary(writer, shape.tensors["token_embd.weight"].shape[0], template)
    # Declared first and written one by one, so that the whole model is never in memory.
    for name, values in shape.constants.items():
        writer.add_tensor_info(name, (len(values),), np.dtype(np.float32), 4 * len(values))
    for name, tensor in shape.tensors.items():
        size = gguf.quant_shape_to_byte_shape(tensor.shape, tensor.type)
        writer.add_tensor_info(name, size, np.dtype(np.uint8), prod(size), tensor.type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    for values in shape.constants.values():
        writer.write_tensor_data(np.array(values, np.float32))
    random = np.random.default_rng(0)
    for tensor in shape.tensors.values():
        writer.write_tensor_data(draw(tensor, random))
    writer.close()


def draw(tensor: Tensor, random: np.random.Generator) -> NDArray[np.uint8]:
    count = prod(tensor.shape)
    if tensor.type == GGMLQuantizationType.Q4_K:
        pool = _q4_k_blocks(min(count, POOL) // 256, tensor.spread, random)
    else:
        values = random.standard_normal(min(count, POOL), np.float32) * tensor.spread
        pool = gguf.quantize(values + tensor.centre, tensor.type).view(np.uint8)
    if count <= POOL:
        return pool.ravel()
    block = max(32, gguf.GGML_QUANT_SIZES[tensor.type][0])
    blocks = pool.reshape(POOL // block, -1)
    return blocks.take(random.integers(len(blocks), size=count // block), axis=0).ravel()


def _q4_k_blocks(count: int, spread: float, random: np.random.Generator) -> NDArray[np.uint8]:
    """gguf cannot quantize to this type. Each minimum equals its scale, which centres on zero."""
    blocks = random.integers(256, size=(count, 144), dtype=np.uint8)
    step = spread / (np.arange(16).std() * np.mean(np.arange(64) ** 2) ** 0.5)
    blocks[:, :4] = np.array([step, 7.5 * step], np.float16).view(np.uint8)
    blocks[:, 8:12] = blocks[:, 4:8]
    blocks[:, 12:16] = (blocks[:, 12:16] & 15) * 17
    return blocks


def _add_vocabulary(writer: GGUFWriter, size: int, template: str | None) -> None:
    tokenizer, config = _download("tokenizer.json"), _download("tokenizer_config.json")
    ids = tokenizer["model"]["vocab"]
    # Padding is most of what random weights say. As unused tokens it would print nothing, and
    # spare a server the work of streaming it, so it is ordinary words that no merge reaches.
    tokens = sorted(ids, key=ids.get) + [f"Ġpad{index}" for index in range(len(ids), size)]
    kinds = {token["id"]: TokenType.CONTROL for token in tokenizer["added_tokens"]}
    for id, marker in enumerate(MARKERS, FIRST_MARKER):
        tokens[id], kinds[id] = marker, TokenType.USER_DEFINED
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.get(id, TokenType.NORMAL) for id in range(size)])
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(ids[config["bos_token"]])
    writer.add_eos_token_id(ids[config["eos_token"]])
    writer.add_add_bos_token(False)
    writer.add_chat_template(template or config["chat_template"])


def _download(name: str) -> Any:
    return json.loads(Path(hf_hub_download(TOKENIZER_REPOSITORY, name)).read_bytes())


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.random_model", description=__doc__)
    add = parser.add_argument
    add("output", type=Path, help="the GGUF file to write")
    add("--shape", choices=SHAPES, default="llama", help="default: llama")
    add("--layers", type=int, metavar="N", help="default: all, but 8 for experts")
    add("--template", type=Path, metavar="FILE", help="a chat template; default: SmolLM2's")
    args = parser.parse_args()
    if args.layers is not None and args.layers < 1:
        parser.error("--layers must be 1 or more")
    try:
        shape = SHAPES[args.shape](*[args.layers] if args.layers else [])
        write_model(args.output, shape, args.template and args.template.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
