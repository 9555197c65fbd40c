"""Drafts from a model, for as long as each further guess is likely to save more than it costs."""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from sayso._kernels import UNIT_TOKENS, Processor
from sayso.engine.choice import Choice
from sayso.engine.drafts.costs import FEW_ROWS, Account, StepTimes, Yield
from sayso.engine.drafts.guessing import Guesser
from sayso.engine.drafts.readers import MOST_GUESSES, Reader
from sayso.engine.scheduler import Work
from sayso.engine.task import Task
from sayso.runtimes.protocol import Feed, Rows

_COMMON_TOKENS = 32768  # vocabularies list their commonest tokens first
_SHARE_OF_REPLY = 0.15  # of the longest reply's time, which reading its prompt may take


@dataclass(slots=True)
class _Attempt:
    """One step's drafting, until it is known what came of it."""

    guessers: list[Guesser]
    record: Yield
    price: float
    token_seconds: float
    seconds: float


class Drafter:
    def __init__(self, reader: Reader, processor: Processor, special: Collection[int]) -> None:
        """The `special` tokens are taken to be as likely as the common ones."""
        self.reader = reader
        self.account = Account()
        self._processor = processor
        self._traits = reader.runtime.traits
        self._common = {token // UNIT_TOKENS for token in (*range(_COMMON_TOKENS), *special)}
        self._rare: set[int] | None = None  # the further units that are selected
        self._times: StepTimes | None = None
        self._yields: dict[int, Yield] = {}  # by the size of the batch
        self._guessers: dict[Choice, Guesser] = {}
        self._work: Sequence[Work[Task]] = ()
        self._attempt: _Attempt | None = None

    def feeds(self, work: Sequence[Work[Task]]) -> list[Feed[Any]]:
        self.release_ended()
        self._work, feeds = work, []
        is_paying = len(work) not in self._yields or self._yields[len(work)].speedup > 1
        for item in work:
            choice, feed = item.sequence, item.feed
            if isinstance(choice, Choice) and choice.room > 1:
                if choice not in self._guessers:
                    self._guessers[choice] = Guesser(choice)
                # A prompt's states cost its last layer, which a short reply would not repay.
                of_prompt = 2 * choice.room if is_paying else 1
                if count := self.reader.states_wanted(item, of_prompt):
                    feed = feed._replace(last_states=count)
            feeds.append(feed)
        return feeds

    def settle(self) -> None:
        """Once a step has been committed."""
        if self._work:
            self.reader.note_states(self._work)
        attempt, self._attempt, self._work = self._attempt, None, ()
        if not attempt:
            return
        accepted = rows = 0
        for guesser in attempt.guessers:
            rows += (checked := min(guesser.drafted, len(guesser.choice.draft)))
            accepted += min(checked, max(0, len(guesser.choice.tokens) - guesser.start - 1))
        cost = attempt.price * rows + attempt.seconds / attempt.token_seconds
        self.account.add((accepted - cost) * attempt.token_seconds)
        count = len(attempt.guessers)
        attempt.record.record(1 + accepted / count, 1 + cost / count)

    def draft(
        self, choices: list[Choice], batch: int, price: float, token_seconds: float, limit: int
    ) -> None:
        """Replaces the drafts of prompt lookup, where the model is likely to do better."""
        times = self._times = self._times or StepTimes(token_seconds * batch)
        record = self._yields.setdefault(batch, Yield(1.7, 1.1 + price))
        self.account.set_credit(token_seconds * batch)
        self.account.cap(times.of(self._traits.context_size))
        spendable = self.account.spendable(is_paying=record.speedup > 1)
        if record.speedup <= 1 and spendable < times.of(len(choices)):
            return
        pace = max(record.speedup, 1)  # time is worth the tokens that could be made in it
        choices = [
            choice
            for choice in choices
            if 1 + choice.lookup.expected <= pace * (1 + price * len(choice.draft))
        ]
        active, seconds = self._read(choices, spendable, token_seconds, times)
        if not active:
            return
        attempt = _Attempt(
            [guesser for guesser, _ in active], record, price, token_seconds, seconds
        )
        limit = min(limit, MOST_GUESSES, self._traits.max_drafts // len(active))
        while going_on := self._guess(active, pace * price, limit):
            gain = sum(each.chance * each.usual_chance - pace * price for each in going_on)
            if gain <= pace * times.of(len(going_on)) / token_seconds:
                break
            began = time.perf_counter()
            logits = self.reader.suppose([(each.choice, each.guesses) for each in going_on])
            attempt.seconds += times.record(len(going_on), time.perf_counter() - began)
            active = list(zip(going_on, logits, strict=True))
        self._attempt = attempt

    def release_ended(self) -> None:
        """Also those that were preempted, since they may have gone back."""
        for choice, guesser in list(self._guessers.items()):
            if choice.cache is not guesser.admission:
                self.reader.close(choice)
                del self._guessers[choice]
                if not self._guessers:
                    self.account.cap(0)

    def _read(
        self, choices: list[Choice], spendable: float, token_seconds: float, times: StepTimes
    ) -> tuple[list[tuple[Guesser, Rows]], float]:
        """Returns those that have caught up, and the time that any first guess takes."""
        rows, room = [], self._traits.max_rows - FEW_ROWS * (len(choices) - 1)
        for choice in choices:
            seconds = min(spendable, _SHARE_OF_REPLY * choice.room * token_seconds)
            if unread := self.reader.unread(choice, max(FEW_ROWS, int(seconds / times.row))):
                rows.append((choice, min(unread, room)))
                if unread > FEW_ROWS:  # one at a time, so that those who share it find it cached
                    spendable = 0
        if not rows:
            return [], 0
        guessers = [self._guessers[choice] for choice, _ in rows]
        for guesser in guessers:
            guesser.begin()
        self._select_vocabulary(guessers)
        began = time.perf_counter()
        logits = self.reader.read(rows)
        seconds = times.record(sum(count for _, count in rows), time.perf_counter() - began)
        active = [pair for pair in zip(guessers, logits, strict=True) if len(pair[1])]
        usual = min(seconds, times.of(2 * len(active))) if active else 0
        self.account.add(usual - seconds)
        return active, usual

    def _select_vocabulary(self, guessers: list[Guesser]) -> None:
        rare = {unit for guesser in guessers for unit in guesser.units} - self._common
        if rare != self._rare:
            self._rare, size = rare, self._traits.vocabulary_size
            units = [unit for unit in rare | self._common if unit * UNIT_TOKENS < size]
            self.reader.runtime.select_logits(sorted(units))

    def _guess(self, active: list[tuple[Guesser, Rows]], price: float, limit: int) -> list[Guesser]:
        """One more guess from each. Returns those for which yet another might be worth its row."""
        going_on = []
        for guesser, [logits] in active:
            choice = guesser.choice
            if guesser.guess(self._processor, logits) and guesser.chance > price:
                choice.draft, guesser.drafted = list(guesser.guesses), len(guesser.guesses)
                has_room = guesser.drafted < min(limit, choice.room - 1)
                if has_room and guesser.chance * guesser.usual_chance > price:
                    going_on.append(guesser)
        return going_on
