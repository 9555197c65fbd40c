"""What a family's vision file gives: how an image is laid out in a prompt, and encoded."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from PIL.Image import Image as Picture

from sayso.images.image import Image
from sayso.models.vision.stage import Rows, Stage

_LOW_DETAIL_TOKENS = 256


class Layout(NamedTuple):
    """An image is encoded in tiles, each by itself."""

    text: str  # with the encoder's `token` once for each tile
    tiles: Sequence[tuple[int, int]]  # the height and the width of each, in tokens


@dataclass(frozen=True, slots=True, kw_only=True)
class VisionEncoder:
    placeholder: str  # what the chat template writes for an image
    token: str  # the one whose rows are replaced
    closing: str  # the token that ends an image
    max_tokens: int  # for one image
    # These two end with the most tokens that the image may have.
    lay_out: Callable[[int, int, int], Layout]  # from its width and height
    cut: Callable[[Picture, int], list[Picture]]  # into its tiles
    encode: Callable[[Picture], Rows]  # one tile
    stages: Sequence[Stage]
    has_coordinates: bool = False  # the decoder counts an image's positions down and across

    def layout_of(self, image: Image) -> Layout:
        return self.lay_out(image.width, image.height, self._max_tokens_of(image))

    def tiles_of(self, image: Image) -> list[Picture]:
        return self.cut(image.decode(), self._max_tokens_of(image))

    def _max_tokens_of(self, image: Image) -> int:
        return min(self.max_tokens, _LOW_DETAIL_TOKENS) if image.is_low_detail else self.max_tokens


class NoVision(NamedTuple):
    reason: str = "it has no vision encoder."
