"""Token ids and sizes, learned from whatever the server offers."""

import re
from typing import Any, NamedTuple

from sayso.check.findings import Inconclusive, Unsupported, quote
from sayso.check.request import Json, Request
from sayso.check.target import PREDICTABLE, Target

_WORDS = (" garden", " water", " house", " the", "q")
_NO_IDS = "No token ids on offer: no route tokenizes, and the logprobs have none"
# Text is tokenized after a digit, which joins with no letter, so that a start token or an added
# space cancels out.
_ANCHOR = "1"


class Token(NamedTuple):
    id: int
    text: str


async def unlikely_word(target: Target) -> Token:
    """A token of letters that the model would not repeat of its own accord."""
    if found := await _single_tokens(target, _WORDS, enough=1):
        return found[0]
    route = target.routes[-1]  # only chat gives vLLM's ids and text together
    for entry in await _entries_with_ids(target, target.request(PREDICTABLE, 4, route)):
        match entry:
            case {"top_logprobs": [_, *runners_up]}:
                for token in map(_token_of, reversed(runners_up)):
                    if token and re.fullmatch(" ?[A-Za-z]{2,}", token.text):
                        return token
    raise Inconclusive(_NO_IDS)


async def ids_of_reply(target: Target, request: Request, text: str) -> list[int]:
    """Ids among which is that of `text`, the single token that `request` generates."""
    for entry in await _entries_with_ids(target, request):
        if token := _token_of(entry):
            return [token.id]
    # A server may have stripped the token's space.
    spellings = dict.fromkeys((text, text.strip(), f" {text.strip()}"))
    found = await _single_tokens(target, tuple(spellings), enough=len(spellings))
    if text.strip().isalpha() and text in (token.text for token in found):
        return [token.id for token in found]
    raise Inconclusive(f"The server offers no way to learn the token id of {quote(text)}")


async def context_size(target: Target) -> int | None:
    if target.context_size:
        return target.context_size
    match target.listing:
        case {"max_model_len": int(size)} | {"context_length": int(size)} if size > 0:
            return size
        case {"context_window": int(size)} | {"meta": {"n_ctx": int(size)}} if size > 0:
            return size
    match await target.lookup(Request(f"{target.address.root}/props")):
        case {"default_generation_settings": {"n_ctx": int(size)}} if size > 0:
            return size
    return None


async def end_token_spelling(target: Target) -> str | None:
    for route in ("tokenizer_info", "props"):
        match await target.lookup(Request(f"{target.address.root}/{route}")):
            case {"eos_token": str(spelling)} if 3 <= len(spelling) <= 40:
                return spelling
    return None


async def _single_tokens(target: Target, texts: tuple[str, ...], enough: int) -> list[Token]:
    """Those of the texts that are one token each, by vLLM's route, llama.cpp's or KoboldCpp's."""
    routes = ("tokenize", "prompt"), ("tokenize", "content"), ("api/extra/tokencount", "prompt")
    for route, key in routes:
        request = target.post(f"{target.address.root}/{route}")
        if not (anchor := _ids(await target.lookup(request.but(**{key: _ANCHOR})))):
            continue
        found = []
        for text in texts:
            ids = _ids(await target.lookup(request.but(**{key: _ANCHOR + text})))
            if ids[:-1] == anchor:
                found.append(Token(ids[-1], text))
            if len(found) == enough:
                break
        return found
    return []


def _ids(body: Any) -> list[int]:
    match body:
        case {"tokens": list(ids)} | {"ids": list(ids)} if all(isinstance(id, int) for id in ids):
            return ids
    return []


async def _entries_with_ids(target: Target, request: Request) -> list[Json]:
    """llama.cpp puts ids in its logprobs anyway, and vLLM does when asked."""
    fields: Json = {"logprobs": True, "top_logprobs": 5} if request.is_chat else {"logprobs": 5}
    try:
        reply = await target.generate(request.but(**fields, return_tokens_as_token_ids=True))
    except Unsupported:
        return []
    match reply.choice.logprobs:
        case {"tokens": list(names)}:
            return [{"token": name} for name in names]
    return reply.choice.entries


def _token_of(entry: Any) -> Token | None:
    match entry:
        case {"id": int(id), "token": str(text)}:
            return Token(id, text)
        case {"token": str(name)} if named := re.fullmatch(r"token_id:([0-9]{1,9})", name):
            return Token(int(named[1]), (bytes_of(entry) or b"").decode(errors="replace"))
    return None


def bytes_of(entry: Json) -> bytes | None:
    match entry.get("bytes"):
        case list(values) if all(isinstance(value, int) and 0 <= value < 256 for value in values):
            return bytes(values)
    return None
