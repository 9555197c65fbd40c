"""Whether schemas, tool calls and encodings come as they were asked for."""

import base64
import json

from sayso.check.findings import Fail, Inconclusive, quote
from sayso.check.replies import Reply, require_success
from sayso.check.request import Json, Request
from sayso.check.target import PREDICTABLE, Target

# No model would write this unprompted, and one option is a prefix of the other.
_OPTIONS = ["pen", "pencil"]
SCHEMA = {
    "type": "object",
    "properties": {"zq": {"type": "string", "enum": _OPTIONS}},
    "required": ["zq"],
    "additionalProperties": False,
}
_TOOL = {"type": "function", "function": {"name": "pick", "parameters": SCHEMA}}
_NAMED = {"type": "function", "function": {"name": "pick"}}
_CALL_TOKENS = 40


def with_schema(request: Request, schema: Json) -> Request:
    wrapped = {"name": "answer", "schema": schema, "strict": True}
    return request.but(response_format={"type": "json_schema", "json_schema": wrapped})


async def schema(target: Target) -> str:
    """A reply fits the strict JSON schema in `response_format`, which the prompt never mentions."""
    request = with_schema(target.chat(PREDICTABLE, 24), SCHEMA)
    choice = (await target.generate(request)).choice
    documents = [{"zq": option} for option in _OPTIONS]
    if _parse(choice.text) in documents:
        return f"The reply is {quote(choice.text)}"
    if choice.finish_reason == "length":
        begun = "".join(choice.text.split())
        whole = (json.dumps(document, separators=(",", ":")) for document in documents)
        # A server may let the model think first, and parse that out only once it is complete.
        if begun.startswith(("<", "`", "[THINK")) or any(text.startswith(begun) for text in whole):
            raise Inconclusive(f"The tokens ran out first: {quote(choice.said)}")
    raise Fail(f"The reply does not fit the schema: {quote(choice.text)}", request)


async def tool_choice(target: Target) -> str:
    """`tool_choice` is enforced: `required`, a named tool, and `none`."""
    offered = _with_tool(target)
    unproven = None
    for name, value in (("required", "required"), ("naming a tool", _NAMED)):
        request = offered.but(tool_choice=value)
        reply = await target.generate(request)
        if reply.choice.call_parts:
            continue
        evidence = f"tool_choice {name} gave no call, but {quote(reply.choice.said)}"
        if reply.choice.finish_reason == "stop":
            raise Fail(evidence, request)
        unproven = Inconclusive(f"{evidence}, until the tokens ran out")
    if unproven:
        raise unproven
    request = _with_tool(target, "Call the tool pick.").but(tool_choice="none", max_tokens=12)
    if (await target.generate(request)).choice.call_parts:
        raise Fail("tool_choice none gave a call", request)
    return "required and a named tool each gave a call, and none gave no call"


async def tool_stream(target: Target) -> str:
    """Tool deltas have an index, give id and name once, and join to the plain reply's call."""
    request = _with_tool(target)
    plain, streamed = await target.compare(request, request.but(stream=True), _arguments)
    if not plain.choice.call_parts or plain.choice.finish_reason == "length":
        raise Inconclusive(f"The model made no whole call: {quote(plain.choice.said)}")
    parts = streamed.choice.call_parts
    if any(part.index is None for part in parts):
        raise Fail("A tool delta has no index", streamed.request)
    if _arguments(plain) != _arguments(streamed):
        raise Fail(
            f"Plain arguments {quote(_arguments(plain))}, "
            f"but streamed {quote(_arguments(streamed))}",
            request,
            streamed.request,
        )
    first = [part for part in parts if part.index == parts[0].index]
    ids = [part.id for part in first if part.id]
    name = "".join(part.function.name or "" for part in first)
    if len(ids) != 1 or name != plain.choice.call_parts[0].function.name:
        raise Fail(
            f"The deltas join to the id {quote(ids)} and name {quote(name)}", streamed.request
        )
    return f"{len(parts)} deltas join to the plain reply's call"


async def tool_cutoff(target: Target) -> str:
    """A tool call that the limit cuts off says `length`."""
    whole = await target.generate(_with_tool(target))
    tokens = whole.usage.completion_tokens
    if not whole.choice.call_parts or not tokens:
        raise Inconclusive(f"The model made no call of a known length: {quote(whole.choice.said)}")
    request = whole.request.but(max_tokens=max(1, tokens * 2 // 3))
    cut = await target.generate(request)
    seen = f"A call of {tokens} tokens, limited to {request.field('max_tokens')},"
    if cut.choice.finish_reason == "length":
        return f"{seen} says length"
    if isinstance(_arguments(cut), dict) or cut.usage.completion_tokens != request.field(
        "max_tokens"
    ):
        raise Inconclusive("The model ended within the lower limit")
    raise Fail(f"{seen} says {quote(cut.choice.finish_reason)}", request)


async def base64_embeddings(target: Target) -> str:
    """Embeddings come as base64 when asked, as OpenAI's SDK does by default."""
    request = target.post(f"{target.address.api}/embeddings", input="a", encoding_format="base64")
    exchange = await target.send(request)
    require_success(exchange)
    match exchange.json:
        case {"data": [{"embedding": str(encoded)}]}:
            try:
                size = len(base64.b64decode(encoded, validate=True))
            except ValueError:
                size = 0
            if size and size % 4 == 0:
                return f"{size // 4} floats in base64"
            raise Fail(f"The embedding is not float32 in base64: {quote(encoded, 40)}", request)
        case {"data": [{"embedding": list()}]}:
            raise Fail("encoding_format was ignored: the embedding is a list", request)
    raise Inconclusive(f"The reply has no embedding: {exchange.words}")


def _with_tool(target: Target, prompt: str = "Say hello.") -> Request:
    request = target.chat(prompt, _CALL_TOKENS)
    return request.but(tools=[_TOOL], tool_choice="required", parallel_tool_calls=False)


def _arguments(reply: Reply) -> object:
    """Of the first call; parsed if they can be, since a server may space them anew."""
    parts = reply.choice.call_parts
    if not parts:
        return None
    own = [p for p in parts if p.index == parts[0].index] if reply.exchange.streamed else parts[:1]
    text = "".join(part.function.arguments or "" for part in own)
    parsed = _parse(text)
    return text if parsed is None else parsed


def _parse(text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None
