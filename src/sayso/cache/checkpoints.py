"""Positions from which a model with a state or a window can go on.

A state cannot be taken back, and a window's old pages are freed, so a prefix is reusable only where
a checkpoint was taken: at the ends of messages, of a prompt and of a reply, where two prompts part,
and at intervals in long text. A checkpoint holds all the blocks that it needs.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from sayso.cache.blocks import BlockPool
from sayso.cache.layout import Layout
from sayso.cache.prefixes import Neighbour, PrefixIndex, common_prefix
from sayso.cache.sequence import Blocks, Kept, SequenceCache

_WORTH_KEEPING = 8  # tokens since the checkpoint before
_SHORTEST_INTERVAL = 1024
# The next turn of a chat resumes from the end of its last message, whatever the template makes of
# the reply. Once the chat has gone on, only an edit comes back there, unless chats part there.
_LAST_MESSAGE, _FORK, _USUAL, _PASSED = 16.0, 4.0, 1.0, 1 / 8
_MOST = 256  # each has a copy of its tokens, and eviction looks at them all


@dataclass(eq=False, slots=True)
class _Checkpoint:
    tokens: tuple[int, ...]
    salt: str
    blocks: Blocks
    used_at: int
    parent: "_Checkpoint | None"  # the one before it on the same tokens
    chance: float  # of being used, against the others
    children: int = 0
    hits: int = 0


@dataclass(slots=True)
class _Progress:
    marks: dict[int, float]  # lengths at which a checkpoint is wanted, and its chance
    last: int  # the length of the latest one
    taking: dict[int, list[int]] = field(default_factory=dict)  # in this step, with their states
    is_sound: bool = True  # whether the sequence's own state is that of its tokens


class Checkpoints:
    def __init__(self, pool: BlockPool, layout: Layout, boundaries: Collection[int]) -> None:
        self._pool = pool
        self._layout = layout
        self._boundaries = boundaries
        # So far apart that they add half to what the pages between them would take.
        self._interval = max(_SHORTEST_INTERVAL, 2 * layout.checkpoint_blocks * layout.page_tokens)
        self._indexes: dict[str, PrefixIndex[_Checkpoint]] = {}
        self._all: dict[_Checkpoint, None] = {}
        self._open: dict[SequenceCache, _Progress] = {}
        self._clock = 0  # counts the sequences that have opened

    def find(self, tokens: Sequence[int], salt: str) -> tuple[int, Blocks]:
        source, length = self._source(tuple(tokens), salt)
        return length, source.blocks.upto(length, self._layout) if source else Blocks()

    def neighbour(self, tokens: Sequence[int], salt: str) -> Neighbour:
        index = self._index(salt)
        shared = index.closest(tuple(tokens))[1]
        if not (choices := index.going_on_from(tuple(tokens[:shared]))):
            return Neighbour(shared)
        latest = max(choices, key=lambda each: (each.used_at, len(each.tokens)))
        return Neighbour(shared, latest.tokens[shared:])

    def expect(self, tokens: Sequence[int], salt: str, is_scored: bool) -> None:
        waiting = list(tokens)
        for sequence, progress in self._open.items():
            if sequence.salt == salt and sequence.length < len(sequence.prompt):
                shared = common_prefix(sequence.prompt, waiting) - is_scored
                if shared >= sequence.length + _WORTH_KEEPING:
                    progress.marks[shared] = _FORK

    def begin(self, sequence: SequenceCache, reusable: int) -> None:
        self._clock += 1
        prompt, start = sequence.prompt, sequence.length
        source = self._source(tuple(sequence.tokens), sequence.salt)[0]
        if source:
            source.hits += 1
        while source:
            source.chance = _FORK if source.hits > 1 else _PASSED
            source.used_at, source = self._clock, source.parent

        last = len(prompt) - 1  # the last token must be computed again, for its logits
        ends = [at + 1 for at in range(start, last) if prompt[at] in self._boundaries]
        parting = self._index(sequence.salt).closest(tuple(prompt[:reusable]))[1]
        wanted, previous = [last], start
        for at in sorted([parting, *ends, last]):
            wanted += range(previous + self._interval, at - self._interval // 2, self._interval)
            if at >= previous + _WORTH_KEEPING:
                wanted.append(previous := at)
        marks = dict.fromkeys(wanted, _USUAL) | dict.fromkeys(ends[-1:], _LAST_MESSAGE)
        self._open[sequence] = _Progress(marks, start)

    def plan(self, sequence: SequenceCache, count: int) -> list[tuple[int, list[int]]]:
        progress, start = self._open[sequence], sequence.length
        if start >= len(sequence.prompt):
            return []
        due = sorted(at for at in progress.marks if start < at <= start + count)
        worths = {
            at: (at - before) * progress.marks[at] / self._layout.checkpoint_blocks
            for at, before in zip(due, [progress.last, *due], strict=False)
        }
        for at in sorted(due, key=worths.__getitem__, reverse=True):
            if self._make_room(worths[at]):
                progress.taking[at] = self._pool.take(self._layout.state_blocks)
        return [(at - start, progress.taking[at]) for at in due if progress.taking.get(at)]

    def record(self, sequence: SequenceCache) -> Kept:
        progress, kept = self._open[sequence], []
        for at, state in sorted(progress.taking.items()):
            kept.append((at, self._keep(sequence, at, state, progress.marks[at])))
            self._pool.release(state)
            progress.last = at
        progress.taking.clear()
        return kept

    def discard(self, sequence: SequenceCache) -> None:
        progress = self._open[sequence]
        for state in progress.taking.values():
            self._pool.release(state)
        progress.taking.clear()
        progress.is_sound = not sequence.blocks.state

    def end(self, sequence: SequenceCache) -> Kept:
        if not self._open.pop(sequence).is_sound or not (length := sequence.length):
            return []
        return [(length, self._keep(sequence, length, sequence.blocks.state, _USUAL))]

    def evict(self) -> None:
        self._remove(min(self._all, key=self._worth))

    def forget(self, salt: str) -> None:
        for checkpoint in reversed(self._index(salt).entries[:]):
            self._remove(checkpoint)

    def _index(self, salt: str) -> PrefixIndex[_Checkpoint]:
        return self._indexes.get(salt) or PrefixIndex()

    def _source(self, tokens: tuple[int, ...], salt: str) -> tuple[_Checkpoint | None, int]:
        """Without a state, a checkpoint also serves any earlier position whose window it holds."""
        checkpoint, shared = self._index(salt).closest(tokens)
        while checkpoint:
            if len(checkpoint.tokens) <= shared:
                return checkpoint, len(checkpoint.tokens)
            has_window = checkpoint.blocks.window_start <= self._layout.window_start(shared)
            if has_window and not checkpoint.blocks.state:
                return checkpoint, shared
            checkpoint = checkpoint.parent
        return None, 0

    def _worth(self, checkpoint: _Checkpoint) -> float:
        """The tokens that it saves for each block that it costs, by how likely it is to be used.

        When one goes, the next saves that much more, so an old chat is thinned out evenly.
        """
        parent, layout = checkpoint.parent, self._layout
        saved = len(checkpoint.tokens) - (len(parent.tokens) if parent else 0)
        own_pages = 0 if checkpoint.children else layout.pages_for(saved) * layout.page_blocks
        age = self._clock - checkpoint.used_at
        return saved * checkpoint.chance / (layout.checkpoint_blocks + own_pages) / (1 + age)

    def _make_room(self, worth: float) -> bool:
        """For a state, at the cost only of checkpoints that are worth less."""
        if self._pool.available < self._layout.state_blocks:
            return False
        while self._pool.free < self._layout.state_blocks:
            if self._worth(cheapest := min(self._all, key=self._worth)) >= worth:
                return False
            self._remove(cheapest)
        return True

    def _keep(
        self, sequence: SequenceCache, length: int, state: list[int], chance: float
    ) -> Blocks:
        tokens = tuple(sequence.tokens[:length])
        index = self._indexes.setdefault(sequence.salt, PrefixIndex())
        parent = index.longest_prefix(tokens)
        if parent and len(parent.tokens) == length:
            parent.used_at = self._clock
            return parent.blocks
        blocks = sequence.blocks.upto(length, self._layout)
        blocks.state = state
        self._pool.hold(blocks.all())
        checkpoint = _Checkpoint(tokens, sequence.salt, blocks, self._clock, None, chance)
        for other in index.entries:
            if other.parent is parent and other.tokens[:length] == tokens:
                _adopt(checkpoint, other)
        _adopt(parent, checkpoint)
        index.add(checkpoint)
        if len(self._all) >= _MOST:  # never the new one, which a sequence may be waiting for
            self.evict()
        self._all[checkpoint] = None
        return blocks

    def _remove(self, checkpoint: _Checkpoint) -> None:
        index = self._indexes[checkpoint.salt]
        index.remove(checkpoint)
        for other in index.entries if checkpoint.children else ():
            if other.parent is checkpoint:
                _adopt(checkpoint.parent, other)
        _adopt(None, checkpoint)
        if not index.entries:
            del self._indexes[checkpoint.salt]
        del self._all[checkpoint]
        self._pool.drop(checkpoint.blocks.all())


def _adopt(parent: _Checkpoint | None, child: _Checkpoint) -> None:
    if child.parent:
        child.parent.children -= 1
    if parent:
        parent.children += 1
    child.parent = parent
