import pytest
from hypothesis import given
from hypothesis import strategies as st

from sayso import RequestError
from sayso.text.gguf_vocabulary import read_gguf_vocabulary
from sayso.weights.gguf import read_gguf
from tests.support.data import shared

# SmolLM2 has no tokens for some control characters and for the rarest lead bytes.
texts = st.text(
    st.characters(min_codepoint=32, max_codepoint=0x2FFFF, codec="utf-8") | st.just("\n")
)
fragments = st.sampled_from(["<|im_end|>", "<|im_start|>", "<|im_", "end|>", "<", " ", "\n", "a"])


@given(texts)
def test_the_pieces_of_a_text_join_to_it(loaded, text):
    assert loaded.vocabulary.decode(loaded.vocabulary.encode(text)) == text


@given(st.lists(fragments).map("".join))
def test_shielded_text_is_tokenized_whole_and_stays_plain(loaded, text):
    vocabulary = loaded.vocabulary
    tokens = vocabulary.encode(f"<|im_start|>user\n{vocabulary.shield(text)}<|im_end|>")

    assert tokens == [1, *vocabulary.encode(f"user\n{text}", controls=False), 2]
    assert not vocabulary.controls.intersection(tokens[1:-1])


def test_a_lone_surrogate_is_refused(loaded):
    with pytest.raises(RequestError, match="surrogate"):
        loaded.vocabulary.encode("a\ud800")


@pytest.mark.parametrize("name", ["gpt-2", "llama-spm", "phi-3", "bert-bge"])
def test_gguf_vocabularies_match_llama_cpp_id_for_id(name):
    path = shared(f"data/vocab/ggml-vocab-{name}.gguf")
    vocabulary = read_gguf_vocabulary(read_gguf(path).settings)
    cases = path.with_suffix(".gguf.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")
    expected = path.with_suffix(".gguf.out").read_text().splitlines()

    assert len(expected) > 40
    for text, ids in zip(cases[:-1], expected, strict=True):
        assert vocabulary.encode(text, wrap=False, controls=False) == list(map(int, ids.split()))
