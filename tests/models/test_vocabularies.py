"""What libllama cannot judge. tests/runtimes/test_gguf_vocabularies.py has the rest."""

import re

import pytest

from sayso.errors import ModelError, UnsupportedModel
from sayso.text.folder_vocabulary import read_folder_vocabulary
from sayso.text.gguf_vocabulary import read_gguf_vocabulary
from sayso.weights.gguf import read_gguf
from sayso.weights.locate import locate
from tests.models.conversations import ENCODER
from tests.models.fragments import texts
from tests.support.data import shared

SEPARATOR = "\n__ggml_vocab_test__\n"
BYTE_PAIRS = {"model": "gpt2", "pre": "gpt-2", "tokens": ["a", "b", "ab"], "merges": ["a b"]}
PIECES = {"model": "llama", "tokens": ["▁", "a", "▁a"], "token_type": [1, 1, 1]}
PIECES |= {"scores": [-3.0, -2.0, -1.0]}
CHARACTER_PAIRS = BYTE_PAIRS | {"model": "gemma4", "bos_token_id": 0}
WORD_PIECES = {"model": "bert", "tokens": ["[UNK]", "[CLS]", "[SEP]", "▁a"]}


def read(fields):
    present = {key: value for key, value in fields.items() if value is not None}
    return read_gguf_vocabulary({f"tokenizer.ggml.{key}": present[key] for key in present})


def test_wordpiece_from_gguf_matches_berts_own_tokenizer():
    converted = read_gguf(shared("data/vocab/ggml-vocab-bert-bge.gguf")).settings
    ours = read_gguf_vocabulary(converted)
    published = read_folder_vocabulary(locate(ENCODER).checkpoint.files[0].parent)

    assert [text for text in texts() if ours.encode(text) != published.encode(text)] == []


@pytest.mark.parametrize("name", ["qwen35", "gemma-4"])
def test_a_published_vocabulary_gives_the_recorded_tokens_and_the_text_back(name):
    path = shared(f"data/vocab/ggml-vocab-{name}.gguf")
    vocabulary = read_gguf_vocabulary(read_gguf(path).settings)
    listing = path.with_suffix(".gguf.inp").read_bytes().decode()
    cases = listing.removesuffix(SEPARATOR).split(SEPARATOR)
    lines = path.with_suffix(".gguf.out").read_text().splitlines()
    expected = [list(map(int, line.split())) for line in lines]

    assert [vocabulary.encode(text, wrap=False) for text in cases] == expected
    assert [vocabulary.decode(ids) for ids in expected] == cases
    assert vocabulary.encode("") == ([2] if name == "gemma-4" else [])


def test_gemma_4s_markers_stay_text_in_what_a_user_wrote():
    tokens = ["<bos>", "<|tool_response>", *"<|tol_respn>"]
    kinds = [3, 4] + [1] * (len(tokens) - 2)
    vocabulary = read(CHARACTER_PAIRS | {"tokens": tokens, "token_type": kinds, "merges": []})

    assert vocabulary.encode("<|tool_response>") == [0, 1]
    assert len(vocabulary.encode(vocabulary.shield("<|tool_response>"), wrap=False)) == 16


def test_sentencepiece_gives_back_any_text_through_its_byte_tokens():
    settings = read_gguf(shared("data/vocab/ggml-vocab-llama-spm.gguf")).settings
    vocabulary = read_gguf_vocabulary(settings)

    assert [vocabulary.decode(vocabulary.encode(text, wrap=False)) for text in texts()] == texts()


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (BYTE_PAIRS | {"pre": "falcon"}, "pre-tokenizer 'falcon'"),
        (BYTE_PAIRS | {"pre": "default"}, "pre-tokenizer 'default'"),
        (BYTE_PAIRS | {"pre": None}, "(unnamed)"),
        (PIECES | {"model": "plamo2"}, "kind 'plamo2'"),
        (PIECES | {"remove_extra_whitespaces": True}, "normalize"),
        (PIECES | {"scores": [-1000.0] * 3}, "--tokenizer"),
    ],
)
def test_what_is_not_known_is_never_guessed(fields, message):
    with pytest.raises(UnsupportedModel, match=re.escape(message)):
        read(fields)


@pytest.mark.parametrize(
    "sound", [BYTE_PAIRS, CHARACTER_PAIRS, PIECES, WORD_PIECES], ids=lambda s: s["model"]
)
def test_a_field_of_the_wrong_kind_is_a_model_error(sound):
    assert read(sound).encode("a", wrap=False)
    keys = {*sound, "token_type", "bos_token_id", "eos_token_id", "add_bos_token", "add_eos_token"}
    for key in sorted(keys):
        for odd in (None, -1, 2**40, 0.5, "x", [], [7], ["x"], [0.5] * len(sound["tokens"])):
            try:
                vocabulary = read(sound | {key: odd})
            except ModelError:
                continue
            assert all(type(id) is int for id in (*vocabulary.encode("a"), *vocabulary.ends)), key
