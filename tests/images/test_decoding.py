"""Photos as people have them give the pixels of the clean picture."""

import base64
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from sayso.images.image import BadImage
from sayso.images.inline import MARK, inline, read_inline
from tests.support.pictures import blotches, data_url, file_of, in_base64

CLEAN = blotches()
BEST = {"quality": 100, "subsampling": 0}


def read(sent):
    return read_inline(inline(sent).removeprefix(MARK).removesuffix(MARK), 0)


def distance(file, clean=CLEAN):
    image = read(in_base64(file))
    picture = image.decode()
    assert picture.mode == "RGB" and picture.size == clean.size == (image.width, image.height)
    return np.abs(np.asarray(picture, int) - np.asarray(clean.convert("RGB"))).max()


@pytest.mark.parametrize(
    ("picture", "format", "options", "loss"),
    [
        (CLEAN, "PNG", {}, 0),
        (CLEAN.convert("RGBA"), "PNG", {}, 0),
        (CLEAN, "WEBP", {"lossless": True}, 0),
        (CLEAN, "BMP", {}, 0),
        (CLEAN, "GIF", {"save_all": True, "append_images": [blotches(1)]}, 0),
        (CLEAN, "JPEG", BEST | {"progressive": True}, 4),
        (CLEAN, "MPO", BEST | {"save_all": True, "append_images": [blotches(1)]}, 4),
        (CLEAN.convert("CMYK"), "JPEG", BEST, 4),
    ],
)
def test_each_format(picture, format, options, loss):
    assert distance(file_of(picture, format, **options)) <= loss


def test_grey_of_8_and_of_16_bits():
    grey = CLEAN.convert("L")

    assert distance(file_of(grey), grey) == 0
    assert distance(file_of(Image.fromarray(np.asarray(grey, np.uint16) * 257)), grey) == 0


def test_what_is_transparent_is_white():
    clear, on_white = CLEAN.convert("RGBA"), CLEAN.copy()
    clear.paste((0, 0, 0, 0), (0, 0, 20, 20))
    on_white.paste("white", (0, 0, 20, 20))

    assert distance(file_of(clear), on_white) == 0


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_photo_is_turned_as_its_exif_says(format, orientation):
    tagged = CLEAN.copy()
    (exif := tagged.getexif())[0x0112] = orientation
    file = file_of(tagged, format, exif=exif, lossless=True, **BEST)

    assert distance(file, ImageOps.exif_transpose(tagged)) <= 4


def test_every_spelling_of_base64_is_the_same_image():
    file = file_of(CLEAN)
    wrapped, for_urls = base64.encodebytes(file), base64.urlsafe_b64encode(file).rstrip(b"=")
    spellings = [in_base64(file), data_url(file), wrapped.decode(), for_urls.decode()]

    assert len({read(sent).digest for sent in spellings}) == 1
    assert read(in_base64(blotches(1))).digest != read(spellings[0]).digest


def claiming(width, height):
    """A PNG whose header has this size, and whose pixels would never decode."""
    file = file_of(CLEAN)
    header = b"IHDR" + struct.pack(">II", width, height) + file[24:29]
    return in_base64(file[:12] + header + struct.pack(">I", zlib.crc32(header)) + file[33:])


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize(
    ("sent", "words"),
    [
        (lambda: "https://example.invalid/a.png", "fetches no URL.*data:image/png;base64"),
        (lambda: "file:///a.png", "opens no file"),
        (lambda: "/home/me/photo.jpeg", "opens no file"),
        (lambda: "data:image/svg+xml,<svg/>", "not base64"),
        (lambda: "é", "not base64"),
        (lambda: "", "not a JPEG"),
        (lambda: in_base64(file_of(CLEAN, "TIFF")), "not a JPEG"),
        (lambda: in_base64(bytes((20 << 20) + 1)), "limit is 20971520"),
        (lambda: claiming(8193, 8192), "more pixels than the limit of 67108864"),
        (lambda: claiming(60000, 60000), "more pixels than the limit of 67108864"),
        (lambda: claiming(201, 1), "at most 200 times"),
    ],
)
def test_what_is_refused_before_decoding(sent, words):
    with pytest.raises(BadImage, match=words):
        read(sent())
