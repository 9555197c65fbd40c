"""The disk, as the engine's thread sees it: it answers from an index, and queues the rest.

Prefixes are written as they are computed, and not when they are evicted, so they survive a crash.
"""

import logging
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from sayso.cache.disk.entry import Block, Entry, root_key
from sayso.cache.disk.folder import Folder
from sayso.cache.disk.index import Index, Stored
from sayso.cache.disk.loans import Loan, Loans, Recalled
from sayso.cache.disk.store import Store
from sayso.cache.disk.writer import Writer
from sayso.cache.layout import Layout
from sayso.cache.prefixes import Neighbour
from sayso.cache.sequence import Blocks, SequenceCache

_log = logging.getLogger("sayso.cache")

_READERS = 4
_CLOSING_SECONDS = 10.0
_TICK = 100  # nanoseconds for each token, by which the entries of one sequence are put in order
# An earlier checkpoint that saves so many pages is kept fresh too: it may end a preamble.
_FAR_APART = 8


@dataclass(slots=True)
class _Trail:
    """What has been offered of one sequence."""

    keys: list[bytes]  # the root's, and then those of its pages
    used_at: int
    length: int

    def time_of(self, length: int, is_checkpoint: bool) -> int:
        """Checkpoints are evicted first, from the start, and then pages, from the end."""
        return self.used_at - _TICK * (2 * self.length - length if is_checkpoint else length)


class DiskTier:
    def __init__(self, folder: Folder, identity: bytes, layout: Layout, memory: Block) -> None:
        """`identity` is all that decides the blocks' bits. `memory` has a row for each block."""
        self.least_gain = layout.page_tokens // 4  # tokens; fewer are sooner computed
        self._identity = identity
        self._layout = layout
        self._memory = memory
        self._index = Index(layout)
        self._store = Store(folder, identity, self._index, memory.shape[1])
        self._loans = Loans(memory)
        self._trails: dict[SequenceCache, _Trail] = {}
        self._unstored: dict[int, str] = {}  # blocks that must not reach the disk, and their salts
        self._reader: threading.Thread | None = None
        self._writer = Writer(self._store.refresh)
        # A load that fails later on never closes it. At exit, it is the engine that does.
        weakref.finalize(self, self._writer.stop).atexit = False

    def find(self, tokens: Sequence[int], salt: str) -> Stored:
        return self._index.find(root_key(self._identity, salt), tokens)

    def neighbour(self, tokens: Sequence[int], salt: str) -> Neighbour:
        return self._index.neighbour(root_key(self._identity, salt), tokens)

    def read(self, parts: list[tuple[Entry, list[int]]], done: Callable[[bool], None]) -> None:
        """Into these blocks. `done` is told, on another thread, whether all were sound."""

        def read_one(part: tuple[Entry, list[int]]) -> bool:
            return self._store.read(part[0], [self._memory[block] for block in part[1]])

        def read_all() -> None:
            try:
                with ThreadPoolExecutor(_READERS) as readers:
                    is_sound = all(list(readers.map(read_one, parts)))
            except Exception:
                _log.exception("Reading from the cache on disk failed")
                is_sound = False
                for entry, _ in parts:
                    self._index.remove(entry.key)
            done(is_sound)

        self._reader = threading.Thread(target=read_all, name="sayso-cache-reader", daemon=True)
        self._reader.start()

    def claim(self, sequence: SequenceCache, blocks: list[int]) -> None:
        """The sequence is about to write to these."""
        self._loans.recall(blocks)
        for block in blocks:
            # A block is stored whole, with whatever its last user left in the parts not yet used.
            if self._unstored.pop(block, sequence.salt) != sequence.salt:
                self._memory[block].fill(0)
            if not sequence.is_stored:
                self._unstored[block] = sequence.salt

    def save(self, sequence: SequenceCache, ends: Sequence[tuple[int, Blocks]] = ()) -> None:
        """Its whole pages, and the prefixes of these lengths, which lie in these blocks."""
        size = self._layout.page_tokens
        if not sequence.is_stored or sequence.length < size:
            return
        if not (trail := self._trails.get(sequence)):
            root = root_key(self._identity, sequence.salt)
            length = max(len(sequence.prompt), sequence.length)
            trail = self._trails[sequence] = _Trail([root], time.time_ns(), length)
        for page in range(len(trail.keys) - 1, sequence.length // size):
            blocks = sequence.blocks.pages[page : page + 1]
            trail.keys.append(self._offer(sequence, trail, (page + 1) * size, blocks, False))
        for length, kept in ends:
            if length >= size:
                blocks = kept.pages[-1:] + kept.window + kept.state
                self._offer(sequence, trail, length, blocks, self._layout.checkpoint_blocks > 0)

    def end(self, sequence: SequenceCache, ends: Sequence[tuple[int, Blocks]]) -> None:
        """All of it counts as just used, and what the disk has lost meanwhile is written again."""
        self._trails.pop(sequence, None)
        self.save(sequence, ends)
        trail = self._trails.pop(sequence, None)
        if trail and self._layout.checkpoint_blocks and self._writer.has_room:
            self._writer.submit(partial(self._touch_checkpoints, list(sequence.tokens), trail))

    def close(self) -> None:
        """It waits for what is queued, unless the disk is too slow."""
        self._writer.close(_CLOSING_SECONDS)
        if self._reader:
            self._reader.join(_CLOSING_SECONDS)

    def _offer(
        self,
        sequence: SequenceCache,
        trail: _Trail,
        length: int,
        blocks: list[int],
        is_checkpoint: bool,
    ) -> bytes:
        page = (length - 1) // self._layout.page_tokens
        tokens = tuple(sequence.tokens[page * self._layout.page_tokens : length])
        entry = Entry(trail.keys[page], tokens, is_checkpoint, trail.time_of(length, is_checkpoint))
        if self._writer.has_room:
            self._writer.submit(partial(self._write, entry, self._loans.lend(blocks), page == 0))
        return entry.key

    # These two run on the writer's thread.

    def _write(self, entry: Entry, loans: list[Loan], is_first: bool) -> None:
        try:
            other = self._index.stand_in(entry, self.least_gain)
            if other and self._store.touch(other.key, entry.used_at):
                return
            if is_first or self._index.get(entry.parent):
                with suppress(Recalled):
                    self._store.write(entry, len(loans), lambda: map(self._loans.read, loans))
        finally:
            self._loans.give_back(loans)

    def _touch_checkpoints(self, tokens: list[int], trail: _Trail) -> None:
        previous = 0
        for length, entry in self._index.checkpoints(trail.keys[0], tokens):
            if not previous or length - previous >= _FAR_APART * self._layout.page_tokens:
                self._store.touch(entry.key, trail.time_of(length, True))
            previous = length
