"""The vocabulary in a GGUF file's metadata."""

from collections.abc import Mapping
from enum import IntEnum
from typing import Any

from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    piece_normalizers,
    pre_tokenizers,
)

from sayso.errors import ModelError, UnsupportedModel
from sayso.text.pre_tokenizers import PRE_TOKENIZERS
from sayso.text.sentencepiece import merges_by_score
from sayso.text.tokenizer_lexicon import TokenizerLexicon
from sayso.text.vocabulary import Conventions, Vocabulary

_ROLES = {"bos": "bos", "eos": "eos", "unk": "unknown", "pad": "padding", "sep": "seperator"}
# Some converters filed these as ordinary added tokens.
_CONTROLS_BY_SPELLING = {
    "<start_of_turn>",
    "<end_of_turn>",
    "<|im_start|>",
    "<|im_end|>",
    "<|end|>",
}
# The converter files these control tokens of Gemma 4 likewise, so that libllama prints them.
_GEMMA4_CONTROLS = {
    *("<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>"),
    *("<|tool_response>", "<tool_response|>", '<|"|>'),
}


class _Kind(IntEnum):
    NORMAL = 1
    UNKNOWN = 2
    CONTROL = 3
    USER_DEFINED = 4


def read_gguf_vocabulary(metadata: Mapping[str, Any]) -> Vocabulary:
    prefix = "tokenizer.ggml."
    fields = {key.removeprefix(prefix): metadata[key] for key in metadata if key.startswith(prefix)}
    try:
        return _build(fields, metadata)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise ModelError(f"The file's vocabulary is incomplete or damaged ({error!r}).") from error


def _build(fields: Mapping[str, Any], metadata: Mapping[str, Any]) -> Vocabulary:
    builders = {
        "gpt2": _byte_pairs,
        "gemma4": _character_pairs,
        "llama": _sentence_pieces,
        "bert": _word_pieces,
        "t5": _unigrams,
    }
    if fields["model"] not in builders:
        raise UnsupportedModel(f"Vocabularies of the kind {fields['model']!r} are not supported.")
    tokens = fields["tokens"]
    kinds = fields.get("token_type", [_Kind.NORMAL] * len(tokens))
    tokenizer, defaults = builders[fields["model"]](fields)
    fields = defaults | dict(fields)
    if fields["model"] == "gemma4":  # the first files said no, and the model is lost without it
        fields["add_bos_token"] = True

    ids = {name: fields.get(f"{name}_token_id", -1) for name in (*_ROLES.values(), "eot", "eom")}
    ids = {name: id for name, id in ids.items() if type(id) is int and 0 <= id < len(tokens)}
    last = "seperator" if fields["model"] == "bert" else fields.get("add_eos_token") and "eos"
    suffix = [ids[last]] if last and last in ids else []
    is_bert = fields["model"] == "bert"
    conventions = Conventions(
        named={role: ids[name] for role, name in _ROLES.items() if name in ids},
        ends=[ids[name] for name in ("eos", "eot", "eom") if name in ids],
        prefix=[ids["bos"]] if fields.get("add_bos_token") else [],
        suffix=suffix,
        between=suffix if is_bert else suffix * 2,  # RoBERTa's way
        has_segments=is_bert,
        templates=read_templates(metadata),
    )
    # GGUF has no place for this: Phi-3's control tokens swallow the white space after them.
    is_phi3 = metadata.get("general.architecture") == "phi3" and fields["model"] == "llama"
    controls = _CONTROLS_BY_SPELLING | (_GEMMA4_CONTROLS if fields["model"] == "gemma4" else set())
    added = [
        AddedToken(
            token,
            normalized=False,
            special=kind != _Kind.USER_DEFINED or token in controls,
            rstrip=is_phi3 and token not in ("<unk>", "<s>", "<|endoftext|>"),
        )
        for token, kind in zip(tokens, kinds, strict=True)
        if _Kind.UNKNOWN <= kind <= _Kind.USER_DEFINED
    ]
    return Vocabulary(TokenizerLexicon(tokenizer, added), conventions)


def _byte_pairs(fields: Mapping[str, Any]) -> tuple[Tokenizer, dict[str, Any]]:
    if not (family := PRE_TOKENIZERS.get(fields.get("pre", ""))):
        raise UnsupportedModel(
            f"The pre-tokenizer {fields.get('pre', '(unnamed)')!r} is not known, and a guess "
            "would give wrong tokens."
        )
    model = models.BPE(
        {token: id for id, token in enumerate(fields["tokens"])},
        [tuple(merge.split(" ", 1)) for merge in fields["merges"]],
        ignore_merges=family.whole_words,
        byte_level=True,
    )
    tokenizer = Tokenizer(model)
    splits = [pre_tokenizers.Split(Regex(pattern)) for pattern in family.patterns]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(splits)
    tokenizer.decoder = decoders.ByteLevel()
    if fields.get("normalizer.nfc"):
        tokenizer.normalizer = normalizers.NFC()
    return tokenizer, {"add_bos_token": family.adds_bos}


def _character_pairs(fields: Mapping[str, Any]) -> tuple[Tokenizer, dict[str, Any]]:
    """Gemma 4 spells its pieces as SentencePiece does, but lists its merges."""
    ids = {token: id for id, token in enumerate(fields["tokens"])}
    merges = [tuple(merge.split(" ", 1)) for merge in fields["merges"]]
    tokenizer = Tokenizer(models.BPE(ids, merges, byte_fallback=True))
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    return tokenizer, {}


def _sentence_pieces(fields: Mapping[str, Any]) -> tuple[Tokenizer, dict[str, Any]]:
    if fields.get("remove_extra_whitespaces") or fields.get("precompiled_charsmap"):
        raise UnsupportedModel("SentencePiece vocabularies that normalize text are not supported.")
    if len(set(fields["scores"])) == 1:  # as converted from a folder without tokenizer.model
        raise UnsupportedModel(
            "This SentencePiece vocabulary has no scores to order its merges by; the model's "
            "tokenizer.json, given with --tokenizer FILE, would do instead."
        )
    ids = {token: id for id, token in enumerate(fields["tokens"])}
    kinds = fields["token_type"]
    ordinary = {token: id for token, id in ids.items() if kinds[id] == _Kind.NORMAL}
    tokenizer = Tokenizer(
        models.BPE(ids, merges_by_score(ordinary, fields["scores"]), byte_fallback=True)
    )
    leading = [normalizers.Prepend("▁")] if fields.get("add_space_prefix", True) else []
    tokenizer.normalizer = normalizers.Sequence([*leading, normalizers.Replace(" ", "▁")])
    return tokenizer, {
        "add_bos_token": True,
        "unknown_token_id": 0,
        "bos_token_id": 1,
        "eos_token_id": 2,
    }


def _unigrams(fields: Mapping[str, Any]) -> tuple[Tokenizer, dict[str, Any]]:
    """SentencePiece's other kind, which XLM-RoBERTa has."""
    pieces = list(zip(fields["tokens"], fields["scores"], strict=True))
    tokenizer = Tokenizer(models.Unigram(pieces, fields["token_type"].index(_Kind.UNKNOWN)))
    if rules := fields.get("precompiled_charsmap"):
        tokenizer.normalizer = normalizers.Precompiled(bytes(byte & 0xFF for byte in rules))
    tokenizer.piece_normalizer = piece_normalizers.Metaspace(
        prepend="always" if fields.get("add_space_prefix") else "never",
        whitespace_match="any_unicode" if fields.get("remove_extra_whitespaces") else "only_space",
    )
    tokenizer.pre_tokenizer = pre_tokenizers.Split("▁", "merged_with_next")
    return tokenizer, {"add_eos_token": True}


def _word_pieces(fields: Mapping[str, Any]) -> tuple[Tokenizer, dict[str, Any]]:
    """GGUF marks the pieces that begin a word, where BERT marks those that continue one."""

    def spelling(token: str) -> str:
        is_bracketed = token.startswith("[") and token.endswith("]")
        return token if is_bracketed else token[1:] if token.startswith("▁") else f"##{token}"

    ids = {spelling(token): id for id, token in enumerate(fields["tokens"])}
    tokenizer = Tokenizer(models.WordPiece(ids))
    tokenizer.normalizer = normalizers.BertNormalizer(
        lowercase=fields.get("normalizer.lowercase", True),
        strip_accents=fields.get("normalizer.strip_accents"),
    )
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.decoder = decoders.WordPiece()
    ends = {"bos_token_id": ids["[CLS]"], "seperator_token_id": ids["[SEP]"]}
    return tokenizer, {"add_bos_token": True, **ends}


def read_templates(metadata: Mapping[str, Any]) -> dict[str, str]:
    prefix = "tokenizer.chat_template"
    return {
        key.removeprefix(prefix).removeprefix(".") or "default": value
        for key, value in metadata.items()
        if key.startswith(prefix) and isinstance(value, str)
    }
