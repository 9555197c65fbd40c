"""Changes to the logits of tokens that have been seen before."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sayso.sampling.candidates import Candidates
from sayso.sampling.history import History

Logits = NDArray[np.float32] | NDArray[np.float64]

EVERYTHING = 2**40  # as a window


class Penalty(ABC):
    """Touches few tokens, so it can work on a whole row before the kernels narrow that."""

    @abstractmethod
    def adjust(self, logits: Logits, history: History) -> None: ...

    def apply(self, candidates: Candidates, history: History) -> Candidates:
        row = np.zeros(history.vocabulary_size)
        row[candidates.ids] = candidates.logits
        self.adjust(row, history)
        return Candidates(candidates.ids, row[candidates.ids])


@dataclass(frozen=True, slots=True)
class RepetitionPenalty(Penalty):
    """Each token is affected once. The older half of the window gets `slope` of the penalty."""

    factor: float
    window: int = EVERYTHING
    slope: float = 1.0

    def adjust(self, logits: Logits, history: History) -> None:
        tokens = history.last(self.window)
        factors = np.full(len(tokens), self.factor, logits.dtype)
        if self.slope != 1:
            window = len(tokens) if self.window == EVERYTHING else self.window
            older = ~np.isin(tokens, history.last(window - window // 2))
            factors[older] = 1 + (self.factor - 1) * self.slope
        seen = logits[tokens]
        logits[tokens] = np.where(seen > 0, seen / factors, seen * factors)


@dataclass(frozen=True, slots=True)
class OccurrencePenalty(Penalty):
    """OpenAI's two penalties. Without a window, they count generated tokens only."""

    presence: float
    frequency: float
    window: int | None = None

    def adjust(self, logits: Logits, history: History) -> None:
        seen = history.generated if self.window is None else history.last(self.window)
        tokens, counts = np.unique(seen, return_counts=True)
        logits[tokens] -= counts * self.frequency + self.presence


class DecayingPenalty(Penalty):
    """ai00's: a token's first draw costs it `presence` and later ones `frequency`; all fade."""

    def __init__(
        self, presence: float, frequency: float, decay: float, earlier: Sequence[int] = ()
    ) -> None:
        self._presence, self._frequency, self._decay = presence, frequency, decay
        self._earlier, places = np.unique(np.array(earlier, np.int32), return_inverse=True)
        self._owed = presence + frequency * np.bincount(places, self._fading(len(places)))

    def adjust(self, logits: Logits, history: History) -> None:
        drawn = history.generated
        logits[self._earlier] -= self._owed * self._decay ** len(drawn)
        tokens, firsts, places = np.unique(drawn, return_index=True, return_inverse=True)
        costs = np.full(len(drawn), self._frequency)
        costs[firsts[~np.isin(tokens, self._earlier)]] = self._presence
        logits[tokens] -= np.bincount(places, costs * self._fading(len(drawn)))

    def _fading(self, count: int) -> NDArray[np.float64]:
        return self._decay ** np.arange(count, dtype=np.float64)[::-1]
