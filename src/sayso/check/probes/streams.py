"""Whether a stream carries what the plain reply does."""

from sayso.check.findings import Fail, Inconclusive, quote
from sayso.check.replies import Reply
from sayso.check.request import Request
from sayso.check.target import PREDICTABLE, Route, Target

# Few vocabularies have a token for either character.
_RARE = "🦩龘" * 4


def rare_characters(target: Target, max_tokens: int, route: Route) -> Request:
    """A request that even a tiny model answers by copying characters of several tokens each."""
    request = target.request(_RARE, max_tokens, route)
    if not request.is_chat:
        return request
    ask = {"role": "user", "content": f"Repeat: {_RARE[:4]}"}
    return request.but(messages=[ask, {"role": "assistant", "content": _RARE[:4]}, ask])


def split_a_character(reply: Reply) -> bool:
    """More tokens than characters prove it. One token is allowed for the end of the reply."""
    said = reply.choice.said
    whole = said.replace("\ufffd", "")
    return not whole.isascii() and (reply.usage.completion_tokens or 0) - 1 > len(said)


async def same_text(target: Target) -> str:
    """On each route, the pieces of a stream join to the plain reply."""
    texts = []
    for route in target.routes:
        texts.append((await _both_ways(target, target.request(PREDICTABLE, 6, route))).choice.said)
    if not any(texts):
        raise Inconclusive("The replies have no text")
    return f"Both ways: {' and '.join(map(quote, texts))}"


async def whole_characters(target: Target) -> str:
    """So they do when characters span tokens, and when the limit falls inside one."""
    route = target.routes[0]
    replies = [await _both_ways(target, rare_characters(target, limit, route)) for limit in (7, 8)]
    said = quote(replies[-1].choice.said)
    if not any(map(split_a_character, replies)):
        raise Inconclusive(f"No character of {said} is known to span tokens")
    return f"Both ways: {said}, from {replies[-1].usage.completion_tokens} tokens"


async def proper_end(target: Target) -> str:
    """A stream has one finish reason, and then `[DONE]`."""
    for route in target.routes:
        request = target.request(PREDICTABLE, 2, route).but(stream=True)
        reply = await target.generate(request)
        if reply.exchange.abandoned:
            raise Inconclusive("The stream ran far past max_tokens")
        if len(reasons := reply.choice.finish_reasons) != 1:
            raise Fail(f"The stream's finish reasons are {quote(reasons)}, not one", request)
        if not reply.exchange.done:
            raise Fail("The stream ended without [DONE]", request)
    return "One finish reason, then [DONE]"


async def _both_ways(target: Target, request: Request) -> Reply:
    plain, streamed = await target.compare(request, request.but(stream=True), _said)
    if _said(plain) != _said(streamed):
        raise Fail(
            f"Plain {quote(_said(plain))}, but streamed {quote(_said(streamed))}",
            plain.request,
            streamed.request,
        )
    return plain


def _said(reply: Reply) -> str:
    # Servers differ, harmlessly, in the white space that they keep around thoughts.
    choice = reply.choice
    return choice.reasoning.strip() + choice.text.strip() if choice.reasoning else choice.text
