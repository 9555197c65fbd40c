"""The memory budget, over models that come and go."""

from collections.abc import Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

from sayso.loading.budget import Budget, Footprint, enforce, plan_budget
from sayso.loading.settings import LoadSettings

Key = TypeVar("Key")


class Needs(NamedTuple):
    footprint: Footprint
    vocabulary: int  # the bytes by which reading it made the process grow


class _Claim(NamedTuple):
    """In bytes. It outlives its model, so it holds only numbers."""

    least: int  # with one full context
    least_cache: int
    wish: int  # for more cache than that


class Ledger(Generic[Key]):
    def __init__(self, settings: LoadSettings) -> None:
        self._settings = settings
        empty = plan_budget([], settings)
        self._limit, self._program = empty.limit, empty.program
        self._claims: dict[Key, _Claim] = {}
        self._taken: dict[Key, int] = {}  # by each model, when it was last loaded

    def enter(self, needs: Mapping[Key, Needs]) -> None:
        """It refuses models that would not fit together with nothing else in memory."""
        program = self._program + sum(each.vocabulary for each in needs.values())
        footprints = [each.footprint for each in needs.values()]
        budget = Budget(self._limit, program, footprints, self._settings.kv_memory)
        if needs:
            enforce(budget, self._settings)
        for (key, (footprint, vocabulary)), wish in zip(needs.items(), budget.wishes, strict=True):
            self._claims[key] = _Claim(footprint.least + vocabulary, footprint.least_cache, wish)

    def fits(self, key: Key, loaded: Sequence[Key]) -> bool:
        return self._spare(key, loaded) >= 0

    def grant(
        self, key: Key, loaded: Sequence[Key] = (), others: Sequence[Key] = (), places: float = 0
    ) -> int:
        """The size of a model's cache. That cannot shrink, so room is left for others to come.

        One that has not been measured is taken to be like this one.
        """
        own, spare = self._claims[key], max(0, self._spare(key, loaded))
        wishes = own.wish
        for claim in (self._claims.get(other, own) for other in others):
            if places >= 1 and claim.least <= spare:
                spare, wishes, places = spare - claim.least, wishes + claim.wish, places - 1
        extra = own.wish * min(wishes, spare) // (wishes or 1)
        self._taken[key] = own.least + extra
        return own.least_cache + extra

    def _spare(self, key: Key, loaded: Sequence[Key]) -> int:
        taken = sum(self._taken[each] for each in loaded)
        return self._limit - self._program - taken - self._claims[key].least
