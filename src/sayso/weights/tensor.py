"""Tensors whose rows are read on demand and not kept, so that loading holds a few at a time."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sayso.errors import ModelError, UnsupportedModel

FLOAT_TYPES: dict[str, Any] = {"F32": np.float32, "F16": np.float16, "BF16": np.uint16}

Indices = NDArray[np.intp]
Bytes = NDArray[np.uint8]


@dataclass(frozen=True, slots=True)
class Tensor:
    """A row is a run along the last dimension, or one value of a vector."""

    name: str
    type: str
    shape: tuple[int, ...]  # slowest dimension first
    size: int  # in bytes
    read: Callable[[Indices], Bytes]  # these rows, one under another

    @property
    def rows(self) -> int:
        return _rows_in(self.shape)

    def floats(self, rows: Indices | None = None) -> NDArray[np.float32]:
        stored = self.read(np.arange(self.rows) if rows is None else rows)
        if self.type in FLOAT_TYPES:
            values = stored.view(FLOAT_TYPES[self.type])
        else:
            values = self._dequantized(stored)
        if self.type == "BF16":
            values = (values.astype(np.uint32) << 16).view(np.float32)
        return np.array(values.reshape(self.shape) if rows is None else values, np.float32)

    def _dequantized(self, stored: Bytes) -> NDArray[np.float32]:
        import gguf  # which is slow to import, and which few files need

        try:
            return gguf.dequantize(stored, gguf.GGMLQuantizationType[self.type])
        except (KeyError, NotImplementedError):
            raise UnsupportedModel(f"The weight type {self.type} is not supported.") from None

    def computed(
        self,
        shape: tuple[int, ...],
        values: Callable[[Indices], NDArray[np.floating]],
        type: str = "F32",
    ) -> "Tensor":
        """One that stands in for this, whose rows `values` gives."""

        def read(rows: Indices) -> Bytes:
            stored = np.ascontiguousarray(values(rows), FLOAT_TYPES[type])
            return stored.reshape(len(rows), -1).view(np.uint8)

        size = math.prod(shape) * np.dtype(FLOAT_TYPES[type]).itemsize
        return Tensor(self.name, type, shape, size, read)

    def transposed(self) -> "Tensor":
        return self.computed(self.shape[::-1], lambda rows: self.floats().T[rows])

    def take_rows(self, taken: Indices) -> "Tensor":
        """The result is a matrix, or a vector if this is one."""
        return replace(
            self,
            shape=(len(taken), *self.shape[1:][-1:]),
            size=self.size // self.rows * len(taken),
            read=lambda rows: self.read(taken[rows]),
        )


def stored(
    path: Path, offset: int, size: int, name: str, type: str, shape: tuple[int, ...]
) -> Tensor:
    def read(rows: Indices) -> Bytes:
        # Mapped anew each time, or every page that had been read would count as ours.
        mapped = np.memmap(path, np.uint8, "r", offset, size).reshape(_rows_in(shape), -1)
        return np.asarray(mapped[rows[0] : rows[-1] + 1] if _is_run(rows) else mapped[rows])

    return Tensor(name, type, shape, size, read)


def stacked(parts: Sequence[Tensor]) -> Tensor:
    first = parts[0]
    for part in parts:
        if (part.type, part.shape) != (first.type, first.shape):
            raise ModelError(f"The tensors {first.name} and {part.name} differ in type or shape.")

    def read(rows: Indices) -> Bytes:
        numbers, own = np.divmod(rows, first.rows)
        runs = np.split(np.arange(len(rows)), np.flatnonzero(np.diff(numbers)) + 1)
        return np.concatenate([parts[numbers[run[0]]].read(own[run]) for run in runs])

    return Tensor(first.name, first.type, (len(parts), *first.shape), first.size * len(parts), read)


def _rows_in(shape: tuple[int, ...]) -> int:
    return math.prod(shape[:-1] or shape)


def _is_run(rows: Indices) -> bool:
    return bool((np.diff(rows) == 1).all())
