"""The processor time that one request's constraint takes, over all of its choices."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from typing import TypeVar

import sayso.limits as limits

# A constraint is slow from when it is this far behind that pace until it has caught up.
_QUICK_TOKEN_SECONDS, _SLOW_AFTER_SECONDS = 0.002, 0.03

Result = TypeVar("Result")


class Cost:
    def __init__(self) -> None:
        self.is_slow = False  # too slow for the thread that all requests share
        self._behind = self._excess = 0.0
        self._lock = threading.Lock()

    @property
    def is_past_limit(self) -> bool:
        return self._excess > limits.CONSTRAINT_SECONDS

    def measure(self, work: Callable[[], Result], tokens: int = 0) -> Result:
        began = time.thread_time()  # which a busy machine does not inflate
        result = work()
        spent = time.thread_time() - began
        allowed = tokens * limits.CONSTRAINT_TOKEN_MILLISECONDS / 1000
        with self._lock:
            self._behind = max(0, self._behind + spent - tokens * _QUICK_TOKEN_SECONDS)
            self._excess = max(0, self._excess + spent - allowed)
            self.is_slow = self._behind > (0 if self.is_slow else _SLOW_AFTER_SECONDS)
        return result

    def apart(self, work: Callable[[], Result]) -> Future[Result]:
        """On the request's own thread, so that not even another slow one waits for it."""
        return self._executor.submit(work)

    @cached_property
    def _executor(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(1, "sayso-constraint")
