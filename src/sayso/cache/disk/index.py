"""One model's entries, known in memory so that a look-up never waits for the disk."""

import threading
from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple

from sayso.cache.disk.entry import Entry
from sayso.cache.layout import Layout
from sayso.cache.prefixes import Neighbour, PrefixIndex


class Stored(NamedTuple):
    length: int  # in tokens
    entries: list[Entry]  # one for each page. If the model needs a checkpoint, the last is one


class Index:
    """For any thread."""

    def __init__(self, layout: Layout) -> None:
        self._page_tokens = layout.page_tokens
        self._needs_checkpoint = layout.checkpoint_blocks > 0
        self._lock = threading.Lock()
        self._entries: dict[bytes, Entry] = {}
        self._levels: dict[tuple[bytes, bool], PrefixIndex[Entry]] = {}  # by parent and kind

    def get(self, key: bytes) -> Entry | None:
        return self._entries.get(key)

    def keys(self) -> set[bytes]:
        with self._lock:
            return set(self._entries)

    def add(self, entry: Entry) -> None:
        with self._lock:
            if self._entries.setdefault(entry.key, entry) is entry:
                level = entry.parent, entry.is_checkpoint
                self._levels.setdefault(level, PrefixIndex()).add(entry)

    def remove(self, key: bytes) -> None:
        with self._lock:
            if entry := self._entries.pop(key, None):
                level = entry.parent, entry.is_checkpoint
                self._levels[level].remove(entry)
                if not self._levels[level].entries:
                    del self._levels[level]

    def stand_in(self, entry: Entry, near: int) -> Entry | None:
        """One that serves as well: a page that goes on, or a checkpoint that is `near` before."""
        with self._lock:
            level = self._level(entry.parent, entry.is_checkpoint)
            if entry.is_checkpoint:
                other = level.longest_prefix(entry.tokens)
                return other if other and len(entry.tokens) - len(other.tokens) < near else None
            other, shared = level.closest(entry.tokens)
            return other if shared == len(entry.tokens) else None

    def find(self, root: bytes, tokens: Sequence[int]) -> Stored:
        """The longest prefix that can be restored."""
        with self._lock:
            path = list(self._walk(root, tokens))
            if self._needs_checkpoint:
                length, last = max(self._checkpoints(path), default=(0, None))
            else:
                last, shared = self._level(path[-1][0], False).closest(path[-1][1])
                length = (len(path) - 1) * self._page_tokens + shared
            pages = [self._entries[key] for key, _ in path[1 : 1 + length // self._page_tokens]]
        if last is None:
            return Stored(length, pages)
        return Stored(length, [*pages[: (length - 1) // self._page_tokens], last])

    def checkpoints(self, root: bytes, tokens: Sequence[int]) -> list[tuple[int, Entry]]:
        """On the way of these tokens, with their lengths: the last of each page."""
        with self._lock:
            return self._checkpoints(list(self._walk(root, tokens)))

    def neighbour(self, root: bytes, tokens: Sequence[int]) -> Neighbour:
        with self._lock:
            *before, (key, part) = self._walk(root, tokens)
            inside = max(self._level(key, kind).closest(part)[1] for kind in (False, True))
            rest: list[int] = []
            start = part[:inside]
            while choices := [
                entry
                for kind in (False, True)
                for entry in self._level(key, kind).going_on_from(start)
            ]:
                # A page is used whenever a checkpoint after it is, and leads further.
                pages = [entry for entry in choices if not entry.is_checkpoint]
                latest = max(pages or choices, key=attrgetter("used_at"))
                rest += latest.tokens[len(start) :]
                key, start = latest.key, ()
        return Neighbour(len(before) * self._page_tokens + inside, rest)

    def _walk(self, key: bytes, tokens: Sequence[int]) -> Iterator[tuple[bytes, tuple[int, ...]]]:
        """Each page's parent and tokens, up to the first that is not stored whole."""
        for start in range(0, len(tokens) + 1, self._page_tokens):
            part = tuple(tokens[start : start + self._page_tokens])
            yield key, part
            page, shared = self._level(key, False).closest(part)
            if page is None or shared < self._page_tokens:
                return
            key = page.key

    def _checkpoints(self, path: list[tuple[bytes, tuple[int, ...]]]) -> list[tuple[int, Entry]]:
        return [
            (number * self._page_tokens + len(entry.tokens), entry)
            for number, (key, part) in enumerate(path)
            if (entry := self._level(key, True).longest_prefix(part))
        ]

    def _level(self, parent: bytes, is_checkpoint: bool) -> PrefixIndex[Entry]:
        return self._levels.get((parent, is_checkpoint)) or PrefixIndex()
