"""Stages that take candidates out. The kernels can also apply the first three to a whole row."""

from dataclasses import dataclass

import numpy as np

from sayso.sampling.candidates import Candidates, Stage, entropy
from sayso.sampling.history import History


@dataclass(frozen=True, slots=True)
class TopK:
    value: int

    def apply(self, candidates: Candidates, history: History) -> Candidates:
        return candidates.best(self.value)


@dataclass(frozen=True, slots=True)
class TopP:
    value: float

    def apply(self, candidates: Candidates, history: History) -> Candidates:
        candidates = candidates.ranked()
        sums = candidates.weights().cumsum()
        return candidates.keep(slice(int(sums.searchsorted(self.value * sums[-1])) + 1))


@dataclass(frozen=True, slots=True)
class MinP:
    value: float

    def apply(self, candidates: Candidates, history: History) -> Candidates:
        return candidates.keep(candidates.weights() >= self.value)


@dataclass(frozen=True, slots=True)
class TopA:
    value: float

    def apply(self, candidates: Candidates, history: History) -> Candidates:
        weights = candidates.weights()
        return candidates.keep(weights >= min(1, self.value / weights.sum()))


@dataclass(frozen=True, slots=True)
class TopNSigma:
    value: float

    def apply(self, candidates: Candidates, history: History) -> Candidates:
        logits = candidates.logits
        return candidates.keep(logits >= logits.max() - self.value * logits.std())


@dataclass(frozen=True, slots=True)
class TailFree:
    value: float

    def apply(self, candidates: Candidates, history: History) -> Candidates:
        if len(candidates.ids) <= 2:
            return candidates
        candidates = candidates.ranked()
        bends = np.abs(np.diff(np.exp(candidates.logprobs()), 2))
        sums = (bends if bends.sum() > 1e-6 else np.ones_like(bends)).cumsum()
        count = max(1, int(sums.searchsorted(self.value * sums[-1], "right")))
        return candidates.keep(slice(count)) if count < len(sums) else candidates


@dataclass(frozen=True, slots=True)
class Typical:
    """Keeps the tokens that are about as surprising as is to be expected. The best one can go."""

    mass: float
    fewest: int = 1
    most: int | None = None

    def apply(self, candidates: Candidates, history: History) -> Candidates:
        logprobs = candidates.logprobs()
        order = np.lexsort((candidates.ids, np.abs(logprobs + entropy(logprobs))))
        count = int(np.exp(logprobs[order]).cumsum().searchsorted(self.mass, "right")) + 1
        kept = order[: max(count, self.fewest)][: self.most]
        return Candidates(candidates.ids[kept], candidates.logits[kept])


@dataclass(frozen=True, slots=True)
class ExcludeTopChoices:
    """XTC: now and then, of the likely tokens, only the least likely stays."""

    threshold: float
    probability: float
    fewest: int = 1

    def apply(self, candidates: Candidates, history: History) -> Candidates:
        if history.uniform("xtc") >= self.probability:
            return candidates
        likely = int((np.exp(candidates.logprobs()) >= self.threshold).sum())
        if likely < 2 or len(candidates.ids) - (likely - 1) < self.fewest:
            return candidates
        return candidates.keep(~np.isin(candidates.ids, candidates.best(likely - 1).ids))


@dataclass(frozen=True, slots=True)
class AtLeast:
    """For a filter that keeps the best tokens."""

    fewest: int
    filter: Stage

    def apply(self, candidates: Candidates, history: History) -> Candidates:
        kept = self.filter.apply(candidates, history)
        return kept if len(kept.ids) >= self.fewest else candidates.best(self.fewest)
