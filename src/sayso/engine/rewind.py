"""Going back when a choice has said a banned phrase, to try another token where it began."""

from sayso.errors import RequestError
from sayso.text.phrases import Phrases, PhraseWatch

_MOST_FAILURES = 256  # without getting any further


class Rewinder:
    def __init__(self, phrases: Phrases) -> None:
        self.watch = PhraseWatch(phrases)
        self._bans: dict[int, list[int]] = {}  # by position
        self._furthest = self._failures = 0

    def banned_at(self, position: int) -> list[int]:
        return self._bans.get(position, [])

    def check(self, tokens: list[int], token: int, piece: bytes) -> int | None:
        """The length to go back to, if the token would complete a phrase."""
        if not (count := self.watch.add(piece)):
            return None
        length = len(tokens) + 1 - count
        self._failures = 1 if length > self._furthest else self._failures + 1
        self._furthest = max(self._furthest, length)
        if self._failures > _MOST_FAILURES:
            raise RequestError(
                f"{_MOST_FAILURES} tries in a row have led to a banned string.",
                "banned_strings",
                code="no_token_allowed",
            )
        self._bans = {at: bans for at, bans in self._bans.items() if at <= length}
        self._bans.setdefault(length, []).append([*tokens[length:], token][0])
        return length
