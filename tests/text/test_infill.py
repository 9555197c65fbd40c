from tokenizers import AddedToken, Tokenizer

from sayso.prompts.infill import infill_tokens
from sayso.text.tokenizer_lexicon import TokenizerLexicon
from sayso.text.vocabulary import Conventions, Vocabulary


def test_fill_in_the_middle_uses_the_models_own_tokens(smollm_folder):
    family = ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"]
    added = [AddedToken(spelling, special=True, normalized=False) for spelling in family]
    tokenizer = Tokenizer.from_file(smollm_folder / "tokenizer.json")
    vocabulary = Vocabulary(TokenizerLexicon(tokenizer, added), Conventions(ends=[2]))
    tokens = infill_tokens(vocabulary, "def f(<|im_end|>", "):", "suffix")

    assert (
        vocabulary.decode(tokens) == "<|fim_prefix|>def f(<|im_end|><|fim_suffix|>):<|fim_middle|>"
    )
    assert sum(token in vocabulary.controls for token in tokens) == 3
