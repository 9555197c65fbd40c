"""A request's images: taken out of its texts, and put into its prompt.

While a chat is rendered, each image is its number between two marks.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

import sayso.limits as limits
from sayso.engine.request import PlacedImage, Prompt, Tile
from sayso.errors import RequestError
from sayso.images.image import BadImage, Image
from sayso.images.inline import MARK, read_inline
from sayso.models.vision.encoder import NoVision, VisionEncoder
from sayso.prompts.conversation import Message
from sayso.text.vocabulary import Vocabulary

_NUMBERED = re.compile(rf"{MARK}(\d+){MARK}")


class ImagePrompts:
    def __init__(self, vocabulary: Vocabulary, vision: VisionEncoder | NoVision) -> None:
        self._vocabulary, self._vision = vocabulary, vision
        # What the chat template writes for an image. It is empty if the model cannot see.
        self.placeholder = vision.placeholder if isinstance(vision, VisionEncoder) else ""

    def take(self, texts: Sequence[str], param: str) -> tuple[list[str], list[Image]]:
        """The texts with numbers in place of their images, whose headers are checked."""
        count = sum(text.count(MARK) for text in texts) // 2
        if count and isinstance(self._vision, NoVision):
            message = f"This model cannot see images: {self._vision.reason}"
            raise RequestError(message, param, code="images_not_supported")
        if count > limits.IMAGES:
            message = f"The request has {count} images, and the limit is {limits.IMAGES}."
            raise RequestError(message, param)
        images: list[Image] = []

        def numbered(text: str) -> str:
            parts = text.split(MARK)
            for at in range(1, len(parts), 2):
                try:
                    images.append(read_inline(parts[at], len(images)))
                except BadImage as error:
                    raise error.as_refusal(len(images), param) from None
                parts[at] = str(len(images) - 1)
            return MARK.join(parts)

        texts = list(map(numbered, texts))
        if (pixels := sum(each.width * each.height for each in images)) > limits.ALL_IMAGE_PIXELS:
            raise RequestError(
                f"The images have {pixels} pixels together, and the limit is "
                f"{limits.ALL_IMAGE_PIXELS}.",
                param,
            )
        return texts, images

    def with_placeholders(self, text: str) -> str:
        return _NUMBERED.sub(lambda _: self.placeholder, text)

    def laid_out(self, text: str, images: Sequence[Image]) -> str:
        """With the model's own tokens around each image. A tile is still one token."""
        return _NUMBERED.sub(
            lambda found: self._encoder.layout_of(images[int(found[1])]).text, text
        )

    def placed(self, prompt: Prompt, text: str, images: Sequence[Image], param: str) -> Prompt:
        """`prompt` is that of this text when it is laid out. Each tile gets its rows."""
        if not (shown := [images[int(number)] for number in _NUMBERED.findall(text)]):
            return prompt
        spelling, layouts = self._encoder.token, list(map(self._encoder.layout_of, shown))
        token, given = self._vocabulary.added[spelling], prompt.tokens
        if given.count(token) != sum(len(layout.tiles) for layout in layouts):
            message = f"With images, this model's prompt cannot also spell {spelling}."
            raise RequestError(message, param)
        tokens: list[int] = []
        placed, done = [], 0
        for image, layout in zip(shown, layouts, strict=True):
            tiles = []
            for height, width in layout.tiles:
                found = given.index(token, done)
                tokens += given[done:found]
                tiles.append(Tile(len(tokens), height, width))
                tokens += [token] * (height * width)
                done = found + 1
            before, *_, after = layout.text.split(spelling)
            start, end = tiles[0].start - self._count(before), tiles[-1].end + self._count(after)
            placed.append(PlacedImage(image, start, end, tuple(tiles)))
        return replace(prompt, tokens=(*tokens, *given[done:]), images=tuple(placed))

    @property
    def _encoder(self) -> VisionEncoder:
        assert isinstance(self._vision, VisionEncoder)
        return self._vision

    def _count(self, frame: str) -> int:
        return len(self._vocabulary.encode(frame.strip(), wrap=False))


def in_parts(message: Message) -> Message:
    """As templates take a user's images. Each one's number follows it, as text.

    Few have a place for the images of other roles, so those stay within the text.
    """
    if message["role"] != "user" or MARK not in message["content"]:
        return message
    first, *rest = _NUMBERED.split(message["content"])
    parts = [{"type": "text", "text": first}] * bool(first)
    for number, text in zip(rest[::2], rest[1::2], strict=True):
        parts += [{"type": "image"}, {"type": "text", "text": f"{MARK}{number}{MARK}"}]
        parts += [{"type": "text", "text": text}] * bool(text)
    return {**message, "content": parts}


def without_placeholders(text: str, placeholder: str) -> str | None:
    """None unless the template has written them, and only right before images' numbers."""
    text, count = re.subn(f"{re.escape(placeholder)}(?={_NUMBERED.pattern})", "", text)
    return text if count and placeholder not in text else None
