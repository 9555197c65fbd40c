"""Whether stop strings end the text where they should, and only there."""

import re

from sayso.check.findings import Fail, Inconclusive, quote
from sayso.check.replies import Reply
from sayso.check.target import PREDICTABLE, Target


async def matched(target: Target) -> str:
    """The text ends just before a stop that begins inside a word, and none of the stop leaks."""
    free = await _free_reply(target)
    text = free.choice.text
    stop = _straddling_stop(text)
    expected = text[: text.index(stop)]
    for stream in (False, True):
        request = free.request.but(stop=[stop], stream=stream)
        choice = (await target.generate(request)).choice
        seen = f"Stop {quote(stop)} gave {quote(choice.text)}{' in a stream' * stream}"
        if stop in choice.text:
            raise Fail(f"{seen}, which contains it", request)
        if choice.text == expected:
            if choice.finish_reason != "stop":
                raise Fail(f"{seen}, with finish reason {quote(choice.finish_reason)}", request)
            continue
        # The model may have gone another way this time, unless it does just this every time.
        unstopped, stopped = await target.compare(free.request, request, _text)
        if (_text(unstopped), _text(stopped)) == (text, choice.text):
            raise Fail(f"{seen}, instead of {quote(expected)}", free.request, request)
        raise Inconclusive("The same greedy request gives different replies")
    return f"Stop {quote(stop)} cut {quote(text)} to {quote(expected)}, streamed or not"


async def unmatched(target: Target) -> str:
    """A stop that only begins, or that is only in the prompt, takes nothing from the text."""
    free = await _free_reply(target)
    text = free.choice.text
    stops = [f"{text[-3:]}@never"] + [word for word in ("March", "April") if word not in text]
    for stream in (False, True):
        request = free.request.but(stop=stops, stream=stream)
        if _text(await target.generate(request)) == text:
            continue
        whole, cut = await target.compare(free.request.but(stream=stream), request, _text)
        if _text(whole) != text:
            raise Inconclusive("The reply changes even without the stops")
        if _text(cut) != text:
            raise Fail(
                f"Stops {quote(stops)} never match, but cut {quote(text)} to {quote(_text(cut))}",
                whole.request,
                request,
            )
    return f"Stops {quote(stops)} left the text whole, streamed or not"


async def _free_reply(target: Target) -> Reply:
    reply = await target.generate(target.request(PREDICTABLE, 6))
    if reply.choice.reasoning or len(reply.choice.text) < 6:
        raise Inconclusive(f"Too little text to take a stop from: {quote(reply.choice.text)}")
    return reply


def _straddling_stop(text: str) -> str:
    """From inside one word to inside the next, so that it most likely splits two tokens."""
    for match in re.finditer(r"(?<=\w)\w\W+\w", text):
        if text.index(match[0]) == match.start():
            return match[0]
    raise Inconclusive(f"Too few words to take a stop from: {quote(text)}")


def _text(reply: Reply) -> str:
    return reply.choice.text
