"""Finding stop strings in text that is still arriving."""

from bisect import bisect_left
from collections.abc import Iterable
from typing import NamedTuple


class Scan(NamedTuple):
    clear: int  # nothing before this offset is, or can become, part of a stop
    match: bytes | None = None  # the stop that begins there


class Stops:
    def __init__(self, stops: Iterable[bytes]) -> None:
        self._stops = sorted({stop for stop in stops if stop})

    def scan(self, text: bytes, clear: int = 0, ending_after: int = 0) -> Scan:
        """Go on from an earlier scan's `clear`, for stops that end after the given offset."""
        if not self._stops:
            return Scan(len(text))
        # The stop that ends first wins: a stream cannot wait to see whether a longer one completes.
        found = [
            (start + len(stop), start, stop)
            for stop in self._stops
            if (start := text.find(stop, max(clear, ending_after - len(stop) + 1))) >= 0
        ]
        if found:
            return Scan(*min(found)[1:])
        while clear < len(text) and not self._begins_a_stop(text[clear:]):
            clear += 1
        return Scan(clear)

    def _begins_a_stop(self, tail: bytes) -> bool:
        index = bisect_left(self._stops, tail)
        return index < len(self._stops) and self._stops[index].startswith(tail)
