"""Whether `logit_bias` is honoured."""

from sayso.check.findings import Fail, Inconclusive, Unsupported, quote
from sayso.check.replies import Reply
from sayso.check.target import PREDICTABLE, Target
from sayso.check.tokens import Token, ids_of_reply, unlikely_word


async def forces(target: Target) -> str:
    """A bias of +100 forces its token."""
    token = await unlikely_word(target)
    plain = target.request(PREDICTABLE, 3)
    biased = await target.generate(plain.but(logit_bias={token.id: 100}))
    bias = f"+100 on token {token.id} ({quote(token.text)})"
    said = biased.choice.said
    if _is_forced(biased, token):
        return f"{bias} gave {quote(said)}"
    if said.strip() and said == (await target.generate(plain)).choice.said:
        raise Fail(f"{bias} changed nothing: {quote(said)}", plain, biased.request)
    raise Inconclusive(f"{bias} gave {quote(said)}. The id may be another tokenizer's")


async def bans(target: Target) -> str:
    """A bias of -100 on the greedy token changes the reply."""
    plain = target.request(PREDICTABLE, 1)
    first = (await target.generate(plain)).choice.said
    if not first.strip():
        raise Inconclusive("The reply's first token has no text")
    ids = await ids_of_reply(target, plain, first)
    banned = plain.but(logit_bias=dict.fromkeys(ids, -100))
    instead = (await target.generate(banned)).choice.said
    if instead != first:
        return f"-100 turned {quote(first)} into {quote(instead)}"
    # If these ids steer the reply elsewhere, they were not that token's.
    for id in ids:
        forced = (await target.generate(plain.but(logit_bias={id: 100}))).choice.said
        if forced.strip() != first.strip():
            raise Inconclusive(f"Token {id} is {quote(forced)}, and not {quote(first)}")
    raise Fail(f"{quote(first)} came back despite -100 on its id", plain, banned)


async def survives_filters(target: Target) -> str:
    """A bias of +100 still forces its token under `top_p` 0.1 and `top_k` 1."""
    token = await unlikely_word(target)
    biased = target.request(PREDICTABLE, 3).but(logit_bias={token.id: 100}, temperature=1)
    if not _is_forced(await target.generate(biased), token):
        raise Inconclusive("The bias does not force its token even without a filter")
    held: list[str] = []
    for name, value in (("top_p", 0.1), ("top_k", 1)):
        try:
            reply = await target.generate(biased.but(**{name: value}))
        except Unsupported:
            if held:  # top_k is not OpenAI's
                break
            raise
        if not _is_forced(reply, token):
            raise Fail(
                f"{name} {value} cancelled +100 on {quote(token.text)}: {quote(reply.choice.said)}",
                biased,
                reply.request,
            )
        held.append(f"{name} {value}")
    return f"+100 on {quote(token.text)} held under {' and '.join(held)}"


def _is_forced(reply: Reply, token: Token) -> bool:
    return "".join(reply.choice.said.split()).startswith(token.text.strip() * 2)
