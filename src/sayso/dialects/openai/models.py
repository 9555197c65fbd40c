"""What is being served, and whether it is well."""

from sayso.dialects.route import Call, Json, timestamp
from sayso.errors import RequestError
from sayso.loading.listed import Listed
from sayso.loading.pool import Pool


def _entry(listed: Listed, pool: Pool) -> Json:
    """No file is read for it, so some figures are None until the model has been loaded."""
    header, profile = listed.header, listed.profile
    context_size = profile and profile.context_size
    return {
        "id": listed.name,
        "aliases": listed.names,
        "object": "model",
        "created": listed.created,
        "owned_by": "sayso",
        "max_model_len": context_size,
        "recommended_sampling": header.recommended_sampling if header else {},
        "request_defaults": header.request_defaults if header else listed.settings.request_defaults,
        # Anthropic's
        "type": "model",
        "display_name": listed.name,
        "created_at": timestamp(listed.created),
        "lifecycle": "active",
        "max_input_tokens": context_size,
        # llama.cpp's
        "status": _status(listed, pool),
        "meta": profile
        and {"n_vocab": profile.vocabulary_size, "n_ctx": context_size, "n_embd": profile.width},
    }


def _adapter_entry(name: str, listed: Listed, pool: Pool) -> Json:
    """`parent` is vLLM's."""
    own = {"id": name, "aliases": [name], "display_name": name, "parent": listed.name}
    return _entry(listed, pool) | own


def _status(listed: Listed, pool: Pool) -> Json:
    status: Json = {"value": pool.status(listed), "args": []}
    if status["value"] == "loading":
        status["progress"] = round(listed.progress, 3)
    elif listed.failure:
        status |= {"failed": True, "exit_code": 1, "error": listed.failure}
    return status


async def list_models(call: Call, body: None) -> Json:
    """List the models, in memory or not, and then their adapters."""
    models, pool = await call.catalog.listing(), call.catalog.pool
    entries = [_entry(listed, pool) for listed in models]
    entries += [_adapter_entry(name, m, pool) for m in models for name in m.adapter_names]
    return {"object": "list", "data": entries, "has_more": False}


async def show_model(call: Call, body: None) -> Json:
    """Describe one model."""
    listed, pool = await call.catalog.find(call.path["id"]), call.catalog.pool
    adapter = call.catalog.adapter_named(call.path["id"])
    return _adapter_entry(adapter, listed, pool) if adapter else _entry(listed, pool)


async def health(call: Call, body: None) -> Json:
    """Fails with 503 if an engine has stopped."""
    if failure := call.catalog.pool.failure():
        raise RequestError(str(failure), status=503)
    return {"status": "ok"}
