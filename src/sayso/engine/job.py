"""A request's handle: the engine's thread fills it, and the caller's thread reads it."""

import asyncio
import contextlib
import secrets
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from concurrent.futures import Future
from queue import SimpleQueue

import sayso.limits as limits
from sayso.engine.adapters import salted
from sayso.engine.events import Event
from sayso.engine.report import Miss, Progress, Report, Stop
from sayso.engine.request import Notice, Request
from sayso.errors import RequestError
from sayso.runtimes.protocol import Traits


class Job:
    def __init__(self, request: Request, traits: Traits, cancel: Callable[["Job"], None]) -> None:
        self.request = request
        # Small enough to survive a trip through JavaScript, or through a 32-bit field.
        self.seed = secrets.randbelow(2**31 - 1) + 1 if request.seed is None else request.seed
        # Its own choices still share its prompt, under a salt that no other request has.
        salt = request.salt if request.cache_prompt else secrets.token_hex(16)
        self.salt = salted(salt, request.adapters)
        self.outcome: Future[Report] = Future()
        self.outcome.set_running_or_notify_cancel()
        self.is_cancelled = False
        self.context_size = request.context_size or traits.context_size
        self._exact = traits.exact
        self._cancel = cancel
        self._mailbox: SimpleQueue[Event | BaseException | None] = SimpleQueue()
        self._listener: tuple[asyncio.AbstractEventLoop, asyncio.Event] | None = None

        # The engine keeps these up to date.
        self.warnings = dict.fromkeys(request.warnings)
        self.warnings |= dict.fromkeys(w for prompt in request.prompts for w in prompt.warnings)
        self.stops: dict[int, Stop] = {}
        self.reused = [0] * len(request.prompts)
        self.restored = 0
        self.miss: Miss | None = None
        self.progress: list[Progress] = []  # when it began, and after each step of its prefill
        self._known = [0] * len(request.prompts)
        self._prompt_tokens = sum(prompt.length for prompt in request.prompts)
        self._has_advanced = False
        self.generated = self.drafted = self.accepted = 0
        self.submitted_at = time.perf_counter()
        self.started_at: float | None = None
        self.prompted_at: float | None = None  # when the last prompt had been computed

    def cancel(self) -> None:
        """End the work. Unfinished choices end with the cause `cancelled`."""
        if not self.outcome.done() and not self.is_cancelled:
            self.is_cancelled = True
            self._cancel(self)

    def __iter__(self) -> Iterator[Event]:
        """Blocks between events. Leaving the loop early cancels the request."""
        try:
            while (item := self._mailbox.get()) is not None:
                if isinstance(item, BaseException):
                    raise item
                yield item
        finally:
            self.cancel()

    async def batches(self) -> AsyncIterator[list[Event]]:
        """Everything that has arrived since the reader last looked."""
        arrived = self._listen()
        while True:
            arrived.clear()
            items = [self._mailbox.get() for _ in range(self._mailbox.qsize())]
            if events := [item for item in items if isinstance(item, Event)]:
                yield events
            if items and not isinstance(last := items[-1], Event):
                if last is not None:
                    raise last
                return
            await arrived.wait()

    async def prefill(self) -> AsyncIterator[Progress]:
        """Each entry of `progress`, until there is an event to read."""
        arrived, seen = self._listen(), 0
        while True:
            arrived.clear()
            is_last = not self._mailbox.empty()
            for progress in self.progress[seen:]:
                seen += 1
                yield progress
            if is_last:
                return
            await arrived.wait()

    def _listen(self) -> asyncio.Event:
        self._listener = asyncio.get_running_loop(), asyncio.Event()
        return self._listener[1]

    async def finished(self) -> Report:
        """Wait for all the events, without waking the event loop for each."""
        return await asyncio.wrap_future(self.outcome)

    def warn(self, code: str, message: str) -> None:
        self.warnings[Notice(code, message)] = None

    def advance(self, prompt: int, known: int) -> None:
        if known > self._known[prompt] or not self.progress:
            self._known[prompt] = max(known, self._known[prompt])
            self._has_advanced = True

    def note_progress(self) -> bool:
        """Returns whether there was any."""
        has_advanced, self._has_advanced = self._has_advanced, False
        if has_advanced and self.started_at:
            ms = 1000 * (time.perf_counter() - self.started_at)
            self.progress.append(
                Progress(self._prompt_tokens, sum(self.reused), sum(self._known), ms)
            )
        return has_advanced

    def emit(self, event: Event) -> None:
        if self._listener and self._mailbox.qsize() >= limits.UNREAD_EVENTS:
            message = f"The client has left {limits.UNREAD_EVENTS} events of its stream unread."
            self.fail(RequestError(message, code="reader_stalled", status=408))
        if self.outcome.done():
            return
        if event.stop:
            self.stops[event.index] = event.stop
            if len(self.stops) == len(self.request.prompts) * self.request.n:
                event.report = self.report()
        self._mailbox.put(event)
        if event.report:
            self._mailbox.put(None)
            self.outcome.set_result(event.report)

    def fail(self, error: BaseException) -> None:
        if not self.outcome.done():
            self._mailbox.put(error)
            self.outcome.set_exception(error)

    def report(self) -> Report:
        """So far."""
        now = time.perf_counter()
        started = self.started_at or now
        prompted = self.prompted_at or now
        return Report(
            seed=self.seed,
            exact=self._exact,
            limit=self.context_size,
            prompt=self._prompt_tokens,
            images=sum(
                placed.end - placed.start
                for prompt in self.request.prompts
                for placed in prompt.images
            ),
            reused=sum(self.reused),
            restored=self.restored,
            miss=self.miss,
            processed=sum(self._known) - sum(self.reused),
            trimmed=sum(prompt.trimmed for prompt in self.request.prompts),
            generated=self.generated,
            drafted=self.drafted,
            accepted=self.accepted,
            stops=tuple(stop for _, stop in sorted(self.stops.items())),
            queue_ms=1000 * (started - self.submitted_at),
            prompt_ms=1000 * (prompted - started),
            generation_ms=1000 * (now - prompted),
            warnings=tuple(self.warnings),
            adapters={each.name: each.scale for each in self.request.adapters},
        )


def wake_readers(jobs: Iterable[Job]) -> None:
    """One wake-up for each event loop, however many of its streams have news."""
    flags: dict[asyncio.AbstractEventLoop, list[asyncio.Event]] = {}
    for job in jobs:
        if job._listener:
            flags.setdefault(job._listener[0], []).append(job._listener[1])
    for loop, events in flags.items():
        with contextlib.suppress(RuntimeError):  # the loop has closed, so nobody is reading
            loop.call_soon_threadsafe(_set_all, events)


def _set_all(events: list[asyncio.Event]) -> None:
    for event in events:
        event.set()
