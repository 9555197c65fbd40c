"""Temperature, and the filters that the kernels can also apply to a whole vocabulary."""

from dataclasses import dataclass

from sayso.sampling.candidates import Candidates
from sayso.sampling.history import History

# Below this, dividing by the temperature could overflow, and the result is greedy anyway.
GREEDY_BELOW = 1e-6


@dataclass(frozen=True, slots=True)
class Temperature:
    value: float

    def apply(self, candidates: Candidates, history: History) -> Candidates:
        if self.value < GREEDY_BELOW:
            return candidates.ranked().keep(slice(1))
        return Candidates(candidates.ids, candidates.logits / self.value, candidates.is_ranked)


@dataclass(frozen=True, slots=True)
class TopK:
    value: int

    def apply(self, candidates: Candidates, history: History) -> Candidates:
        return candidates.ranked().keep(slice(self.value))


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
