"""Reading text that is still arriving, as if it were all there.

Each method is a generator that yields whenever it needs more text, and decides nothing until no
further text could change the decision. So what is read does not depend on how the text was split.
"""

import re
from collections.abc import Callable, Collection, Generator
from typing import TypeVar

T = TypeVar("T")
Reading = Generator[None, None, T]
Sink = Callable[[str], None]

_SPACE = re.compile(r"\s*")


class Scanner:
    def __init__(self) -> None:
        self._text = ""
        self._at = 0
        self._forgotten = 0
        self.has_ended = False

    def add(self, text: str, final: bool) -> None:
        self._forgotten += self._at
        self._text, self._at, self.has_ended = self._text[self._at :] + text, 0, final

    @property
    def position(self) -> int:
        return self._forgotten + self._at

    @property
    def unread(self) -> str:
        return self._text[self._at :]

    def peek(self, options: Collection[str], after_space: bool = False) -> Reading[str | None]:
        """The longest of the options that comes next."""
        reach = max(map(len, options), default=0)
        while True:
            start = self._after(_SPACE) if after_space else self._at
            ahead = self._text[start : start + reach]
            may_grow = any(len(o) > len(ahead) and o.startswith(ahead) for o in options)
            if self.has_ended or not may_grow:
                return max(filter(ahead.startswith, options), key=len, default=None)
            yield

    def accept(self, options: Collection[str], after_space: bool = False) -> Reading[str | None]:
        found = yield from self.peek(options, after_space)
        if found is not None:
            self._at = (self._after(_SPACE) if after_space else self._at) + len(found)
        return found

    def take(self, count: int) -> Reading[str]:
        while len(self._text) < self._at + count and not self.has_ended:
            yield
        return self._take_to(min(self._at + count, len(self._text)))

    def span(self, characters: re.Pattern[str], sink: Sink | None = None) -> Reading[str]:
        """A run of characters. With a sink, it goes there as it comes."""
        parts: list[str] = []
        while True:
            (sink or parts.append)(self._take_to(self._after(characters)))
            if self._at < len(self._text) or self.has_ended:
                return "".join(parts)
            yield

    def until(
        self, markers: Collection[str], sink: Sink | None = None, trim: bool = False
    ) -> Reading[str | None]:
        """Stop before the marker that is complete first. `trim` drops white space before it."""
        while True:
            found = [
                (start + len(marker), start, marker)
                for marker in markers
                if (start := self._text.find(marker, self._at)) >= 0
            ]
            if found:
                _, end, marker = min(found)
            else:
                end = len(self._text) if self.has_ended else self._start_of_partial(markers)
            text = self._text[self._at : end]
            shown = text.rstrip() if trim and (found or not self.has_ended) else text
            self._at += len(text if found else shown)
            if sink and shown:
                sink(shown)
            if found or self.has_ended:
                return marker if found else None
            yield

    def skip_past(self, markers: Collection[str], sink: Sink | None = None) -> Reading[str | None]:
        found = yield from self.until(markers, sink)
        self._at += len(found or "")
        return found

    def _start_of_partial(self, markers: Collection[str]) -> int:
        size = len(self._text)
        for start in range(max(self._at, size - max(map(len, markers), default=0)), size):
            if any(marker.startswith(self._text[start:]) for marker in markers):
                return start
        return size

    def _after(self, pattern: re.Pattern[str]) -> int:
        match = pattern.match(self._text, self._at)
        return match.end() if match else self._at

    def _take_to(self, end: int) -> str:
        text, self._at = self._text[self._at : end], end
        return text
