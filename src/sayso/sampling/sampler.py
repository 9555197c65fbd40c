"""The sampler chain. The kernels make its first cut through the vocabulary; NumPy does the rest."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sayso._kernels import Cut, mask
from sayso.errors import EngineError, RequestError
from sayso.sampling.candidates import Candidates, Stage
from sayso.sampling.filters import MinP, TopK, TopP
from sayso.sampling.history import History
from sayso.sampling.penalties import Penalty
from sayso.sampling.reshaping import GREEDY_BELOW, Temperature

_KERNEL_CUTS = {TopK: Cut.top_k, TopP: Cut.top_p, MinP: Cut.min_p}


class Narrowing(NamedTuple):
    """One row of a call to `Processor.narrow`."""

    logits: NDArray[np.float32]
    cut: Cut
    value: float
    temperature: float


class Sampler:
    """Holds no state of its own, so choices can share one, and a choice can go back."""

    def __init__(self, stages: Sequence[Stage], bias: Mapping[int, float]) -> None:
        self._biased = np.array(list(bias), np.int32)
        self._bias = np.array(list(bias.values()), np.float32)

        rest = list(stages)
        self._penalties: list[Penalty] = []
        while rest and isinstance(penalty := rest[0], Penalty):
            self._penalties.append(penalty)
            del rest[0]
        self._temperature = 1.0
        if rest and isinstance(temperature := rest[0], Temperature):
            self._temperature = temperature.value
            del rest[0]

        if self._temperature < GREEDY_BELOW:
            self._cut, self._value, self._temperature, rest = Cut.top_k, 1.0, 1.0, []
        elif not rest:
            self._cut, self._value = Cut.draw, 0.0
        elif isinstance(first := rest[0], TopK | TopP | MinP):
            self._cut, self._value = _KERNEL_CUTS[type(first)], first.value
            del rest[0]
        else:
            self._cut, self._value = Cut.min_p, 0.0  # keeps every token that is not banned
        self._rest = rest

    def prepare(
        self,
        raw: NDArray[np.float32],
        history: History,
        allowed: bytes | None = None,
        banned: Collection[int] = (),
    ) -> Narrowing:
        """Apply the mask, bans, bias and penalties. The raw row is left as it is, for logprobs."""
        logits = raw
        if allowed or banned or len(self._biased) or self._penalties:
            logits = raw.copy()
            if allowed:
                mask(logits, allowed)
            if banned:
                logits[list(banned)] = -np.inf
            logits[self._biased] += self._bias
            for penalty in self._penalties:
                penalty.adjust(logits, history)
        value = history.uniform("token") if self._cut is Cut.draw else self._value
        return Narrowing(logits, self._cut, value, self._temperature)

    def choose(self, narrowing: Narrowing, survivors: bytes, history: History) -> int:
        ids = np.frombuffer(survivors, np.int32)
        if len(ids) == 1:
            return int(ids[0])
        if len(ids) == 0:
            if not np.isneginf(narrowing.logits).all():
                raise EngineError("The model's logits are not numbers; its weights may be damaged.")
            raise RequestError(
                "The bans and constraints leave no token to choose.", code="no_token_allowed"
            )
        logits = np.divide(narrowing.logits[ids], self._temperature, dtype=np.float64)
        candidates = Candidates(ids, logits, self._cut is Cut.top_k)
        for stage in self._rest:
            candidates = stage.apply(candidates, history)
        return int(candidates.ids[candidates.draw(history)])
