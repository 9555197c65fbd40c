"""Lending blocks to the writer, without ever keeping a sequence from them.

The writer reads the cache's own memory. If a block is wanted before its turn has come, it is copied
aside, and if too many are, its entry is given up.
"""

import threading
from dataclasses import dataclass

from sayso.cache.disk.entry import Block

_MOST_ASIDE = 96 << 20  # bytes


class Recalled(Exception):
    """The block has been put to another use, and there was no room for a copy."""


@dataclass(eq=False, slots=True)
class Loan:
    block: int
    borrowers: int = 0
    is_recalled: bool = False
    aside: Block | None = None


class Loans:
    """`lend` and `recall` are for the engine's thread, and the others for the writer's."""

    def __init__(self, memory: Block) -> None:
        self._memory = memory
        self._lock = threading.Lock()
        self._standing: dict[int, Loan] = {}
        self._bytes_aside = 0

    def lend(self, blocks: list[int]) -> list[Loan]:
        with self._lock:
            loans = [self._standing.setdefault(block, Loan(block)) for block in blocks]
            for loan in loans:
                loan.borrowers += 1
        return loans

    def recall(self, blocks: list[int]) -> None:
        """Before they are written to."""
        with self._lock:
            for block in blocks:
                if loan := self._standing.pop(block, None):
                    if self._bytes_aside + self._memory[block].nbytes <= _MOST_ASIDE:
                        loan.aside = self._memory[block].copy()
                        self._bytes_aside += loan.aside.nbytes
                    loan.is_recalled = True

    def read(self, loan: Loan) -> Block:
        """A copy, as a page may be filling up, and the checksum must be of what is written."""
        copy: Block = self._memory[loan.block].copy()
        with self._lock:  # only now, since a recall may have come during the copy
            if not loan.is_recalled:
                return copy
        if loan.aside is None:
            raise Recalled
        return loan.aside

    def give_back(self, loans: list[Loan]) -> None:
        with self._lock:
            for loan in loans:
                loan.borrowers -= 1
                if not loan.borrowers and not loan.is_recalled:
                    del self._standing[loan.block]
                elif not loan.borrowers and loan.aside is not None:
                    self._bytes_aside -= loan.aside.nbytes
