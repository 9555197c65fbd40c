"""One text's embedding: its tokens' final states, pooled."""

import numpy as np

from sayso.engine.events import Event
from sayso.engine.job import Job
from sayso.engine.report import Stop
from sayso.engine.task import Task
from sayso.errors import EngineError
from sayso.runtimes.protocol import Rows


class Embedding(Task):
    wants_states = True

    def __init__(self, job: Job, index: int) -> None:
        super().__init__(job, index)
        self._next = len(self.tokens) - 1 if self.request.pooling == "last" else 0
        self._rows_wanted = 1 if self.request.pooling == "first" else len(self.tokens)
        self._sum: np.ndarray | None = None

    def first_output(self) -> int:
        return self._next

    def absorb(self, states: Rows) -> None:
        # One row at a time, so that the order of the sum does not depend on the chunks.
        for state in states[: max(0, self._rows_wanted - self._next)]:
            self._sum = state.astype(np.float64) if self._sum is None else self._sum + state
        self._next += len(states)
        if self._next < len(self.tokens):
            return
        if self._sum is None or not np.isfinite(self._sum).all():
            raise EngineError("The model's states are not numbers; its weights may be damaged.")
        self.prompt_computed()
        self.finish(Stop("embedded"), self._sum)

    def finish(self, stop: Stop, vector: np.ndarray | None = None) -> None:
        self.stop = stop
        self.job.emit(Event(self.index, "", (), stop=stop, embedding=vector))
