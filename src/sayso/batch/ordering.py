"""An order of work in which a prefix is used by all its requests before it can be evicted."""

import json
import zlib
from collections.abc import Mapping
from typing import Any

# What keeps caches apart, and then the parts of a prompt, in the order that templates give them.
_FIELDS = (
    *("model", "lora", "cache_salt", "chat_template_kwargs", "tools", "system", "instructions"),
    *("messages", "prompt", "input", "query", "text_1"),
)
_PIECE_BYTES = 32


def prefix_key(url: str, body: Mapping[str, Any]) -> bytes:
    """Keys begin alike for as long as their prompts do. A key is an eighth of its prompt's size."""
    text = json.dumps([url, *map(body.get, _FIELDS)], sort_keys=True, ensure_ascii=False).encode()
    pieces = (text[start : start + _PIECE_BYTES] for start in range(0, len(text), _PIECE_BYTES))
    return b"".join(zlib.crc32(piece).to_bytes(4) for piece in pieces)
