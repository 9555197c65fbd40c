"""Keeping a draft model, or an MTP head, abreast of the sequences for which it guesses.

Either has a cache of its own. It reads nothing until a guess is wanted, and of a long context only
as much as it can afford.
"""

from collections.abc import Sequence as Listed
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from sayso.cache.prefixes import common_prefix
from sayso.cache.sequence import SequenceCache
from sayso.engine.scheduler import Sequence, Work
from sayso.runtimes.native import NativeRuntime
from sayso.runtimes.protocol import Feed, Rows

MOST_GUESSES = 12  # for one sequence in one step
HEAD_BACKLOG = 256  # states that wait for a head to read them
_OPENING = 16  # tokens that are never skipped, since attention leans on the first few
_SHORTEST_READING = 128


class Reader(Protocol):
    runtime: NativeRuntime

    def states_wanted(self, work: Work[Any], of_prompt: int) -> int:
        """For how many of a feed's last rows it needs the model's final states."""

    def note_states(self, work: Listed[Work[Any]]) -> None:
        """Once the step has been committed, so that those of wrong drafts can be left out."""

    def unread(self, sequence: Sequence, affordable: int) -> int | None:
        """The rows that it must read before it guesses. None if it lacks the time or the room."""

    def read(self, rows: Listed[tuple[Sequence, int]]) -> list[Rows]:
        """So many unread rows of each. Gives a row of logits for those that have then no more."""

    def suppose(self, guesses: Listed[tuple[Sequence, list[int]]]) -> list[Rows]:
        """The logits after each one's guesses, of which only the last is new."""

    def close(self, sequence: Sequence) -> None: ...


@dataclass(slots=True)
class _Reading:
    cache: SequenceCache
    skipped: int  # tokens after the opening
    known: int  # of the cache's tokens; the rest are guesses


class ModelReader:
    def __init__(self, runtime: NativeRuntime) -> None:
        self.runtime = runtime
        self._room = runtime.traits.context_size - MOST_GUESSES
        self._readings: dict[Sequence, _Reading] = {}

    def states_wanted(self, work: Work[Any], of_prompt: int) -> int:
        return 0

    def note_states(self, work: Listed[Work[Any]]) -> None:
        """It reads tokens alone."""

    def unread(self, sequence: Sequence, affordable: int) -> int | None:
        if reading := self._readings.get(sequence):
            self._confirm(sequence, reading)
            length = len(sequence.tokens) - reading.skipped
            unread = length - reading.known
            if length > self._room or unread > max(affordable, _SHORTEST_READING):
                self.close(sequence)
            elif unread > affordable:
                return None
        if not (reading := self._readings.get(sequence) or self._open(sequence, affordable)):
            return None
        length = len(sequence.tokens) - reading.skipped
        if not self.runtime.cache.reserve(reading.cache, length + MOST_GUESSES):
            self.close(sequence)
            return None
        return length - reading.known

    def read(self, rows: Listed[tuple[Sequence, int]]) -> list[Rows]:
        feeds = []
        for sequence, count in rows:
            reading = self._readings[sequence]
            tokens = self._text(sequence, reading.skipped, reading.known)
            feeds.append(Feed(reading.cache, tokens[:count], int(count == len(tokens))))
            reading.known += count
        logits = self.runtime.step(feeds)
        for feed in feeds:
            self.runtime.commit(feed.cache, feed.cache.length)
        return logits

    def suppose(self, guesses: Listed[tuple[Sequence, list[int]]]) -> list[Rows]:
        readings, feeds = [self._readings[sequence] for sequence, _ in guesses], []
        for reading, (_, tokens) in zip(readings, guesses, strict=True):
            fresh = tokens[reading.cache.length - reading.known :]
            feeds.append(Feed(reading.cache, fresh, 1, drafts=len(fresh)))
        logits = self.runtime.step(feeds)
        if self.runtime.has_state:  # which guesses leave untouched, so they are all fed each time
            for reading in readings:
                self.runtime.commit(reading.cache, reading.known)
        return logits

    def close(self, sequence: Sequence) -> None:
        if reading := self._readings.pop(sequence, None):
            self.runtime.commit(reading.cache, reading.known)
            self.runtime.cache.close(reading.cache)

    def _confirm(self, sequence: Sequence, reading: _Reading) -> None:
        """Keep the guesses that have come true. The last token is left to read, for its logits."""
        if guesses := reading.cache.tokens[reading.known :]:
            made = self._text(sequence, reading.skipped, reading.known)
            reading.known += common_prefix(guesses, made[:-1])
            self.runtime.commit(reading.cache, reading.known)

    def _open(self, sequence: Sequence, affordable: int) -> _Reading | None:
        for skipped in self._cuts(len(sequence.tokens)):
            tokens = self._text(sequence, skipped, 0)
            if len(tokens) - self.runtime.cache.cached(tokens, sequence.salt) <= affordable:
                if cache := self.runtime.cache.open(tokens, len(tokens) - 1, sequence.salt):
                    self._readings[sequence] = _Reading(cache, skipped, cache.length)
                return self._readings.get(sequence)
        return None

    def _cuts(self, length: int) -> list[int]:
        """How much it might skip, least first. In steps, so that a chat's next turn is cached."""
        cuts = [0] if length <= self._room else []
        longest = self._room * 3 // 4  # to leave room for the reply
        while longest >= min(_SHORTEST_READING, self._room // 2) > 2 * _OPENING:
            if longest < length:
                step = longest // 2
                cuts.append(-((longest - length) // step) * step)
            longest //= 2
        return cuts

    def _text(self, sequence: Sequence, skipped: int, start: int) -> list[int]:
        tokens = sequence.tokens[start:_OPENING] + sequence.tokens[max(start, _OPENING) + skipped :]
        # The model may have more spare rows after its vocabulary than the draft has.
        size = self.runtime.traits.vocabulary_size
        return [token if token < size else 0 for token in tokens]


@dataclass(slots=True)
class _Backlog:
    first: int  # the position of the first state
    states: Rows
    cache: SequenceCache | None = None
    known: int = 0
    latest: Rows | None = None  # the head's own last state, on which its next guess is built


class HeadReader:
    """A head's row is a token and the state before it. So its cache serves no other sequence."""

    def __init__(self, runtime: NativeRuntime, model: NativeRuntime) -> None:
        self.runtime = runtime
        self._model = model
        self._room = runtime.traits.context_size - MOST_GUESSES
        self._backlogs: dict[Sequence, _Backlog] = {}

    def states_wanted(self, work: Work[Any], of_prompt: int) -> int:
        first = len(work.sequence.tokens) - min(of_prompt, HEAD_BACKLOG, self._room)
        return max(0, min(len(work.feed.tokens), work.end - first))

    def note_states(self, work: Listed[Work[Any]]) -> None:
        for (sequence, _, end), states in zip(work, self._model.last_states, strict=True):
            if (first := end - len(states)) < end and sequence.cache:
                self._queue(sequence, first, states[: sequence.cache.length - first])

    def unread(self, sequence: Sequence, affordable: int) -> int | None:
        backlog, cache = self._backlogs.get(sequence), self.runtime.cache
        if not backlog or backlog.first + len(backlog.states) != len(sequence.tokens) - 1:
            return None
        unread = len(backlog.states)
        if unread > min(affordable, self._room - backlog.known):
            return None
        backlog.cache = backlog.cache or cache.open(sequence.tokens[:1], 0, "")
        if backlog.cache and cache.reserve(backlog.cache, backlog.known + unread + MOST_GUESSES):
            # Even true guesses are read again, since now the model's own states are there.
            self.runtime.commit(backlog.cache, backlog.known)
            return unread
        self.close(sequence)
        return None

    def read(self, rows: Listed[tuple[Sequence, int]]) -> list[Rows]:
        inputs = []
        for sequence, count in rows:
            backlog = self._backlogs[sequence]
            tokens = sequence.tokens[backlog.first + 1 : backlog.first + 1 + count]
            states, backlog.states = backlog.states[:count], backlog.states[count:]
            backlog.first += count
            backlog.known += count
            inputs.append((backlog, tokens, states))
        return self._step(inputs)

    def suppose(self, guesses: Listed[tuple[Sequence, list[int]]]) -> list[Rows]:
        backlogs = [(self._backlogs[sequence], tokens) for sequence, tokens in guesses]
        return self._step([(backlog, tokens[-1:], backlog.latest) for backlog, tokens in backlogs])

    def close(self, sequence: Sequence) -> None:
        if (backlog := self._backlogs.pop(sequence, None)) and backlog.cache:
            self.runtime.cache.close(backlog.cache)

    def _queue(self, sequence: Sequence, first: int, states: Rows) -> None:
        backlog = self._backlogs.get(sequence)
        if backlog and backlog.first + len(backlog.states) == first:
            states = backlog.states = np.concatenate([backlog.states, states])
            if len(states) <= min(HEAD_BACKLOG, self._room - backlog.known):
                return
            dropped = max(0, len(states) - _SHORTEST_READING)
            first, states = backlog.first + dropped, states[dropped:]
        self.close(sequence)
        self._backlogs[sequence] = _Backlog(first, states.copy())

    def _step(self, inputs: Listed[tuple[_Backlog, list[int], Rows | None]]) -> list[Rows]:
        feeds: list[Feed[Any]] = []
        for backlog, tokens, states in inputs:
            outputs = int(not len(backlog.states))
            feeds.append(Feed(backlog.cache, tokens, outputs, last_states=outputs, inputs=states))
        logits = self.runtime.step(feeds)
        for (backlog, _, _), states in zip(inputs, self.runtime.last_states, strict=True):
            backlog.latest = states.copy()
        return logits
