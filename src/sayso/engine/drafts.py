"""Guessing a sequence's next tokens from the last place where it said the same thing.

A guess is worth computing if its chance of being right is above the price of its row. Both are
learned as the work goes on. They may follow the clock, since a draft changes no result.
"""

from bisect import bisect_right

# How often a match of at least so many tokens foretold the next one, in SmolLM2's sampled text.
_USUAL_CHANCES = {1: 0.16, 2: 0.33, 3: 0.42, 4: 0.55, 8: 0.85, 16: 0.95}
_MATCHES = tuple(_USUAL_CHANCES)
_LONGEST = 32
_SEARCHED_TOKENS = 32768
_LEARNING_RATE = 0.05


def _grade(matched: int) -> int:
    return _MATCHES[bisect_right(_MATCHES, matched) - 1]


class PromptLookup:
    def __init__(self) -> None:
        self._text = ""  # a character for each token, since strings are quick to search
        self._chances = dict(_USUAL_CHANCES)
        self._guess: list[int] = []
        self._matched = 0

    def propose(self, tokens: list[int], limit: int, price: float) -> list[int]:
        fresh = tokens[len(self._text) :]
        self._learn(fresh)
        self._text += "".join(map(chr, fresh))
        self._matched, following = self._look_up()
        self._guess = tokens[following : following + _LONGEST]
        if self._guess:  # if it runs into the present, it is taken to go round again
            self._guess = (self._guess * (_LONGEST // len(self._guess) + 1))[:_LONGEST]
        chance, count = 1.0, 0
        while count < min(limit, len(self._guess)):
            chance *= self._chances[_grade(self._matched + count)]
            if chance <= price:
                break
            count += 1
        return self._guess[:count]

    def _learn(self, made: list[int]) -> None:
        """Also from a guess that was not worth computing."""
        for offset, (token, guessed) in enumerate(zip(made, self._guess, strict=False)):
            grade = _grade(self._matched + offset)
            self._chances[grade] += _LEARNING_RATE * ((token == guessed) - self._chances[grade])
            if token != guessed:
                return

    def _look_up(self) -> tuple[int, int]:
        """The length of the longest match, and the position after its latest occurrence."""
        text = self._text
        earliest = max(0, len(text) - _SEARCHED_TOKENS)
        best, end = (0, len(text)), len(text) - 1
        for size in _MATCHES:
            if (found := text.rfind(text[-size:], earliest, end)) < 0:
                break
            end = found + size
            best = size, end
        return best


class RowPrices:
    """For each size of batch: the time that a drafted row adds, as a share of a token's time."""

    def __init__(self, lowest: float) -> None:
        self._lowest = lowest
        self._plain_seconds: dict[int, float] = {}
        self._prices: dict[int, float] = {}

    def of(self, batch: int) -> float:
        # Within these bounds, so that there are always steps of both kinds to learn from.
        return min(max(self._prices.get(batch, 0.1 * batch), self._lowest), 0.9)

    def record(self, batch: int, drafted: int, seconds: float) -> None:
        """Of a step that had no prefill."""
        plain = self._plain_seconds.get(batch)
        if not drafted:
            self._plain_seconds[batch] = 0.7 * (plain or seconds) + 0.3 * seconds
        elif plain:
            price = min(max((seconds / plain - 1) * batch / drafted, -0.5), 1.5)
            known = self._prices.get(batch, self.of(batch))
            self._prices[batch] = known + _LEARNING_RATE * (price - known)
