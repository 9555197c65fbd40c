"""One cache for pages, windows and states.

A prefix can be reused up to the last position for which every kind is there. With pages alone that
is any position, and a tree finds it. Otherwise it is a checkpoint. The disk may have more.
"""

from collections.abc import Callable, Collection, Sequence
from typing import Protocol

from sayso.cache.blocks import BlockPool
from sayso.cache.checkpoints import Checkpoints
from sayso.cache.disk.tier import DiskTier
from sayso.cache.layout import Layout
from sayso.cache.pages import PageTree
from sayso.cache.prefixes import Neighbour
from sayso.cache.sequence import Blocks, Kept, SequenceCache

Post = Callable[[Callable[[], None]], None]  # has the engine's thread call this between two steps


class Prefixes(Protocol):
    """What is kept for reuse. It holds its blocks in the pool until it is told to evict."""

    def find(self, tokens: Sequence[int], salt: str) -> tuple[int, Blocks]:
        """The longest prefix that can be reused, and where it is."""

    def neighbour(self, tokens: Sequence[int], salt: str) -> Neighbour: ...

    def expect(self, tokens: Sequence[int], salt: str, is_scored: bool) -> None:
        """A sequence with these tokens is waiting to open."""

    def begin(self, sequence: SequenceCache, reusable: int) -> None:
        """It is opening on the prefix that `find` has just given, of its `reusable` tokens."""

    def plan(self, sequence: SequenceCache, count: int) -> list[tuple[int, list[int]]]:
        """For its next `count` tokens: after how many of them to copy the state, and where to."""

    def record(self, sequence: SequenceCache) -> Kept:
        """Its tokens are final. Returns what is newly kept, besides whole pages."""

    def discard(self, sequence: SequenceCache) -> None:
        """The step that was planned has been cut short, so no state of it can be trusted."""

    def end(self, sequence: SequenceCache) -> Kept:
        """It is about to release its blocks. Returns the same as `record`."""

    def evict(self) -> None:
        """Give up the entry that is worth least."""

    def forget(self, salt: str) -> None: ...


class PrefixCache:
    """The half of the Runtime protocol that only keeps accounts."""

    def __init__(
        self,
        layout: Layout,
        blocks: int,
        copy: Callable[[list[int], list[int]], None],
        max_rows: int,
        boundaries: Collection[int] = (),
        reuses: bool = True,
        disk: DiskTier | None = None,
    ) -> None:
        """`boundaries` are the tokens that end a message."""
        self._layout = layout
        self._pool = BlockPool(blocks)
        self._copy = copy
        self._max_rows = max_rows
        self._disk = disk
        self.is_restoring = False
        self._prefixes: Prefixes = (
            Checkpoints(self._pool, layout, boundaries)
            if layout.checkpoint_blocks
            else PageTree(self._pool, layout.page_tokens, reuses)
        )

    def usage(self) -> float:
        return 1 - self._pool.available / self._pool.size

    def cached(self, tokens: Sequence[int], salt: str, is_scored: bool = False) -> int:
        self._prefixes.expect(tokens[:-1], salt, is_scored)
        return self._prefixes.find(tokens[:-1], salt)[0]

    def neighbour(self, tokens: Sequence[int], salt: str) -> Neighbour:
        found = [self._prefixes.neighbour(tokens, salt)]
        found += [self._disk.neighbour(tokens, salt)] if self._disk else []
        return max(found, key=lambda each: (each.shared, len(each.rest)))

    def restore(self, tokens: Sequence[int], reusable: int, salt: str, post: Post) -> int | None:
        """A sequence of its own holds the blocks, so the one that waits can be cancelled freely."""
        if not (disk := self._disk):
            return None
        layout, pool = self._layout, self._pool
        length, entries = disk.find(tokens[:reusable], salt)
        known, found = self._prefixes.find(tokens[:reusable], salt)
        if length < known + disk.least_gain:
            return None
        if self.is_restoring:  # it may be this very prefix
            return known

        whole = known // layout.page_tokens
        blocks = Blocks(found.pages[:whole], [], layout.window_start(length))
        shared = list(tokens[: whole * layout.page_tokens])
        sequence = SequenceCache(salt, list(tokens[:length]), shared, blocks, is_stored=True)
        pages = (len(entries) - whole) * layout.page_blocks
        window = (len(entries) - blocks.window_start) * layout.window_blocks
        newly_used = sum(not pool.is_used(block) for block in blocks.pages)
        if pages + window + layout.state_blocks + newly_used > pool.available:
            return None

        pool.use(blocks.pages)
        self._prefixes.begin(sequence, length)
        blocks.pages += self._take(sequence, pages)
        blocks.window = self._take(sequence, window)
        blocks.state = self._take(sequence, layout.state_blocks)
        parts = [(entries[n], [blocks.pages[n]]) for n in range(whole, len(blocks.pages) - 1)]
        parts.append((entries[-1], blocks.pages[-1:] + blocks.window + blocks.state))

        def finish(is_sound: bool) -> None:
            sequence.tokens = sequence.prompt if is_sound else []
            self.is_restoring = False
            self.close(sequence)

        self.is_restoring = True
        disk.read(parts, lambda is_sound: post(lambda: finish(is_sound)))
        return known

    def open(
        self, tokens: Sequence[int], reusable: int, salt: str, is_stored: bool = False
    ) -> SequenceCache | None:
        layout, pool = self._layout, self._pool
        length, found = self._prefixes.find(tokens[:reusable], salt)
        # Only the sequence that began a page writes to it, so a last one with room is copied.
        whole = length // layout.page_tokens
        in_window = (whole - found.window_start) * layout.window_blocks
        blocks = Blocks(found.pages[:whole], found.window[:in_window], found.window_start)
        pages, window = found.pages[whole:], found.window[in_window:]
        sequence = SequenceCache(salt, list(tokens), list(tokens[:length]), blocks, is_stored)
        newly_used = sum(not pool.is_used(block) for block in blocks.all())
        needed = sum(self._missing(sequence, len(tokens))) + layout.state_blocks
        if needed + newly_used > pool.available:
            return None

        pool.use(blocks.all())
        self._prefixes.begin(sequence, reusable)
        if self._disk and layout.checkpoint_blocks:  # one that is in use belongs on the disk too
            self._disk.save(sequence, [(length, found)])
        copies = self._copies(sequence, pages + window + found.state)
        blocks.pages += copies[: len(pages)]
        blocks.window += copies[len(pages) : len(pages) + len(window)]
        state = copies[len(pages) + len(window) :]
        blocks.state = state or self._take(sequence, layout.state_blocks)
        self.reserve(sequence, len(tokens))
        return sequence

    def reserve(self, sequence: SequenceCache, length: int) -> bool:
        pages, window = self._missing(sequence, length)
        if pages + window > self._pool.available:
            return False
        if pages or window:
            sequence.blocks.pages += self._take(sequence, pages)
            sequence.blocks.window += self._take(sequence, window)
        return True

    def extend(
        self, sequence: SequenceCache, tokens: list[int], drafts: int
    ) -> list[tuple[int, list[int]]]:
        """Before a step. Returns after how many of the tokens to copy the state, and where to."""
        checkpoints = self._prefixes.plan(sequence, len(tokens) - drafts)
        if self._disk:
            for _, state in checkpoints:
                self._disk.claim(sequence, state)
        sequence.tokens += tokens
        return checkpoints

    def commit(self, sequence: SequenceCache, length: int) -> None:
        del sequence.tokens[length:]
        kept = self._prefixes.record(sequence)
        if self._disk:
            self._disk.save(sequence, kept)
        blocks, start = sequence.blocks, self._layout.window_start(length)
        left = (start - blocks.window_start) * self._layout.window_blocks
        self._pool.release(blocks.window[:left])
        del blocks.window[:left]
        blocks.window_start = start

    def abandon(self, sequence: SequenceCache, length: int) -> None:
        """After a step from this length that was cut short. The sequence can only be closed."""
        del sequence.tokens[length:]
        self._prefixes.discard(sequence)

    def close(self, sequence: SequenceCache) -> None:
        kept = self._prefixes.end(sequence)
        if self._disk:
            self._disk.end(sequence, kept)
        self._pool.release(reversed(sequence.blocks.all()))

    def forget(self, salt: str) -> None:
        self._prefixes.forget(salt)

    def shut_down(self) -> None:
        if self._disk:
            self._disk.close()

    def _missing(self, sequence: SequenceCache, length: int) -> tuple[int, int]:
        """Blocks for pages, and for as much of the window as the next step can reach."""
        layout, blocks = self._layout, sequence.blocks
        reach = layout.pages_for(min(length, sequence.length + self._max_rows))
        pages = layout.pages_for(length) * layout.page_blocks - len(blocks.pages)
        window = (reach - blocks.window_start) * layout.window_blocks - len(blocks.window)
        return max(pages, 0), max(window, 0)

    def _take(self, sequence: SequenceCache, count: int) -> list[int]:
        while self._pool.free < count:
            self._prefixes.evict()
        blocks = self._pool.take(count)
        if self._disk:
            self._disk.claim(sequence, blocks)
        return blocks

    def _copies(self, sequence: SequenceCache, sources: list[int]) -> list[int]:
        """Making room may evict a source itself. Its contents are then still there."""
        taken = self._take(sequence, len(sources))
        reclaimed = set(sources) & set(taken)
        others = [block for block in sources if block not in reclaimed]
        targets = [block for block in taken if block not in reclaimed]
        if others:
            self._copy(others, targets)
        moved = dict(zip(others, targets, strict=True))
        return [moved.get(block, block) for block in sources]
