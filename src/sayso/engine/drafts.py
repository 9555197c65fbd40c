"""Guessing a sequence's next tokens from the last place where it said the same thing."""

from array import array

_KEY_TOKENS = (8, 4, 3)  # the longer the match, the better the guess
_LONGEST = 32
_LONGEST_PAUSE = 32
_SEARCHED_TOKENS = 32768


class PromptLookup:
    """Drafts grow while they are right, and pause for longer each time that they are wrong."""

    def __init__(self) -> None:
        self._packed = bytearray()
        self._length = 2
        self._guess: list[int] = []
        self._guessed_at = 0
        self._pause = 0
        self._resume_at = 0

    def propose(self, tokens: list[int], limit: int) -> list[int]:
        self._learn(tokens)
        self._packed += array("i", tokens[len(self._packed) // 4 :]).tobytes()
        self._guess, self._guessed_at = [], len(tokens)
        if len(tokens) >= self._resume_at and limit > 0:
            self._guess = self._look_up(tokens, min(limit, self._length))
        return list(self._guess)

    def _learn(self, tokens: list[int]) -> None:
        if not self._guess:
            return
        made = tokens[self._guessed_at :]
        if made[: len(self._guess)] == self._guess:
            self._length, self._pause = min(2 * self._length + 1, _LONGEST), 0
        else:
            self._length = max(2, len(made))
            if made[:1] != self._guess[:1]:
                self._resume_at = len(tokens) + self._pause
                self._pause = min(2 * self._pause + 1, _LONGEST_PAUSE)

    def _look_up(self, tokens: list[int], count: int) -> list[int]:
        packed = self._packed
        earliest = max(0, len(packed) - 4 * _SEARCHED_TOKENS)
        for size in _KEY_TOKENS:
            key, end = packed[-4 * size :], len(packed) - 4
            while (found := packed.rfind(key, earliest, end)) > 0 and found % 4:
                end = found + len(key) - 1
            if found >= 0:
                # If what followed runs into the present, it is taken to go round again.
                following = tokens[found // 4 + size :][:count]
                return (following * (count // len(following) + 1))[:count]
        return []
