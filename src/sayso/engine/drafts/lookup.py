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
        self.expected = 0.0  # how many tokens of the last draft will be right, on average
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
        chance, count, self.expected = 1.0, 0, 0.0
        while count < min(limit, len(self._guess)):
            chance *= self._chances[_grade(self._matched + count)]
            if chance <= price:
                break
            count += 1
            self.expected += chance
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
