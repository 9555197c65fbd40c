"""Which LoRA adapters to apply, as llama-server has it."""

from typing import Annotated

from pydantic import AfterValidator, Field

import sayso.limits as limits
from sayso._kernels import MAX_ADAPTERS
from sayso.api.fields.base import Fields


class AdapterScale(Fields):
    # So that the list of GET /lora-adapters can be sent back.
    inert = frozenset({"name", "path", "task_name", "prompt_prefix"})

    id: int = Field(ge=0)
    """As `/lora-adapters` lists it: 0 is the first `--lora`."""
    scale: float = Field(ge=-limits.ADAPTER_SCALE, le=limits.ADAPTER_SCALE)
    """1 applies the adapter as it was trained, and 0 leaves it out."""


def _distinct(entries: list[AdapterScale]) -> list[AdapterScale]:
    if len({entry.id for entry in entries}) < len(entries):
        raise ValueError("An id is listed twice")
    return entries


AdapterScales = Annotated[
    list[AdapterScale], Field(max_length=MAX_ADAPTERS), AfterValidator(_distinct)
]


def by_id(entries: list[AdapterScale]) -> dict[int, float]:
    return {entry.id: entry.scale for entry in entries}
