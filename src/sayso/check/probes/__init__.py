"""Each probe tries one property, which its docstring states."""

from collections.abc import Awaitable, Callable

from sayso.check.probes import (
    bias,
    counting,
    logprobs,
    refusals,
    repeatability,
    stops,
    streams,
    structure,
)
from sayso.check.target import Target

# Those that a server may be slow to get over come last, where they cannot delay the others.
PROBES: dict[str, Callable[[Target], Awaitable[str]]] = {
    "bias": bias.forces,
    "bias-ban": bias.bans,
    "bias-filters": bias.survives_filters,
    "stream": streams.same_text,
    "stream-end": streams.proper_end,
    "characters": streams.whole_characters,
    "stop": stops.matched,
    "stop-unmatched": stops.unmatched,
    "logprobs": logprobs.legacy_shape,
    "echo": logprobs.echo,
    "logprob-bytes": logprobs.chat_bytes,
    "greedy": repeatability.greedy,
    "seed": repeatability.seed,
    "cache": repeatability.cache,
    "load": repeatability.load,
    "n": counting.choices,
    "usage": counting.usage,
    "stream-usage": counting.stream_usage,
    "finish-reason": counting.finish_reason,
    "control-tokens": counting.control_tokens,
    "token-limit": counting.token_limit,
    "schema": structure.schema,
    "tool-choice": structure.tool_choice,
    "tool-stream": structure.tool_stream,
    "tool-cutoff": structure.tool_cutoff,
    "base64": structure.base64_embeddings,
    "bad-schema": refusals.bad_schema,
    "bad-request": refusals.bad_request,
    "overflow": refusals.overflow,
}
