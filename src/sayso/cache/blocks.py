"""The one budget: blocks that open sequences use, and that the cache holds for later ones."""

from collections.abc import Iterable


class BlockPool:
    def __init__(self, size: int) -> None:
        self.size = size
        self.available = size  # free, or only held and so to be had by evicting
        # Low blocks go first and freed ones soonest, so untouched memory stays untouched.
        self._free = list(reversed(range(size)))
        self._users = [0] * size
        self._holders = [0] * size

    @property
    def free(self) -> int:
        return len(self._free)

    def is_used(self, block: int) -> bool:
        return self._users[block] > 0

    def take(self, count: int) -> list[int]:
        blocks = [self._free.pop() for _ in range(count)]
        self.use(blocks)
        return blocks

    def use(self, blocks: Iterable[int]) -> None:
        for block in blocks:
            self.available -= not self._users[block]
            self._users[block] += 1

    def release(self, blocks: Iterable[int]) -> None:
        for block in blocks:
            self._users[block] -= 1
            self.available += not self._users[block]
            self._free_if_unwanted(block)

    def hold(self, blocks: Iterable[int]) -> None:
        for block in blocks:
            self._holders[block] += 1

    def drop(self, blocks: Iterable[int]) -> None:
        for block in blocks:
            self._holders[block] -= 1
            self._free_if_unwanted(block)

    def _free_if_unwanted(self, block: int) -> None:
        if not self._users[block] and not self._holders[block]:
            self._free.append(block)
