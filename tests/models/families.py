"""Writes the catalog's tiny seeded random models, as a transformers folder or as GGUF.

`recorded/` holds, for each, the tensors that transformers saves, what it computes from them, and
what llama.cpp's converter makes of them.
"""

import hashlib
import json
import math
from functools import cache, lru_cache, partial
from pathlib import Path

import gguf
import numpy as np
from safetensors.numpy import save_file

from tests.models.catalog import FAMILIES
from tests.models.catalog.family import VOCABULARY_SIZE, without

RECORDED = Path(__file__).with_name("recorded")
REFERENCES = Path(__file__).with_name("references.json")
CONFIGS = {name: family.config for name, family in FAMILIES.items()}
TOKENS = np.random.default_rng(1).integers(0, VOCABULARY_SIZE, 72).tolist()
# Between LongRoPE's two thresholds, so that one case takes each set of frequencies.
LOADING = {"context_size": 96, "threads": 1, "quantize": "none"}
ENCODERS = ("bert", "xlm-roberta")
MXFP4 = gguf.GGMLQuantizationType.MXFP4
# All that the converter does to a value. For the rest, it only moves them.
MAPS = {
    "same": lambda values: values,
    "plus one": lambda values: values + 1,
    "minus exp": lambda values: -np.exp(values.astype(np.float64)).astype(np.float32),
}


@cache
def references():
    return json.loads(REFERENCES.read_text())


@cache
def recorded(name):
    return json.loads((RECORDED / f"{name}.json").read_text())


def measure(model, name):
    """What is compared: each token's logprob, or an encoder's embedding at the same scale."""
    if name in ENCODERS:
        embedding = model.embed(TOKENS)[0]
        return embedding * len(embedding) ** 0.5
    [choice] = model.generate(TOKENS, max_tokens=0, prompt_logprobs=0).choices
    return np.array([score.logprob for score in choice.prompt_scores])


def draw(name, shape, centre, attempt, gain=1):
    """Matrices magnify a little, which makes attention sharp, and no norm or bias is neutral."""
    if name.endswith("A_log"):
        centre, reach = -2.5, 1.5  # states that last from two tokens to the whole text
    elif len(shape) > 1:
        reach = 2.24 / math.sqrt(shape[-1])
    else:
        reach = 0.3 if name.endswith((".bias", "expert_bias", "correction_bias")) else 0.5
    evenly = np.random.default_rng([attempt, *name.encode()]).random(shape, np.float32)
    return np.asarray(np.float32(gain * (centre - reach)) + np.float32(gain * 2 * reach) * evenly)


def tensors(name):
    return as_published(CONFIGS[name], _drawn(name))


def as_published(config, weights):
    """gpt-oss's experts are published as MXFP4, with neighbours in one byte, and inputs last."""
    published = dict(weights)
    for name in weights if "quantization_config" in config else ():
        if name.endswith(("experts.gate_up_proj", "experts.down_proj")):
            rows = gguf.quantize(published.pop(name).swapaxes(1, 2), MXFP4)
            blocks = rows.reshape(*rows.shape[:2], -1, 17)
            codes = np.concatenate([blocks[..., 1:] & 15, blocks[..., 1:] >> 4], -1)
            published[f"{name}_blocks"] = codes[..., ::2] | codes[..., 1::2] << 4
            published[f"{name}_scales"] = blocks[..., 0].copy()
    return published


@lru_cache(maxsize=1)
def _drawn(name):
    return {key: draw(key, *how) for key, how in recorded(name)["tensors"].items()}


def mistaken(config, weights, mistake):
    if isinstance(mistake, str):
        [key] = [key for key in weights if key.endswith(mistake) and not key.startswith("mtp")]
        return config, weights | {key: weights[key][::-1].copy()}
    if "text_config" in config:
        mistake = {"text_config": config["text_config"] | mistake}
    return config | mistake, weights


def _vocabulary():
    """Every byte, and enough pairs of them to fill the rows."""
    spellings = list(gguf.vocab.bytes_to_unicode().values())
    pairs = [("a", second) for second in spellings[: VOCABULARY_SIZE - 256]]
    return [*spellings, *map("".join, pairs)], [" ".join(pair) for pair in pairs]


def write_folder(folder, name, config=None, weights=None, controls=()):
    folder.mkdir(exist_ok=True)
    tokens, merges = _vocabulary()
    bytewise = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    model = {"type": "BPE", "vocab": {token: id for id, token in enumerate(tokens)}}
    plain = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    added = [
        {"id": id, "content": token, "special": True, **plain}
        for id, token in enumerate(controls, len(tokens))
    ]
    tokenizer = {"version": "1.0", "added_tokens": added, "model": model | {"merges": merges}}
    tokenizer |= {"pre_tokenizer": bytewise, "decoder": bytewise}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "config.json").write_text(json.dumps(config or CONFIGS[name]))
    save_file(weights or tensors(name), folder / "model.safetensors")
    return folder


def add_vocabulary(writer, controls=(), segments=2):
    tokens, merges = _vocabulary()
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list([*tokens, *controls])
    writer.add_token_types([1] * len(tokens) + [3] * len(controls))
    writer.add_token_merges(merges)
    writer.add_token_type_count(segments)


def digest(named_arrays):
    """Vectors are rounded first, since libraries differ in the last bit of an exponential."""
    summed = hashlib.sha256()
    for name, values in sorted(named_arrays.items()):
        exact = values.astype(np.float16) if values.size < 32 else values
        summed.update(f"{name}{values.shape}".encode() + exact.tobytes())
    return summed.hexdigest()[:16]


def rearranged(config, weights, recipes):
    """A recipe's views are into all the weights, end to end: a start, and counts with strides."""
    pool = np.concatenate([values.ravel() for values in weights.values()])

    def view(start, *axes):
        counts, strides = axes[::2], [pool.itemsize * stride for stride in axes[1::2]]
        return np.ndarray(counts, pool.dtype, pool, pool.itemsize * start, strides).ravel()

    def follow(shape, how, parts):
        if how == "constant":
            return np.float32(parts)
        return MAPS[how](np.concatenate([view(*part) for part in parts])).reshape(shape)

    converted = {name: follow(*recipe) for name, recipe in recipes.items()}
    for name in recipes if "quantization_config" in config else ():
        if name.endswith("_exps.weight"):
            converted[name] = gguf.quantize(converted[name], MXFP4)
    return converted


def write_gguf(path, name, changes=None, vocabulary=None, head=None, **splitting):
    usual = partial(add_vocabulary, segments=CONFIGS[name].get("type_vocab_size", 2))
    given = CONFIGS[name], _drawn(name), recorded(name), vocabulary or usual
    return write_converted(path, *given, changes, head, **splitting)


def write_converted(
    path, config, weights, record, vocabulary, changes=None, head=None, **splitting
):
    """The converter's F32 file, from its recorded settings, with tensors checked against its.

    The tensors of `head` take the place of the one for the logits.
    """
    architecture = record["gguf"]["architecture"]
    converted = rearranged(config, weights, record["gguf_tensors"])
    assert digest(converted) == record["gguf"]["digest"]

    writer = gguf.GGUFWriter(path, architecture, **splitting)
    settings = {
        key: (value, *(gguf.GGUFValueType[kind] for kind in kinds))
        for key, (value, *kinds) in record["gguf_settings"].items()
    }
    for key, value in (changes or {}).items():
        kind = gguf.GGUFValueType.get_type(value)
        settings[key] = value, gguf.GGUFValueType.UINT32 if type(value) is int else kind
    for key, typed in settings.items():
        writer.add_key_value(f"{architecture}.{key}", *typed)
    vocabulary(writer)
    if head:
        converted = without(converted, "output.weight") | head
    for key, values in converted.items():
        writer.add_tensor(key, values, raw_dtype=MXFP4 if values.dtype == np.uint8 else None)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
