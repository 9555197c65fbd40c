"""Generations that can be polled, aborted and asked about afterwards."""

import time
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from sayso.dialects.route import Call
from sayso.engine.report import Report
from sayso.engine.run import Output, Run
from sayso.text.transcript import Token

_REMEMBERED = 64


@dataclass(eq=False)
class Watched:
    address: str
    key: str
    record: Callable[["Watched", Output], None]
    model: str = ""
    run: Run | None = None  # only while it runs, since it keeps its model in memory
    is_aborted: bool = False
    is_over: bool = False
    # Of the first choice.
    texts: list[str] = field(default_factory=list)
    tokens: list[Token] = field(default_factory=list)

    def follow(self, model: str, run: Run) -> None:
        self.model, self.run = model, run
        run.observer = lambda output: self.record(self, output)
        run.job.outcome.add_done_callback(lambda _: self.end())
        if self.is_aborted:
            run.job.cancel()

    def abort(self) -> None:
        self.is_aborted = True
        if run := self.run:
            run.job.cancel()

    def end(self) -> None:
        self.run, self.is_over = None, True


class Watcher:
    """Clients' keys have four digits, so one is only looked up among those of its own address."""

    def __init__(self, began: float) -> None:
        self.began = self.last_active = began
        self.count = 0
        self.last: Report | None = None
        self._open: list[Watched] = []
        self._by_key: OrderedDict[tuple[str, str], Watched] = OrderedDict()

    def running(self) -> list[Watched]:
        self._open = [each for each in self._open if not each.is_over]
        return self._open

    def find(self, call: Call, key: str) -> Watched | None:
        return self._by_key.get((call.address, key))

    def abort(self, call: Call, key: str) -> bool:
        own = [each for each in self.running() if each.address == call.address]
        chosen = [each for each in own if each.key == key] if key else own * (len(own) == 1)
        for watched in chosen:
            watched.abort()
        return bool(chosen)

    @contextmanager
    def watching(self, call: Call, key: str) -> Iterator[Watched]:
        """Around the start of a run, so that one which waits for its model can be aborted."""
        watched = Watched(call.address, key, self._record)
        self.running().append(watched)
        if key:
            self._by_key.pop((call.address, key), None)
            self._by_key[call.address, key] = watched
            if len(self._by_key) > _REMEMBERED + len(self._open):
                finished = (at for at, each in self._by_key.items() if each not in self._open)
                del self._by_key[next(finished)]
        try:
            yield watched
        except BaseException:
            watched.end()
            raise

    def _record(self, watched: Watched, output: Output) -> None:
        if output.index == 0 and watched.key:
            watched.texts.append(output.text)
            watched.tokens += (token for token in output.tokens if token.score)
        if output.report:
            self.last, self.last_active = output.report, time.monotonic()
            self.count += 1
