"""The LoRA adapters, and their scales for the requests that choose none."""

from typing import Any

from sayso.api.fields import Fields
from sayso.api.fields.adapters import AdapterScales, by_id
from sayso.dialects.route import Call, Json, warnings_as_json
from sayso.loading.adapters import check_scales


class ScalesBody(Fields):
    lora: AdapterScales
    """Adapters that are not listed get 0. The body may also be this list alone."""
    model: str | None = None
    """The model whose adapters these are."""

    @classmethod
    def unwrapped(cls, values: Any) -> Any:
        return {"lora": values} if isinstance(values, list) else values


async def list_adapters(call: Call, body: None) -> list[Json]:
    """List a model's LoRA adapters."""
    listed = await call.catalog.find(call.query.get("model"))
    return [
        {"id": id, "name": each.name, "path": each.path.name, "scale": listed.scales.get(id, 0.0)}
        | {"task_name": "", "prompt_prefix": ""}
        for id, each in enumerate(listed.settings.adapters)
    ]


async def set_scales(call: Call, body: ScalesBody) -> Json:
    """Set the adapters' scales, for later requests that choose none."""
    listed = await call.catalog.find(body.model or call.query.get("model"))
    check_scales(scales := by_id(body.lora), len(listed.settings.adapters))
    listed.scales = scales
    return {"success": True} | warnings_as_json(body.unknown_fields())
