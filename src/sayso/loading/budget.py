"""One budget for the whole process: the program, and each model's weights, scratch and cache."""

import logging
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sayso.errors import ModelError
from sayso.loading.settings import LoadSettings
from sayso.runtimes.machine import memory_allowed, memory_in_use

_log = logging.getLogger("sayso")

# Requests under way, their grammars, stored responses and the scores of recent prompts.
_WORKING_BYTES = 150_000_000


@dataclass(frozen=True, slots=True, kw_only=True)
class Footprint:
    """In bytes."""

    weights: int
    scratch: int
    context_size: int
    cache_for: Callable[[int], int]  # one sequence of so many tokens
    usual_cache: int  # where there is room, and the user has not said
    is_estimate: bool = False

    @property
    def least_cache(self) -> int:
        return self.cache_for(self.context_size)

    @property
    def least(self) -> int:
        return self.weights + self.scratch + self.least_cache


@dataclass(frozen=True, slots=True)
class Budget:
    limit: int
    program: int  # everything but the models
    footprints: Sequence[Footprint]
    kv_memory: int | None

    @property
    def least(self) -> int:
        return self.program + sum(footprint.least for footprint in self.footprints)

    @property
    def wishes(self) -> list[int]:
        """How much cache each would use beyond one full context."""
        return [
            max(0, (self.kv_memory or footprint.usual_cache) - footprint.least_cache)
            for footprint in self.footprints
        ]

    @property
    def most(self) -> int:
        return self.least + min(sum(self.wishes), max(0, self.limit - self.least))

    def shortage(self) -> str | None:
        """Why the models do not fit, and what would."""
        for footprint in self.footprints:
            if self.kv_memory is not None and self.kv_memory < footprint.least_cache:
                return (
                    f"One full context needs {in_words(footprint.least_cache)} of KV memory, but "
                    f"--kv-memory allows {in_words(self.kv_memory)}. "
                    + _advice([footprint], self.kv_memory)
                )
        if self.least <= self.limit:
            return None
        parts = {
            "of weights": sum(footprint.weights for footprint in self.footprints),
            "of cache for one full context": sum(f.least_cache for f in self.footprints),
            "of scratch": sum(footprint.scratch for footprint in self.footprints),
            "for the program": self.program,
        }
        listed = ", ".join(f"{in_words(size)} {what}" for what, size in parts.items())
        room = self.limit - self.least + parts["of cache for one full context"]
        return (
            f"This needs {in_words(self.least)} of memory ({listed}), but --memory, which is by "
            f"default what the machine has free, allows {in_words(self.limit)}. "
            + _advice(self.footprints, room)
        )


def plan_budget(footprints: Sequence[Footprint], settings: LoadSettings) -> Budget:
    """Call it once the vocabularies are read, since they count as part of the program."""
    limit = memory_allowed() if settings.memory is None else settings.memory
    return Budget(limit, memory_in_use() + _WORKING_BYTES, footprints, settings.kv_memory)


def enforce(budget: Budget, settings: LoadSettings) -> None:
    if shortage := budget.shortage():
        # libllama maps its weights, and can run a model that is larger than the memory.
        if settings.memory is not None or not any(f.is_estimate for f in budget.footprints):
            raise ModelError(shortage)
        _log.warning("%s", shortage)


def in_words(size: int) -> str:
    if size >= 1e9:
        return f"{size / 1e9:.2f} GB"
    return f"{size / 1e6:.0f} MB" if size >= 1e7 else f"{size / 1e3:.0f} kB"


def _advice(footprints: Sequence[Footprint], room: int) -> str:
    def needed(context: int) -> int:
        return sum(each.cache_for(min(context, each.context_size)) for each in footprints)

    contexts = range(max(footprint.context_size for footprint in footprints) + 1)
    if (longest := bisect_right(contexts, room, key=needed) - 1) < 2:
        return "No context would fit: allow more memory, or take a smaller file."
    return f"A context of {longest} tokens would fit: --context-size {longest}."
