"""Whether the same request gives the same answer."""

import asyncio
import secrets

from sayso.check.findings import Fail, Inconclusive, Unsupported, quote
from sayso.check.replies import Reply
from sayso.check.request import Request
from sayso.check.target import OPEN_ENDED, Target

_UNRELATED = ("List some rivers: Nile,", "def fibonacci(n):", "To bake bread, first")


async def greedy(target: Target) -> str:
    """Temperature 0 gives one text, whatever the seed."""
    request = await _warmed(target, target.request(OPEN_ENDED, 5))
    replies = [await target.generate(request.but(seed=seed)) for seed in (1, 2, 3)]
    texts = [reply.choice.said for reply in replies]
    if len(set(texts)) == 3:
        raise Fail(f"Temperature 0 gave {quote(texts)}", *(reply.request for reply in replies))
    if len(set(texts)) == 2:
        raise Inconclusive(f"A near tie, or sampling: {quote(texts)}")
    if not texts[0]:
        raise Inconclusive("The replies have no text")
    return f"{quote(texts[0])} with three seeds"


async def seed(target: Target) -> str:
    """A seed repeats a sampled reply, and 0 is a seed."""
    request = await _warmed(target, target.request(OPEN_ENDED, 6).but(temperature=1.5))
    samples = set()
    for value in (1234, 0):
        seeded = request.but(seed=value)
        texts = [(await target.generate(seeded)).choice.said for _ in range(2)]
        if texts[0] != texts[1]:
            # Rounding can tip a draw now and then, but not a new way each time.
            texts += [(await target.generate(seeded)).choice.said for _ in range(2)]
            if len(set(texts)) < len(texts):
                raise Inconclusive(f"Seed {value} repeats only at times: {quote(texts)}")
            raise Fail(f"Seed {value} gave {quote(texts)}", seeded, seeded)
        samples.add(texts[0])
    if len(samples) == 1:
        raise Inconclusive(f"Different seeds gave the same text: {quote(samples.pop())}")
    return "Seeds 1234 and 0 each repeat their own text"


async def cache(target: Target) -> str:
    """A new prompt gives the same text and logprobs when it is sent again."""
    request = await _scored(target, _never_seen(target))
    cold, warm = await target.generate(request), await target.generate(request)
    if difference := _difference(cold, warm):
        if _difference(warm, await target.generate(request)):
            raise Inconclusive("The reply varies even while the cache stays warm")
        # Our prompt is cached by now, so the command needs another.
        fresh = await _scored(target, _never_seen(target))
        raise Fail(f"Cold and then warm, {difference}", fresh, fresh)
    return _same(cold, "cold and warm")


async def load(target: Target) -> str:
    """A request gives the same text and logprobs alone and among others."""
    request = await _warmed(target, await _scored(target, target.request(OPEN_ENDED, 5)))
    alone = await target.generate(request)
    crowd = [*(target.request(prompt, 8) for prompt in _UNRELATED), request]
    outcomes = await asyncio.gather(*map(target.generate, crowd), return_exceptions=True)
    for outcome in outcomes:
        if isinstance(outcome, Unsupported):
            raise Inconclusive(f"Among others: {outcome}")
        if isinstance(outcome, BaseException):
            raise outcome
        among = outcome
    if difference := _difference(alone, among):
        await _warmed(target, request)
        if _difference(alone, await target.generate(request)):
            raise Inconclusive("The reply varies even when it is alone")
        raise Fail(f"Alone and then among three others, {difference}", request, at_once=crowd)
    return _same(alone, "alone and among three others")


def _never_seen(target: Target) -> Request:
    return target.request(f"{secrets.randbelow(10**8):08}. {OPEN_ENDED}", 5)


async def _warmed(target: Target, request: Request) -> Request:
    await target.generate(request.but(max_tokens=1))
    return request


async def _scored(target: Target, request: Request) -> Request:
    """With logprobs if the server has them, which is tried on another prompt."""
    fields = {"logprobs": True, "top_logprobs": 1} if request.is_chat else {"logprobs": 1}
    try:
        await target.generate(target.request(_UNRELATED[0], 1).but(**fields))
    except Unsupported:
        return request
    return request.but(**fields)


def _difference(one: Reply, other: Reply) -> str | None:
    if one.choice.said != other.choice.said:
        return f"the text was {quote(one.choice.said)} and {quote(other.choice.said)}"
    gaps = [
        abs(a - b) for a, b in zip(one.choice.scores, other.choice.scores, strict=False) if a != b
    ]
    return f"the text was the same, but logprobs moved by up to {max(gaps):.2g}" if gaps else None


def _same(reply: Reply, when: str) -> str:
    if not reply.choice.scores:
        raise Inconclusive(f"The same text {when}, but no logprobs to show smaller changes")
    return f"The same text and {len(reply.choice.scores)} identical logprobs, {when}"
