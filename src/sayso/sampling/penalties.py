"""Changes to the logits of tokens that have been seen before."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sayso.sampling.candidates import Candidates
from sayso.sampling.history import History

Logits = NDArray[np.float32] | NDArray[np.float64]


class Penalty(ABC):
    """Touches few tokens, so it can work on a whole row before the kernels narrow that."""

    @abstractmethod
    def adjust(self, logits: Logits, history: History) -> None: ...

    def apply(self, candidates: Candidates, history: History) -> Candidates:
        row = np.zeros(max(candidates.ids.max(), history.tokens.max()) + 1)
        row[candidates.ids] = candidates.logits
        self.adjust(row, history)
        return Candidates(candidates.ids, row[candidates.ids])


def discourage(logits: Logits, tokens: NDArray[np.int32], factor: float) -> None:
    """Each token is affected once, however often it is listed."""
    seen = logits[tokens]
    logits[tokens] = np.where(seen > 0, seen / factor, seen * factor)


@dataclass(frozen=True, slots=True)
class RepetitionPenalty(Penalty):
    """Covers the prompt too."""

    factor: float

    def adjust(self, logits: Logits, history: History) -> None:
        discourage(logits, history.tokens, self.factor)


@dataclass(frozen=True, slots=True)
class OccurrencePenalty(Penalty):
    """OpenAI's two penalties, which count generated tokens only."""

    presence: float
    frequency: float

    def adjust(self, logits: Logits, history: History) -> None:
        tokens, counts = np.unique(history.generated, return_counts=True)
        logits[tokens] -= counts * self.frequency + self.presence
