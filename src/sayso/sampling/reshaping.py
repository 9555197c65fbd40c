"""Stages that flatten or sharpen the distribution."""

import math
from dataclasses import dataclass

from sayso.sampling.candidates import Candidates, entropy
from sayso.sampling.history import History

# Below this, dividing by the temperature could overflow, and the result is greedy anyway.
GREEDY_BELOW = 1e-6


@dataclass(frozen=True, slots=True)
class Temperature:
    value: float

    def apply(self, candidates: Candidates, history: History) -> Candidates:
        if self.value < GREEDY_BELOW:
            return candidates.best(1)
        return Candidates(candidates.ids, candidates.logits / self.value, candidates.is_ranked)


@dataclass(frozen=True, slots=True)
class DynamicTemperature:
    """Hotter where the model is less sure."""

    middle: float
    range: float
    exponent: float

    def apply(self, candidates: Candidates, history: History) -> Candidates:
        if len(candidates.ids) == 1:
            return candidates
        low, high = max(0, self.middle - self.range), self.middle + self.range
        doubt = max(0, entropy(candidates.logprobs())) / math.log(len(candidates.ids))
        return Temperature(low + (high - low) * doubt**self.exponent).apply(candidates, history)


@dataclass(frozen=True, slots=True)
class Smoothing:
    factor: float
    curve: float

    def apply(self, candidates: Candidates, history: History) -> Candidates:
        top = candidates.logits.max()
        below = (candidates.logits - top).clip(-1e30)  # so that its cube is finite
        bend = below**3 * (self.curve - 1) - below**2 * (3 - self.curve)
        return Candidates(candidates.ids, top + self.factor * bend / 2)
