"""The half of a runtime that only keeps accounts, which a pool of memory does for it."""

from collections.abc import Sequence
from typing import Any, Protocol


class Pool(Protocol):
    """Its memories have `tokens`, which the runtime extends, and `pages`, which locate them."""

    size: int

    @property
    def available(self) -> int: ...

    def cached(self, tokens: Sequence[int], salt: str) -> int: ...

    def open(self, tokens: Sequence[int], reusable: int, salt: str) -> Any: ...

    def reserve(self, memory: Any, length: int) -> bool: ...

    def snapshots(self, memory: Any, count: int) -> list[tuple[int, int]]:
        """For the next `count` tokens: after how many of them to copy the state, and where to."""

    def commit(self, memory: Any, length: int) -> None: ...

    def close(self, memory: Any) -> None: ...


class PooledRuntime:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self.cached, self.open, self.reserve = pool.cached, pool.open, pool.reserve
        self.commit, self.close = pool.commit, pool.close

    def usage(self) -> float:
        return 1 - self._pool.available / self._pool.size
