"""KoboldCpp's API."""

import time
from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from typing import Any

from sayso.dialects.kobold import generate, information
from sayso.dialects.kobold.generate import GenerateBody, KeyBody
from sayso.dialects.kobold.watch import Watcher
from sayso.dialects.openai.errors import error_body as openai_error
from sayso.dialects.route import Call, Handler, Json, Route

_OWN_FIELDS = (
    *("rep_pen", "rep_pen_range", "sampler_order", "sampler_seed"),
    *("max_context_length", "stop_sequence", "memory", "genkey"),
)


def routes() -> list[Route]:
    watchers: dict[int, Watcher] = defaultdict(partial(Watcher, time.monotonic()))  # by tenant
    generator = generate.Generator(watchers)

    async def performance(call: Call, body: None) -> Json:
        """Figures of the latest generation, and of the queue."""
        return information.performance(watchers[call.tenant], call)

    own = partial(Route, error=generate.error_body)
    public = partial(own, "GET", is_public=True)
    borrowed = partial(Route, "POST", error=openai_error, chosen_by=has_own_field)
    found = [
        own("POST", "/api/extra/generate/stream", generator.stream, GenerateBody),
        own("POST", "/api/extra/abort", generator.abort, KeyBody, may_be_empty=True),
        own("POST", "/api/extra/tokencount", information.count_tokens, information.CountBody),
        own("POST", "/api/extra/tokenize", information.count_tokens, information.CountBody),
        own("POST", "/api/extra/detokenize", information.detokenize, information.IdsBody),
        own("GET", "/api/extra/perf", performance),
        own("GET", "/api/extra/preloadstory", _fixed({})),
        # A client asks for these before it knows whether it needs a key.
        public("/api/extra/version", information.version),
        public("/api/extra/true_max_context_length", information.context_length),
        borrowed("/v1/completions", generator.complete, generate.CompletionBody),
        borrowed("/v1/chat/completions", generator.answer, generate.ChatBody),
    ]
    for method in ("POST", "GET"):
        found += [
            own(method, "/api/extra/generate/check", generator.check, KeyBody, may_be_empty=True),
            own(
                method,
                "/api/extra/last_logprobs",
                generator.last_logprobs,
                KeyBody,
                may_be_empty=True,
            ),
        ]
    for base in ("/api/v1", "/api/latest"):
        found += [
            own("POST", f"{base}/generate", generator.generate, GenerateBody),
            own("GET", f"{base}/model", information.model_name),
            public(f"{base}/config/max_context_length", information.context_length),
            *(public(base + path, _fixed(reply)) for path, reply in information.FIXED.items()),
        ]
    return found


def has_own_field(values: Mapping[str, Any]) -> bool:
    return any(values.get(name) is not None for name in _OWN_FIELDS)


def _fixed(reply: Any) -> Handler:
    async def handler(call: Call, body: None) -> Any:
        """A value that clients ask for, and that never changes."""
        return reply

    return handler
