"""Our reading of GGUF vocabularies against libllama's tokenizer, on generated text."""

import ctypes
import importlib
import random
from functools import cache

import gguf
import pytest

from sayso.text.gguf_vocabulary import read_gguf_vocabulary
from sayso.text.pre_tokenizers import PRE_TOKENIZERS
from sayso.weights.gguf import read_gguf
from tests.models.fragments import CASED_BEYOND_ASCII, FRAGMENTS, SPACING_MARKS, texts
from tests.support.data import shared
from tests.support.tiny import finish

llama_cpp = pytest.importorskip("llama_cpp", reason="`make test-llamacpp` installs and tests it")


@pytest.fixture(autouse=True)
def quiet_log():
    """Our binding replaces llama_cpp's logger, which fails on a line that ends mid-character."""
    importlib.import_module("sayso.runtimes.llamacpp.library")


def differences(path, samples, controls=False):
    """The texts whose tokens differ, with whatever each side puts around a prompt."""
    parameters = llama_cpp.llama_model_default_params()
    parameters.vocab_only = True
    model = llama_cpp.llama_model_load_from_file(bytes(path), parameters)
    assert model
    handle, ids = llama_cpp.llama_model_get_vocab(model), (ctypes.c_int32 * 4096)()

    def theirs(data):
        return ids[: llama_cpp.llama_tokenize(handle, data, len(data), ids, 4096, True, controls)]

    ours = read_gguf_vocabulary(read_gguf(path).settings)
    try:
        return [t for t in samples if ours.encode(t, controls=controls) != theirs(t.encode())]
    finally:
        llama_cpp.llama_model_free(model)


@cache
def revealing_vocabulary():
    """Any two bytes merge unless a split parts them. Whole fragments have no merges to them."""
    spell = gguf.vocab.bytes_to_unicode()
    words = {"".join(map(spell.get, text.encode())) for text in FRAGMENTS}
    letters = sorted(set("".join(words)))
    pairs = [(left, right) for left in letters for right in letters]
    random.Random(0).shuffle(pairs)
    tokens = [*spell.values(), *map("".join, pairs), *sorted(w for w in words if len(w) > 2)]
    return ["<s>", *tokens], [" ".join(pair) for pair in pairs]


def write_byte_pairs(path, pre_tokenizer):
    tokens, merges = revealing_vocabulary()
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pre_tokenizer)
    writer.add_token_list(tokens)
    writer.add_token_types([3] + [1] * (len(tokens) - 1))
    writer.add_token_merges(merges)
    writer.add_bos_token_id(0)
    writer.add_eos_token_id(0)
    return finish(writer, path)


@pytest.mark.parametrize("name", PRE_TOKENIZERS)
def test_every_pre_tokenizer_matches(tmp_path, name):
    # These split words where the case changes, which libllama sees only in ASCII.
    samples = texts(without=CASED_BEYOND_ASCII if name in ("tekken", "pixtral", "gpt-4o") else [])

    assert differences(write_byte_pairs(tmp_path / "own.gguf", name), samples) == []


def test_the_comparison_tells_any_two_pre_tokenizers_apart(tmp_path):
    names = {family: name for name, family in PRE_TOKENIZERS.items()}.values()
    results = set()
    for name in names:
        settings = read_gguf(write_byte_pairs(tmp_path / "own.gguf", name)).settings
        vocabulary = read_gguf_vocabulary(settings)
        results.add(str([vocabulary.encode(text) for text in texts()]))

    assert len(results) == len(names)


@pytest.mark.parametrize("name", ["gpt-2", "llama-spm", "phi-3", "bert-bge", "qwen35", "gemma-4"])
def test_published_vocabularies_match(name):
    path = shared(f"data/vocab/ggml-vocab-{name}.gguf")
    # libllama strips these with the accents, and BERT's own tokenizer does not.
    samples = texts(without=SPACING_MARKS if name == "bert-bge" else [])

    assert differences(path, samples) == []


@pytest.mark.parametrize(
    ("name", "controls"),
    [
        ("llama-spm", ["</s>", "<unk>"]),
        ("gemma-4", ["<|turn>", "<turn|>", "<|channel>", '<|"|>']),
        ("phi-3", ["<|user|>", "<|end|>", "<|endoftext|>"]),
    ],
)
def test_spaces_around_control_tokens_match(name, controls):
    path = shared(f"data/vocab/ggml-vocab-{name}.gguf")

    assert differences(path, texts([*controls, "the", " ", "\n", "."]), controls=True) == []


def test_sentencepiece_in_gemmas_manner_matches(tmp_path):
    """It adds no leading space, and its runs of white space are user-defined tokens."""
    settings = read_gguf(shared("data/vocab/ggml-vocab-llama-spm.gguf")).settings
    tokens, kinds, scores = (
        settings[f"tokenizer.ggml.{key}"] for key in ("tokens", "token_type", "scores")
    )
    for id, token in enumerate(tokens):
        if len(token) > 1 and not token.strip("▁"):
            tokens[id], kinds[id] = " " * len(token), 4
    writer = gguf.GGUFWriter(tmp_path / "own.gguf", "gemma3")
    writer.add_tokenizer_model("llama")
    writer.add_token_list([*tokens, "\n", "\n\n", "<end_of_turn>"])
    writer.add_token_types([*kinds, 4, 4, 3])
    writer.add_token_scores([*scores, -1000.0, -1000.0, -1000.0])
    writer.add_add_space_prefix(False)
    path = finish(writer, tmp_path / "own.gguf")

    assert differences(path, texts([*FRAGMENTS, "<end_of_turn>"]), controls=True) == []
