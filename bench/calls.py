"""A request, what its reply must show, and the work that the reply is credited with."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from bench.errors import BenchError


class Unit(StrEnum):
    OUTPUT_TOKENS = "output tokens"
    PROMPT_TOKENS = "prompt tokens"
    OBJECTS = "objects"
    CHOICES = "choices"
    TURNS = "turns"


@dataclass(frozen=True, slots=True, kw_only=True)
class Call:
    """One request. The counts are the least that its reply may report."""

    path: str = "/v1/completions"
    body: Mapping[str, object]
    prompt_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    logprobs: int = 0
    json_fields: tuple[str, ...] = ()
    is_counted: bool = True  # if not, it takes time but earns nothing


def credit(call: Call, payload: bytes, unit: Unit) -> int:
    """The work in a reply, by its own usage. Raises unless it is all that was asked for."""
    try:
        reply = _usage_event(payload) if call.body.get("stream") else _parse(payload)
        _check_counts(call, reply)
        _check_object(call, reply)
    except (ValueError, LookupError, TypeError) as error:
        raise BenchError(f"Malformed reply ({error!r}): {payload[-300:]!r}") from error
    if not call.is_counted:
        return 0
    match unit:
        case Unit.OUTPUT_TOKENS:
            return int(reply["usage"]["completion_tokens"])
        case Unit.PROMPT_TOKENS:
            return int(reply["usage"]["prompt_tokens"])
        case Unit.OBJECTS | Unit.CHOICES | Unit.TURNS:
            return 1


def _parse(document: bytes) -> Any:
    reply = json.loads(document)
    if "error" in reply:
        raise BenchError(f"The reply is an error: {reply['error']}")
    return reply


def _usage_event(stream: bytes) -> Any:
    data = [line[5:].strip() for line in stream.splitlines() if line.startswith(b"data:")]
    events = [_parse(item) for item in data if item != b"[DONE]"]
    with_usage = [event for event in events if event.get("usage")]
    if not with_usage or data[-1] != b"[DONE]":
        raise BenchError("The stream ended without its usage or its [DONE].")
    return with_usage[-1]


def _check_counts(call: Call, reply: Any) -> None:
    usage = reply["usage"]
    cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens", 0)
    for name, asked, done in (
        ("prompt tokens", call.prompt_tokens, usage["prompt_tokens"]),
        ("cached tokens", call.cached_tokens, cached),
        ("output tokens", call.output_tokens, usage["completion_tokens"]),
        ("logprobs", call.logprobs, _count_logprobs(reply) if call.logprobs else 0),
    ):
        if done < asked:
            raise BenchError(f"The reply has {done} {name}, where {asked} were due.")


def _count_logprobs(reply: Any) -> int:
    logprobs = reply["choices"][0].get("logprobs") or {}
    # llama-server answers a legacy completion in the chat shape.
    return len(logprobs.get("token_logprobs") or logprobs.get("content") or ())


def _check_object(call: Call, reply: Any) -> None:
    if not call.json_fields:
        return
    content = reply["choices"][0]["message"]["content"]
    if set(json.loads(content)) != set(call.json_fields):
        raise BenchError(f"The object should have the fields {call.json_fields}: {content}")
