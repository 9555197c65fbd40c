"""Prompts that ask for the text between a prefix and a suffix."""

from sayso.errors import RequestError
from sayso.text.vocabulary import Vocabulary

# The tokens that go before the prefix, before the suffix and before the middle.
_FAMILIES = (
    ("<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"),
    ("<fim_prefix>", "<fim_suffix>", "<fim_middle>"),
    ("<fim-prefix>", "<fim-suffix>", "<fim-middle>"),
    ("<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>"),
    ("▁<PRE>", "▁<SUF>", "▁<MID>"),
)
_ENDS = ("<|endoftext|>", "<|fim_pad|>", "<|file_sep|>", "<|repo_name|>", "<file_sep>", "▁<EOT>")


def infill_tokens(vocabulary: Vocabulary, prefix: str, suffix: str, param: str) -> list[int]:
    for family in _FAMILIES:
        if all(spelling in vocabulary.added for spelling in family):
            before, between, after = (vocabulary.added[spelling] for spelling in family)
            start, end = (vocabulary.encode_fragment(text) for text in (prefix, suffix))
            return [*vocabulary.conventions.prefix, before, *start, between, *end, after]
    raise RequestError(f"This model has no fill-in-the-middle tokens, which {param} needs.", param)


def infill_ends(vocabulary: Vocabulary) -> frozenset[int]:
    """Tokens that end a middle, though an instruction-tuned model does not list them as ends."""
    return frozenset(vocabulary.added[end] for end in _ENDS if end in vocabulary.added)
