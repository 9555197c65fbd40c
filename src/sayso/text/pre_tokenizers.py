"""How each family splits text into words before byte-pair merging, by its name in GGUF files."""

from typing import NamedTuple


class PreTokenizer(NamedTuple):
    patterns: tuple[str, ...]  # applied in turn
    whole_words: bool = False  # a word that is in the vocabulary skips the merges
    adds_bos: bool = False  # for files that do not say


_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"

_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_DEEPSEEK = (
    r"\p{N}{1,3}",
    "[\u4e00-\u9fa5\u3040-\u30ff]+",  # Han and kana
    r"[!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|"
    + _SPACES,
)


def _like_gpt4(number: str, letter: str = r"\p{L}") -> str:
    return rf"{_CONTRACTION}|{_LEAD}[{letter}]+|{number}| ?[^\s{letter}\p{{N}}]+[\r\n]*|{_SPACES}"


def _by_case(ending: str, number: str) -> str:
    words = f"{_LEAD}{_UPPER}*{_LOWER}+{ending}|{_LEAD}{_UPPER}+{_LOWER}*{ending}"
    return rf"{words}|{number}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}"


_FAMILIES = {
    ("gpt-2", "phi-2"): PreTokenizer((_GPT2,)),
    ("smollm", "starcoder", "refact", "command-r"): PreTokenizer((r"\p{N}", _GPT2)),
    ("llama-bpe", "llama3", "llama-v3", "falcon3", "lfm2"): PreTokenizer(
        (_like_gpt4(r"\p{N}{1,3}"),), whole_words=True, adds_bos=True
    ),
    ("dbrx", "smaug-bpe"): PreTokenizer((_like_gpt4(r"\p{N}{1,3}"),)),
    ("qwen2", "deepseek-r1-qwen", "stablelm2"): PreTokenizer((_like_gpt4(r"\p{N}"),)),
    ("qwen35",): PreTokenizer((_like_gpt4(r"\p{N}", r"\p{L}\p{M}"),)),
    ("glm4",): PreTokenizer((_like_gpt4(r"\p{N}{1,3}"),), whole_words=True),
    ("deepseek-v3",): PreTokenizer(_DEEPSEEK),
    ("tekken", "pixtral"): PreTokenizer((_by_case("", r"\p{N}"),), whole_words=True, adds_bos=True),
    ("gpt-4o",): PreTokenizer((_by_case(f"{_CONTRACTION}?", r"\p{N}{1,3}"),)),
}
PRE_TOKENIZERS = {name: family for names, family in _FAMILIES.items() for name in names}
