"""The tokens that are still in the running, and the steps that act on them."""

from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from sayso.sampling.history import History

Floats = NDArray[np.float64]


class Candidates(NamedTuple):
    ids: NDArray[np.int32]
    logits: Floats  # all finite
    is_ranked: bool = False  # best first, with ties by id

    def ranked(self) -> "Candidates":
        if self.is_ranked:
            return self
        order = np.lexsort((self.ids, -self.logits))
        return Candidates(self.ids[order], self.logits[order], True)

    def best(self, count: int) -> "Candidates":
        """Ranked, without sorting the others."""
        if not self.is_ranked and count < len(self.ids):
            self = self.keep(self.logits >= np.partition(self.logits, -count)[-count])
        return self.ranked().keep(slice(count))

    def keep(self, which: slice | NDArray[np.bool_]) -> "Candidates":
        return Candidates(self.ids[which], self.logits[which], self.is_ranked)

    def weights(self) -> Floats:
        """Probabilities, scaled so that the largest is 1."""
        top = self.logits[0] if self.is_ranked else self.logits.max()
        weights: Floats = np.exp(self.logits - top)
        return weights

    def logprobs(self) -> Floats:
        shifted = self.logits - self.logits.max()
        logprobs: Floats = shifted - np.log(np.exp(shifted).sum())
        return logprobs

    def draw(self, history: History) -> int:
        """An index. Tokens line up by id, so any chain to one distribution draws the same one."""
        order = self.ids.argsort(kind="stable")
        sums = self.weights()[order].cumsum()
        place = sums.searchsorted(history.uniform("token") * sums[-1], "right")
        return int(order[min(place, len(sums) - 1)])


def entropy(logprobs: Floats) -> float:
    return float(-(np.exp(logprobs) * logprobs).sum())


class Stage(Protocol):
    def apply(self, candidates: Candidates, history: History) -> Candidates:
        """Leaves at least one candidate."""
