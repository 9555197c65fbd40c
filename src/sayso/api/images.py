"""The images of a Python program, as the routes take them."""

import base64
import io
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from PIL.Image import Image as Picture
from PIL.ImageOps import exif_transpose

import sayso.limits as limits
from sayso.errors import RequestError


def with_images_as_sent(messages: Any) -> Any:
    """For transformers' parts, {"type": "image", "image": ...}. The rest is checked later."""

    def part(given: Any) -> Any:
        match given:
            case {"type": "image", "image": image, **rest}:
                return {**rest, "type": "image_url", "image_url": in_base64(image)}
        return given

    def message(given: Any) -> Any:
        if isinstance(given, Mapping) and isinstance(given.get("content"), list | tuple):
            return {**given, "content": list(map(part, given["content"]))}
        return given

    return list(map(message, messages)) if isinstance(messages, list | tuple) else messages


def in_base64(image: object) -> str:
    """A text is never taken for a path, since a program may pass on what a stranger sent."""
    match image:
        case str():
            return image
        case bytes():
            return base64.b64encode(image).decode()
        case PathLike():
            return in_base64(_read(Path(image)))
        case Picture():
            upright = exif_transpose(image)
            upright = upright.convert("RGB") if upright.mode in ("CMYK", "YCbCr") else upright
            upright.save(file := io.BytesIO(), "PNG", compress_level=1)
            return in_base64(file.getvalue())
    raise RequestError("An image must be a Path, bytes, a Pillow image or a data URL.", "messages")


def _read(path: Path) -> bytes:
    try:
        with path.expanduser().open("rb") as file:
            data = file.read(limits.IMAGE_BYTES + 1)
    except OSError as error:
        raise RequestError(f"Cannot read {path}: {error.strerror}.", "messages") from error
    if len(data) > limits.IMAGE_BYTES:
        raise RequestError(f"{path} is over the limit of {limits.IMAGE_BYTES} bytes.", "messages")
    return data
