"""The thread that does one model's work on the folder, in order."""

import logging
import threading
import time
from collections.abc import Callable
from queue import Empty, SimpleQueue

_log = logging.getLogger("sayso.cache")

Work = Callable[[], object]

_MOST_QUEUED = 1 << 14
_REFRESH_SECONDS = 2.0


class Writer:
    def __init__(self, refresh: Work) -> None:
        """`refresh` is called every few seconds, when nothing is queued."""
        self._refresh = refresh
        self._queue: SimpleQueue[Work | None] = SimpleQueue()
        self._is_abandoned = False
        self._thread = threading.Thread(target=self._run, name="sayso-cache-writer", daemon=True)
        self._thread.start()

    @property
    def has_room(self) -> bool:
        return self._queue.qsize() < _MOST_QUEUED

    def submit(self, work: Work) -> None:
        self._queue.put(work)

    def stop(self) -> None:
        """Once what is queued has been done."""
        self._queue.put(None)

    def close(self, seconds: float) -> None:
        self.stop()
        self._thread.join(seconds)
        self._is_abandoned = True
        if self._thread.is_alive():
            _log.warning("The disk is too slow, so the latest prefixes have not been stored.")

    def _run(self) -> None:
        due = time.monotonic() + _REFRESH_SECONDS
        while not self._is_abandoned:
            try:
                work = self._queue.get(timeout=max(0, due - time.monotonic()))
            except Empty:
                work, due = self._refresh, time.monotonic() + _REFRESH_SECONDS
            if work is None:
                return
            try:
                work()
            except Exception:
                _log.exception("Writing to the cache on disk failed")
