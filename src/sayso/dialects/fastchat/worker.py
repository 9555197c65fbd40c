"""What FastChat's controller and API server ask of a worker, apart from generating."""

from itertools import groupby
from typing import Annotated

from pydantic import Field

import sayso.limits as limits
from sayso.api.fields import Fields
from sayso.api.fields.limits import Count
from sayso.api.fields.options import ModelName
from sayso.dialects.openai import embeddings
from sayso.dialects.route import Call, Json
from sayso.loading.catalog import Catalog
from sayso.loading.loaded import LoadedModel

# Of FastChat's ways to lay out a chat, these two add nothing of their own, and have kept their
# numbers from release to release.
_ONE_SEPARATOR, _TWO_SEPARATORS = 4, 5


class ModelBody(Fields):
    model: ModelName = None


class PromptBody(ModelBody):
    prompt: str
    """The text whose tokens are counted."""


class Intention(PromptBody):
    max_tokens: Count
    """The room that its reply needs."""


class TokenCheckBody(Fields):
    prompts: Annotated[list[Intention], Field(max_length=limits.CHOICES)]
    """The prompts to check against the context."""


def status_of_worker(catalog: Catalog) -> Json:
    return {
        "model_names": [model.name for model in catalog.models],
        "speed": 1,
        "queue_length": sum(model.engine.unfinished() for model in catalog.pool.in_memory()),
    }


async def status(call: Call, body: None) -> Json:
    """The models, and how many requests are running or waiting."""
    return status_of_worker(call.catalog)


async def details(call: Call, body: ModelBody) -> Json:
    """The context size."""
    profile = await call.catalog.profile(await call.catalog.find(body.model))
    return {"context_length": profile.context_size}


async def count_tokens(call: Call, body: PromptBody) -> Json:
    """The length of a prompt."""
    vocabulary = (await call.hold(body.model)).vocabulary
    return {
        "count": len(await call.offload(lambda: vocabulary.encode(body.prompt))),
        "error_code": 0,
    }


async def check_tokens(call: Call, body: TokenCheckBody) -> Json:
    """Whether each prompt fits together with its reply."""

    def check(model: LoadedModel, item: Intention) -> Json:
        count, context = len(model.vocabulary.encode(item.prompt)), model.traits.context_size
        return {
            "fits": count + item.max_tokens <= context,
            "tokenCount": count,
            "contextLength": context,
        }

    async def check_all(name: str | None, items: list[Intention]) -> list[Json]:
        model = await call.hold(name)
        return await call.offload(lambda: [check(model, item) for item in items])

    runs = groupby(body.prompts, lambda item: item.model)
    return {"prompts": [each for name, items in runs for each in await check_all(name, [*items])]}


async def embed(call: Call, body: embeddings.EmbeddingBody) -> Json:
    """Embed one or more texts."""
    reply = await embeddings.embed(call, body)
    return {
        "embedding": [item["embedding"] for item in reply["data"]],
        "token_num": reply["usage"]["prompt_tokens"],
        "sayso": reply["sayso"],
    }


async def conversation_template(call: Call, body: ModelBody) -> Json:
    """The model's chat template, in the form from which FastChat builds prompts."""
    model = await call.hold(body.model)
    system, user, assistant, default = await call.offload(lambda: model.markers)

    def literal(text: str) -> str:
        return text.replace("{", "{{").replace("}", "}}")

    stops = [*model.vocabulary.conventions.chat_stops]
    stops += [] if assistant.closing else [user.opening.strip()]
    conversation = {
        "name": model.name,
        "system_template": f"{literal(system.opening)}{{system_message}}{literal(system.closing)}",
        "system_message": default,
        "roles": [user.opening, assistant.opening],
        "messages": [],
        "offset": 0,
        "sep_style": _ONE_SEPARATOR if user.closing == assistant.closing else _TWO_SEPARATORS,
        "sep": user.closing,
        "sep2": assistant.closing,
        "stop_str": stops or None,
        "stop_token_ids": None,
    }
    return {"conv": conversation}
