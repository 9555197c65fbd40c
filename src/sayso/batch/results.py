"""The output file. It is also the only record of what has been done, so the two cannot disagree."""

import fcntl
import os
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from pydantic_core import from_json, to_json

from sayso.batch.lines import ID_PREFIX, Line
from sayso.errors import SaysoError

_VERSION = 1
_OPENING = b'{"id":"' + ID_PREFIX.encode()
_SYNC_SECONDS = 5  # of results that a power cut may take, and that are then computed again

Json = dict[str, Any]


class Results:
    def __init__(self, path: Path, file: IO[bytes], lines: Sequence[Line]) -> None:
        self._path, self._file, self._lines = path, file, lines
        self._offsets: dict[str, int] = {}
        self._fingerprints: set[str] = set()
        self._fingerprint = ""
        self._end = self.failures = 0
        self._synced_at = time.monotonic()
        self._read({line.id for line in lines})

    def __contains__(self, line: Line) -> bool:
        return line.id in self._offsets

    def __len__(self) -> int:
        return len(self._offsets)

    def begin(self, fingerprint: str) -> None:
        """Until now, the file has not been changed."""
        if self._fingerprints - {fingerprint}:
            raise self._refusal("results from another model, or from other settings")
        self._fingerprint = fingerprint
        self._file.truncate(self._end)

    def add(self, line: Line, response: Json | None, error: Json | None) -> None:
        own = {"version": _VERSION, "fingerprint": self._fingerprint}
        head = {"id": line.id, "custom_id": line.custom_id}
        error = error and error | {"line": line.number}
        text = to_json(head | {"response": response, "error": error, "sayso": own}) + b"\n"
        with self._writing():
            self._file.write(text)
            self._file.flush()
            if time.monotonic() > self._synced_at + _SYNC_SECONDS:
                os.fsync(self._file.fileno())
                self._synced_at = time.monotonic()
        self._note(line.id, error is not None)
        self._end += len(text)

    def put_in_order(self) -> None:
        """That of the input. The file is replaced in one step, so a kill leaves either whole."""
        path = self._path.resolve()
        ordered = path.with_name(f".{path.name}.ordering")
        with self._writing():
            try:
                with ordered.open("wb") as file:
                    shutil.copymode(path, ordered)
                    for line in self._lines:
                        self._file.seek(self._offsets[line.id])
                        file.write(self._file.readline())
                    file.flush()
                    os.fsync(file.fileno())
                ordered.replace(path)
            finally:
                ordered.unlink(missing_ok=True)

    def _read(self, wanted: set[str]) -> None:
        """The error of a line that has since been mended is passed over, and goes at the end."""
        self._file.seek(0)
        for number, text in enumerate(self._file, 1):
            if not text.endswith(b"\n") and _OPENING.startswith(
                text.rstrip(b"\0")[: len(_OPENING)]
            ):
                return  # it was being written
            match _parsed(text):
                case {
                    "id": str(id),
                    "error": error,
                    "sayso": {"version": 1, "fingerprint": str(f)},
                }:
                    if id in wanted:
                        self._note(id, error is not None)
                        self._fingerprints.add(f)
                    elif error is None:
                        raise self._refusal(f"on line {number} the result of another request")
                case _:
                    raise self._refusal(f"on line {number} what this sayso batch did not write")
            self._end += len(text)

    def _note(self, id: str, has_failed: bool) -> None:
        if id not in self._offsets:
            self._offsets[id] = self._end
            self.failures += has_failed

    def _refusal(self, what: str) -> SaysoError:
        return SaysoError(f"{self._path} has {what}. Delete it to start again, or name another.")

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise SaysoError(f"Cannot write {self._path}: {error.strerror}.") from error


@contextmanager
def open_results(path: Path, lines: Sequence[Line]) -> Iterator[Results]:
    if str(path) == "-" or (path.exists() and not path.is_file()):
        raise SaysoError(f"The output must be a file, to resume from, and {path} is not one.")
    try:
        file = path.open("a+b")
    except OSError as error:
        raise SaysoError(f"Cannot write {path}: {error.strerror}.") from error
    try:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SaysoError(f"Another sayso batch is writing {path}.") from None
        yield Results(path, file, lines)
    finally:
        with suppress(OSError):  # a write that failed has been reported, and would fail again
            file.close()


def _parsed(text: bytes) -> Any:
    try:
        return from_json(text) if text.endswith(b"\n") else None
    except ValueError:
        return None
