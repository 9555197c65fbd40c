"""Pictures that are the same on every machine, and the forms in which clients send them."""

import base64
import io

import numpy as np
from PIL import Image


def blotches(seed=0, width=50, height=30):
    """Squares of five pixels, each of a random colour."""
    colours = np.random.default_rng(seed).integers(0, 256, (height // 5, width // 5, 3), np.uint8)
    return Image.fromarray(colours.repeat(5, 0).repeat(5, 1))


def file_of(picture, format="PNG", **options):
    picture.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def in_base64(picture):
    """Of a picture, or of a file's bytes."""
    return base64.b64encode(picture if isinstance(picture, bytes) else file_of(picture)).decode()


def data_url(picture):
    return f"data:image/png;base64,{in_base64(picture)}"


def asking(*parts, role="user"):
    """A message of OpenAI's, from texts and pictures."""
    content = [
        {"type": "text", "text": part}
        if isinstance(part, str)
        else {"type": "image_url", "image_url": {"url": data_url(part)}}
        for part in parts
    ]
    return {"role": role, "content": content}
