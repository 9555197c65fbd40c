"""ai00's API, which looks like OpenAI's but differs in its defaults and replies."""

from functools import partial

from sayso.api.fields import Flat
from sayso.api.fields.embedding import EmbeddingFields
from sayso.dialects.ai00 import chooses, generate, options
from sayso.dialects.openai import embeddings, models
from sayso.dialects.openai.errors import error_body
from sayso.dialects.route import Call, Json, Route


class _JoinedInput(EmbeddingFields):
    input: options.Joined
    """The text to embed. A list is joined into one."""


class EmbeddingBody(embeddings.EmbeddingBody):
    unsupported = {"layer": (0,), "embed_layer": (0,)}

    embedding: Flat[_JoinedInput]
    state: options.State = options.DEFAULT_STATE


async def embed(call: Call, body: EmbeddingBody) -> Json:
    """Embed a text. A list is joined into one."""
    reply = await embeddings.embed(call, body)
    count = reply["usage"]["prompt_tokens"]
    reply["usage"] |= {"prompt": count, "completion": 0, "total": count}
    return reply


async def list_models(call: Call, body: None) -> Json:
    """List the models."""
    listed = await models.list_models(call, body)
    return {"object": "list", "data": [entry | {"object": "models"} for entry in listed["data"]]}


def routes() -> list[Route]:
    own = partial(Route, error=error_body)
    return [
        route
        for base in ("/api/oai", "/api/oai/v1")
        for route in (
            own("POST", f"{base}/completions", generate.complete, options.CompletionBody),
            own("POST", f"{base}/chat/completions", generate.answer, options.ChatBody),
            own("POST", f"{base}/chooses", chooses.choose, chooses.ChoosesBody),
            own("POST", f"{base}/embeddings", embed, EmbeddingBody),
            own("GET", f"{base}/models", list_models),
        )
    ]
