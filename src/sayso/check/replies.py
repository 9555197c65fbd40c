"""Completions and chats, plain or streamed, read into one shape as a client would read them."""

import re
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel, ValidationError

from sayso.check.connection import Exchange
from sayso.check.findings import Broken, Inconclusive, Unsupported, quote
from sayso.check.request import Json, Request

# Some servers send a refusal as a 500.
_REFUSAL = re.compile(r"support|implement|requires|not (allowed|enabled)", re.IGNORECASE)


class Usage(BaseModel):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None


class Function(BaseModel):
    name: str | None = None
    arguments: str | None = None


class CallPart(BaseModel):
    """A whole tool call, or one delta of it."""

    index: int | None = None
    id: str | None = None
    function: Function = Function()


class _Message(BaseModel):
    content: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    tool_calls: list[CallPart] | None = None


class _ChoicePart(BaseModel):
    index: int | None = None
    text: str | None = None
    message: _Message | None = None
    delta: _Message | None = None
    finish_reason: str | None = None
    logprobs: Any = None


class Chunk(BaseModel):
    """A plain reply is a single one."""

    choices: list[_ChoicePart] = []
    usage: Usage | None = None


@dataclass(slots=True)
class Choice:
    index: int
    text: str = ""
    reasoning: str = ""
    pieces: int = 0
    call_parts: list[CallPart] = field(default_factory=list)
    finish_reasons: list[str] = field(default_factory=list)
    logprobs: Any = None

    @property
    def said(self) -> str:
        return self.reasoning + self.text

    @property
    def finish_reason(self) -> str | None:
        return self.finish_reasons[-1] if self.finish_reasons else None

    @property
    def entries(self) -> list[Json]:
        """The logprobs in chat's shape, which llama.cpp uses for completions too."""
        match self.logprobs:
            case {"content": list(entries)} if all(isinstance(e, dict) for e in entries):
                return entries
        return []

    @property
    def scores(self) -> list[float]:
        """The logprob of each token, from either shape."""
        match self.logprobs:
            case {"token_logprobs": list(values)}:
                pass
            case _:
                values = [entry.get("logprob") for entry in self.entries]
        return [value for value in values if isinstance(value, int | float)]


@dataclass(frozen=True, slots=True)
class Reply:
    exchange: Exchange
    chunks: list[Chunk]
    choices: list[Choice]

    @property
    def request(self) -> Request:
        return self.exchange.request

    @property
    def choice(self) -> Choice:
        return self.choices[0]

    @property
    def usage(self) -> Usage:
        return next((chunk.usage for chunk in reversed(self.chunks) if chunk.usage), Usage())


def require_success(exchange: Exchange) -> None:
    if exchange.refused or (exchange.status == 500 and _REFUSAL.search(exchange.words)):
        raise Unsupported(exchange.summary)
    if exchange.status == 500:
        raise Broken(exchange.summary)
    if exchange.status != 200:
        raise Inconclusive(exchange.summary)


def read_reply(exchange: Exchange) -> Reply:
    require_success(exchange)
    if exchange.streamed and exchange.words:
        raise Broken(f"The stream broke off with {exchange.words}")
    if exchange.streamed != bool(exchange.request.field("stream")):
        raise Broken(f"The reply is {'' if exchange.streamed else 'not '}an event stream")
    try:
        bodies = exchange.events if exchange.streamed else [exchange.json]
        chunks = [Chunk.model_validate(body) for body in bodies]
    except ValidationError as error:
        place = ".".join(map(str, error.errors()[0]["loc"]))
        what = f"a malformed {quote(place)}" if place else f"no JSON object: {exchange.words}"
        raise Broken(f"The reply has {what}") from error
    if not (choices := _join(chunks, exchange.streamed)):
        raise Broken(f"The reply has no choices {exchange.words}".strip())
    return Reply(exchange, chunks, choices)


def _join(chunks: list[Chunk], streamed: bool) -> list[Choice]:
    choices: dict[int, Choice] = {}
    for chunk in chunks:
        for position, part in enumerate(chunk.choices):
            index = part.index or 0
            choice = choices.setdefault(index if streamed else position, Choice(index))
            message = (part.delta if streamed else part.message) or _Message(content=part.text)
            reasoning = message.reasoning_content or message.reasoning or ""
            choice.text += message.content or ""
            choice.reasoning += reasoning
            choice.pieces += bool(message.content or reasoning)
            choice.call_parts += message.tool_calls or []
            choice.logprobs = part.logprobs or choice.logprobs
            if part.finish_reason:
                choice.finish_reasons.append(part.finish_reason)
    return list(choices.values())
