"""Finding, among many token sequences, the one that shares most with another."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from operator import attrgetter
from typing import Generic, NamedTuple, Protocol, TypeVar

# The cache knows a row by its token, or an image's row by a key that is above every token.
KEY_BITS = 192


def common_prefix(a: Sequence[int], b: Sequence[int]) -> int:
    """Both must be of one type. Halving keeps the comparisons in C."""
    low, high = 0, min(len(a), len(b))
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if a[low:middle] == b[low:middle] else (low, middle - 1)
    return low


class Neighbour(NamedTuple):
    """The cached sequence that shares most with a prompt. Of equals, the latest that goes on."""

    shared: int
    rest: Sequence[int] = ()  # its own tokens from there on


class Keyed(Protocol):
    @property
    def tokens(self) -> tuple[int, ...]: ...


Entry = TypeVar("Entry", bound=Keyed)
_TOKENS = attrgetter("tokens")


class PrefixIndex(Generic[Entry]):
    """Entries in the order of their tokens, where the best match is always a neighbour."""

    def __init__(self) -> None:
        self.entries: list[Entry] = []

    def add(self, entry: Entry) -> None:
        self.entries.insert(self._place(entry.tokens), entry)

    def remove(self, entry: Entry) -> None:
        del self.entries[self.entries.index(entry, self._place(entry.tokens))]

    def closest(self, tokens: tuple[int, ...]) -> tuple[Entry | None, int]:
        """The entry with the longest common prefix, and that length."""
        place = self._place(tokens)
        best, longest = None, 0
        for entry in reversed(self.entries[max(place - 1, 0) : place + 1]):
            if entry.tokens == tokens:
                return entry, len(tokens)
            if (length := common_prefix(entry.tokens, tokens)) > longest:
                best, longest = entry, length
        return best, longest

    def longest_prefix(self, tokens: tuple[int, ...]) -> Entry | None:
        """The longest entry with which the tokens begin."""
        while place := bisect_right(self.entries, tokens, key=_TOKENS):
            entry = self.entries[place - 1]
            tokens = tokens[: common_prefix(entry.tokens, tokens)]
            if len(tokens) == len(entry.tokens):
                return entry
        return None

    def going_on_from(self, tokens: tuple[int, ...]) -> list[Entry]:
        """The entries that begin with these tokens, and have more."""
        return self.entries[self._place((*tokens, 0)) : self._place((*tokens, 1 << KEY_BITS))]

    def _place(self, tokens: tuple[int, ...]) -> int:
        return bisect_left(self.entries, tokens, key=_TOKENS)
