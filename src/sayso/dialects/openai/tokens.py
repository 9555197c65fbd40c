"""Tokenizing, in vLLM's shapes and in llama.cpp's, which share these paths."""

from typing import Any

from sayso.api.fields import Fields, Flat
from sayso.api.fields.chat import OptionalConversation
from sayso.api.fields.limits import TokenIds
from sayso.api.fields.options import ModelName
from sayso.dialects.openai.logprobs import spell
from sayso.dialects.route import Call, Json, warnings_as_json
from sayso.engine.rules import check_tokens
from sayso.errors import RequestError
from sayso.loading.loaded import LoadedModel


class TokenizeBody(Fields):
    model: ModelName = None
    # vLLM's
    prompt: str | None = None
    """A text to tokenize, in vLLM's shape. Give one of this, `messages` and `content`."""
    chat: Flat[OptionalConversation]
    return_token_strs: bool = False
    """With `prompt` or `messages`: also return each token's text."""
    # llama.cpp's
    content: str | None = None
    """A text to tokenize, in llama.cpp's shape."""
    add_special: bool = False
    """With `content`: add the tokenizer's BOS and the like."""
    parse_special: bool = True
    """With `content`: read a control token's spelling as that token."""
    with_pieces: bool = False
    """With `content`: return each token's text beside its id."""


class DetokenizeBody(Fields):
    model: ModelName = None
    tokens: TokenIds
    """The ids to turn into text."""
    with_pieces: bool = False
    """Also return each token's own text."""


async def tokenize(call: Call, body: TokenizeBody) -> Json:
    """Tokenize a `prompt` or `messages` as vLLM does, or a `content` as llama.cpp does."""
    if (body.prompt is not None) + (body.content is not None) + bool(body.chat.messages) != 1:
        raise RequestError("Give exactly one of prompt, content and messages.", "prompt")
    model = await call.hold(body.model)
    reply = await call.offload(lambda: _tokenize(model, body))
    return reply | warnings_as_json(body.unknown_fields())


def _tokenize(model: LoadedModel, body: TokenizeBody) -> Json:
    vocabulary = model.vocabulary
    if body.content is not None:
        ids = vocabulary.encode(body.content, wrap=body.add_special, controls=body.parse_special)
        if body.with_pieces:
            return {"tokens": _pieces(model, ids)}
        return {"tokens": ids}
    if body.prompt is not None:
        wrap = body.chat.add_special_tokens or not body.has("add_special_tokens")
        ids = vocabulary.encode(body.prompt, wrap=wrap)
    else:
        ids = model.chat.tokens(body.chat.conversation(), body.chat.add_special_tokens)
    return {
        "count": len(ids),
        "max_model_len": model.traits.context_size,
        "tokens": ids,
        "token_strs": [spell(vocabulary.piece(id)) for id in ids]
        if body.return_token_strs
        else None,
    }


def _pieces(model: LoadedModel, ids: list[int]) -> list[Json]:
    return [{"id": id, "piece": _piece(model.vocabulary.piece(id))} for id in ids]


def _piece(piece: bytes) -> Any:
    try:
        return piece.decode()
    except UnicodeDecodeError:
        return list(piece)


async def detokenize(call: Call, body: DetokenizeBody) -> Json:
    """The text of some tokens, under vLLM's key and under llama.cpp's."""
    model = await call.hold(body.model)
    check_tokens(body.tokens, model.traits.vocabulary_size, "tokens")
    text = await call.offload(lambda: model.vocabulary.decode(body.tokens))
    reply: Json = {"prompt": text, "content": text}
    if body.with_pieces:
        reply["pieces"] = await call.offload(lambda: _pieces(model, body.tokens))
    return reply | warnings_as_json(body.unknown_fields())


async def tokenizer_info(call: Call, body: None) -> Json:
    """The special tokens and the chat template."""
    model = await call.hold()
    return {
        "tokenizer_class": "PreTrainedTokenizerFast",
        **dict.fromkeys(("bos_token", "eos_token", "pad_token", "unk_token")),
        **model.vocabulary.named_spellings,
        "add_bos_token": bool(model.vocabulary.conventions.prefix),
        "model_max_length": model.traits.context_size,
        "chat_template": model.chat.source,
    }
