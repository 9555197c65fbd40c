"""libllama's sequences over one pool of KV cells, kept after use so that prefixes can be shared."""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from sayso.runtimes.prefixes import common_prefix

# An idle sequence is taken over, instead of copied, if that drops fewer tokens than this.
_WORTH_KEEPING = 8


class Sequences(Protocol):
    def truncate(self, sequence: int, length: int) -> None: ...

    def copy(self, source: int, target: int, length: int = -1) -> None: ...


@dataclass(eq=False, slots=True)
class CellMemory:
    salt: str
    tokens: list[int]  # computed
    pages: list[int]  # the one id that libllama knows it by
    cells: list[int]  # our own numbers for its cells, reserved ones included

    @property
    def length(self) -> int:
        return len(self.tokens)


class CellPool:
    """Counts the cells as libllama will, so that a step never finds the pool full."""

    def __init__(self, cells: int, sequences: int, library: Sequences) -> None:
        self.size = cells
        self._library = library
        self._users = np.zeros(cells, np.int32)
        self._free_cells = list(range(cells))
        self._free_ids = list(reversed(range(sequences)))
        self._open: list[CellMemory] = []
        self._idle: OrderedDict[CellMemory, None] = OrderedDict()

    @property
    def available(self) -> int:
        return self.size - len({cell for memory in list(self._open) for cell in memory.cells})

    def cached(self, tokens: Sequence[int], salt: str) -> int:
        return self._closest(list(tokens), salt)[1]

    def open(self, tokens: Sequence[int], reusable: int, salt: str) -> CellMemory | None:
        source, length = self._closest(list(tokens[:reusable]), salt)
        shared = source.cells[:length] if source else []
        needed = len(tokens) - length
        if needed > len(self._free_cells):
            held = {cell for memory in self._open for cell in memory.cells}.union(shared)
            if needed > self.size - len(held):
                return None
        is_idle = source in self._idle
        if (
            source
            and is_idle
            and (source.length < length + _WORTH_KEEPING or not self._spare_id(source))
        ):
            del self._idle[source]
            memory = source
            self._cut(memory, length)
        elif self._spare_id(source):
            memory = CellMemory(salt, list(tokens[:length]), [self._free_ids.pop()], shared)
            if source:
                self._library.copy(source.pages[0], memory.pages[0], length)
                self._users[shared] += 1
        else:
            return None
        self._open.append(memory)
        self.reserve(memory, len(tokens))
        return memory

    def reserve(self, memory: CellMemory, length: int) -> bool:
        missing = length - len(memory.cells)
        while missing > len(self._free_cells):
            if not self._idle:
                return False
            self._evict(next(iter(self._idle)))
        for _ in range(missing):
            memory.cells.append(self._free_cells.pop())
            self._users[memory.cells[-1]] = 1
        return True

    def snapshots(self, memory: CellMemory, count: int) -> list[tuple[int, int]]:
        return []

    def commit(self, memory: CellMemory, length: int) -> None:
        if length < memory.length:
            self._cut(memory, length)

    def close(self, memory: CellMemory) -> None:
        self._open.remove(memory)
        self._cut(memory, memory.length)
        self._idle[memory] = None

    def _closest(self, tokens: list[int], salt: str) -> tuple[CellMemory | None, int]:
        best, longest = None, 0
        for memory in (*self._idle, *self._open):
            if memory.salt == salt and (length := common_prefix(memory.tokens, tokens)) > longest:
                best, longest = memory, length
        return best, longest

    def _spare_id(self, keep: CellMemory | None) -> bool:
        if not self._free_ids and (oldest := next((m for m in self._idle if m is not keep), None)):
            self._evict(oldest)
        return bool(self._free_ids)

    def _cut(self, memory: CellMemory, length: int) -> None:
        self._library.truncate(memory.pages[0], length)
        dropped = np.array(memory.cells[length:], np.intp)
        del memory.tokens[length:], memory.cells[length:]
        self._users[dropped] -= 1
        self._free_cells += dropped[self._users[dropped] == 0].tolist()

    def _evict(self, memory: CellMemory) -> None:
        del self._idle[memory]
        self._cut(memory, 0)
        self._free_ids.append(memory.pages[0])
