"""What is being served, and whether it is well."""

from sayso.dialects.route import Call, Json, timestamp
from sayso.errors import RequestError
from sayso.loading.loaded import LoadedModel


def _entry(model: LoadedModel) -> Json:
    return {
        "id": model.name,
        "aliases": [model.name, *model.aliases],
        "object": "model",
        "created": model.created,
        "owned_by": "sayso",
        "max_model_len": model.traits.context_size,
        "recommended_sampling": model.recommended_sampling,
        "request_defaults": model.request_defaults,
        # Anthropic's
        "type": "model",
        "display_name": model.name,
        "created_at": timestamp(model.created),
        "lifecycle": "active",
        "max_input_tokens": model.traits.context_size,
        "meta": {  # llama.cpp's
            "n_vocab": model.traits.vocabulary_size,
            "n_ctx": model.traits.context_size,
            "n_embd": model.width,
        },
    }


async def list_models(call: Call, body: None) -> Json:
    """List the models."""
    return {
        "object": "list",
        "data": [_entry(model) for model in call.catalog.models],
        "has_more": False,
    }


async def show_model(call: Call, body: None) -> Json:
    """Describe one model."""
    return _entry(call.catalog.find(call.path["id"]))


async def health(call: Call, body: None) -> Json:
    """Fails with 503 if an engine has stopped."""
    for model in call.catalog.models:
        if model.engine.failure:
            raise RequestError(str(model.engine.failure), status=503)
    return {"status": "ok"}
