"""Turning tokens into text that can be sent: whole characters, and no part of a stop string."""

import codecs
from typing import NamedTuple

from sayso.text.stops import Stops


class Score(NamedTuple):
    """What the raw model thought of a token. Logprobs are natural logarithms."""

    logprob: float
    rank: int
    best: list[tuple[int, float]]  # token ids and their logprobs, most likely first


class Token(NamedTuple):
    id: int
    shown: bytes  # what it adds to the text: less than its piece if it is hidden or cut by a stop
    score: Score | None = None


def utf8_decoder() -> codecs.IncrementalDecoder:
    return codecs.getincrementaldecoder("utf-8")("replace")


class Transcript:
    """Tokens go in one at a time, and come out with their text once it is safe to send."""

    def __init__(self, stops: Stops, keep_stop: bool = False) -> None:
        self._stops = stops
        self._keep_stop = keep_stop
        self._decoder = utf8_decoder()
        self._held: list[Token] = []
        self._bytes = b""
        self._clear = 0

    def add_exempt(self, token: Token, holds: bool) -> None:
        """A token in which no stop counts. `holds` is for one that may yet prove to be content."""
        self._held.append(token)
        self._bytes += token.shown
        if not holds:
            self._clear = len(self._bytes)

    def add(self, token: Token, may_stop: bool = True, content: int | None = None) -> str | None:
        """Returns the stop string that this token completes, if any.

        After exempt tokens, `content` is how many of the last bytes count, with this token's.
        """
        ending_after = len(self._bytes) + (0 if may_stop else len(token.shown))
        self._held.append(token)
        self._bytes += token.shown
        if content is not None:
            self._clear = max(0, len(self._bytes) - content)
            ending_after = self._clear if may_stop else ending_after
        self._clear, match = self._stops.scan(self._bytes, self._clear, ending_after)
        if match is None:
            return None
        room = self._clear + (len(match) if self._keep_stop else 0)
        for index, held in enumerate(self._held):
            self._held[index] = held._replace(shown=held.shown[:room])
            room -= len(self._held[index].shown)
        return match.decode()

    def retract(self, count: int) -> None:
        """Take back the last tokens, which `release` was told to spare."""
        del self._held[len(self._held) - count :]
        self._bytes = b"".join(token.shown for token in self._held)
        self._clear = self._stops.scan(self._bytes, ending_after=len(self._bytes)).clear

    def release(self, final: bool = False, spare: int = 0) -> tuple[str, list[Token]]:
        count = size = 0
        for token in self._held[: len(self._held) - spare]:
            if not final and size + len(token.shown) > self._clear:
                break
            count, size = count + 1, size + len(token.shown)
        tokens, self._held = self._held[:count], self._held[count:]
        text = self._decoder.decode(self._bytes[:size], final)
        self._bytes, self._clear = self._bytes[size:], self._clear - size
        return text, tokens
