"""How the final states of a text's tokens become one vector."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

Pooling = Literal["mean", "first", "last", "max", "weighted_mean", "mean_sqrt_length"]


class Pooler:
    """It takes the states in chunks, and gives the same bits wherever those were cut."""

    def __init__(self, pooling: Pooling, start: int, length: int) -> None:
        """Tokens before `start` are left out."""
        self._pooling = pooling
        self.start = length - 1 if pooling == "last" else min(start, length - 1)
        self._end = self.start + 1 if pooling == "first" else length
        self._so_far: NDArray[np.float64] | None = None

    def add(self, position: int, states: NDArray[np.float32]) -> None:
        rows = states[: max(0, self._end - position)].astype(np.float64)
        if not len(rows):
            return
        if self._pooling == "weighted_mean":
            rows *= np.arange(position + 1, position + 1 + len(rows))[:, None]
        combine = np.maximum if self._pooling == "max" else np.add
        if self._so_far is not None:
            combine(self._so_far, rows[0], out=rows[0])
        # Along the first axis, NumPy takes the rows in order.
        self._so_far = combine.reduce(rows, axis=0)

    def result(self) -> NDArray[np.float64]:
        assert self._so_far is not None
        count = self._end - self.start
        divisors: dict[Pooling, float] = {
            "mean": count,
            "mean_sqrt_length": count**0.5,
            "weighted_mean": count * (self.start + 1 + self._end) / 2,
        }
        divisor: float = divisors.get(self._pooling, 1)
        return self._so_far / divisor
