"""The LoRA adapters that a request is computed with."""

import hashlib
from typing import NamedTuple


class Applied(NamedTuple):
    number: int  # in its model's program
    scale: float
    name: str
    digest: str  # of all in it that changes a result


Mix = tuple[Applied, ...]  # by number, and none with a scale of 0


def identity(mix: Mix) -> str:
    """Equal for mixes that give equal results, in any process."""
    return hashlib.sha256(repr([(each.digest, each.scale) for each in mix]).encode()).hexdigest()


def salted(salt: str, mix: Mix) -> str:
    """A prefix is shared only under one mix. No salt of a client's own can pass for another mix."""
    return f"\0{identity(mix)}{salt}" if mix or salt.startswith("\0") else salt
