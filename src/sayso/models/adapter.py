"""A LoRA adapter, while its model is being described."""

import numpy as np
from numpy.typing import NDArray

from sayso.errors import ModelError
from sayso.models.graph import Graph
from sayso.models.weights import Weights
from sayso.weights.adapter import AdapterFile, LowRank
from sayso.weights.tensor import Indices, Tensor

Update = tuple[int, int, int, float]  # as the kernels take it


class Adapter:
    """Each `up` matrix has the rows of the matrix that it updates, and goes by that one's name.

    So the layers rename, divide and reorder its weights by the same code as the model's.
    """

    def __init__(self, number: int, name: str, file: AdapterFile, quantizes: bool) -> None:
        self.name, self.file = name, file
        self.weights = Weights({key: each.up for key, each in file.updates.items()}, file.is_gguf)
        self._number, self._quantizes = number, quantizes
        self._pairs = {each.up.name: each for each in file.updates.values()}

    def digest(self) -> str:
        """Of all in it that changes a result. This reads its whole file."""
        return f"{self.file.digest()}{'-q8_0' * self._quantizes}"

    def of_product(self, graph: Graph, name: str, shape: tuple[int, int], exact: bool) -> Update:
        down, up, scale = self._pair(name, *shape)
        return self._update(graph, _padded(down, 0), up, scale, exact)

    def of_table(self, graph: Graph, name: str, tokens: int, width: int) -> Update:
        down, up, scale = self._pair(name, width, tokens)
        return self._update(graph, _padded(down.transposed(), 1), up, scale, exact=True)

    def take_columns(self, name: str, taken: Indices) -> None:
        key = self.weights.raw(name).name
        if (down := self._pairs[key].down).shape[1] == len(taken):
            reordered = down.computed(down.shape, lambda rows: down.floats(rows)[:, taken])
            self._pairs[key] = self._pairs[key]._replace(down=reordered)

    def refuse_unread(self, model: Weights) -> None:
        for pattern in model.ignored:
            self.weights.ignore(pattern)
        if tensor := self.weights.first_unread():
            raise ModelError(
                f"The adapter {self.name} has the tensor {tensor.name}, for a matrix that the "
                "model lacks, or that sayso cannot adapt. Is it for another model?"
            )

    def _pair(self, name: str, outputs: int, inputs: int) -> LowRank:
        up = self.weights.any_shape(name)
        down, _, scale = self._pairs[up.name]
        rank = up.shape[1]
        for tensor, wanted in ((down, (rank, inputs)), (up, (outputs, rank))):
            if tensor.shape != wanted:
                raise ModelError(
                    f"The adapter {self.name} is for another model: its tensor {tensor.name} has "
                    f"the shape {tensor.shape}, but this one calls for {wanted}."
                )
        return LowRank(down, up, scale)

    def _update(self, graph: Graph, down: Tensor, up: Tensor, scale: float, exact: bool) -> Update:
        first, second = (graph.matrix(m, exact, self._quantizes) for m in (down, _padded(up, 1)))
        return self._number, first, second, scale


def _padded(tensor: Tensor, axis: int) -> Tensor:
    """The kernels take a rank that is a multiple of 32. Zeros add nothing."""
    shape = list(tensor.shape)
    shape[axis] += -shape[axis] % 32

    def values(rows: Indices) -> NDArray[np.float32]:
        padded, is_own = np.zeros((len(rows), shape[1]), np.float32), rows < tensor.rows
        if is_own.any():
            padded[is_own, : tensor.shape[1]] = tensor.floats(rows[is_own])
        if not np.isfinite(padded).all():
            raise ModelError(f"The adapter's tensor {tensor.name} has values that are not finite.")
        return padded

    return tensor.computed(tuple(shape), values, "F16" if tensor.type == "F16" else "F32")
