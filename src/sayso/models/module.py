"""A model, or one block of it: what a layer needs in order to find its weights and use them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from numpy.typing import NDArray

from sayso.errors import ModelError
from sayso.models.adapter import Adapter
from sayso.models.graph import Graph
from sayso.models.settings import Settings
from sayso.models.weights import Weights
from sayso.weights.tensor import Tensor

Vector = NDArray[np.float32]


@dataclass(frozen=True, slots=True)
class Module:
    graph: Graph
    settings: Settings
    weights: Weights
    adapters: tuple[Adapter, ...] = ()
    prefix: str = ""

    def files(self) -> list["Module"]:
        """The same place in the model's weights and in each adapter's, whose format may differ."""
        if not self.adapters:
            return [self]
        weights = (self.weights, *(adapter.weights for adapter in self.adapters))
        return [replace(self, weights=each, adapters=()) for each in weights]

    def rename(self, names: Mapping[str, str]) -> None:
        """From transformers' names to GGUF's."""
        for file in self.files():
            if not file.weights.is_gguf:
                file.weights.rename(names)

    def adapters_of(self, name: str) -> list[Adapter]:
        return [adapter for adapter in self.adapters if self.prefix + name in adapter.weights]

    def at(self, name: str) -> "Module":
        return replace(self, prefix=f"{self.prefix}{name}.")

    def blocks(self, count: int) -> list["Module"]:
        return [self.at(f"blk.{number}") for number in range(count)]

    def __contains__(self, name: str) -> bool:
        return self.prefix + name in self.weights

    def tensor(self, name: str, *shape: int | None) -> Tensor:
        return self.weights.tensor(self.prefix + name, *shape)

    def any_shape(self, name: str) -> Tensor:
        return self.weights.any_shape(self.prefix + name)

    def raw(self, name: str) -> Tensor:
        return self.weights.raw(self.prefix + name)

    def vector(self, name: str, size: int) -> Vector:
        """Files give a vector any shape that has the right number of values."""
        tensor = self.any_shape(name)
        if math.prod(tensor.shape) != size:
            raise ModelError(
                f"The tensor {tensor.name} has the shape {tensor.shape}, but the model's settings "
                f"call for {size} values."
            )
        return tensor.floats().reshape(size)

    def bias(self, name: str, size: int) -> Vector | None:
        return self.vector(f"{name}.bias", size) if f"{name}.bias" in self else None

    def put(self, name: str, tensor: Tensor) -> None:
        self.weights.put(self.prefix + name, tensor)

    def unfuse(self, name: str, groups: int = 1, **parts: int) -> None:
        """Give each part of a fused projection its own name, in each file that has it fused."""
        for file, kind in product(self.files(), ("weight", "bias")):
            if f"{name}.{kind}" in file:
                named = {f"{self.prefix}{part}.{kind}": rows for part, rows in parts.items()}
                file.weights.unfuse(f"{self.prefix}{name}.{kind}", named, groups)
