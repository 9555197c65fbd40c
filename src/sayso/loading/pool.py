"""The models that are in memory. One thread loads and unloads them, so its sums are never stale."""

import logging
import math
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

from sayso.errors import EngineError, ModelError, RequestError, SaysoError
from sayso.loading.ledger import Ledger
from sayso.loading.listed import Listed
from sayso.loading.load import Prepared, naming
from sayso.loading.loaded import LoadedModel
from sayso.loading.settings import LoadSettings
from sayso.runtimes.machine import return_memory

_log = logging.getLogger("sayso")

Status = Literal["unloaded", "loading", "loaded", "sleeping"]
_STOPPING = "The server is stopping."


@dataclass(eq=False, slots=True)
class Hold:
    """From when it is ready until it is released, its model stays in memory."""

    listed: Listed
    keep_alive: float | None = None
    is_request: bool = True  # or else it only asks for a load
    ready: Future[None] = field(default_factory=Future)


class Pool:
    def __init__(
        self, settings: LoadSettings, most: float = math.inf, idle_seconds: float = math.inf
    ) -> None:
        self.candidates: Sequence[Listed] = ()  # for which a load leaves room, where it can
        self._most, self._idle_seconds = most, idle_seconds
        self._ledger = Ledger[Listed](settings)
        # It guards the rest, and is never held for long, since the event loop takes it too.
        self._changed = threading.Condition()
        self._holds: dict[Listed, set[Hold]] = {}  # of each model in memory
        self._waiting: list[Hold] = []  # in order of arrival
        self._prepared: dict[Listed, Prepared] = {}
        self._loading: Listed | None = None
        # Busy models that must make room. New requests wait, or they might never be idle.
        self._draining: list[Listed] = []
        self._settled: list[Future[None]] = []  # each waits for the unloads that are due
        self._is_serving = self._is_closed = False
        self._thread = threading.Thread(target=self._run, name="sayso-pool", daemon=True)
        self._thread.start()

    def preload(self, models: Sequence[Listed]) -> None:
        """All are checked, and those that there are places for are loaded if they fit together."""
        prepared = {listed: listed.prepare() for listed in models}
        first = [listed for number, listed in enumerate(models) if number < self._most]
        self._ledger.enter({listed: prepared[listed].needs for listed in first})
        with self._changed:
            self._prepared |= {listed: prepared[listed] for listed in first}
            holds = [self.hold(listed) for listed in first]
        del prepared
        for hold in holds:
            hold.ready.result()
        for hold in holds:
            self.release(hold)
        self._is_serving = True

    def hold(self, listed: Listed, keep_alive: float | None = None) -> Hold:
        """`keep_alive` is for how many idle seconds the model is to stay, from now on."""
        return self._queue(Hold(listed, keep_alive))

    def release(self, hold: Hold) -> None:
        with self._changed:
            if hold in self._holds.get(hold.listed, ()):
                self._holds[hold.listed].remove(hold)
                hold.listed.used_at = time.monotonic()
            if self._waiting or self._expiry(hold.listed) < math.inf:
                self._waiting = [other for other in self._waiting if other is not hold]
                self._changed.notify()

    def load(self, listed: Listed) -> None:
        """It returns at once."""
        with self._changed:
            if not any(h.listed is listed and not h.is_request for h in self._waiting):
                hold = self._queue(Hold(listed, self._idle_seconds, is_request=False))
                hold.ready.add_done_callback(lambda _: self.release(hold))

    def unload(self, listed: Listed) -> Future[None]:
        """Done once its memory is back, or at once if requests hold it: it goes when they end."""
        settled = Future[None]()
        with self._changed:
            self._waiting = [h for h in self._waiting if h.is_request or h.listed is not listed]
            listed.is_asleep = False
            if self.status(listed) != "unloaded":
                listed.keep_alive = 0
            if listed.model and not self._holds[listed] and not self._is_closed:
                self._settled.append(settled)
            else:
                settled.set_result(None)
            self._changed.notify()
        return settled

    def status(self, listed: Listed) -> Status:
        with self._changed:
            if listed.model and self._expiry(listed) > time.monotonic():
                return "loaded"
            if listed is self._loading or any(hold.listed is listed for hold in self._waiting):
                return "loading"
            is_asleep = self._patience(listed) > 0 if listed.model else listed.is_asleep
            return "sleeping" if is_asleep else "unloaded"

    def in_memory(self) -> list[LoadedModel]:
        with self._changed:
            return [listed.model for listed in self._holds if listed.model]

    def failure(self) -> EngineError | None:
        """Of an engine that has stopped."""
        return next(filter(None, (model.engine.failure for model in self.in_memory())), None)

    def seconds_left(self, listed: Listed) -> float:
        """Until it is unloaded, if no more requests come."""
        with self._changed:
            return min(self._patience(listed), self._expiry(listed) - time.monotonic())

    def close(self) -> None:
        """Requests that run or wait fail."""
        with self._changed:
            self._is_closed = True
            self._changed.notify()
            self._admit()
        for model in self.in_memory():
            self._stop(model)
        self._thread.join()

    def _queue(self, hold: Hold) -> Hold:
        with self._changed:
            self._waiting.append(hold)
            self._admit()
            if self._waiting:
                self._changed.notify()
        return hold

    def _admit(self) -> None:
        """Answers each hold that has nothing more to wait for."""

        def is_over(hold: Hold) -> bool:
            return self._is_closed or (
                bool(hold.listed.model) and hold.listed not in self._draining
            )

        for hold in self._take_waiting(is_over):
            if self._is_closed:
                hold.ready.set_exception(RequestError(_STOPPING, code="shutting_down", status=503))
                continue
            self._holds[hold.listed].add(hold)
            if hold.keep_alive is not None:
                hold.listed.keep_alive = hold.keep_alive
            hold.listed.used_at = time.monotonic()
            hold.ready.set_result(None)

    def _take_waiting(self, is_taken: Callable[[Hold], bool]) -> list[Hold]:
        taken = [hold for hold in self._waiting if is_taken(hold)]
        if taken:
            self._waiting = [hold for hold in self._waiting if not is_taken(hold)]
        return taken

    def _patience(self, listed: Listed) -> float:
        return self._idle_seconds if listed.keep_alive is None else listed.keep_alive

    def _expiry(self, listed: Listed) -> float:
        return math.inf if self._holds.get(listed) else listed.used_at + self._patience(listed)

    def _run(self) -> None:
        while work := self._next_work():
            work()
            del work  # it may hold a model

    def _next_work(self) -> Callable[[], object] | None:
        with self._changed:
            while True:
                now = time.monotonic()
                if due := next((m for m in self._holds if self._expiry(m) <= now), None):
                    due.is_asleep = self._patience(due) > 0
                    idle = f"it was idle for {self._patience(due):g} s"
                    return self._evict(due, idle if due.is_asleep else "a client asked for that")
                while self._settled:
                    self._settled.pop().set_result(None)
                if self._is_closed:
                    return None
                if work := self._work_for_waiting():
                    return work
                soonest = min(map(self._expiry, self._holds), default=math.inf)
                self._changed.wait(min(soonest - now, threading.TIMEOUT_MAX))

    def _work_for_waiting(self) -> Callable[[], object] | None:
        """The next step towards the model that has been wanted for longest."""
        wanted = dict.fromkeys(hold.listed for hold in self._waiting if not hold.listed.model)
        for abandoned in self._prepared.keys() - wanted:
            del self._prepared[abandoned]
            abandoned.keep_alive = None
        first = next(iter(wanted), None)
        self._draining = self._victims(first) if first and first in self._prepared else []
        self._admit()
        if not first:
            return None
        if not self._draining:
            self._loading = first
            step = self._start if first in self._prepared else self._prepare
            return partial(self._attempt, step, first)
        if not any(self._holds[victim] for victim in self._draining):
            return self._evict(self._draining[0], f"{first.name} needs the room")
        return None

    def _victims(self, wanted: Listed) -> list[Listed]:
        """Idle models go before busy ones, and then the least recently used, but none in vain."""

        def usefulness(listed: Listed) -> tuple[bool, bool, float]:
            is_busy = bool(self._holds[listed])
            return is_busy, is_busy and listed not in self._draining, listed.used_at

        staying: list[Listed] = []
        for listed in sorted(self._holds, key=usefulness, reverse=True):
            if len(staying) + 2 <= self._most and self._ledger.fits(wanted, [*staying, listed]):
                staying.append(listed)
        return [listed for listed in self._holds if listed not in staying]

    def _attempt(self, step: Callable[[Listed], None], listed: Listed) -> None:
        """A failure is that of the requests for this model, and of no others."""
        try:
            return step(listed)
        except SaysoError as error:
            cause = str(error)
        except BaseException as error:  # a panic in a Rust library is not an Exception
            _log.exception("Loading %s failed", listed.name)
            cause = f"Cannot load {listed.name}: {error!r}."
        with self._changed:
            self._loading, listed.failure, listed.progress = None, cause, 0
            listed.keep_alive, listed.is_asleep = None, False
            listed.failed_loads += 1
            self._prepared.pop(listed, None)
            for hold in self._take_waiting(lambda hold: hold.listed is listed):
                hold.ready.set_exception(ModelError(cause))
        if self._is_serving and not self._is_closed:  # at start-up, the command says it and exits
            _log.error("%s", cause, extra={"facts": {"model": listed.name}})
        return return_memory()

    def _prepare(self, listed: Listed) -> None:
        """What can be refused is refused here, before another model is unloaded for it."""
        prepared = listed.prepare()
        with naming(listed.name):
            self._ledger.enter({listed: prepared.needs})
        with self._changed:
            self._prepared[listed], self._loading = prepared, None

    def _start(self, listed: Listed) -> None:
        def follow(share: float) -> None:
            listed.progress = share
            if self._is_closed:
                raise ModelError(_STOPPING)

        with self._changed:
            prepared, loaded = self._prepared.pop(listed), list(self._holds)
            others = [*self._prepared, *sorted(self.candidates, key=lambda each: -each.used_at)]
        others = [each for each in dict.fromkeys(others) if each not in (listed, *loaded)]
        cache = self._ledger.grant(listed, loaded, others, self._most - len(loaded) - 1)
        model = prepared.start(cache, follow)
        listed.learn_from(model)
        _log.info("%s: %s", listed.name, model.summary, extra={"facts": {"model": listed.name}})
        with self._changed:
            self._loading, self._holds[listed], listed.model = None, set(), model
            listed.failure, listed.progress, listed.is_asleep = None, 0, False
            listed.used_at = time.monotonic()
            listed.loads += 1
            self._admit()
        if self._is_closed:
            self._stop(model)

    def _evict(self, listed: Listed, reason: str) -> Callable[[], None]:
        """No request can get it from here on. The slow part is returned."""
        assert listed.model
        leaving = [listed.model]
        del self._holds[listed]
        listed.model = listed.keep_alive = None
        self._draining = [other for other in self._draining if other is not listed]

        def finish() -> None:
            self._discard(leaving)
            facts = {"facts": {"model": listed.name}}
            _log.info("Unloaded %s, since %s.", listed.name, reason, extra=facts)

        return finish

    def _discard(self, leaving: list[LoadedModel]) -> None:
        """The list has the last reference, but for those of requests that are just ending."""
        self._stop(leaving[0])
        return_memory(weakref.ref(leaving.pop().engine.runtime))

    def _stop(self, model: LoadedModel) -> None:
        model.engine.close()
