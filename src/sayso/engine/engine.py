"""The thread that runs steps: schedule, compute, record."""

import logging
import math
import threading
import time
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from typing import Any

from sayso._kernels import Processor
from sayso.engine.choice import Choice
from sayso.engine.decoding import Isolated, sample, score_prompt
from sayso.engine.drafts.drafter import Drafter
from sayso.engine.drafts.speculator import Speculator
from sayso.engine.embedding import Embedding
from sayso.engine.image_worker import ImageWorker
from sayso.engine.images import PromptImages
from sayso.engine.job import Job, wake_readers
from sayso.engine.request import Request
from sayso.engine.rules import Rules
from sayso.engine.scheduler import Scheduler, Work
from sayso.engine.scores import ScoreCache
from sayso.engine.task import Task
from sayso.errors import EngineError, RequestError
from sayso.models.vision.encoder import VisionEncoder
from sayso.runtimes.protocol import Interrupted, Rows, Runtime
from sayso.sampling.constraint import Compiler
from sayso.text.transcript import Score
from sayso.text.vocabulary import Vocabulary

_log = logging.getLogger("sayso.engine")


class Engine:
    def __init__(
        self,
        runtime: Runtime[Any],
        vocabulary: Vocabulary,
        processor: Processor,
        speculates: bool = True,
        parallel: int | None = None,
        drafter: Drafter | None = None,
        vision: VisionEncoder | None = None,
    ) -> None:
        self.runtime = runtime
        self.failure: EngineError | None = None  # why the engine has stopped, once it has
        self.on_gap: Callable[[float], None] | None = None  # told the seconds between tokens
        self._vocabulary = vocabulary
        self._processor = processor
        self.speculates = speculates
        self._compiler = Compiler(vocabulary, runtime.traits.vocabulary_size)
        self._commands: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._scheduler: Scheduler[Task] = Scheduler(runtime, self._commands.put, parallel)
        self._image_worker = ImageWorker(vision) if vision else None
        self._score_cache = ScoreCache()
        self.speculator = Speculator(runtime.traits, speculates, drafter)
        self._jobs: dict[Job, list[Task]] = {}
        self._stepping: set[Job] = set()  # those in the step that is under way
        self._is_closing = False
        # Reentrant, since a collection can cancel a dropped stream at any point of any thread.
        self._lock = threading.RLock()
        self._thread = threading.Thread(target=self._run, name="sayso-engine", daemon=True)
        self._thread.start()

    def submit(self, request: Request) -> Job:
        """Check a request and queue it. This compiles its grammar, so it may take a while."""
        job = Job(request, self.runtime.traits, self._ask_to_cancel)
        rules = Rules(job, self._vocabulary, self.runtime.traits, self._compiler)
        _check_first_token(rules)
        tasks: list[Task] = []
        for first in range(0, len(request.prompts) * request.n, request.n):
            scores: list[Score] | None = None if request.prompt_logprobs is None else []
            tasks += [
                Embedding(job, index)
                if request.pooling
                else Choice(rules, index, self._score_cache, scores)
                for index in range(first, first + request.n)
            ]
            if tasks[first].prompt.images:
                assert self._image_worker is not None
                tell = partial(self._note_encoded, job)
                images = PromptImages(job, tasks[first].prompt, self._image_worker, tell)
                for task in tasks[first:]:
                    task.images = images
        with self._lock:
            if self.failure:
                raise EngineError(*self.failure.args)
            self._jobs[job] = tasks
        self._commands.put(partial(self._start, job))
        return job

    @property
    def slots(self) -> int:
        """How many sequences can run at once."""
        return self._scheduler.slots

    def running(self) -> list[Task]:
        """For a look from another thread."""
        return list(self._scheduler.running)

    def count_running(self) -> int:
        return len(self._scheduler.running)

    def count_waiting(self) -> int:
        return self._scheduler.waiting

    def unfinished(self) -> int:
        """Requests that are running or waiting."""
        return len(self._jobs)

    def close(self) -> None:
        """Unfinished requests fail."""
        self._is_closing = True
        self._commands.put(_shut_down)
        self._interrupt_if_unwanted()
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def _ask_to_cancel(self, job: Job) -> None:
        self._commands.put(partial(self._cancel, job))
        self._interrupt_if_unwanted()

    def _wake(self) -> None:
        self._commands.put(lambda: None)

    def _note_encoded(self, job: Job, error: Exception | None) -> None:
        def fail(error: Exception) -> None:
            with Isolated(job):
                raise error
            self._forget(job)
            wake_readers([job])

        return self._commands.put(partial(fail, error)) if error else self._wake()

    def _interrupt_if_unwanted(self) -> None:
        with self._lock:
            is_unwanted = self._is_closing or all(job.is_cancelled for job in self._stepping)
            self.runtime.interrupt(is_unwanted)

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
        with self._lock:
            self.failure = failure.with_traceback(None)
        for job in self._jobs:
            job.fail(EngineError(*failure.args))
        wake_readers(self._jobs)
        if self._image_worker:
            self._image_worker.close()
        self.runtime.cache.shut_down()

    def _start(self, job: Job) -> None:
        for task in self._jobs[job]:
            self._scheduler.add(task)

    def _cancel(self, job: Job) -> None:
        for task in self._jobs.get(job, ()):
            task.cancel()
        self._forget(job)
        wake_readers([job])

    def _forget(self, job: Job) -> None:
        for task in self._jobs.pop(job, ()):
            self._scheduler.remove(task)
        if self._image_worker:
            self._image_worker.abandon(job)
        if not job.request.cache_prompt:
            self.runtime.cache.forget(job.salt)
        self.speculator.forget(None if job.request.cache_prompt else job.salt)

    def _step(self) -> None:
        if not (work := self._scheduler.schedule()):
            if self._scheduler.awaits_others:
                self._commands.get()()
            return
        self._stepping = jobs = {item.sequence.job for item in work}
        self._interrupt_if_unwanted()
        wake_readers([job for job in jobs if job.note_progress()])
        feeds = self.speculator.feeds(work)
        began = time.perf_counter()
        try:
            outputs = self.runtime.step(feeds)
        except Interrupted:
            for task, _, _ in work:
                self._scheduler.preempt(task)  # until the command that is on its way ends it
            return
        finally:
            self._stepping = set()
        now = time.perf_counter()
        for task, _, end in work:
            task.reached(end)
        for job in jobs:
            job.note_progress()
        self._scheduler.took(now - began)
        self.speculator.time(work, now - began)
        known = [min(item.end, len(item.sequence.tokens)) for item in work]
        sample(self._processor, self._absorb(work, outputs))
        unfinished = []
        for (task, feed, end), length in zip(work, known, strict=True):
            # Rows that were computed from a wrong draft are forgotten.
            self.runtime.commit(feed.cache, min(end, max(length, len(task.tokens) - 1)))
            if task.stop:
                self._scheduler.remove(task)
            elif feed.outputs and isinstance(task, Choice) and not task.job.outcome.done():
                with Isolated(task.job):
                    task.publish()
                    if self.on_gap and task.extended_at:
                        self.on_gap(now - task.extended_at)
                    task.extended_at = now if task.generated else None
                if task.behind < 1:  # it went back or chose nothing, and resumes from the cache
                    self._scheduler.preempt(task)
                unfinished.append(task)
        for job in jobs:
            if job.outcome.done():
                self._forget(job)
        wake_readers(jobs)
        unfinished = [task for task in unfinished if task.job in self._jobs]
        self.speculator.draft([task for task in unfinished if task.cache], len(work))
        for task in unfinished:
            if task.constraint and task.constraint.would_stall:
                task.constraint.work_ahead(self._wake)

    def _absorb(self, work: list[Work[Task]], outputs: list[Rows]) -> list[tuple[Choice, Rows]]:
        """Pool states and score prompts. Returns the rows from which tokens are to be sampled."""
        pending = []
        for (task, feed, end), rows in zip(work, outputs, strict=True):
            if not feed.outputs or task.job.outcome.done():
                continue
            with Isolated(task.job):
                if isinstance(task, Embedding):
                    task.absorb(rows, end)
                elif isinstance(task, Choice):
                    first = end - feed.outputs
                    if (inside_prompt := min(feed.outputs, len(task.tokens) - 1 - first)) > 0:
                        score_prompt(self._processor, task, rows[:inside_prompt], first)
                    if inside_prompt < feed.outputs:
                        task.job.drafted += len(task.draft)
                        pending.append((task, rows[inside_prompt:]))
        return pending


def _check_first_token(rules: Rules) -> None:
    """A stream's status goes out before its first token is chosen."""
    if rules.request.min_tokens:
        banned = {token for token, bias in rules.request.bias.items() if bias == -math.inf}
        if len(banned.union(rules.early_ends)) == rules.vocabulary_size:
            raise RequestError("Every token is banned.", "min_tokens", code="no_token_allowed")


def _shut_down() -> None:
    raise EngineError("The model has been closed.")
