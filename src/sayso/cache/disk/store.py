"""One model's entries in the folder. These calls wait for the disk, so no step makes them."""

import hashlib
import logging
import os
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from sayso.cache.disk.entry import Block, Damaged, Entry, read_head
from sayso.cache.disk.folder import Folder
from sayso.cache.disk.index import Index

_log = logging.getLogger("sayso.cache")

# In nanoseconds. A change that comes so soon after another may leave the folder's time as it was.
_COARSEST_CLOCK = 2 * 10**9


class Store:
    """It keeps the index true, and no fault of the disk's gets past it."""

    def __init__(self, folder: Folder, identity: bytes, index: Index, block_bytes: int) -> None:
        self._folder = folder
        self._model = hashlib.blake2b(identity, digest_size=8).hexdigest()
        self._index = index
        self._block_bytes = block_bytes
        self._listed_at: int | None = None
        self._complaint: str | None = None  # the last one, so that it is not repeated
        try:
            folder.tidy()
        except OSError as error:
            self._complain(error)
        self.refresh()

    def refresh(self) -> None:
        """Learn what has been added and evicted, by other servers too."""
        try:
            if (changed_at := self._folder.changed_at()) == self._listed_at:
                return
            is_settled = time.time_ns() - changed_at > _COARSEST_CLOCK
            self._listed_at, names = changed_at if is_settled else None, self._folder.names()
        except OSError:
            self._listed_at, names = None, []
        own = {bytes.fromhex(name[17:49]) for name in names if name.startswith(self._model)}
        known = self._index.keys()
        for key in known - own:
            self._index.remove(key)
        for key in own - known:
            with suppress(OSError, Damaged), self._folder.open(self._name(key)) as file:
                entry = read_head(file, key)
                entry.used_at = os.fstat(file.fileno()).st_mtime_ns
                self._index.add(entry)

    def touch(self, key: bytes, used_at: int) -> bool:
        """Returns whether the entry is still there."""
        if not (entry := self._index.get(key)):
            return False
        try:
            if used_at > entry.used_at:
                self._folder.touch(self._name(key), used_at)
        except OSError:
            self._index.remove(key)
            return False
        entry.used_at = max(entry.used_at, used_at)
        return True

    def write(self, entry: Entry, count: int, blocks: Callable[[], Iterable[Block]]) -> None:
        size = entry.size(count, self._block_bytes)
        try:
            if self._folder.write(
                self._name(entry.key),
                size,
                entry.used_at,
                lambda: entry.encode(blocks(), count, self._block_bytes),
            ):
                self._index.add(entry)
                self._complaint = None
        except OSError as error:
            self._complain(error)

    def read(self, entry: Entry, blocks: Sequence[Block]) -> bool:
        try:
            with self._folder.open(self._name(entry.key)) as file:
                entry.read_into(file, blocks, self._block_bytes)
        except (OSError, Damaged) as error:
            self._index.remove(entry.key)
            if isinstance(error, Damaged):
                _log.warning("Removed %s, which is damaged.", self._name(entry.key))
                self._folder.remove(self._name(entry.key))
            elif not isinstance(error, FileNotFoundError):
                self._complain(error)
            for block in blocks:
                block.fill(0)  # the kernels expect numbers, even where they use none
            return False
        return True

    def _name(self, key: bytes) -> str:
        return f"{self._model}-{key.hex()}.kv"

    def _complain(self, error: OSError) -> None:
        if (cause := error.strerror or repr(error)) != self._complaint:
            self._complaint = cause
            _log.warning(
                "The cache in %s is failing (%s). Requests go on, but may take longer.",
                self._folder.path,
                cause,
            )
