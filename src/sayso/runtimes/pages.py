"""A pool of KV pages, shared between sequences through a radix tree with one page to a node.

Full pages are shared as they are. A page that matches only in part is copied, so reuse is exact to
the token, and only the sequence that filled a page ever writes to it.
"""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from sayso.runtimes.prefixes import PrefixIndex


@dataclass(eq=False, slots=True)
class _Node:
    page: int
    tokens: tuple[int, ...]
    siblings: "PrefixIndex[_Node]"
    salt: str
    children: "PrefixIndex[_Node]" = field(default_factory=PrefixIndex)
    users: int = 1


@dataclass(eq=False, slots=True)
class PagedMemory:
    salt: str
    prompt_length: int
    tokens: list[int]  # computed
    pages: list[int]
    path: list[_Node]  # for the first pages, which are in the tree; the rest are private
    committed: int = 0

    @property
    def length(self) -> int:
        return len(self.tokens)


class PagePool:
    def __init__(self, pages: int, page_tokens: int, copy: Callable[[int, int], None]) -> None:
        self.size = pages
        self._page_tokens = page_tokens
        self._copy = copy
        # Low pages go first and freed ones soonest, so untouched memory stays untouched.
        self._free = list(reversed(range(pages)))
        self._roots: dict[str, PrefixIndex[_Node]] = {}
        # Least recently used first. A node is released after its children, so the first is a leaf.
        self._idle: OrderedDict[_Node, None] = OrderedDict()

    @property
    def available(self) -> int:
        return len(self._free) + len(self._idle)

    def cached(self, tokens: Sequence[int], salt: str) -> int:
        path, _, partial = self._match(tokens, salt)
        return len(path) * self._page_tokens + partial

    def open(self, tokens: Sequence[int], reusable: int, salt: str) -> PagedMemory | None:
        path, source, partial = self._match(tokens[:reusable], salt)
        newly_held = sum(node.users == 0 for node in path)
        if self._pages_for(len(tokens)) - len(path) > self.available - newly_held:
            return None
        for node in path:
            self._hold(node)
        reused = list(tokens[: len(path) * self._page_tokens + partial])
        pages = [node.page for node in path]
        if source is not None:
            # If taking a page evicts the source itself, its contents are still there.
            pages.append(self._take())
            self._copy(source.page, pages[-1])
        memory = PagedMemory(salt, len(tokens), reused, pages, path, len(reused))
        self.reserve(memory, len(tokens))
        return memory

    def reserve(self, memory: PagedMemory, length: int) -> bool:
        missing = self._pages_for(length) - len(memory.pages)
        if missing <= 0:
            return True
        if missing > self.available:
            return False
        memory.pages += [self._take() for _ in range(missing)]
        return True

    def snapshots(self, memory: PagedMemory, count: int) -> list[tuple[int, int]]:
        return []

    def commit(self, memory: PagedMemory, length: int) -> None:
        del memory.tokens[length:]
        before, memory.committed = memory.committed, length
        # The end of a prompt is shared at once: other choices of the request are waiting for it.
        if before < memory.prompt_length <= length:
            self._share(memory, length)
        elif length // self._page_tokens > before // self._page_tokens:
            self._share(memory, length - length % self._page_tokens)

    def close(self, memory: PagedMemory) -> None:
        self._share(memory, memory.committed)
        self._free += reversed(memory.pages[len(memory.path) :])
        for node in reversed(memory.path):
            node.users -= 1
            if node.users == 0:
                self._idle[node] = None

    def _pages_for(self, length: int) -> int:
        return -(-length // self._page_tokens)

    def _match(self, tokens: Sequence[int], salt: str) -> tuple[list[_Node], _Node | None, int]:
        """The nodes that match whole, then the one that matches in part, and by how much."""
        path: list[_Node] = []
        level = self._roots.get(salt, PrefixIndex())
        for start in range(0, len(tokens), self._page_tokens):
            node, length = level.closest(tuple(tokens[start : start + self._page_tokens]))
            if node is None or length < self._page_tokens:
                return path, node, length
            path.append(node)
            level = node.children
        return path, None, 0

    def _share(self, memory: PagedMemory, length: int) -> None:
        path = memory.path
        if path and len(path[-1].tokens) < self._page_tokens:
            self._unlink(path.pop())  # our own last page, which has grown since
        for index in range(len(path), self._pages_for(length)):
            start = index * self._page_tokens
            tokens = tuple(memory.tokens[start : min(start + self._page_tokens, length)])
            level = (
                path[-1].children if path else self._roots.setdefault(memory.salt, PrefixIndex())
            )
            twin, shared = level.closest(tokens)
            if twin is not None and shared == self._page_tokens:
                # Computed twice, to the same bits: one copy is enough.
                self._free.append(memory.pages[index])
                memory.pages[index] = twin.page
                self._hold(twin)
                path.append(twin)
            elif shared < len(tokens):
                path.append(_Node(memory.pages[index], tokens, level, memory.salt))
                level.add(path[-1])
                if twin is not None and shared == len(twin.tokens) and twin.users == 0:
                    self._evict(twin)

    def _hold(self, node: _Node) -> None:
        node.users += 1
        self._idle.pop(node, None)

    def _take(self) -> int:
        if not self._free:
            self._evict(next(iter(self._idle)))
        return self._free.pop()

    def _evict(self, node: _Node) -> None:
        del self._idle[node]
        self._unlink(node)
        self._free.append(node.page)

    def _unlink(self, node: _Node) -> None:
        node.siblings.remove(node)
        if not node.siblings.entries and self._roots.get(node.salt) is node.siblings:
            del self._roots[node.salt]
