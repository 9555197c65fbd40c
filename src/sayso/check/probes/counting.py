"""Whether choices, tokens and endings are counted and reported truly."""

import secrets

from sayso.check.findings import Fail, Inconclusive, quote
from sayso.check.replies import Reply, read_reply
from sayso.check.target import OPEN_ENDED, PREDICTABLE, Target
from sayso.check.tokens import end_token_spelling


async def choices(target: Target) -> str:
    """`n` gives that many different choices, each finished, and counts the prompt once."""
    single = target.request(OPEN_ENDED, 6).but(temperature=1.5)
    request = single.but(n=3)
    reply = await target.generate(request)
    if (indexes := sorted(choice.index for choice in reply.choices)) != [0, 1, 2]:
        raise Fail(f"n 3 gave choices with the indexes {quote(indexes)}", request)
    if not all(choice.finish_reason for choice in reply.choices):
        raise Fail("A choice has no finish reason", request)
    once = (await target.generate(single.but(max_tokens=1))).usage.prompt_tokens
    if once and (counted := reply.usage.prompt_tokens or 0) >= 2 * once:
        raise Fail(f"A prompt of {once} tokens counts as {counted} with n 3", single, request)
    if len(_texts(reply)) > 1:
        return f"3 choices, of which {len(_texts(reply))} differ"
    # Chance cannot keep making triplets of texts that differ from request to request.
    batches = [_texts(reply)] + [_texts(await target.generate(request)) for _ in range(2)]
    if all(len(batch) == 1 for batch in batches) and len(set.union(*batches)) == 3:
        raise Fail(f"The 3 choices are always copies, such as {quote(reply.choice.said)}", request)
    raise Inconclusive(
        f"The 3 choices were the same, perhaps by chance: {quote(reply.choice.said)}"
    )


async def usage(target: Target) -> str:
    """Usage adds up, matches the limit that was reached, and does not shrink with a warm cache."""
    request, fresh = (
        target.request(f"{secrets.randbelow(10**8):08}. {PREDICTABLE}", 3) for _ in "ab"
    )
    counts = []
    for _ in range(2):
        reply = await target.generate(request)
        prompt, completion = reply.usage.prompt_tokens, reply.usage.completion_tokens
        if not prompt or completion is None or prompt + completion != reply.usage.total_tokens:
            raise Fail(f"The usage is missing or does not add up: {reply.usage}", request)
        if reply.choice.finish_reason == "length" and completion != 3:
            raise Fail(f"Cut off by max_tokens 3, but completion_tokens is {completion}", request)
        counts.append(prompt)
    if counts[0] != counts[1]:
        raise Fail(f"prompt_tokens was {counts[0]} cold and {counts[1]} warm", fresh, fresh)
    return f"{prompt} + {completion} tokens, cold and warm"


async def stream_usage(target: Target) -> str:
    """A stream has a usage chunk when asked for one, and only then."""
    plain = target.request(PREDICTABLE, 2, target.routes[-1])
    unasked = await target.generate(plain.but(stream=True))
    if any(chunk.usage and not chunk.choices for chunk in unasked.chunks):
        raise Fail("A usage chunk with no choices came unasked", unasked.request)
    asked = await target.generate(unasked.request.but(stream_options={"include_usage": True}))
    if asked.exchange.abandoned:
        raise Inconclusive("The stream ran far past max_tokens")
    if (streamed := asked.usage.prompt_tokens) is None:
        raise Fail("include_usage was ignored: the stream has no usage", asked.request)
    expected = (await target.generate(plain)).usage.prompt_tokens
    if expected and streamed != expected:
        raise Fail(
            f"prompt_tokens is {expected} plain, but {streamed} streamed", plain, asked.request
        )
    return "Usage came when asked for, and no chunk of it otherwise"


async def finish_reason(target: Target) -> str:
    """A reply that the limit cuts off says `length`, on each route, streamed or not."""
    for route in target.routes:
        for stream in (False, True):
            request = target.request(PREDICTABLE, 2, route).but(stream=stream)
            short = (await target.generate(request)).choice
            if short.finish_reason == "length":
                continue
            cut, longer = await target.compare(
                request, request.but(max_tokens=6), lambda reply: reply.choice.said
            )
            rest = longer.choice.said.removeprefix(cut.choice.said)
            if cut.choice.finish_reason == "length" or rest in ("", longer.choice.said):
                raise Inconclusive(f"The model may have ended by itself: {quote(short.said)}")
            raise Fail(
                f"{quote(cut.choice.said)} was cut off before {quote(rest)}, "
                f"but the finish reason is {quote(cut.choice.finish_reason)}",
                request,
                longer.request,
            )
    return "length, streamed or not"


async def token_limit(target: Target) -> str:
    """`max_completion_tokens` limits a chat."""
    # Streamed and abandoned early, since nothing else would limit a server that ignores it.
    request = target.chat(OPEN_ENDED, None).but(max_completion_tokens=2, stream=True)
    choice = read_reply(await target.connection.send(request, max_events=40)).choice
    # A server may send a token in several pieces, but two tokens are not ten words.
    if len(choice.said.split()) >= 10:
        raise Fail(f"max_completion_tokens 2 gave {quote(choice.said)}", request)
    if choice.finish_reason != "length":
        raise Inconclusive(f"The model may have ended by itself: {quote(choice.said)}")
    return f"max_completion_tokens 2 gave {quote(choice.said)}"


async def control_tokens(target: Target) -> str:
    """A control token's spelling in a user's message stays text."""
    if not (spelling := await end_token_spelling(target)):
        raise Inconclusive("The server does not say how its end token is spelled")
    once, thrice = (target.chat(f"a{spelling * times}a", 1) for times in (1, 3))
    fewer, more = [
        (await target.generate(request)).usage.prompt_tokens for request in (once, thrice)
    ]
    if not fewer or not more or more < fewer + 2:
        raise Inconclusive(f"The usage does not show what became of {quote(spelling)}")
    if more == fewer + 2:
        raise Fail(
            f"Each {quote(spelling)} in a user's message became one token: the control token",
            once,
            thrice,
        )
    return f"Two more of {quote(spelling)} in a user's message are {more - fewer} tokens of text"


def _texts(reply: Reply) -> set[str]:
    return {choice.said for choice in reply.choices}
