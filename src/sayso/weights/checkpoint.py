"""What a model's files hold, whichever format they are in."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from sayso.errors import UnsupportedModel

FLOAT_TYPES: dict[str, Any] = {"F32": np.float32, "F16": np.float16, "BF16": np.uint16}


@dataclass(frozen=True, slots=True)
class Tensor:
    name: str
    type: str
    shape: tuple[int, ...]  # slowest dimension first
    size: int  # in bytes
    # Read on demand and not kept, so that loading holds one tensor at a time.
    read: Callable[[], NDArray[np.uint8]]

    def floats(self) -> NDArray[np.float32]:
        if self.type not in FLOAT_TYPES:
            raise UnsupportedModel(f"The tensor {self.name} is {self.type}; it must be a float.")
        stored = self.read().view(FLOAT_TYPES[self.type]).reshape(self.shape)
        if self.type == "BF16":
            stored = (stored.astype(np.uint32) << 16).view(np.float32)
        return np.array(stored, np.float32)

    def with_floats(self, values: NDArray[np.floating], type: str = "F32") -> "Tensor":
        data = np.ascontiguousarray(values, FLOAT_TYPES[type]).reshape(-1).view(np.uint8)
        return Tensor(self.name, type, values.shape, data.size, lambda: data)

    def transposed(self) -> "Tensor":
        return self.with_floats(self.floats().T)

    def take_rows(self, rows: NDArray[np.intp]) -> "Tensor":
        count = self.shape[0]
        return replace(
            self,
            shape=(len(rows), *self.shape[1:]),
            size=self.size // count * len(rows),
            read=lambda: self.read().reshape(count, -1)[rows].reshape(-1),
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class Checkpoint:
    format: Literal["gguf", "safetensors"]
    files: tuple[Path, ...]
    architecture: str
    settings: Mapping[str, Any]  # config.json, or the GGUF metadata
    tensors: Mapping[str, Tensor]
