"""One text's embedding: its tokens' final states, pooled."""

import numpy as np

from sayso.engine.events import Event
from sayso.engine.job import Job
from sayso.engine.report import Stop
from sayso.engine.task import Task
from sayso.errors import EngineError
from sayso.models.pooling import Pooler
from sayso.runtimes.protocol import Rows


class Embedding(Task):
    wants_states = True

    def __init__(self, job: Job, index: int) -> None:
        super().__init__(job, index)
        assert self.request.pooling
        self._pooler = Pooler(self.request.pooling, self.prompt.pooled_from, len(self.tokens))
        self._next = self._pooler.start
        self.second_segment = self.prompt.second_segment
        self.wants_first_only = self.request.pooling == "first" and self._next == 0

    def first_output(self) -> int:
        return self._next

    def absorb(self, states: Rows, end: int) -> None:
        """`end` is the position up to which the text has been computed."""
        self._pooler.add(self._next, states)
        self._next = end
        if end < len(self.tokens):
            return
        if not np.isfinite(pooled := self._pooler.result()).all():
            raise EngineError("The model's states are not numbers; its weights may be damaged.")
        self.prompt_computed()
        self.finish(Stop("embedded"), pooled)

    def finish(self, stop: Stop, vector: np.ndarray | None = None) -> None:
        self.stop = stop
        self.job.emit(Event(self.index, "", (), stop=stop, embedding=vector))
