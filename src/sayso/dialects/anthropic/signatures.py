"""A thinking block's signature. Clients send it back as it is, so it can carry a hidden thought."""

from base64 import b64decode, b64encode

_OURS = b"sayso:"


def sign(hidden: str) -> str:
    """Never empty, since clients drop a block that has none."""
    return b64encode(_OURS + hidden.encode()).decode()


def hidden_in(signature: str) -> str:
    """Nothing, if another server signed."""
    try:
        before, _, hidden = b64decode(signature).partition(_OURS)
        return "" if before else hidden.decode()
    except ValueError:
        return ""
