"""The seam between the engine and a model. How memory is laid out and shared stays behind it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.float32]


@dataclass(frozen=True, slots=True, kw_only=True)
class Traits:
    context_size: int
    vocabulary_size: int
    max_rows: int  # in one step
    max_logits: int  # rows of logits in one step
    max_sequences: int  # open at once
    exact: bool  # whether a row's result is independent of the rest of its step
    takes_drafts: bool = True
    cheapest_row: float = 0.05  # the least that a drafted row adds to a step, as a share of it
    largest_guessing_batch: int = 12  # beyond it, no row is cheap enough for a mere guess
    polite_seconds: float = 0.12  # of prefill in one step, while others are decoding
    causal: bool = True  # if not, a sequence must be computed in one step
    cost_doubles_at: float = 1500  # the position at which a row costs twice what the first does


class Memory(Protocol):
    """What a runtime remembers of one sequence."""

    @property
    def length(self) -> int:
        """The number of tokens computed."""


class Feed(NamedTuple):
    memory: Memory
    tokens: list[int]  # those that follow the computed ones
    outputs: int  # how many of the last rows to return
    states: bool = False  # return final hidden states instead of logits


Kept = TypeVar("Kept", bound=Memory)


class Runtime(Protocol[Kept]):
    """Called from the engine's thread only. Sequences with different salts share nothing."""

    @property
    def traits(self) -> Traits: ...

    def cached(self, tokens: Sequence[int], salt: str) -> int:
        """How many of these tokens `open` could reuse now.

        It is asked for a sequence that is about to open, which a runtime may prepare for.
        """

    def open(self, tokens: Sequence[int], reusable: int, salt: str) -> Kept | None:
        """Reuse at most `reusable` tokens and reserve room for the rest, or return None."""

    def reserve(self, memory: Kept, length: int) -> bool:
        """Make room for this many tokens. It cannot fail for a sequence that is alone."""

    def step(self, feeds: Sequence[Feed]) -> list[Rows]:
        """Compute every feed. The rows returned are valid until the next step."""

    def commit(self, memory: Kept, length: int) -> None:
        """Forget the last step's tokens from `length` on, and offer the others for reuse."""

    def close(self, memory: Kept) -> None:
        """What was committed stays available for reuse until its room is needed."""

    def usage(self) -> float:
        """The share of memory that open sequences hold, from 0 to 1."""
