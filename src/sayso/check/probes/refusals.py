"""Whether a request that cannot be served gets a prompt error, and not a hang or a pretence."""

import asyncio
import time

from sayso.check.connection import Exchange
from sayso.check.findings import Fail, Inconclusive, quote
from sayso.check.probes.structure import SCHEMA, with_schema
from sayso.check.replies import read_reply
from sayso.check.request import FILLER, Request
from sayso.check.target import PREDICTABLE, Target
from sayso.check.tokens import context_size

_LARGEST_CONTEXT = 1 << 21


async def bad_schema(target: Target) -> str:
    """A schema that cannot compile is a 400, before any stream begins."""
    request = target.chat(PREDICTABLE, 2)
    await target.generate(with_schema(request, SCHEMA))
    dangling = with_schema(request, SCHEMA | {"properties": {"zq": {"$ref": "#/$defs/missing"}}})
    for stream in (False, True):
        exchange = await target.send(dangling.but(stream=stream))
        await _require_refusal(target, exchange, "A schema with a $ref to nowhere")
    return exchange.summary


async def bad_request(target: Target) -> str:
    """A malformed request gets a 400 at once, and does not hang."""
    sound = target.request(PREDICTABLE, 1, target.routes[-1])
    key = "messages" if sound.is_chat else "prompt"
    request = sound.but(**{key: True})
    patience = target.timeout / 3
    for _ in range(2):
        try:
            async with asyncio.timeout(patience):
                exchange = await target.send(request)
        except TimeoutError:
            # Refusing takes no work, so only a busy server has an excuse.
            began = time.monotonic()
            await target.generate(sound)
            if time.monotonic() - began > patience / 4:
                raise Inconclusive("No answer in time, but the server is slow anyway") from None
        else:
            await _require_refusal(target, exchange, f'"{key}": true')
            return exchange.summary
    raise Fail(
        f'"{key}": true got no answer in {patience:.3g} s, twice, while sound requests did', request
    )


async def overflow(target: Target) -> str:
    """A prompt longer than the context is a 400, streamed or not, or else is reported as cut."""
    if not (size := await context_size(target)):
        raise Inconclusive("The server does not state its context size: give --context-size")
    if size > _LARGEST_CONTEXT:
        raise Inconclusive(f"A context of {size} tokens is too large to fill")
    request = target.request(FILLER * size, 1)
    what = f"A prompt of {2 * size} words for a context of {size}"
    exchange = await target.send(request)
    if exchange.status == 200:
        return _judge_acceptance(request, exchange, what, size)
    await _require_refusal(target, exchange, what)
    await _require_refusal(target, await target.send(request.but(stream=True)), what)
    return exchange.summary


def _judge_acceptance(request: Request, exchange: Exchange, what: str, size: int) -> str:
    tokens = read_reply(exchange).usage.prompt_tokens
    match exchange.json:
        case {"truncated": True}:
            return f"{what} was cut, and the reply says so"
    if tokens and tokens <= size:
        raise Fail(f"{what} was cut to {tokens} tokens, with no error or notice", request)
    raise Inconclusive(
        f"{what} was served, with prompt_tokens {quote(tokens)}. The context may be larger"
    )


async def _require_refusal(target: Target, exchange: Exchange, what: str) -> None:
    request = exchange.request
    what += ", streamed," * bool(request.field("stream"))
    if exchange.refused:
        return
    if exchange.status == 200:
        late = f", and only then the error {exchange.words}" * bool(
            exchange.streamed and exchange.words
        )
        raise Fail(f"{what} got HTTP 200{late}", request)
    if exchange.status == 500:
        await target.generate(target.request(PREDICTABLE, 1))
        if (await target.send(request)).status == 500:
            raise Fail(f"{what} got a status that clients retry: {exchange.summary}", request)
    raise Inconclusive(f"{what} got {exchange.summary}")
