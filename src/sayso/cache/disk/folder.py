"""The files, which every model and every server of one user share within one limit.

Writers take turns under a lock, whose file holds the running total. That may be too high after a
crash, but never too low, and it is counted afresh whenever it reaches the limit.
"""

import errno
import fcntl
import os
import re
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

_ENTRY = re.compile(r"[0-9a-f]{16}-[0-9a-f]{32}\.kv")
_LOCK, _UNFINISHED = "lock", "unfinished"
_TOTAL = re.compile(rb"\d{20}\n")
_FILE_UNIT = 4096
_MOST_FILES = 1 << 16  # since each takes memory in an index
_LOCK_SECONDS = 5.0  # after which the server that has it is taken to be stuck
# Neither a link nor a pipe is followed or waited for.
_FLAGS = os.O_NOFOLLOW | os.O_NONBLOCK | os.O_CLOEXEC

FULL = (errno.ENOSPC, errno.EDQUOT)


class _File(NamedTuple):
    used_at: int
    name: str
    charge: int


class Folder:
    def __init__(self, parent: Path, limit: int) -> None:
        # One of our own, since the parent may be open to others, or hold their files.
        self.path = parent / f"prefixes-{os.geteuid()}"
        self._limit = limit

    def create(self) -> None:
        self.path.mkdir(0o700, parents=True, exist_ok=True)
        status = self.path.lstat()
        if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid():
            raise PermissionError(errno.EACCES, f"{self.path.name} is a link, or another user's")
        if stat.S_IMODE(status.st_mode) != 0o700:
            self.path.chmod(0o700)

    def tidy(self) -> None:
        """After a crash, or a limit that was higher."""
        with self._locked() as lock:
            files = self._files()
            total = sum(file.charge for file in files)
            _write_total(lock, self._evict(files, total, self._limit))

    def names(self) -> list[str]:
        return [name for name in os.listdir(self.path) if _ENTRY.fullmatch(name)]  # noqa: PTH208

    def changed_at(self) -> int:
        return self.path.stat().st_mtime_ns

    def open(self, name: str) -> BinaryIO:
        descriptor = os.open(self.path / name, os.O_RDONLY | _FLAGS)
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode) or status.st_uid != os.geteuid():
            os.close(descriptor)
            raise PermissionError(errno.EACCES, "it is not a file of this user's")
        return os.fdopen(descriptor, "rb", buffering=512)

    def touch(self, name: str, used_at: int) -> None:
        os.utime(self.path / name, ns=(used_at, used_at), follow_symlinks=False)

    def remove(self, name: str) -> bool:
        try:
            (self.path / name).unlink(missing_ok=True)
        except OSError:
            return False
        return True

    def write(
        self,
        name: str,
        size: int,
        used_at: int,
        pieces: Callable[[], Iterable[bytes | memoryview]],
    ) -> bool:
        """Only entries that were used before this one make room for it. False if too few were."""
        charge = self._charge(size)
        with self._locked() as lock:
            total = _read_total(lock)
            if total is None or total + charge > self._limit:
                total = self._make_room(charge, used_at, self._limit)
            try:
                return self._add(lock, total, name, charge, used_at, pieces())
            except OSError as error:
                if error.errno not in FULL:
                    raise
                total = self._make_room(charge, used_at, None)
                if not self._add(lock, total, name, charge, used_at, pieces()):
                    raise
                return True

    def _add(
        self,
        lock: int,
        total: int | None,
        name: str,
        charge: int,
        used_at: int,
        pieces: Iterable[bytes | memoryview],
    ) -> bool:
        """There is no fsync: what a power cut tears, the checksum finds."""
        if total is None:
            return False
        _write_total(lock, total + charge)
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | _FLAGS
        try:
            with os.fdopen(os.open(self.path / _UNFINISHED, flags, 0o600), "wb") as file:
                file.writelines(pieces)
            self.touch(_UNFINISHED, used_at)
            (self.path / _UNFINISHED).replace(self.path / name)
        except BaseException:
            self.remove(_UNFINISHED)
            raise
        return True

    def _make_room(self, charge: int, used_at: int, limit: int | None) -> int | None:
        """Returns the new total. With no `limit`, the disk is full, so the total is the limit."""
        files = self._files()
        total = sum(file.charge for file in files)
        limit = total if limit is None else limit
        if total + charge <= limit:
            return total
        older = [file for file in files if file.used_at < used_at]
        if total - sum(file.charge for file in older) + charge > limit:
            return None
        # With some to spare, so that the files are not counted again for each entry.
        total = self._evict(older, total, limit - limit // 16 - charge)
        return total if total + charge <= limit else None

    def _evict(self, files: list[_File], total: int, goal: int) -> int:
        for file in sorted(files):
            if total > goal and self.remove(file.name):
                total -= file.charge
        return total

    def _files(self) -> list[_File]:
        files = []
        for name in self.names():
            with suppress(FileNotFoundError):
                status = (self.path / name).lstat()
                # One from the future would never make room.
                used_at = status.st_mtime_ns if status.st_mtime_ns <= time.time_ns() else 0
                files.append(_File(used_at, name, self._charge(status.st_size)))
        return files

    def _charge(self, size: int) -> int:
        return max(size + -size % _FILE_UNIT, self._limit // _MOST_FILES)

    @contextmanager
    def _locked(self) -> Iterator[int]:
        self.create()  # people clear a cache by deleting it
        lock = os.open(self.path / _LOCK, os.O_RDWR | os.O_CREAT | _FLAGS, 0o600)
        try:
            deadline = time.monotonic() + _LOCK_SECONDS
            while not _try_to_lock(lock):
                if time.monotonic() > deadline:
                    raise TimeoutError(errno.ETIMEDOUT, "another server keeps the lock")
                time.sleep(0.005)
            self.remove(_UNFINISHED)  # its writer has died
            yield lock
        finally:
            os.close(lock)


def _try_to_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _read_total(lock: int) -> int | None:
    return int(match[0]) if (match := _TOTAL.match(os.pread(lock, 21, 0))) else None


def _write_total(lock: int, total: int) -> None:
    os.pwrite(lock, b"%020d\n" % total, 0)
