"""A sequence that belongs to a request."""

import time
from abc import ABC, abstractmethod

from sayso.cache.misses import cost_of_leaving
from sayso.cache.prefixes import Neighbour
from sayso.engine.job import Job
from sayso.engine.report import Miss, Stop
from sayso.engine.scheduler import Sequence


class Task(Sequence, ABC):
    def __init__(self, job: Job, index: int) -> None:
        self.job = job
        self.request = job.request
        self.index = index
        self.prompt = self.request.prompts[index // self.request.n]
        super().__init__(list(self.prompt.tokens), job, job.salt)
        self.adapters = tuple((each.number, each.scale) for each in self.request.adapters)
        self.stop: Stop | None = None
        # A prompt counts once in the report, however many choices it has.
        self._speaks_for_prompt = self._counts_reuse = index % self.request.n == 0
        self._restored_from: int | None = None
        self.is_stored = self.request.cache_prompt and not self.request.pooling
        # A prompt that is scored may be computed again for its scores alone.
        is_scored = self.request.prompt_logprobs is not None
        self.explains_misses = self.is_stored and self._counts_reuse and not is_scored

    def restoring(self, start: int) -> None:
        self.job.started_at = self.job.started_at or time.perf_counter()
        if self._restored_from is None:
            self._restored_from = start

    def compare(self, cached: Neighbour, reused: int) -> None:
        self.explains_misses = False
        cost, worst = cost_of_leaving(cached, self.keys, reused), self.job.miss
        if cost > (worst.cost if worst else 0):
            place = self.prompt.message_at and self.prompt.message_at(cached.shared)
            message, role = place or (None, None)
            self.job.miss = Miss(self.index // self.request.n, cached.shared, message, role, cost)

    def admitted(self, reused: int) -> None:
        self.job.started_at = self.job.started_at or time.perf_counter()
        if self._counts_reuse:
            self.job.reused[self.index // self.request.n] = reused
            self._counts_reuse = False
            if self._restored_from is not None:
                self.job.restored += max(0, reused - self._restored_from)
        self.reached(reused)

    def reached(self, position: int) -> None:
        """So many of its tokens have been computed."""
        known = position if position < len(self.prompt.tokens) else self.prompt.length
        self.job.advance(self.index // self.request.n, known)

    def prompt_computed(self) -> None:
        if self._speaks_for_prompt:
            self.job.prompted_at = time.perf_counter()
            self._speaks_for_prompt = False

    def cancel(self) -> None:
        if not self.stop:
            self.finish(Stop("cancelled"))

    @abstractmethod
    def finish(self, stop: Stop) -> None:
        """Send the last event."""
