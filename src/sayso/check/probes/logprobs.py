"""Whether logprobs come in the shapes that evaluation tools read."""

from sayso.check.findings import Fail, Inconclusive, Unsupported, quote
from sayso.check.probes.streams import rare_characters, split_a_character
from sayso.check.replies import Reply
from sayso.check.target import PREDICTABLE, Target
from sayso.check.tokens import bytes_of

_ARRAYS = ("tokens", "token_logprobs", "top_logprobs", "text_offset")


async def legacy_shape(target: Target) -> str:
    """`/completions` returns OpenAI's four arrays, with an entry for each token."""
    reply = await target.generate(target.request(PREDICTABLE, 3, "completions").but(logprobs=2))
    if not reply.choice.text:
        raise Inconclusive("The reply has no text")
    entries = _count_entries(reply)
    if not all(isinstance(top, dict) and top for top in reply.choice.logprobs["top_logprobs"]):
        raise Fail("top_logprobs does not map tokens to logprobs", reply.request)
    if reply.choice.finish_reason == "length" and entries < (reply.usage.completion_tokens or 0):
        tokens = reply.usage.completion_tokens
        raise Fail(f"{entries} logprobs for {tokens} tokens", reply.request)
    return f"Four arrays of {entries} entries"


async def echo(target: Target) -> str:
    """`echo` scores each token of the prompt, the first as null, and does so again when cached."""
    request = target.request(PREDICTABLE, 1, "completions").but(echo=True, logprobs=1)
    counts = []
    for _ in range(2):
        reply = await target.generate(request)
        if PREDICTABLE not in reply.choice.text:
            raise Fail(f"echo was ignored: the text is {quote(reply.choice.text)}", request)
        counts.append(entries := _count_entries(reply))
        if not (tokens := reply.usage.prompt_tokens):
            raise Inconclusive("The reply does not say how many tokens the prompt has")
        # A start token and an end token may each be counted but not shown.
        if entries < tokens - 1 or len(reply.choice.scores) < entries - 2:
            scored = len(reply.choice.scores)
            raise Fail(f"{scored} logprobs for a prompt of {tokens} tokens", request, request)
        if entries > tokens and reply.choice.logprobs["token_logprobs"][0] is not None:
            raise Fail("The first token has a logprob, though nothing precedes it", request)
    if counts[0] != counts[1]:
        raise Fail(f"{counts[0]} entries, then {counts[1]} for the same prompt", request, request)
    return f"{counts[0]} entries for a prompt of {tokens} tokens and a reply of one, twice"


async def chat_bytes(target: Target) -> str:
    """The `bytes` of chat logprobs join to the content, also where tokens split a character."""
    request = rare_characters(target, 7, "chat/completions").but(logprobs=True, top_logprobs=1)
    reply = await target.generate(request)
    # The limit may fall inside the last character.
    if not (text := reply.choice.text.rstrip("\ufffd").strip()):
        raise Inconclusive("The reply has no text")
    if not reply.choice.entries:
        raise Fail("logprobs was ignored: the reply has none", request)
    pieces = [bytes_of(entry) for entry in reply.choice.entries]
    if not any(pieces):
        raise Unsupported("The logprobs have no bytes")
    joined = b"".join(piece or b"" for piece in pieces).decode(errors="replace")
    if text not in joined:
        if "\ufffd" in text:
            raise Inconclusive(f"The model wrote bytes that are not UTF-8: {quote(text)}")
        raise Fail(f"The content is {quote(text)}, but the bytes join to {quote(joined)}", request)
    if not split_a_character(reply):
        raise Inconclusive(f"No character of {quote(text)} is known to span tokens")
    return f"The bytes of {len(pieces)} entries join to {quote(text)}"


def _count_entries(reply: Reply) -> int:
    logprobs = reply.choice.logprobs
    if not isinstance(logprobs, dict):
        raise Fail(f"logprobs was ignored: the reply has {quote(logprobs)}", reply.request)
    if missing := [name for name in _ARRAYS if not isinstance(logprobs.get(name), list)]:
        raise Fail(
            f"logprobs has {quote(list(logprobs))}, and lacks {', '.join(missing)}", reply.request
        )
    lengths = [len(logprobs[name]) for name in _ARRAYS]
    if len(set(lengths)) > 1 or not lengths[0]:
        raise Fail(f"The four arrays of logprobs have the lengths {lengths}", reply.request)
    return lengths[0]
