"""Generations that can be polled, aborted and asked about afterwards."""

import time
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field

from sayso.dialects.route import Call
from sayso.engine.report import Report
from sayso.engine.run import Output, Run
from sayso.loading.loaded import LoadedModel
from sayso.text.transcript import Token

_REMEMBERED = 64


@dataclass(eq=False)
class Watched:
    address: str
    key: str
    model: LoadedModel
    run: Run | None = None  # None while its prompt is being prepared
    is_aborted: bool = False
    # Of the first choice.
    texts: list[str] = field(default_factory=list)
    tokens: list[Token] = field(default_factory=list)

    def abort(self) -> None:
        self.is_aborted = True
        if self.run:
            self.run.job.cancel()


class Watcher:
    """Clients' keys have four digits, so one is only looked up among those of its own address."""

    def __init__(self, began: float) -> None:
        self.began = self.last_active = began
        self.count = 0
        self.last: Report | None = None
        self._open: list[Watched] = []
        self._by_key: OrderedDict[tuple[str, str], Watched] = OrderedDict()

    def running(self) -> list[Watched]:
        self._open = [each for each in self._open if not (each.run and each.run.job.outcome.done())]
        return self._open

    def find(self, call: Call, key: str) -> Watched | None:
        return self._by_key.get((call.address, key))

    def abort(self, call: Call, key: str) -> bool:
        own = [each for each in self.running() if each.address == call.address]
        chosen = [each for each in own if each.key == key] if key else own * (len(own) == 1)
        for watched in chosen:
            watched.abort()
        return bool(chosen)

    async def start(
        self, call: Call, key: str, model: LoadedModel, begin: Callable[[], Run]
    ) -> Run:
        watched = Watched(call.address, key, model)
        self.running().append(watched)
        if key:
            self._by_key.pop((call.address, key), None)
            self._by_key[call.address, key] = watched
            if len(self._by_key) > _REMEMBERED + len(self._open):
                finished = (at for at, each in self._by_key.items() if each not in self._open)
                del self._by_key[next(finished)]
        try:
            watched.run = run = await call.start(begin)
        except BaseException:
            self._open.remove(watched)
            raise
        if watched.is_aborted:
            run.job.cancel()
        run.observer = lambda output: self._record(watched, output)
        return run

    def _record(self, watched: Watched, output: Output) -> None:
        if output.index == 0 and watched.key:
            watched.texts.append(output.text)
            watched.tokens += (token for token in output.tokens if token.score)
        if output.report:
            self.last, self.last_active = output.report, time.monotonic()
            self.count += 1
