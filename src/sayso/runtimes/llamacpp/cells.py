"""libllama's sequences over one pool of KV cells, kept after use so that prefixes can be shared."""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from sayso.cache.cache import Post
from sayso.cache.prefixes import Neighbour, common_prefix

# An idle sequence is taken over, instead of copied, if that drops fewer tokens than this.
_WORTH_KEEPING = 8


class Sequences(Protocol):
    def truncate(self, sequence: int, length: int) -> None: ...

    def copy(self, source: int, target: int, length: int = -1) -> None: ...


@dataclass(eq=False, slots=True)
class CellSequence:
    salt: str
    tokens: list[int]  # computed
    id: int  # by which libllama knows it
    cells: list[int]  # our own numbers for its cells, reserved ones included

    @property
    def length(self) -> int:
        return len(self.tokens)


class CellPool:
    """Counts the cells as libllama will, so that a step never finds the pool full."""

    is_restoring = False

    def __init__(self, cells: int, sequences: int, library: Sequences) -> None:
        self.size = cells
        self._library = library
        self._users = np.zeros(cells, np.int32)
        self._free_cells = list(range(cells))
        self._free_ids = list(reversed(range(sequences)))
        self._open: list[CellSequence] = []
        self._idle: OrderedDict[CellSequence, None] = OrderedDict()

    def usage(self) -> float:
        return len({cell for sequence in list(self._open) for cell in sequence.cells}) / self.size

    def cached(self, tokens: Sequence[int], salt: str, is_scored: bool = False) -> int:
        return self._closest(list(tokens), salt)[1]

    def neighbour(self, tokens: Sequence[int], salt: str) -> Neighbour:
        source, shared = self._closest(list(tokens), salt)
        return Neighbour(shared, source.tokens[shared:] if source else ())

    def restore(self, tokens: Sequence[int], reusable: int, salt: str, post: Post) -> int | None:
        """Nothing of libllama's is kept on disk."""

    def shut_down(self) -> None:
        pass

    def open(
        self, tokens: Sequence[int], reusable: int, salt: str, is_stored: bool = False
    ) -> CellSequence | None:
        source, length = self._closest(list(tokens[:reusable]), salt)
        shared = source.cells[:length] if source else []
        needed = len(tokens) - length
        if needed > len(self._free_cells):
            held = {cell for sequence in self._open for cell in sequence.cells}.union(shared)
            if needed > self.size - len(held):
                return None
        is_idle = source in self._idle
        if (
            source
            and is_idle
            and (source.length < length + _WORTH_KEEPING or not self._spare_id(source))
        ):
            del self._idle[source]
            sequence = source
            self._cut(sequence, length)
        elif self._spare_id(source):
            sequence = CellSequence(salt, list(tokens[:length]), self._free_ids.pop(), shared)
            if source:
                self._library.copy(source.id, sequence.id, length)
                self._users[shared] += 1
        else:
            return None
        self._open.append(sequence)
        self.reserve(sequence, len(tokens))
        return sequence

    def reserve(self, sequence: CellSequence, length: int) -> bool:
        missing = length - len(sequence.cells)
        while missing > len(self._free_cells):
            if not self._idle:
                return False
            self._evict(next(iter(self._idle)))
        for _ in range(missing):
            sequence.cells.append(self._free_cells.pop())
            self._users[sequence.cells[-1]] = 1
        return True

    def extend(
        self, sequence: CellSequence, tokens: list[int], drafts: int
    ) -> list[tuple[int, list[int]]]:
        sequence.tokens += tokens
        return []

    def commit(self, sequence: CellSequence, length: int) -> None:
        if length < sequence.length:
            self._cut(sequence, length)

    def close(self, sequence: CellSequence) -> None:
        self._open.remove(sequence)
        self._cut(sequence, sequence.length)
        self._idle[sequence] = None

    def forget(self, salt: str) -> None:
        for sequence in [idle for idle in self._idle if idle.salt == salt]:
            self._evict(sequence)

    def _closest(self, tokens: list[int], salt: str) -> tuple[CellSequence | None, int]:
        best, longest = None, 0
        for sequence in (*self._idle, *self._open):
            if (
                sequence.salt == salt
                and (length := common_prefix(sequence.tokens, tokens)) > longest
            ):
                best, longest = sequence, length
        return best, longest

    def _spare_id(self, keep: CellSequence | None) -> bool:
        if not self._free_ids and (oldest := next((m for m in self._idle if m is not keep), None)):
            self._evict(oldest)
        return bool(self._free_ids)

    def _cut(self, sequence: CellSequence, length: int) -> None:
        self._library.truncate(sequence.id, length)
        dropped = np.array(sequence.cells[length:], np.intp)
        del sequence.tokens[length:], sequence.cells[length:]
        self._users[dropped] -= 1
        self._free_cells += dropped[self._users[dropped] == 0].tolist()

    def _evict(self, sequence: CellSequence) -> None:
        del self._idle[sequence]
        self._cut(sequence, 0)
        self._free_ids.append(sequence.id)
