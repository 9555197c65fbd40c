"""A runtime whose blocks hold tokens, and which checks that each row sees its own history."""

from queue import SimpleQueue

import numpy as np

from sayso.cache.cache import PrefixCache
from sayso.cache.disk.tier import DiskTier
from sayso.cache.layout import Layout
from sayso.engine.scheduler import Scheduler, Sequence
from sayso.runtimes.protocol import Traits

PAGE = 4
END = 999  # of a message
LAYOUTS = {
    "pages": Layout(1, 1, page_tokens=PAGE),
    "window": Layout(1, 0, 1, window=6, page_tokens=PAGE),
    "pages and window": Layout(1, 1, 2, window=5, page_tokens=PAGE),
    "state": Layout(1, state_blocks=1, page_tokens=PAGE),
    "pages and state": Layout(1, 1, state_blocks=3, page_tokens=PAGE),
    "all three": Layout(1, 1, 2, 2, window=8, page_tokens=PAGE),
}


class Ledger:
    def __init__(
        self, blocks, max_rows=64, max_sequences=8, kind="pages", reuses=True, folder=None
    ):
        self.layout = LAYOUTS[kind]
        self.blocks = np.zeros((blocks, PAGE), np.int64)
        disk = folder and DiskTier(folder, kind.encode(), self.layout, self.blocks.view(np.uint8))
        self.cache = PrefixCache(self.layout, blocks, self.copy, max_rows, {END}, reuses, disk)
        self.posted = SimpleQueue()
        self.rows = 0
        self.traits = Traits(
            context_size=100_000,
            vocabulary_size=1000,
            max_rows=max_rows,
            max_logits=max_sequences + 2,
            max_sequences=max_sequences,
            exact=True,
        )

    @property
    def free(self):
        return self.cache._pool.free

    def scheduler(self):
        return Scheduler(self, self.posted.put)

    def copy(self, sources, targets):
        for source, target in zip(sources, targets, strict=True):
            self.blocks[target] = self.blocks[source]

    def step(self, feeds):
        assert 0 < sum(len(feed.tokens) for feed in feeds) <= self.traits.max_rows
        assert sum(feed.outputs for feed in feeds) <= self.traits.max_logits
        starts = [feed.cache.length for feed in feeds]
        for (sequence, tokens, _, _, drafts, *_), start in zip(feeds, starts, strict=True):
            for after, state in self.cache.extend(sequence, tokens, drafts):
                self._write(state, 0, sequence, start + after)
            for position in range(start, sequence.length):
                self._write(self._page(sequence, position), position % PAGE, sequence, position + 1)
                self.rows += 1
        for (sequence, *_), start in zip(feeds, starts, strict=True):
            self._check(sequence.blocks.state * (start > 0), 0, sequence, start)
            for position in range(sequence.length):
                seen = self._page(sequence, position, position > start - self.layout.window)
                self._check(seen, position % PAGE, sequence, position + 1)

    def commit(self, sequence, length):
        self._write(sequence.blocks.state, 0, sequence, length)
        self.cache.commit(sequence, length)

    def _page(self, sequence, position, in_window=True):
        blocks, page, count = sequence.blocks, position // PAGE, self.layout.window_blocks
        first = (page - blocks.window_start) * count
        window = [blocks.window[first + n] for n in range(count * in_window)]
        assert first >= 0 or not window
        return [blocks.pages[page], *window] if self.layout.page_blocks else window

    def _write(self, blocks, slot, sequence, length):
        for part, block in enumerate(blocks):
            self.blocks[block, slot] = hash((part, sequence.salt, *sequence.tokens[:length]))

    def _check(self, blocks, slot, sequence, length):
        for part, block in enumerate(blocks):
            assert self.blocks[block, slot] == hash(
                (part, sequence.salt, *sequence.tokens[:length])
            )


class Counter(Sequence):
    is_stored = explains_misses = True

    def __init__(self, prompt, count=1, owner=None, salt="", guess=()):
        super().__init__(list(prompt), owner or object(), salt)
        self.goal = len(prompt) + count
        self.guess = list(guess)
        self.reused = []

    def admitted(self, reused):
        self.reused.append(reused)

    def compare(self, cached, reused):
        self.neighbour = cached


def step(scheduler, runtime):
    """The model says: the position modulo 2."""
    while not (work := scheduler.schedule()):
        assert scheduler.awaits_others
        runtime.posted.get(timeout=30)()
    runtime.step([item.feed for item in work])
    for sequence, feed, end in work:
        for drafted in [*sequence.draft, None][: feed.outputs]:
            sequence.tokens.append(len(sequence.tokens) % 2)
            if drafted != sequence.tokens[-1]:
                break
        runtime.commit(feed.cache, min(end, len(sequence.tokens) - bool(feed.outputs)))
        room = sequence.goal - len(sequence.tokens)
        sequence.draft = sequence.guess[: room - 1] if feed.outputs and room else []
        if room == 0:
            scheduler.remove(sequence)
    return work


def finish(runtime, *sequences):
    scheduler = runtime.scheduler()
    for sequence in sequences:
        scheduler.add(sequence)
    while not scheduler.is_idle:
        step(scheduler, runtime)
