"""Deciding what each step computes.

Every sequence has known tokens and computed tokens, and a step lets the computed ones catch up
within a budget of rows. Prefill, decoding, chunking and checking drafts are all just that.
"""

from collections import Counter
from collections.abc import Hashable
from itertools import islice
from typing import Any, Generic, NamedTuple, TypeVar

from sayso.cache.cache import Post
from sayso.cache.prefixes import Neighbour
from sayso.engine.images import PromptImages
from sayso.runtimes.protocol import Cached, Feed, Runtime

# Sharing fewer tokens than this is not worth waiting a step for.
_WORTH_WAITING = 16
# While others are decoding, a step's prefill is held to a budget of time. In rows that is
# within these bounds at the start of a context, and fewer further in, where each is dearer.
_FEWEST_PREFILL_ROWS, _MOST_PREFILL_ROWS = 32, 256
# An encoder's step can hold its longest text, but more rows than these only overflow a CPU's cache.
_ENCODER_ROWS = 512


class Sequence:
    """What the scheduler needs to know of something that is being computed."""

    wants_states = False
    wants_first_only = False  # of those states
    second_segment = 0  # as in a Feed
    is_stored = False  # on disk, if the cache has a folder
    explains_misses = False
    adapters: tuple[tuple[int, float], ...] = ()

    def __init__(self, tokens: list[int], owner: Hashable, salt: str = "") -> None:
        self.tokens = tokens
        self.owner = owner
        self.salt = salt
        self.draft: list[int] = []  # a guess at the tokens that follow
        self.cache: Cached | None = None
        self.images: PromptImages | None = None

    @property
    def keys(self) -> list[int]:
        """Its tokens as the cache knows them, where an image's rows stand for its content."""
        return self.images.keys(self.tokens) if self.images else self.tokens

    def first_output(self) -> int:
        """The first position whose output is still needed. Reuse must stop before it."""
        return len(self.tokens) - 1

    def restoring(self, start: int) -> None:
        """It is waiting for the disk, which has its tokens from this position on."""

    def admitted(self, reused: int) -> None:
        """Called each time that the sequence is given room in the cache."""

    def compare(self, cached: Neighbour, reused: int) -> None:
        """Called before `admitted`, if it `explains_misses`."""

    @property
    def is_busy(self) -> bool:
        """Whether another thread is working for it. It keeps its room, but sits steps out."""
        return self.images is not None and self.images.is_encoding

    @property
    def behind(self) -> int:
        return len(self.tokens) - (self.cache.length if self.cache else 0)


Scheduled = TypeVar("Scheduled", bound=Sequence)


class Work(NamedTuple, Generic[Scheduled]):
    sequence: Scheduled
    feed: Feed[Any]
    end: int  # the position after the feed's last token


class Scheduler(Generic[Scheduled]):
    def __init__(self, runtime: Runtime[Any], post: Post, parallel: int | None = None) -> None:
        self._cache = runtime.cache
        self._post = post
        self._traits = runtime.traits
        self.slots = min(parallel or self._traits.max_sequences, self._traits.max_sequences)
        self.running: list[Scheduled] = []  # oldest first
        self._waiting: dict[Hashable, dict[Scheduled, None]] = {}  # ordered sets, by owner
        self._prefilled = 0.0  # the last step's prefill, in rows at the start of a context
        self._rows_per_second = 0.0

    @property
    def is_idle(self) -> bool:
        return not self.running and not self._waiting

    @property
    def awaits_others(self) -> bool:
        """Whether another thread is doing something that will be followed by a post."""
        return self._cache.is_restoring or any(sequence.is_busy for sequence in self.running)

    @property
    def waiting(self) -> int:
        return sum(map(len, self._waiting.values()))

    def add(self, sequence: Scheduled) -> None:
        self._waiting.setdefault(sequence.owner, {})[sequence] = None

    def remove(self, sequence: Scheduled) -> None:
        if sequence.cache is None:
            self._stop_waiting(sequence)
        else:
            self.running.remove(sequence)
            self._cache.close(sequence.cache)
            sequence.cache = None

    def preempt(self, sequence: Scheduled) -> None:
        """Give up a sequence's room. It goes first in line, and is recomputed if need be."""
        self.remove(sequence)
        sequence.draft = []
        siblings = self._waiting.pop(sequence.owner, {})
        self._waiting = {sequence.owner: {sequence: None} | siblings} | self._waiting

    def took(self, seconds: float) -> None:
        """How long the last step ran. Chunks change no result, so they may follow the clock."""
        if self._prefilled >= _FEWEST_PREFILL_ROWS / 2:
            rate = self._prefilled / seconds
            self._rows_per_second += (rate - self._rows_per_second) * (
                0.3 if self._rows_per_second else 1
            )

    def schedule(self) -> list[Work[Scheduled]]:
        self._prefilled = 0
        self._make_room()
        if self._waiting:
            self._admit()
        work: list[Work[Scheduled]] = []
        prefilling = []
        rows, logits = self._traits.max_rows, self._traits.max_logits
        # Drafts get the rows of logits beyond one for each sequence.
        spare = min(logits - len(self.running), self._traits.max_drafts)
        for sequence in self.running:
            if sequence.is_busy:
                continue
            if sequence.behind > 1:
                prefilling.append(sequence)
                continue
            del sequence.draft[max(spare, 0) :]
            spare -= len(sequence.draft)
            work.append(self._work(sequence, 1 + len(sequence.draft)))
            rows -= len(work[-1].feed.tokens)
            logits -= work[-1].feed.outputs
        return work + self._prefill(prefilling, rows, logits, bool(work)) if prefilling else work

    def _prefill(
        self, prefilling: list[Scheduled], rows: int, logits: int, beside_decoding: bool
    ) -> list[Work[Scheduled]]:
        """The shortest go first, but the oldest keeps a quarter of the rows, so none starves."""
        oldest = prefilling[0]
        budget = float(rows)
        if not self._traits.causal:
            budget = min(budget, max(_ENCODER_ROWS, oldest.behind))
        elif beside_decoding:
            affordable = max(
                _FEWEST_PREFILL_ROWS, self._traits.prefill_seconds * self._rows_per_second
            )
            budget = min(budget, affordable, _MOST_PREFILL_ROWS)
        set_aside = budget / 4
        work = []
        for sequence in self._in_order(prefilling):
            start = len(sequence.tokens) - sequence.behind
            weight = 1 + start / self._traits.cost_doubles_at
            cost = weight if beside_decoding else 1
            if sequence is oldest:
                set_aside = 0
            count = min(sequence.behind, max(int((budget - set_aside) / cost), sequence is oldest))
            if not sequence.wants_states:
                count = min(count, max(sequence.first_output() - start, 0) + logits)
            count = min(count, rows)
            if count > 0 and sequence.images and self._traits.needs_whole_tiles:
                count = sequence.images.in_whole_tiles(start, count, rows)
            if count > 0 and (self._traits.causal or count == sequence.behind):
                work.append(self._work(sequence, count))
                rows -= count
                budget -= count * cost
                self._prefilled += count * weight
                logits -= 0 if sequence.wants_states else work[-1].feed.outputs
        return work

    def _in_order(self, prefilling: list[Scheduled]) -> list[Scheduled]:
        if not self._traits.causal:
            return prefilling
        oldest = prefilling[0]
        # A quarter of the rows may not hold a tile.
        goes_first = (
            self._traits.needs_whole_tiles
            and oldest.images is not None
            and oldest.images.is_in_tile(len(oldest.tokens) - oldest.behind)
        )
        return sorted(prefilling, key=lambda s: 0 if s is oldest and goes_first else s.behind)

    def _work(self, sequence: Scheduled, count: int) -> Work[Scheduled]:
        assert sequence.cache is not None
        start = sequence.cache.length
        tokens = (sequence.tokens[start : start + count] + sequence.draft)[:count]
        outputs = max(0, start + count - max(start, sequence.first_output()))
        drafts = max(0, start + count - len(sequence.tokens))
        feed = Feed(
            sequence.cache, tokens, outputs, sequence.wants_states, drafts, sequence.adapters
        )
        if not self._traits.causal:
            segment, first_only = sequence.second_segment, sequence.wants_first_only
            feed = feed._replace(second_segment=segment, first_only=first_only)
        if sequence.images:
            feed = feed._replace(images=sequence.images.feed(start, tokens))
        return Work(sequence, feed, start + count)

    def _make_room(self) -> None:
        """When the cache is short, drafts go first, and then the youngest sequences."""
        reserve = self._cache.reserve
        for sequence in list(self.running):
            length = len(sequence.tokens)
            while sequence.cache and not reserve(sequence.cache, length + len(sequence.draft)):
                if sequence.draft:
                    sequence.draft = []
                else:
                    self.preempt(self.running[-1])

    def _admit(self) -> None:
        # No request gets more than half of the slots, so a large one cannot shut others out.
        most = self.slots
        held = Counter(sequence.owner for sequence in self.running)
        prefilling = [sequence for sequence in self.running if sequence.behind > 1]
        for owner, queue in list(self._waiting.items()):
            for sequence in list(islice(queue, most)):
                if len(self.running) >= most:
                    return
                if held[owner] >= max(1, most // 2) or self._fills_a_step(sequence):
                    break
                reusable = sequence.first_output() if self._traits.causal else 0
                if self._awaits_disk(sequence, reusable):
                    continue
                if self._should_wait(sequence, reusable, prefilling):
                    continue
                if not self._open(sequence, reusable):
                    return
                held[owner] += 1
                prefilling += [sequence] * (sequence.behind > 1)

    def _fills_a_step(self, sequence: Scheduled) -> bool:
        """A request to an encoder holds one step's texts, so others wait for no more than that."""
        if self._traits.causal:
            return False
        rows = sum(len(other.tokens) for other in self.running if other.owner == sequence.owner)
        return rows > 0 and rows + len(sequence.tokens) > _ENCODER_ROWS

    def _open(self, sequence: Scheduled, reusable: int) -> bool:
        tokens, salt = sequence.keys, sequence.salt
        # First, since making room may evict it.
        neighbour = self._cache.neighbour(tokens, salt) if sequence.explains_misses else None
        sequence.cache = self._cache.open(tokens, reusable, salt, sequence.is_stored)
        if sequence.cache is None:
            return False
        self._stop_waiting(sequence)
        self.running.append(sequence)
        if neighbour:
            sequence.compare(neighbour, sequence.cache.length)
        if sequence.images:
            sequence.images.need_from(sequence.cache.length)
        sequence.admitted(sequence.cache.length)
        return True

    def _awaits_disk(self, sequence: Scheduled, reusable: int) -> bool:
        if not sequence.is_stored:
            return False
        start = self._cache.restore(sequence.keys, reusable, sequence.salt, self._post)
        if start is not None:
            sequence.restoring(start)
        return start is not None

    def _should_wait(self, sequence: Scheduled, reusable: int, prefilling: list[Scheduled]) -> bool:
        """Whether another sequence is about to compute what this one would compute first."""
        if not prefilling or not self._traits.causal:
            return False
        if sequence.wants_states and reusable < len(sequence.tokens) - 1:
            return False
        is_scored = reusable < len(sequence.tokens) - 1
        cached = min(self._cache.cached(sequence.keys, sequence.salt, is_scored), reusable)
        useful = min(cached + _WORTH_WAITING, len(sequence.tokens) - 1)
        prefix = sequence.keys[:useful]
        if not sequence.images:  # text does not wait for another's images to be encoded
            prefilling = [other for other in prefilling if not other.is_busy]
        return useful > cached and any(
            other.salt == sequence.salt and other.keys[:useful] == prefix for other in prefilling
        )

    def _stop_waiting(self, sequence: Scheduled) -> None:
        queue = self._waiting.get(sequence.owner, {})
        queue.pop(sequence, None)
        if not queue:
            self._waiting.pop(sequence.owner, None)
