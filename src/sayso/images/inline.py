"""Images inside a message's text, so that they keep their places whatever is done to messages."""

import base64
import re
import secrets
from collections.abc import Iterable

from sayso.images.image import BadImage, Image

# It stands on both sides of an image. No request can guess it, and no template escapes it.
MARK = f"i{secrets.token_hex(16)}"

_LOW, _FULL = "L", "F"  # the detail, after the first mark
_DATA_URL = re.compile(r"data:[^,]{0,200};base64,", re.IGNORECASE)
_ADDRESS = re.compile(r"(?!data:)[a-z][a-z0-9+.-]{0,30}:|.{0,4096}\.[a-z]{3,4}\Z", re.IGNORECASE)
_STANDARD = str.maketrans("-_", "+/", " \t\r\n=")
_WHAT_TO_SEND = "send the image itself, as data:image/png;base64,... or as base64"


def inline(sent: str, is_low_detail: bool = False) -> str:
    """From a data URL or base64. It is not looked at until the model is known to see."""
    return f"{MARK}{_LOW if is_low_detail else _FULL}{sent}{MARK}"


def read_inline(between_marks: str, number: int) -> Image:
    detail, sent = between_marks[:1], between_marks[1:].strip()
    if start := _DATA_URL.match(sent):
        sent = sent[start.end() :]
    elif _ADDRESS.match(sent):
        raise BadImage(f"sayso fetches no URL and opens no file; {_WHAT_TO_SEND}")
    encoded = sent.translate(_STANDARD)
    try:
        data = base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
    except ValueError:
        raise BadImage(f"this is not base64; {_WHAT_TO_SEND}") from None
    return Image.read(data, number, detail == _LOW)


def join_parts(parts: Iterable[str]) -> str:
    """A line break parts two texts. An image needs none."""
    joined: list[str] = []
    for part in parts:
        if joined and not joined[-1].endswith(MARK) and not part.startswith(MARK):
            joined.append("\n")
        joined.append(part)
    return "".join(joined)
