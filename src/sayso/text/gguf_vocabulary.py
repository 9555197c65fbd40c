"""The vocabulary in a GGUF file's metadata."""

from collections.abc import Mapping
from enum import IntEnum
from typing import Any

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, pre_tokenizers

from sayso.errors import ModelError, UnsupportedModel
from sayso.text.pre_tokenizers import PRE_TOKENIZERS
from sayso.text.vocabulary import Conventions, Vocabulary

_ROLES = {"bos": "bos", "eos": "eos", "unk": "unknown", "pad": "padding", "sep": "seperator"}


class _Kind(IntEnum):
    NORMAL = 1
    UNKNOWN = 2
    CONTROL = 3
    USER_DEFINED = 4


def read_gguf_vocabulary(metadata: Mapping[str, Any]) -> Vocabulary:
    prefix = "tokenizer.ggml."
    fields = {key.removeprefix(prefix): metadata[key] for key in metadata if key.startswith(prefix)}
    try:
        return _build(fields, _templates(metadata))
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise ModelError(f"The file's vocabulary is incomplete or damaged ({error!r}).") from error


def _build(fields: Mapping[str, Any], templates: Mapping[str, str]) -> Vocabulary:
    if fields["model"] != "gpt2":
        raise UnsupportedModel(f"Vocabularies of the kind {fields['model']!r} are not supported.")
    tokens = fields["tokens"]
    kinds = fields.get("token_type", [_Kind.NORMAL] * len(tokens))
    tokenizer, defaults = _byte_pairs(fields)
    fields = defaults | dict(fields)

    ids = {name: fields.get(f"{name}_token_id", -1) for name in (*_ROLES.values(), "eot", "eom")}
    ids = {name: id for name, id in ids.items() if 0 <= id < len(tokens)}
    conventions = Conventions(
        named={role: ids[name] for role, name in _ROLES.items() if name in ids},
        ends=[ids[name] for name in ("eos", "eot", "eom") if name in ids],
        prefix=[ids["bos"]] if fields.get("add_bos_token") else [],
        suffix=[ids["eos"]] if fields.get("add_eos_token") else [],
        templates=templates,
    )
    added = [
        AddedToken(token, normalized=False, special=kind != _Kind.USER_DEFINED)
        for token, kind in zip(tokens, kinds, strict=True)
        if _Kind.UNKNOWN <= kind <= _Kind.USER_DEFINED
    ]
    return Vocabulary(tokenizer, conventions, added)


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
    return tokenizer, {"add_bos_token": family.adds_bos}


def _templates(metadata: Mapping[str, Any]) -> dict[str, str]:
    prefix = "tokenizer.chat_template"
    return {
        key.removeprefix(prefix).removeprefix(".") or "default": value
        for key, value in metadata.items()
        if key.startswith(prefix) and isinstance(value, str)
    }
