"""Loading and unloading by hand."""

from sayso.api.fields import Fields
from sayso.dialects.route import Call, Json, warnings_as_json


class ModelBody(Fields):
    model: str
    """One of those that `/v1/models` lists."""


async def load(call: Call, body: ModelBody) -> Json:
    """Begin to load a model. Its status in /v1/models tells the rest."""
    call.catalog.pool.load(await call.catalog.find(body.model))
    return {"success": True} | warnings_as_json(body.unknown_fields())


async def unload(call: Call, body: ModelBody) -> Json:
    """Unload a model: now, or when the requests that are running on it have ended."""
    await call.wait(call.catalog.pool.unload(await call.catalog.find(body.model)))
    return {"success": True} | warnings_as_json(body.unknown_fields())
