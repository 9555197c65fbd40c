"""The tokens that are still in the running, and the steps that act on them."""

from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from sayso.sampling.history import History


class Candidates(NamedTuple):
    ids: NDArray[np.int32]
    logits: NDArray[np.float64]  # all finite
    is_ranked: bool = False  # best first, with ties by id

    def ranked(self) -> "Candidates":
        if self.is_ranked:
            return self
        order = np.lexsort((self.ids, -self.logits))
        return Candidates(self.ids[order], self.logits[order], True)

    def keep(self, which: slice | NDArray[np.bool_]) -> "Candidates":
        return Candidates(self.ids[which], self.logits[which], self.is_ranked)

    def weights(self) -> NDArray[np.float64]:
        """Probabilities, scaled so that the largest is 1."""
        top = self.logits[0] if self.is_ranked else self.logits.max()
        weights: NDArray[np.float64] = np.exp(self.logits - top)
        return weights

    def draw(self, uniform: float) -> int:
        """The index that a uniform number selects."""
        sums = self.weights().cumsum()
        return min(int(sums.searchsorted(uniform * sums[-1], "right")), len(sums) - 1)


class Stage(Protocol):
    def apply(self, candidates: Candidates, history: History) -> Candidates:
        """Leaves at least one candidate."""
