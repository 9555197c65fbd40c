"""The LoRA adapters that are loaded with a model."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Self

import sayso.limits as limits
from sayso._kernels import MAX_ADAPTERS
from sayso.errors import ModelError, RequestError
from sayso.models.adapter import Adapter
from sayso.weights.adapter import PEFT_CONFIG, PEFT_WEIGHTS, AdapterFile, read_adapter
from sayso.weights.checkpoint import Checkpoint

Scales = Mapping[int, float]  # by an adapter's number. One that is left out has 0

_SPELLING = re.compile(r"(?:(?P<name>[^=]+)=)?(?P<path>.+?)(?::(?P<scale>[-+]?[\d.]+(e-?\d+)?))?")


@dataclass(frozen=True, slots=True)
class AdapterSource:
    name: str
    path: Path
    scale: float = 1.0

    def __post_init__(self) -> None:
        if not abs(self.scale) <= limits.ADAPTER_SCALE:
            raise ModelError(
                f"The adapter {self.name} has the scale {self.scale:g}; it must be from "
                f"-{limits.ADAPTER_SCALE} to {limits.ADAPTER_SCALE}."
            )

    @classmethod
    def read(cls, given: str | PathLike[str], scale: float = 1.0) -> Self:
        """From `[NAME=]PATH[:SCALE]`. A path that exists is only a path."""
        path, name = Path(given).expanduser(), ""
        if not path.exists() and (parts := _SPELLING.fullmatch(str(given))):
            path, name = Path(parts["path"]).expanduser(), (parts["name"] or "").strip()
            try:
                scale = float(parts["scale"] or scale)
            except ValueError:
                raise ModelError(f"The scale in {given} is not a number.") from None
        named = path.parent if path.name in (PEFT_CONFIG, PEFT_WEIGHTS) else path
        return cls(name or (named.resolve().name if named.is_dir() else named.stem), path, scale)


def check_names(models: Sequence[str], sources: Sequence[AdapterSource]) -> None:
    if len(sources) > MAX_ADAPTERS:
        raise ModelError(f"There are {len(sources)} adapters, and the limit is {MAX_ADAPTERS}.")
    counts = Counter([*models, *(source.name for source in sources)])
    if taken := next((source for source in sources if counts[source.name] > 1), None):
        raise ModelError(
            f"The name {taken.name} would stand for two things: give the adapter its own, as "
            f"NAME={taken.path}."
        )


def check_scales(scales: Scales, count: int) -> None:
    if unknown := [number for number in scales if number >= count]:
        known = f"ids go from 0 to {count - 1}" if count else "none is loaded (see --lora)"
        message = f"lora has the id {unknown[0]}, which no adapter has: {known}."
        raise RequestError(message, "lora", code="adapter_not_found")


def open_adapters(sources: Sequence[AdapterSource], quantizes: bool) -> list[Adapter]:
    """Like a model, one in GGUF keeps the type that it has."""
    files = list(map(_read, sources))
    return [
        Adapter(number, source.name, file, quantizes and not file.is_gguf)
        for number, (source, file) in enumerate(zip(sources, files, strict=True))
    ]


def check_architecture(adapter: Adapter, checkpoint: Checkpoint) -> None:
    """Two can have the same shapes."""
    own = adapter.file.architecture
    if own and checkpoint.format == "gguf" and own != checkpoint.architecture:
        tensor = next(iter(adapter.file.updates.values())).down
        raise ModelError(
            f"The adapter {adapter.name} is for another model: its tensor {tensor.name} belongs "
            f"to the architecture {own}, not {checkpoint.architecture}."
        )


def _read(source: AdapterSource) -> AdapterFile:
    try:
        return read_adapter(source.path)
    except ModelError as error:
        raise ModelError(f"The adapter {source.name} cannot be used. {error}") from error
