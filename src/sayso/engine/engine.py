"""The thread that runs steps: schedule, compute, record."""

import logging
import threading
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from typing import Any

from sayso._kernels import Processor
from sayso.engine.choice import Choice
from sayso.engine.decoding import Isolated, sample, score_prompt
from sayso.engine.job import Job, wake_readers
from sayso.engine.request import Request
from sayso.engine.rules import Rules
from sayso.engine.scheduler import Scheduler, Work
from sayso.engine.scores import ScoreCache
from sayso.errors import EngineError
from sayso.runtimes.protocol import Rows, Runtime
from sayso.sampling.constraint import Compiler
from sayso.text.transcript import Score
from sayso.text.vocabulary import Vocabulary

_log = logging.getLogger("sayso.engine")


class Engine:
    def __init__(self, runtime: Runtime[Any], vocabulary: Vocabulary, processor: Processor) -> None:
        self.runtime = runtime
        self.failure: EngineError | None = None  # why the engine has stopped, once it has
        self._vocabulary = vocabulary
        self._processor = processor
        self._compiler = Compiler(vocabulary, runtime.traits.vocabulary_size)
        self._scheduler: Scheduler[Choice] = Scheduler(runtime)
        self._score_cache = ScoreCache()
        self._jobs: dict[Job, list[Choice]] = {}
        self._jobs_lock = threading.Lock()
        self._commands: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._thread = threading.Thread(target=self._run, name="sayso-engine", daemon=True)
        self._thread.start()

    def submit(self, request: Request) -> Job:
        """Check a request and queue it. This compiles its grammar, so it may take a while."""
        job = Job(request, self.runtime.traits, lambda job: self._ask(self._cancel, job))
        rules = Rules(job, self._vocabulary, self.runtime.traits, self._compiler)
        choices = []
        for first in range(0, len(request.prompts) * request.n, request.n):
            scores: list[Score] | None = None if request.prompt_logprobs is None else []
            indexes = range(first, first + request.n)
            choices += [Choice(rules, index, self._score_cache, scores) for index in indexes]
        with self._jobs_lock:
            if self.failure:
                raise EngineError(*self.failure.args)
            self._jobs[job] = choices
        self._ask(self._start, job)
        return job

    def close(self) -> None:
        """Stop after the step that is under way. Unfinished requests fail."""
        self._commands.put(_shut_down)
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def _ask(self, command: Callable[[Job], None], job: Job) -> None:
        self._commands.put(partial(command, job))

    def _run(self) -> None:
        try:
            while True:
                while self._scheduler.is_idle or not self._commands.empty():
                    self._commands.get()()
                self._step()
        except EngineError as error:
            failure = error
        except BaseException as error:
            _log.critical("The engine has stopped", exc_info=error)
            failure = EngineError(f"The engine has stopped: {error!r}.")
        with self._jobs_lock:
            self.failure = failure.with_traceback(None)
        for job in self._jobs:
            job.fail(EngineError(*failure.args))
        wake_readers(self._jobs)

    def _start(self, job: Job) -> None:
        for choice in self._jobs[job]:
            self._scheduler.add(choice)

    def _cancel(self, job: Job) -> None:
        for choice in self._jobs.get(job, ()):
            choice.cancel()
        self._forget(job)
        wake_readers([job])

    def _forget(self, job: Job) -> None:
        for choice in self._jobs.pop(job, ()):
            self._scheduler.remove(choice)

    def _step(self) -> None:
        work = self._scheduler.schedule()
        outputs = self.runtime.step([item.feed for item in work])
        known = [min(item.end, len(item.sequence.tokens)) for item in work]
        sample(self._processor, self._score_prompts(work, outputs))
        for (choice, feed, end), length in zip(work, known, strict=True):
            # Rows that were computed from a wrong draft are forgotten.
            self.runtime.commit(feed.memory, min(end, max(length, len(choice.tokens) - 1)))
            choice.job.drafted += len(choice.draft)
            choice.draft = []
            if choice.stop:
                self._scheduler.remove(choice)
            elif feed.outputs and not choice.job.outcome.done():
                with Isolated(choice.job):
                    choice.publish()
                    if (
                        choice.behind == 1
                        and self.runtime.traits.takes_drafts
                        and choice.constraint
                    ):
                        choice.draft = choice.constraint.forced()[: choice.room - 1]
        jobs = {item.sequence.job for item in work}
        for job in jobs:
            if job.outcome.done():
                self._forget(job)
        wake_readers(jobs)

    def _score_prompts(
        self, work: list[Work[Choice]], outputs: list[Rows]
    ) -> list[tuple[Choice, Rows]]:
        """Returns the rows that are left, from which tokens are to be sampled."""
        pending = []
        for (choice, feed, end), rows in zip(work, outputs, strict=True):
            first = end - feed.outputs
            inside_prompt = min(feed.outputs, len(choice.tokens) - 1 - first)
            if inside_prompt > 0:
                with Isolated(choice.job):
                    score_prompt(self._processor, choice, rows[:inside_prompt], first)
                rows = rows[inside_prompt:]
            if len(rows):
                pending.append((choice, rows))
        return pending


def _shut_down() -> None:
    raise EngineError("The model has been closed.")
