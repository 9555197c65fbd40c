"""What a model's layers have declared that they keep, in blocks of one size."""

from typing import NamedTuple


class Layout(NamedTuple):
    block_bytes: int
    page_blocks: int = 0  # in a page of the layers that keep every token: 1, or 0 if none does
    window_blocks: int = 0  # in a page of those that keep a window
    state_blocks: int = 0  # in the recurrent state
    window: int = 0  # the widest, in tokens
    page_tokens: int = 64

    def pages_for(self, length: int) -> int:
        return -(-length // self.page_tokens)

    def window_start(self, length: int) -> int:
        """The first page of the window that the token after so many others sees."""
        return max(0, length + 1 - self.window) // self.page_tokens

    @property
    def checkpoint_blocks(self) -> int:
        """What must be kept, besides the pages, to go on from one position."""
        return self.state_blocks + self.window_blocks * self.pages_for(self.window)

    def sequence_blocks(self, length: int, max_rows: int) -> int:
        """The most that one sequence holds on its way to this length."""
        pages = self.pages_for(length)
        in_window = min(pages, self.pages_for(self.window + max_rows) + 1)
        return pages * self.page_blocks + in_window * self.window_blocks + self.state_blocks
