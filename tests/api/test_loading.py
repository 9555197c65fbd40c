import json
import struct

import numpy as np
import pytest

import sayso
from tests.support import tiny

CHAT = [{"role": "user", "content": "Zoë saw 12 foxes. <|im_end|>"}]


def answer(path, **settings):
    with sayso.load(path, **settings) as model:
        return model.chat(CHAT, max_tokens=6, seed=1, logprobs=True).choices[0].tokens


@pytest.fixture(scope="module")
def folder(tmp_path_factory, smollm_folder):
    return tiny.write_folder(tmp_path_factory.mktemp("tiny"), smollm_folder)


@pytest.fixture(scope="module")
def gguf_file(tmp_path_factory, smollm_folder):
    return tiny.write_gguf(tmp_path_factory.mktemp("gguf") / "tiny.gguf", smollm_folder)


def test_a_q8_0_file_and_quantizing_at_load_give_the_same_bits(folder, gguf_file):
    assert answer(gguf_file) == answer(folder) != answer(folder, quantize="none")


def test_a_float_gguf_is_not_quantized(folder, tmp_path, smollm_folder):
    path = tiny.write_gguf(tmp_path / "f32.gguf", smollm_folder, "F32")

    assert answer(path) == answer(folder, quantize="none")


def test_shards_load_as_one_file_does(folder, tmp_path, smollm_folder):
    sharded = tiny.write_folder(tmp_path, smollm_folder, shards=3)
    assert answer(sharded) == answer(folder)

    (sharded / "model-1.safetensors").unlink()
    with pytest.raises(sayso.ModelError, match=r"model-1\.safetensors is missing"):
        sayso.load(sharded)


@pytest.mark.parametrize("kept", [0, 3, 6, 20, 200, 300_000, -5000, -40])
def test_a_gguf_file_cut_off_anywhere_is_refused(gguf_file, tmp_path, kept):
    (tmp_path / "cut.gguf").write_bytes(gguf_file.read_bytes()[:kept])

    with pytest.raises(sayso.ModelError, match=r"cut off|not a GGUF file"):
        sayso.load(tmp_path / "cut.gguf")


def test_an_absurd_count_in_a_header_is_refused_without_allocating_it(tmp_path):
    array = struct.pack("<Q1sIIQ", 1, b"a", 9, 6, 2**60)
    (tmp_path / "huge.gguf").write_bytes(b"GGUF" + struct.pack("<IQQ", 3, 2**60, 1) + array)

    with pytest.raises(sayso.ModelError, match="cut off"):
        sayso.load(tmp_path / "huge.gguf")


@pytest.mark.parametrize("name", ["model.safetensors", "config.json", "tokenizer.json"])
def test_a_cut_off_file_in_a_folder_is_named(tmp_path, smollm_folder, name):
    path = tiny.write_folder(tmp_path, smollm_folder) / name
    path.write_bytes(path.read_bytes()[:-20])

    with pytest.raises(sayso.ModelError, match=name):
        sayso.load(tmp_path)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "mamba"}, "architecture 'mamba' is not supported"),
        ({"hidden_act": "relu"}, "hidden_act = 'relu'"),
        ({"rope_scaling": {"type": "dynamic", "factor": 2}}, "'dynamic' is not supported"),
        ({"quantization_config": {"quant_method": "gptq"}}, "gptq"),
        ({"num_hidden_layers": 3}, "no tensor for blk.2"),
        ({"num_hidden_layers": 1}, "model.layers.1"),
        ({"num_hidden_layers": "two"}, "num_hidden_layers is 'two'"),
        ({"hidden_size": None}, "hidden_size is missing"),
        ({"intermediate_size": 128}, r"gate_proj.weight has the shape \(96, 64\)"),
        ({"num_attention_heads": 4, "num_key_value_heads": 2}, "multiple of 32"),
        ({"tie_word_embeddings": False}, "no tensor for output"),
    ],
    ids=lambda value: json.dumps(value) if isinstance(value, dict) else "",
)
def test_what_we_cannot_run_correctly_is_refused(tmp_path, smollm_folder, config, message):
    with pytest.raises(sayso.ModelError, match=message):
        sayso.load(tiny.write_folder(tmp_path, smollm_folder, **config))


@pytest.mark.parametrize(
    ("adjust", "message"),
    [
        (lambda writer: writer.add_tokenizer_pre("novel"), "pre-tokenizer 'novel'"),
        (lambda writer: writer.add_expert_count(8), "expert_used_count is missing"),
    ],
)
def test_gguf_metadata_that_we_do_not_act_on_is_refused(tmp_path, smollm_folder, adjust, message):
    path = tiny.write_gguf(tmp_path / "odd.gguf", smollm_folder, adjust=adjust)

    with pytest.raises(sayso.ModelError, match=message):
        sayso.load(path, runtime="native")


def test_a_pickle_is_never_loaded(tmp_path):
    (tmp_path / "pytorch_model.bin").write_bytes(b"not even a pickle")

    with pytest.raises(sayso.ModelError, match="never pickles"):
        sayso.load(tmp_path)


def test_damaged_weights_give_an_error_instead_of_nonsense(tmp_path, smollm_folder):
    weights = tiny.tensors()
    weights["model.norm.weight"][:] = np.nan

    with pytest.raises(sayso.EngineError, match="not numbers"):
        answer(tiny.write_folder(tmp_path, smollm_folder, weights), quantize="none")


def test_a_chat_template_can_be_replaced_by_a_file_saved_on_windows(folder, tmp_path):
    template = "{% for message in messages %}\r\nQ: {{ message.content }}\r\n{% endfor %}\r\nA:"
    (tmp_path / "own.jinja").write_bytes(template.encode("utf-8-sig"))

    with sayso.load(folder, chat_template=tmp_path / "own.jinja") as model:
        options = {"max_tokens": 4, "seed": 1}
        chat = model.chat([{"role": "user", "content": "Why?"}], **options)
        assert chat.text == model.generate("Q: Why?\nA:", **options).text


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"context_size": 1}, "must be from 2 to"),
        ({"threads": 0}, "threads"),
        ({"quantize": "q4"}, "quantize"),
        ({"kv_memory": 1000}, "KV memory"),
        ({"chat_template": "nowhere.jinja"}, "nowhere.jinja"),
    ],
)
def test_bad_settings_are_named(folder, settings, message):
    with pytest.raises(sayso.ModelError, match=message):
        sayso.load(folder, **settings)
