"""The seam between the engine and a model. How memory is laid out and shared stays behind it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from sayso.cache.cache import Post
from sayso.cache.prefixes import Neighbour

Rows = NDArray[np.float32]

LARGEST_GUESSING_BATCH = 12  # beyond it, no row is cheap enough for a mere guess


@dataclass(frozen=True, slots=True, kw_only=True)
class Traits:
    context_size: int
    vocabulary_size: int
    max_rows: int  # a row is one token of a step
    max_logits: int  # rows of logits in one step
    max_sequences: int  # open at once
    exact: bool  # whether a row's result is independent of the rest of its step
    max_drafts: int = 96  # in one step
    cheapest_row: float = 0.05  # the least that a drafted row adds to a step, as a share of it
    largest_guessing_batch: int = LARGEST_GUESSING_BATCH
    prefill_seconds: float = 0.12  # of prefill in one step, while others are decoding
    needs_whole_tiles: bool = False  # the rows of an image's tile must be computed in one step
    generates: bool = True  # if not, it gives states but no logits
    causal: bool = True  # if not, a sequence must be computed in one step
    cost_doubles_at: float = 1500  # the position at which a row costs twice what the first does


class Cached(Protocol):
    """What a runtime's cache has of one sequence."""

    @property
    def length(self) -> int:
        """The number of tokens computed."""


Entry = TypeVar("Entry", bound=Cached)


class ImageFeed(NamedTuple):
    """What a feed has besides its tokens, if its sequence has images."""

    keys: list[int]  # by which the cache knows each row
    given: list[int]  # the offsets of the images' rows
    rows: Sequence[Rows]  # their values, in pieces
    coordinates: list[int]  # three for each row, if the model counts in them


class Feed(NamedTuple, Generic[Entry]):
    """One sequence's part of a batch."""

    cache: Entry
    tokens: list[int]  # those that follow the computed ones
    outputs: int  # how many of the last rows to return
    states: bool = False  # return final hidden states instead of logits
    drafts: int = 0  # how many of the last tokens are guesses, which `commit` may take back
    adapters: Sequence[tuple[int, float]] = ()  # their numbers, in order, and their scales
    # These two are for MTP heads, which only the native runtime has.
    last_states: int = 0  # of how many of the last rows to keep the final states as well
    inputs: Rows | None = None  # the state that goes with each token
    # These two are for an encoder's text.
    second_segment: int = 0  # the position at which a pair's second text begins, if it is marked
    first_only: bool = False  # it is enough to return the first of the outputs
    images: ImageFeed | None = None


class Cache(Protocol[Entry]):
    """Sequences with different salts share nothing."""

    def cached(self, tokens: Sequence[int], salt: str, is_scored: bool = False) -> int:
        """How many of these tokens `open` could reuse now.

        It is asked for a sequence that is about to open, which a cache may prepare for. One whose
        prompt is scored will need the logits of the last token that it shares with another.
        """

    def neighbour(self, tokens: Sequence[int], salt: str) -> Neighbour: ...

    def restore(self, tokens: Sequence[int], reusable: int, salt: str, post: Post) -> int | None:
        """If the disk has more of these than memory, fetch them, and return how many memory has.

        The sequence should then wait, and ask again after whatever is posted has run.
        """

    @property
    def is_restoring(self) -> bool:
        """Whether something is yet to be posted."""

    def open(
        self, tokens: Sequence[int], reusable: int, salt: str, is_stored: bool = False
    ) -> Entry | None:
        """Reuse at most `reusable` tokens and reserve room for the rest, or return None.

        Only a sequence that `is_stored` may reach the disk.
        """

    def reserve(self, sequence: Entry, length: int) -> bool:
        """Make room for this many tokens. Alone, a sequence can fail only during a restore."""

    def close(self, sequence: Entry) -> None:
        """What was committed stays available for reuse until its room is needed."""

    def forget(self, salt: str) -> None:
        """Drop what closed sequences have left under this salt."""

    def usage(self) -> float:
        """The share of the cache that open sequences hold, from 0 to 1."""

    def shut_down(self) -> None:
        """The last call. It finishes writing to the disk."""


class Interrupted(Exception):
    """A step was cut short. Its sequences are as long as before it, and can only be closed."""


class Runtime(Protocol[Entry]):
    """Called from the engine's thread only, except for `interrupt`."""

    @property
    def traits(self) -> Traits: ...

    @property
    def cache(self) -> Cache[Entry]: ...

    def step(self, feeds: Sequence[Feed[Entry]]) -> list[Rows]:
        """Compute every feed. The rows returned are valid until the next step."""

    def interrupt(self, wanted: bool) -> None:
        """While it is wanted, a step may raise `Interrupted` instead of finishing."""

    def commit(self, sequence: Entry, length: int) -> None:
        """Forget the last step's drafts from `length` on, and offer the rest for reuse."""
