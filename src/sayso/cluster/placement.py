"""Which replica a request should go to. Every ingress comes to the same answer, with no table."""

import hashlib
import re
import secrets
from collections.abc import Mapping
from statistics import fmean
from typing import Any, NamedTuple

from sayso.dialects.anthropic.blocks import without_billing
from sayso.dialects.kobold import has_own_field

# Prompts that agree in this many characters have one home...
_HOME_LENGTH = 256
# ...and if that is crowded, those that agree in this many move to the same other replica.
_SPILL_LENGTH = 8192
# A replica is crowded when it has this many times the mean load, and a few requests more.
_CROWDED_FACTOR, _CROWDED_MARGIN = 1.25, 4

_KOBOLD_PATHS = ("/api/extra/", "/api/v1/generate", "/api/latest/generate")
_STORED_ID = re.compile(r"\b(?:resp|msg|rs|fc|ctc)_([^_\s]+)_")
_TEXT_FIELDS = ("instructions", "system", "prompt", "messages", "input", "content", "input_prefix")


class Placement(NamedTuple):
    home: str
    spill: str | None = None  # None: it needs state that only its home has
    replica: str | None = None  # where that state is known to be


def place(path: str, values: Any, address: str) -> Placement:
    """`values` is the body's JSON, which nobody has checked yet."""
    values = values if isinstance(values, dict) else {}
    ids = f"{path} {values.get('previous_response_id')} {_reference(values.get('input'))}"
    if stored := _STORED_ID.search(ids):
        return Placement(stored[1], replica=stored[1])
    if path.startswith(_KOBOLD_PATHS) or has_own_field(values):
        # A later check or abort has only the client's address in common with its generation.
        return Placement(address)
    text = "".join(_opening(values[name]) for name in _TEXT_FIELDS if values.get(name))
    text = text or secrets.token_hex(8)
    return Placement(text[:_HOME_LENGTH], text[:_SPILL_LENGTH])


def _reference(items: Any) -> Any:
    """The id of the first item that stands for a stored one."""
    for item in items if isinstance(items, list) else ():
        if isinstance(item, dict) and item.keys() <= {"type", "id"}:
            return item.get("id")
    return None


def _opening(value: Any) -> str:
    """Of a chat, what all its turns share: everything up to the first answer."""
    if not isinstance(value, list):
        return without_billing(str(value)[:_SPILL_LENGTH])
    text = ""
    for item in value:
        if len(text) >= _SPILL_LENGTH:
            break
        if not isinstance(item, dict):
            text += f"{item} "[:_SPILL_LENGTH]
            continue
        text += without_billing(str(item.get("content", item.get("text")))[:_SPILL_LENGTH])
        if item.get("role") == "user":
            break
    return text


def rank(placement: Placement, loads: Mapping[str, int]) -> list[str]:
    """Replicas to try, in order. Adding or losing one moves only the requests that belong to it."""
    if placement.replica and placement.replica in loads:
        return [placement.replica]

    def by_affinity(key: str) -> list[str]:
        digest = hashlib.blake2b(key.encode(), digest_size=16).digest()
        return sorted(loads, key=lambda id: hashlib.blake2b(digest + id.encode()).digest())

    home = by_affinity(placement.home)[0]
    if placement.spill is None:
        return [home]
    crowded = _CROWDED_FACTOR * fmean(loads.values()) + _CROWDED_MARGIN
    order = dict.fromkeys([home, *by_affinity(placement.spill)])
    return sorted(order, key=lambda id: loads[id] > crowded)
