"""An image's file. Its header is checked when it is read, and its pixels are decoded on demand."""

import hashlib
import io
from dataclasses import dataclass, field

import numpy as np
import PIL.Image
from PIL.ExifTags import Base as Tag
from PIL.Image import Image as Picture
from PIL.Image import Transpose

import sayso.limits as limits
from sayso.errors import RequestError

# Pillow knows many more, some of which it hands to other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP")
_BY_ORIENTATION = {
    2: Transpose.FLIP_LEFT_RIGHT,
    3: Transpose.ROTATE_180,
    4: Transpose.FLIP_TOP_BOTTOM,
    5: Transpose.TRANSPOSE,
    6: Transpose.ROTATE_270,
    7: Transpose.TRANSVERSE,
    8: Transpose.ROTATE_90,
}
_FIRST_SIDEWAYS = 5
_TOO_MANY_PIXELS = f"the image has more pixels than the limit of {limits.IMAGE_PIXELS}"


class BadImage(ValueError):
    """Its message follows the number of the image."""

    def as_refusal(self, number: int, param: str) -> RequestError:
        return RequestError(f"Image {number + 1}: {self}.", param, code="invalid_image")


@dataclass(frozen=True, slots=True)
class Image:
    data: bytes = field(repr=False, compare=False)
    number: int  # among those of its request
    digest: bytes  # of all that decides its rows
    width: int  # when it is upright
    height: int
    orientation: int  # as in EXIF
    is_low_detail: bool

    @classmethod
    def read(cls, data: bytes, number: int, is_low_detail: bool) -> "Image":
        if (size := len(data)) > limits.IMAGE_BYTES:
            raise BadImage(f"the image has {size} bytes, and the limit is {limits.IMAGE_BYTES}")
        with _open(data) as picture:
            (width, height), orientation = picture.size, _orientation(picture)
        if width * height > limits.IMAGE_PIXELS:
            raise BadImage(f"{_TOO_MANY_PIXELS}: it is {width} by {height}")
        if max(width, height) > limits.IMAGE_ASPECT * min(width, height):
            raise BadImage(
                f"the image is {width} by {height}, and one side may be at most "
                f"{limits.IMAGE_ASPECT} times the other"
            )
        if orientation >= _FIRST_SIDEWAYS:
            width, height = height, width
        digest = hashlib.sha256(bytes([is_low_detail]))
        digest.update(data)
        return cls(data, number, digest.digest(), width, height, orientation, is_low_detail)

    def decode(self) -> Picture:
        """Upright, in RGB, and white where it is transparent. Of an animation, the first frame."""
        picture = _open(self.data)
        try:
            picture.load()
            picture = _in_rgb(picture)
        except Exception as error:  # Pillow's decoders raise errors of many kinds
            raise BadImage("the image is cut off or damaged") from error
        turn = _BY_ORIENTATION.get(self.orientation)
        return picture if turn is None else picture.transpose(turn)


def _open(data: bytes) -> Picture:
    try:
        return PIL.Image.open(io.BytesIO(data), formats=_FORMATS)
    except PIL.Image.DecompressionBombError:
        raise BadImage(_TOO_MANY_PIXELS) from None
    except Exception as error:
        raise BadImage("this is not a JPEG, PNG, WebP, GIF or BMP image") from error


def _orientation(picture: Picture) -> int:
    try:
        # A PNG's own method would decode it, to look for tags after the pixels.
        orientation = Picture.getexif(picture).get(Tag.Orientation)
        return int(orientation) if orientation in _BY_ORIENTATION else 1
    except Exception:  # viewers show a photo whose tags are damaged, too
        return 1


def _in_rgb(picture: Picture) -> Picture:
    if picture.mode.startswith("I"):  # Pillow would clip 16 bits of grey, not scale them
        picture = PIL.Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
    if picture.has_transparency_data:
        white = PIL.Image.new("RGBA", picture.size, "white")
        picture = PIL.Image.alpha_composite(white, picture.convert("RGBA"))
    return picture if picture.mode == "RGB" else picture.convert("RGB")
