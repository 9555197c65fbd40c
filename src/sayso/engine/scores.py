"""The scores of recent prompts, so that scoring reuses a shared prefix as generation does."""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass

from sayso.cache.prefixes import PrefixIndex
from sayso.text.transcript import Score

# In logprobs, each of which takes about 100 bytes.
_CAPACITY = 300_000


@dataclass(frozen=True, eq=False, slots=True)
class _Scored:
    tokens: tuple[int, ...]
    scores: Sequence[Score]
    kind: tuple[str, int]

    @property
    def size(self) -> int:
        return len(self.tokens) * (2 + self.kind[1])


class ScoreCache:
    def __init__(self) -> None:
        self._indexes: dict[tuple[str, int], PrefixIndex[_Scored]] = {}
        self._by_age: OrderedDict[_Scored, None] = OrderedDict()
        self._size = 0

    def known(self, tokens: tuple[int, ...], salt: str, alternatives: int) -> list[Score]:
        """Scores for as many tokens as possible, from the second on."""
        index = self._indexes.get((salt, alternatives), PrefixIndex())
        entry, shared = index.closest(tokens)
        return list(entry.scores[: shared - 1]) if entry else []

    def add(
        self, tokens: tuple[int, ...], salt: str, alternatives: int, scores: Sequence[Score]
    ) -> None:
        entry = _Scored(tokens, scores, (salt, alternatives))
        self._indexes.setdefault(entry.kind, PrefixIndex()).add(entry)
        self._by_age[entry] = None
        self._size += entry.size
        while self._size > _CAPACITY and len(self._by_age) > 1:
            oldest, _ = self._by_age.popitem(last=False)
            self._size -= oldest.size
            self._indexes[oldest.kind].remove(oldest)
            if not self._indexes[oldest.kind].entries:
                del self._indexes[oldest.kind]
