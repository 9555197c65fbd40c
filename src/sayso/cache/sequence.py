"""Where the computed tokens of one sequence are kept."""

from dataclasses import dataclass, field

from sayso.cache.layout import Layout


@dataclass(slots=True)
class Blocks:
    pages: list[int] = field(default_factory=list)
    window: list[int] = field(default_factory=list)  # page by page, from `window_start` on
    window_start: int = 0
    state: list[int] = field(default_factory=list)

    def all(self) -> list[int]:
        return self.pages + self.window + self.state

    def upto(self, length: int, layout: Layout) -> "Blocks":
        """Those that are needed to go on after so many tokens."""
        start, end = layout.window_start(length), layout.pages_for(length)
        first, last = ((page - self.window_start) * layout.window_blocks for page in (start, end))
        return Blocks(self.pages[:end], self.window[first:last], start, list(self.state))


Kept = list[tuple[int, Blocks]]  # prefixes of a sequence: their lengths, and what they need


@dataclass(eq=False, slots=True)
class SequenceCache:
    salt: str
    prompt: list[int]
    tokens: list[int]  # computed, with the last step's drafts until it is committed
    blocks: Blocks
    is_stored: bool = False  # on disk, if the cache has a folder

    @property
    def length(self) -> int:
        return len(self.tokens)
