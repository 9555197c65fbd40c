"""Noticing banned phrases, in any case, while their tokens can still be taken back."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate

import numpy as np

from sayso.text.stops import Stops
from sayso.text.transcript import utf8_decoder


class Phrases:
    def __init__(self, phrases: Iterable[str]) -> None:
        self._folded = {phrase.casefold().encode() for phrase in phrases if phrase}
        self.stops = Stops(self._folded)
        self.longest = max(map(len, self._folded), default=0)

    def inside(self, pieces: Sequence[bytes]) -> set[int]:
        """Tokens that hold a whole phrase. Banning them outright saves going back for each."""
        joined = b"\xff".join(pieces).lower()  # no text has this byte
        places = [
            match.start()
            for phrase in self._folded
            for match in re.finditer(re.escape(phrase), joined)
        ]
        ends = np.cumsum([len(piece) + 1 for piece in pieces])
        return set(ends.searchsorted(places, "right").tolist())


class PhraseWatch:
    def __init__(self, phrases: Phrases) -> None:
        self._phrases = phrases
        self._settled = b""  # the end of the text that can no longer be taken back, folded
        self._doubtful: list[list[bytes]] = []  # pieces, in groups that do not split a character

    @property
    def doubtful(self) -> int:
        """How many of the last tokens could still turn out to be part of a phrase."""
        return sum(map(len, self._doubtful))

    def add(self, piece: bytes) -> int:
        """How many tokens must be taken back, this one included."""
        groups = self._doubtful
        if groups and not _is_whole(groups[-1]):
            groups[-1].append(piece)
        else:
            groups.append([piece])
        folded = [utf8_decoder().decode(b"".join(group)).casefold().encode() for group in groups]
        ends = list(accumulate(map(len, folded), initial=len(self._settled)))
        text = self._settled + b"".join(folded)
        clear, match = self._phrases.stops.scan(text, ending_after=ends[0])
        first = max(0, bisect_right(ends, clear) - 1)
        if match:
            count = sum(map(len, groups[first:]))
            del groups[first:]
            return count
        first = min(first, len(groups) - (not _is_whole(groups[-1])))
        self._settled = text[: ends[first]][-self._phrases.longest :]
        del groups[:first]
        return 0


def _is_whole(group: list[bytes]) -> bool:
    decoder = utf8_decoder()
    decoder.decode(b"".join(group))
    return not decoder.getstate()[0]
