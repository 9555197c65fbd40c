"""Which draft each choice takes into the next step: its grammar's, the prompt's, or a model's."""

from collections.abc import Sequence
from typing import Any

from sayso.engine.choice import Choice
from sayso.engine.decoding import Isolated
from sayso.engine.drafts.costs import RowPrices
from sayso.engine.drafts.drafter import Drafter
from sayso.engine.scheduler import Work
from sayso.engine.task import Task
from sayso.runtimes.protocol import Feed, Traits


class Speculator:
    def __init__(self, traits: Traits, guesses: bool, drafter: Drafter | None) -> None:
        self.drafter = drafter
        self._traits = traits
        self._largest_batch = traits.largest_guessing_batch if guesses else 0
        self._prices = RowPrices(traits.cheapest_row)

    def feeds(self, work: Sequence[Work[Task]]) -> list[Feed[Any]]:
        """The step's, with whatever a draft needs of it."""
        if self.drafter and len(work) <= self._largest_batch:
            return self.drafter.feeds(work)
        return [item.feed for item in work]

    def time(self, work: Sequence[Work[Task]], seconds: float) -> None:
        """Before the step's tokens are sampled."""
        if all(len(feed.tokens) == 1 + len(task.draft) for task, feed, _ in work):
            self._prices.record(len(work), sum(len(task.draft) for task, _, _ in work), seconds)
        if self.drafter:
            self.drafter.account.allow(seconds)

    def draft(self, choices: list[Choice], batch: int) -> None:
        """Once the step has been committed, for those that it has extended."""
        price, drafter, free = self._prices.of(batch), self.drafter, []
        guesses = batch <= self._largest_batch
        if drafter:
            drafter.settle()
            guesses = guesses and bool(choices) and not self._prices.take_plain_turn(batch)
        for choice in choices:
            choice.draft = []
            if choice.behind != 1 or choice.room < 2 or not self._traits.max_drafts:
                continue
            with Isolated(choice.job):
                if choice.constraint and (forced := choice.constraint.forced()):
                    choice.draft = forced[: choice.room - 1]
                elif guesses:
                    choice.draft = choice.lookup.propose(choice.tokens, choice.room - 1, price)
                    free.append(choice)
        if drafter and free and (token_seconds := self._prices.token_seconds(batch)):
            drafter.draft(free, batch, price, token_seconds, self._traits.max_drafts // batch)

    def forget(self, salt: str | None) -> None:
        """A request has ended. What a draft has cached under the salt, if any, goes too."""
        if self.drafter:
            self.drafter.release_ended()
            if salt is not None:
                self.drafter.reader.runtime.cache.forget(salt)
