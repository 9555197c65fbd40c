"""Stepping an engine by hand, so that no test depends on timing."""

import threading
from contextlib import contextmanager

from tests.support.serving import wait_until


class Gate:
    def __init__(self, step):
        self.steps = []  # the number of tokens in each feed of each step
        self._step = step
        self._permits = threading.Semaphore(0)
        self._arrivals = 0
        self._is_open = False

    def __call__(self, feeds):
        self._arrivals += 1
        if not self._is_open:
            self._permits.acquire()
        self.steps.append([len(feed.tokens) for feed in feeds])
        return self._step(feeds)

    def allow(self, count):
        self._permits.release(count)

    def wait_for_step(self, after=0):
        wait_until(lambda: self._arrivals > len(self.steps) >= after)

    def advance(self, count=1):
        """Returns when the engine is waiting at the step after them."""
        target = self._arrivals + count
        self._permits.release(count)
        wait_until(lambda: self._arrivals >= target)

    def open(self):
        self._is_open = True
        self._permits.release()


@contextmanager
def gated(loaded):
    runtime = loaded.engine.runtime
    runtime.step = gate = Gate(runtime.step)
    try:
        yield gate
    finally:
        gate.open()
        del runtime.step
