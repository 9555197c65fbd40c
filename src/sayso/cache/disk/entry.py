"""The stored form of a page or a checkpoint.

A file has a header, the tokens of one page, the blocks, and a checksum of all that. Its key is a
hash of its tokens and of its parent's key, so it stands for the model, the salt and the prefix.
"""

import hashlib
import io
import struct
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128

from sayso.cache.prefixes import KEY_BITS

VERSION = 1

Block = NDArray[np.uint8]

_MAGIC = b"sayso-kv"
# The magic, the version, whether it is a checkpoint, its tokens' words, its blocks, a block's
# bytes, and the parent's key.
_HEADER = struct.Struct("<8sIIIIQ16s")
_CHECKSUM_BYTES = 16
_MOST_WORDS = 1024
# A token is a word of four bytes. An image's row is this word, and then its key.
_WIDE, _KEY_BYTES = b"\xff" * 4, KEY_BITS // 8


class Damaged(Exception):
    """The file is not the entry that its name says."""


def root_key(identity: bytes, salt: str) -> bytes:
    """The parent of a first page."""
    return _key(b"root", _key(identity), salt.encode(errors="surrogatepass"))


@dataclass(eq=False, slots=True)
class Entry:
    """A checkpoint has the last page of its prefix, then its window, and then its state."""

    parent: bytes  # the key of the page before
    tokens: tuple[int, ...]
    is_checkpoint: bool
    used_at: int = 0  # in nanoseconds, by the wall clock
    key: bytes = field(init=False)

    def __post_init__(self) -> None:
        kind = b"stop" if self.is_checkpoint else b"page"
        self.key = _key(kind, self.parent, _packed(self.tokens))

    def size(self, blocks: int, block_bytes: int) -> int:
        return len(self._head(blocks, block_bytes)) + blocks * block_bytes + _CHECKSUM_BYTES

    def encode(
        self, blocks: Iterable[Block], count: int, block_bytes: int
    ) -> Iterator[bytes | memoryview]:
        checksum = xxh3_128(head := self._head(count, block_bytes))
        yield head
        for block in blocks:
            checksum.update(block.data)
            yield block.data
        yield checksum.digest()

    def read_into(self, file: BinaryIO, blocks: Sequence[Block], block_bytes: int) -> None:
        """If it raises, the blocks may hold anything."""
        head = self._head(len(blocks), block_bytes)
        if file.read(len(head)) != head:
            raise Damaged
        checksum = xxh3_128(head)
        for block in blocks:
            if file.readinto(block.data) != block_bytes:  # type: ignore[attr-defined]
                raise Damaged
            checksum.update(block.data)
        if file.read(_CHECKSUM_BYTES + 1) != checksum.digest():
            raise Damaged

    def _head(self, blocks: int, block_bytes: int) -> bytes:
        tokens = _packed(self.tokens)
        counts = len(tokens) // 4, blocks, block_bytes
        header = _HEADER.pack(_MAGIC, VERSION, self.is_checkpoint, *counts, self.parent)
        return header + tokens


def read_head(file: BinaryIO, key: bytes) -> Entry:
    try:
        magic, version, kind, count, _, _, parent = _HEADER.unpack(file.read(_HEADER.size))
        if (magic, version) != (_MAGIC, VERSION) or not 0 < count <= _MOST_WORDS:
            raise Damaged
        entry = Entry(parent, _unpacked(file.read(4 * count), count), bool(kind))
    except struct.error:
        raise Damaged from None
    if entry.key != key:
        raise Damaged
    return entry


def _packed(tokens: Sequence[int]) -> bytes:
    if max(tokens, default=0) < 1 << 32:
        return struct.pack(f"<{len(tokens)}I", *tokens)
    return b"".join(
        _WIDE + token.to_bytes(_KEY_BYTES, "little") if token >> 32 else token.to_bytes(4, "little")
        for token in tokens
    )


def _unpacked(data: bytes, words: int) -> tuple[int, ...]:
    if _WIDE not in data:
        return struct.unpack(f"<{words}I", data)
    tokens, stream = [], io.BytesIO(data)
    while word := stream.read(4):
        tokens.append(int.from_bytes(stream.read(_KEY_BYTES) if word == _WIDE else word, "little"))
    return tuple(tokens)


def _key(*parts: bytes) -> bytes:
    """Clients choose tokens and salts, so this hash, unlike the checksum, is cryptographic."""
    return hashlib.blake2b(b"".join(parts), digest_size=16).digest()
