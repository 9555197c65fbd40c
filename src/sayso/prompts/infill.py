"""Prompts that ask for the text between a prefix and a suffix."""

from collections.abc import Sequence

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
_REPOSITORIES = (("<|repo_name|>", "<|file_sep|>"), ("<repo_name>", "<file_sep>"))
_ENDS = ("<|endoftext|>", "<|fim_pad|>", "<|file_sep|>", "<|repo_name|>", "<file_sep>", "▁<EOT>")


def infill_marks(vocabulary: Vocabulary) -> list[int]:
    """Empty if the model cannot fill in the middle."""
    known = (family for family in _FAMILIES if vocabulary.added.keys() >= set(family))
    return [vocabulary.added[spelling] for spelling in next(known, ())]


def infill_tokens(vocabulary: Vocabulary, prefix: str, suffix: str, param: str) -> list[int]:
    if not (marks := infill_marks(vocabulary)):
        message = f"This model has no fill-in-the-middle tokens, which {param} needs."
        raise RequestError(message, param)
    before, between, after = marks
    start, end = (vocabulary.encode_fragment(text) for text in (prefix, suffix))
    return [*vocabulary.conventions.prefix, before, *start, between, *end, after]


def infill_context(vocabulary: Vocabulary, files: Sequence[tuple[str, str]]) -> list[int]:
    """Other files, by name and text, as the model saw a repository's in training."""
    encode = vocabulary.encode_fragment
    for spellings in _REPOSITORIES:
        if files and all(spelling in vocabulary.added for spelling in spellings):
            header, separator = (vocabulary.added[spelling] for spelling in spellings)
            tokens = [header, *encode("project\n")]
            for name, text in [*files, ("file", "")]:
                tokens += [separator, *encode(f"{name}\n{text}")]
            return tokens
    return encode("".join(text for _, text in files)) if files else []


def infill_ends(vocabulary: Vocabulary) -> frozenset[int]:
    """Tokens that end a middle, though an instruction-tuned model does not list them as ends."""
    return frozenset(vocabulary.added[end] for end in _ENDS if end in vocabulary.added)
