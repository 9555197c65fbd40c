"""Recurrent states, and snapshots of them from which other sequences can start.

A state cannot be taken back, so a prefix is only reusable where a snapshot was taken: before a
prompt's last token, at the ends of its messages, where it parts from another, and at its end.
"""

from collections import OrderedDict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from sayso.runtimes.prefixes import PrefixIndex, common_prefix

# A snapshot that saves fewer tokens than this would only push out a better one.
_WORTH_KEEPING = 8


@dataclass(frozen=True, eq=False, slots=True)
class _Snapshot:
    tokens: tuple[int, ...]
    salt: str
    slot: int


@dataclass(eq=False, slots=True)
class StateMemory:
    salt: str
    prompt: list[int]
    tokens: list[int]  # computed
    pages: list[int]  # the one slot that holds the state
    marks: set[int]  # lengths at which a snapshot is wanted
    taking: list[tuple[int, int]] = field(default_factory=list)  # in this step: length and slot

    @property
    def length(self) -> int:
        return len(self.tokens)


class StatePool:
    def __init__(
        self, slots: int, copy: Callable[[int, int], None], boundaries: Collection[int] = ()
    ) -> None:
        """`boundaries` are the tokens that end a message."""
        self.size = slots
        self._copy = copy
        self._boundaries = boundaries
        self._free = list(reversed(range(slots)))
        self._open: list[StateMemory] = []
        self._indexes: dict[str, PrefixIndex[_Snapshot]] = {}
        self._by_age: OrderedDict[_Snapshot, None] = OrderedDict()
        # Those that have been reused go last, or a crowd's own snapshots would push out its prefix.
        self._proven: OrderedDict[_Snapshot, None] = OrderedDict()

    @property
    def available(self) -> int:
        return len(self._free) + len(self._by_age) + len(self._proven)

    def cached(self, tokens: Sequence[int], salt: str) -> int:
        """Also asks the sequences that are computing these tokens to leave a snapshot."""
        for memory in self._open:
            if memory.salt == salt and memory.length < len(memory.prompt):
                shared = common_prefix(memory.prompt, list(tokens[:-1]))
                memory.marks |= {shared} if shared >= memory.length + _WORTH_KEEPING else set()
        snapshot = self._index(salt).longest_prefix(tuple(tokens[:-1]))
        return len(snapshot.tokens) if snapshot else 0

    def open(self, tokens: Sequence[int], reusable: int, salt: str) -> StateMemory | None:
        if not self.available:
            return None
        index = self._index(salt)
        source = index.longest_prefix(tuple(tokens[:reusable]))
        start = len(source.tokens) if source else 0
        ends = [at + 1 for at in range(start, len(tokens) - 1) if tokens[at] in self._boundaries]
        parting = index.closest(tuple(tokens[:-1]))[1]
        marks = {at for at in (parting, *ends[:1], *ends[-2:]) if at >= start + _WORTH_KEEPING}
        if source:
            self._prove(source)
        # If taking a slot evicts the source itself, its contents are still there.
        slot = self._take()
        if source:
            self._copy(source.slot, slot)
        marks.add(len(tokens) - 1)
        self._open.append(StateMemory(salt, list(tokens), list(tokens[:start]), [slot], marks))
        return self._open[-1]

    def reserve(self, memory: StateMemory, length: int) -> bool:
        return True

    def snapshots(self, memory: StateMemory, count: int) -> list[tuple[int, int]]:
        """For the next `count` tokens: after how many of them to copy the state, and where to."""
        due = sorted(at for at in memory.marks if memory.length < at <= memory.length + count)
        memory.taking = [(at, self._take()) for at in due[: self.available - len(self._proven)]]
        return [(at - memory.length, slot) for at, slot in memory.taking]

    def commit(self, memory: StateMemory, length: int) -> None:
        for at, slot in memory.taking:
            self._keep(tuple(memory.tokens[:at]), memory.salt, slot)
        memory.taking = []

    def close(self, memory: StateMemory) -> None:
        self._open.remove(memory)
        self._keep(tuple(memory.tokens), memory.salt, memory.pages[0])

    def _index(self, salt: str) -> PrefixIndex[_Snapshot]:
        return self._indexes.get(salt) or PrefixIndex()

    def _keep(self, tokens: tuple[int, ...], salt: str, slot: int) -> None:
        index = self._index(salt)
        twin = index.longest_prefix(tokens)
        if not tokens or (twin and twin.tokens == tokens):
            self._free.append(slot)
            return
        self._indexes[salt] = index
        index.add(snapshot := _Snapshot(tokens, salt, slot))
        self._by_age[snapshot] = None

    def _prove(self, snapshot: _Snapshot) -> None:
        del (self._by_age if snapshot in self._by_age else self._proven)[snapshot]
        self._proven[snapshot] = None
        if len(self._proven) > self.size // 2:
            self._by_age[self._proven.popitem(last=False)[0]] = None

    def _take(self) -> int:
        if self._free:
            return self._free.pop()
        oldest, _ = (self._by_age or self._proven).popitem(last=False)
        self._indexes[oldest.salt].remove(oldest)
        if not self._indexes[oldest.salt].entries:
            del self._indexes[oldest.salt]
        return oldest.slot
