"""Whatever is wrong with a model's files, it either works or fails with a ModelError."""

import json
import random
import struct
from contextlib import suppress

import gguf
import numpy as np
import pytest

import sayso
from sayso.weights.folder import read_tensors
from sayso.weights.gguf import read_gguf
from tests.models import families
from tests.models.families import CONFIGS

ODD_VALUES = [None, False, -1, 0, 1, 3, 2**31 - 1, 10**400, 0.5, 1e30, "x", [], [7], {"a": 1}]


def use(path):
    """Returns whether it was refused."""
    try:
        model = sayso.load(path, runtime="native", threads=1, kv_memory=16 << 20)
    except sayso.ModelError:
        return True
    # Absurd but possible settings can make the results infinite, which is said too.
    with model, suppress(sayso.EngineError):
        model.embed([1])
    return False


def mangled(header, places, rng):
    changed = bytearray(header)
    for at in rng.sample(places, rng.randint(1, 3)):
        patch = rng.choice([b"\0", b"\1", b"\xff", b"\xff" * 4, rng.randbytes(1)])
        changed[at : at + len(patch)] = patch
    return changed[: len(header)]


def overwrite(path, start):
    with path.open("r+b") as file:
        file.write(start)


@pytest.mark.parametrize("name", ["phi3-long", "bert"])
def test_a_mangled_gguf_header(tmp_path, name):
    path = families.write_gguf(tmp_path / "model.gguf", name)
    header, rng = path.read_bytes()[: gguf.GGUFReader(path).data_offset], random.Random(0)
    # Lengths, counts and types are mostly zeros, so this aims at them more than at names.
    places = [at for at in range(len(header) - 4) if 0 in header[at : at + 2]]
    vocabulary = range(header.index(b"ggml.tokens") + 60, header.index(b"ggml.token_type_count"))
    places = [at for at in places if at not in vocabulary or at % 16 == 0]
    refused = 0
    for _ in range(90):
        overwrite(path, mangled(header, places, rng))
        refused += use(path)

    assert refused > 60


def test_a_mangled_safetensors_header(tmp_path):
    path = families.write_folder(tmp_path, "llama") / "model.safetensors"
    data, rng = path.read_bytes(), random.Random(0)
    header = data[: 8 + struct.unpack_from("<Q", data)[0]]
    refused = 0
    for _ in range(100):
        changed = bytearray(header)
        changed[rng.randrange(len(header))] = rng.choice(b'\0\xff0123456789-,"FIU')
        overwrite(path, changed)
        refused += use(tmp_path)

    assert refused > 80


@pytest.mark.parametrize(
    ("name", "read"), [("model.gguf", read_gguf), ("model.safetensors", read_tensors)]
)
def test_a_file_cut_off_at_any_length_is_refused(tmp_path, name, read):
    families.write_gguf(families.write_folder(tmp_path, "qwen2") / "model.gguf", "qwen2")
    size, rng = (tmp_path / name).stat().st_size, random.Random(0)
    lengths = {size - 1, *range(32), *rng.sample(range(size), 20), *rng.sample(range(9000), 150)}

    for length in sorted(lengths, reverse=True):
        with (tmp_path / name).open("r+b") as file:
            file.truncate(length)
        with pytest.raises(sayso.ModelError, match=r"cut off|not a GGUF file"):
            read(tmp_path / name)


def test_a_tensor_that_does_not_fill_its_place_is_refused(tmp_path):
    """A changed type makes a tensor shorter, and its bytes would be read as other numbers."""
    path = families.write_gguf(tmp_path / "model.gguf", "llama")
    data = bytearray(path.read_bytes())
    name = b"blk.0.ffn_up.weight"
    data[data.index(name) + len(name) + 4 + 2 * 8] = gguf.GGMLQuantizationType.Q8_0
    path.write_bytes(data)

    with pytest.raises(sayso.ModelError, match="damaged"):
        sayso.load(path, runtime="native", threads=1)


def each_replaced(value, odd):
    """Copies of a JSON value, each with one of its parts replaced."""
    yield odd
    if isinstance(value, dict):
        for key, item in value.items():
            yield from (value | {key: other} for other in each_replaced(item, odd))
    elif isinstance(value, list) and value:
        yield from ([other, *value[1:]] for other in each_replaced(value[0], odd))


def try_odd_values(folder, file, sound, tries):
    variants = [variant for odd in ODD_VALUES for variant in each_replaced(sound, odd)]
    (folder / file).write_text(json.dumps(sound))
    assert not use(folder)
    for variant in random.Random(0).sample(variants, min(tries, len(variants))):
        (folder / file).write_text(json.dumps(variant))
        try:
            use(folder)
        except Exception as error:
            pytest.fail(f"{error!r} with {variant}")


@pytest.mark.parametrize(
    "name", ["llama-3", "qwen2-yarn", "gemma3-odd", "phi3-long", "gpt2", "bert"]
)
def test_a_config_with_an_odd_value(tmp_path, name):
    try_odd_values(families.write_folder(tmp_path, name), "config.json", CONFIGS[name], 15)


@pytest.mark.parametrize(
    ("file", "sound"),
    [
        ("model.safetensors.index.json", {"weight_map": {"a": "model-1.safetensors"}}),
        ("modules.json", [{"type": "Transformer", "path": ""}]),
        ("tokenizer_config.json", {"chat_template": [{"name": "default", "template": "a"}]}),
        ("generation_config.json", {"eos_token_id": [1, 2]}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_side_file_with_an_odd_value(tmp_path, file, sound):
    folder = families.write_folder(tmp_path, "qwen2")
    (folder / "model.safetensors").rename(folder / "model-1.safetensors")

    try_odd_values(folder, file, sound, 12)


def test_an_end_token_outside_the_vocabulary_does_no_harm(tmp_path):
    config = CONFIGS["llama"] | {"eos_token_id": [-5, 10**6, 2**70], "bos_token_id": 10**6}

    with sayso.load(families.write_folder(tmp_path, "llama", config), threads=1) as model:
        reply = model.generate("a", min_tokens=2, max_tokens=2, guided_regex="[ab]+", seed=0)
    assert reply.report.generated == 2


def test_gguf_parts_load_as_one_file_does_and_must_all_be_there(tmp_path):
    whole = families.write_gguf(tmp_path / "whole.gguf", "qwen3")
    families.write_gguf(tmp_path / "split.gguf", "qwen3", split_max_tensors=10)
    first, second, third = sorted(tmp_path.glob("split-*"))

    with sayso.load(whole, threads=1) as one, sayso.load(first, threads=1) as parts:
        assert parts.name == "split"
        assert np.array_equal(families.measure(one, "qwen3"), families.measure(parts, "qwen3"))
    with pytest.raises(sayso.ModelError, match="give the first"):
        sayso.load(second)
    third.write_bytes(second.read_bytes())
    with pytest.raises(sayso.ModelError, match="do not belong together"):
        sayso.load(first)
    third.unlink()
    with pytest.raises(sayso.ModelError, match=third.name):
        sayso.load(first)
