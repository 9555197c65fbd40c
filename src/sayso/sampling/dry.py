"""DRY: a penalty on the tokens that would extend a repetition, which grows with its length."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sayso.sampling.history import History
from sayso.sampling.penalties import Logits, Penalty

# Each further token costs a pass over the matches, and at any usual base this is already a ban.
_LONGEST_EXCESS = 256
_HEAVIEST = 1e30


@dataclass(frozen=True, slots=True, kw_only=True)
class Dry(Penalty):
    multiplier: float
    base: float
    allowed_length: int
    window: int
    breakers: tuple[bytes, ...]  # a repetition cannot reach back past one of these texts
    piece: Callable[[int], bytes]

    def adjust(self, logits: Logits, history: History) -> None:
        tokens = history.last(self.window)
        followers, lengths = _repetitions(tokens, self.allowed_length + _LONGEST_EXCESS)
        if len(lengths) == 0 or lengths.max() < self.allowed_length:
            return
        lengths = np.minimum(lengths, self._since_breaker(tokens, int(lengths.max())))
        order = lengths.argsort()
        order = order[lengths[order] >= self.allowed_length]
        longest = dict(zip(followers[order].tolist(), lengths[order].tolist(), strict=True))
        for token, length in longest.items():
            if not any(breaker in self.piece(token) for breaker in self.breakers):
                power = min((length - self.allowed_length) * math.log(self.base), 88)
                logits[token] -= min(self.multiplier * math.exp(power), _HEAVIEST)

    def _since_breaker(self, tokens: NDArray[np.int32], enough: int) -> int:
        if not self.breakers:
            return enough
        reach = enough + max(map(len, self.breakers))
        pieces = [self.piece(token) for token in tokens[-reach:].tolist()]
        text = b"".join(pieces)
        ends = [at + len(breaker) for breaker in self.breakers if (at := text.rfind(breaker)) >= 0]
        if not ends:
            return enough
        holder = np.cumsum([len(piece) for piece in pieces]).searchsorted(max(ends))
        return len(pieces) - 1 - int(holder)


def _repetitions(
    tokens: NDArray[np.int32], longest: int
) -> tuple[NDArray[np.int32], NDArray[np.intp]]:
    """For each earlier run that equals the end of the tokens: what followed it, and its length."""
    ends = np.flatnonzero(tokens[:-1] == tokens[-1:])
    lengths = np.ones_like(ends)
    growing = np.arange(len(ends))
    for back in range(1, longest):
        growing = growing[ends[growing] >= back]
        if len(growing) == 0:
            break
        growing = growing[tokens[ends[growing] - back] == tokens[-1 - back]]
        lengths[growing] += 1
    return tokens[ends + 1], lengths
