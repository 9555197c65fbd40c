"""Pages that sequences share through a radix tree, with one page to a node.

A page may match only in part, so reuse is exact to the token.
"""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import attrgetter

from sayso.cache.blocks import BlockPool
from sayso.cache.prefixes import Neighbour, PrefixIndex
from sayso.cache.sequence import Blocks, Kept, SequenceCache


@dataclass(eq=False, slots=True)
class _Node:
    block: int
    tokens: tuple[int, ...]
    siblings: "PrefixIndex[_Node]"
    salt: str
    used_at: int
    children: "PrefixIndex[_Node]" = field(default_factory=PrefixIndex)
    users: int = 1


@dataclass(slots=True)
class _Path:
    nodes: list[_Node]  # for a sequence's first pages; the rest are private
    recorded: int  # tokens


class PageTree:
    def __init__(self, pool: BlockPool, page_tokens: int, keeps: bool) -> None:
        self._pool = pool
        self._page_tokens = page_tokens
        self._keeps = keeps
        self._roots: dict[str, PrefixIndex[_Node]] = {}
        self._paths: dict[SequenceCache, _Path] = {}
        # Least recently used first. A node is released after its children, so the first is a leaf.
        self._idle: OrderedDict[_Node, None] = OrderedDict()
        self._clock = 0  # counts the sequences that have opened

    def find(self, tokens: Sequence[int], salt: str) -> tuple[int, Blocks]:
        nodes, length = self._match(tokens, salt)
        return length, Blocks([node.block for node in nodes])

    def neighbour(self, tokens: Sequence[int], salt: str) -> Neighbour:
        nodes, shared = self._match(tokens, salt)
        whole, rest = shared // self._page_tokens, list[int]()
        level = nodes[whole - 1].children if whole else self._roots.get(salt, PrefixIndex())
        start = tuple(tokens[whole * self._page_tokens : shared])
        while choices := level.going_on_from(start):
            latest = max(choices, key=attrgetter("used_at"))
            rest += latest.tokens[len(start) :]
            level, start = latest.children, ()
        return Neighbour(shared, rest)

    def expect(self, tokens: Sequence[int], salt: str, is_scored: bool) -> None:
        """Every page is shared as soon as it is full."""

    def begin(self, sequence: SequenceCache, reusable: int) -> None:
        self._clock += 1
        nodes = self._match(sequence.tokens, sequence.salt)[0][: len(sequence.blocks.pages)]
        for node in nodes:
            self._enter(node)
        self._paths[sequence] = _Path(nodes, sequence.length)

    def plan(self, sequence: SequenceCache, count: int) -> list[tuple[int, list[int]]]:
        return []

    def record(self, sequence: SequenceCache) -> Kept:
        path, length = self._paths[sequence], sequence.length
        before, path.recorded = path.recorded, length
        # The end of a prompt is shared at once: other choices of the request are waiting for it.
        if before < len(sequence.prompt) <= length:
            self._share(sequence, length)
        elif length // self._page_tokens > before // self._page_tokens:
            self._share(sequence, length - length % self._page_tokens)
        return []

    def discard(self, sequence: SequenceCache) -> None:
        """A step writes to no earlier position."""

    def end(self, sequence: SequenceCache) -> Kept:
        self._share(sequence, sequence.length)
        for node in reversed(self._paths.pop(sequence).nodes):
            node.users -= 1
            if node.users == 0:
                self._idle[node] = None
        whole, rest = divmod(sequence.length, self._page_tokens)
        return [(sequence.length, Blocks(sequence.blocks.pages[: whole + 1]))] if rest else []

    def evict(self) -> None:
        self._remove(next(iter(self._idle)))

    def forget(self, salt: str) -> None:
        nodes = list(self._roots.get(salt, PrefixIndex()).entries)
        for node in nodes:
            nodes += node.children.entries
        for node in reversed(nodes):
            if node.users == 0:
                self._remove(node)

    def _match(self, tokens: Sequence[int], salt: str) -> tuple[list[_Node], int]:
        """The last node may match only in part."""
        nodes: list[_Node] = []
        level = self._roots.get(salt, PrefixIndex())
        for start in range(0, len(tokens), self._page_tokens):
            node, length = level.closest(tuple(tokens[start : start + self._page_tokens]))
            if node is None:
                return nodes, start
            nodes.append(node)
            if length < self._page_tokens:
                return nodes, start + length
            level = node.children
        return nodes, len(tokens)

    def _share(self, sequence: SequenceCache, length: int) -> None:
        if not self._keeps:
            return
        path, pages, salt = self._paths[sequence].nodes, sequence.blocks.pages, sequence.salt
        if path and len(path[-1].tokens) < self._page_tokens:
            self._remove(path.pop())  # our own last page, which has grown since
        for index in range(len(path), -(-length // self._page_tokens)):
            start = index * self._page_tokens
            tokens = tuple(sequence.tokens[start : min(start + self._page_tokens, length)])
            level = path[-1].children if path else self._roots.setdefault(salt, PrefixIndex())
            twin, shared = level.closest(tokens)
            if twin is not None and shared == self._page_tokens:
                # Computed twice, to the same bits: one copy is enough.
                self._pool.release([pages[index]])
                self._pool.use([twin.block])
                pages[index] = twin.block
                self._enter(twin)
                path.append(twin)
            elif shared < len(tokens):
                path.append(_Node(pages[index], tokens, level, salt, self._clock))
                level.add(path[-1])
                self._pool.hold([pages[index]])
                if twin is not None and shared == len(twin.tokens) and twin.users == 0:
                    self._remove(twin)

    def _enter(self, node: _Node) -> None:
        node.users += 1
        node.used_at = self._clock
        self._idle.pop(node, None)

    def _remove(self, node: _Node) -> None:
        self._idle.pop(node, None)
        self._pool.drop([node.block])
        node.siblings.remove(node)
        if not node.siblings.entries and self._roots.get(node.salt) is node.siblings:
            del self._roots[node.salt]
