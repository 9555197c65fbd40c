"""Write seeded random F16 weights in the shape of Llama 3.2 1B, ready for llama-quantize."""

import argparse
import json
from collections.abc import Iterator
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from gguf import GGUFWriter, LlamaFileType, TokenType
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray

LAYERS = 16
WIDTH = 2048
FEED_FORWARD = 8192
HEADS = 32
KV_HEADS = 8
HEAD_SIZE = WIDTH // HEADS
VOCABULARY = 128_256
CONTEXT = 8192
WEIGHT_DEVIATION = 0.02
SEED = 0
TOKENIZER_REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"


def tensor_shapes() -> Iterator[tuple[str, tuple[int, ...]]]:
    """Names and (outputs, inputs). There is no output matrix: the embeddings are tied."""
    yield "token_embd.weight", (VOCABULARY, WIDTH)
    yield "output_norm.weight", (WIDTH,)
    layer = {
        "attn_norm": (WIDTH,),
        "attn_q": (WIDTH, WIDTH),
        "attn_k": (KV_HEADS * HEAD_SIZE, WIDTH),
        "attn_v": (KV_HEADS * HEAD_SIZE, WIDTH),
        "attn_output": (WIDTH, WIDTH),
        "ffn_norm": (WIDTH,),
        "ffn_gate": (FEED_FORWARD, WIDTH),
        "ffn_up": (FEED_FORWARD, WIDTH),
        "ffn_down": (WIDTH, FEED_FORWARD),
    }
    for index in range(LAYERS):
        for name, shape in layer.items():
            yield f"blk.{index}.{name}.weight", shape


def write_model(path: Path) -> None:
    writer = GGUFWriter(path, "llama")
    _add_architecture(writer)
    _add_vocabulary(writer)
    # Declared first and written one by one, so that the whole model is never in memory.
    for name, shape in tensor_shapes():
        dtype = _dtype(shape)
        writer.add_tensor_info(name, shape, dtype, prod(shape) * dtype.itemsize)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    random = np.random.default_rng(SEED)
    for _, shape in tensor_shapes():
        writer.write_tensor_data(_weights(shape, random))
    writer.close()


def _dtype(shape: tuple[int, ...]) -> np.dtype[Any]:
    return np.dtype(np.float32 if len(shape) == 1 else np.float16)


def _weights(shape: tuple[int, ...], random: np.random.Generator) -> NDArray[Any]:
    if len(shape) == 1:
        return np.ones(shape, _dtype(shape))
    return (random.standard_normal(shape, np.float32) * WEIGHT_DEVIATION).astype(_dtype(shape))


def _add_architecture(writer: GGUFWriter) -> None:
    writer.add_name("Random 1B")
    writer.add_file_type(LlamaFileType.MOSTLY_F16)
    writer.add_block_count(LAYERS)
    writer.add_context_length(CONTEXT)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(FEED_FORWARD)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(KV_HEADS)
    writer.add_key_length(HEAD_SIZE)
    writer.add_value_length(HEAD_SIZE)
    writer.add_rope_dimension_count(HEAD_SIZE)
    writer.add_rope_freq_base(500_000.0)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_vocab_size(VOCABULARY)


def _add_vocabulary(writer: GGUFWriter) -> None:
    tokenizer, config = _download("tokenizer.json"), _download("tokenizer_config.json")
    ids = tokenizer["model"]["vocab"]
    control = {token["id"] for token in tokenizer["added_tokens"] if token["special"]}
    # Padding is most of what random weights say. As unused tokens it would print nothing, and
    # spare a server the work of streaming it, so it is ordinary words that no merge reaches.
    padding = [f"Ġpad{index}" for index in range(len(ids), VOCABULARY)]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(ids, key=ids.get) + padding)
    writer.add_token_types(
        [TokenType.CONTROL if index in control else TokenType.NORMAL for index in range(VOCABULARY)]
    )
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(ids[config["bos_token"]])
    writer.add_eos_token_id(ids[config["eos_token"]])
    writer.add_add_bos_token(False)
    writer.add_chat_template(config["chat_template"])


def _download(name: str) -> Any:
    return json.loads(Path(hf_hub_download(TOKENIZER_REPOSITORY, name)).read_bytes())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m bench.random_model", description=__doc__)
    parser.add_argument("output", type=Path, help="the GGUF file to write (2.5 GB)")
    write_model(parser.parse_args().output)
