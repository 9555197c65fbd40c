"""Stages that make the draw themselves, and steer the next one by how it fell."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from sayso.sampling.candidates import Candidates
from sayso.sampling.history import History

_BITS = 1 / math.log(2)
_FITTED_TOKENS = 100


@dataclass(frozen=True, slots=True)
class Mirostat(ABC):
    """Cuts at a limit of surprise, which moves so as to hold the average at a target in bits."""

    target: float
    rate: float

    @abstractmethod
    def cut(self, candidates: Candidates, limit: float) -> Candidates: ...

    def bounded(self, limit: float) -> float:
        return limit

    def apply(self, candidates: Candidates, history: History) -> Candidates:
        [limit] = history.recall((2 * self.target,))
        candidates = self.cut(candidates, limit)
        drawn = candidates.draw(history)
        surprise = -_BITS * candidates.logprobs()[drawn]
        history.remember((self.bounded(limit - self.rate * (surprise - self.target)),))
        return candidates.keep(slice(drawn, drawn + 1))


@dataclass(frozen=True, slots=True)
class Mirostat1(Mirostat):
    """Fits Zipf's law to the best tokens, and works out from it how many to keep."""

    vocabulary_size: int

    def cut(self, candidates: Candidates, limit: float) -> Candidates:
        falls = -np.diff(candidates.best(_FITTED_TOKENS).logits)
        steps = np.log1p(1 / np.arange(1, len(falls) + 1))
        with np.errstate(all="ignore"):  # flat or lone candidates give no number, and all stay
            slope = (steps * falls).sum() / (steps * steps).sum()
            excess = slope - 1
            count = (excess * np.exp2(limit) / (1 - self.vocabulary_size**-excess)) ** (1 / slope)
        return candidates.best(max(1, int(count))) if count < len(candidates.ids) else candidates


class Mirostat2(Mirostat):
    def cut(self, candidates: Candidates, limit: float) -> Candidates:
        return candidates.best(max(1, _within(candidates, limit)))


class GenerousMirostat(Mirostat):
    """ai00's: the first token over the limit stays too, and the limit cannot run away."""

    def cut(self, candidates: Candidates, limit: float) -> Candidates:
        return candidates.best(_within(candidates, limit) + 1)

    def bounded(self, limit: float) -> float:
        return min(limit, 4 * self.target)


def _within(candidates: Candidates, limit: float) -> int:
    return int((-_BITS * candidates.logprobs() <= limit).sum())


@dataclass(frozen=True, slots=True)
class AdaptiveP:
    """Favours tokens of about one probability, making up for how far recent draws were from it."""

    target: float
    decay: float

    def apply(self, candidates: Candidates, history: History) -> Candidates:
        total, weight = history.recall((self.target / (1 - self.decay), 1 / (1 - self.decay)))
        aim = min(max(2 * self.target - total / weight, 0), 1)
        probabilities = np.exp(candidates.logprobs())
        distance = np.abs(probabilities - aim) / 0.3
        drawn = Candidates(candidates.ids, 5 - 10 * distance**2 / (1 + distance)).draw(history)
        history.remember((probabilities[drawn] + self.decay * total, 1 + self.decay * weight))
        return candidates.keep(slice(drawn, drawn + 1))
