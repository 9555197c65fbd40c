"""Turning a draft model's logits into one choice's guesses, each with its chance of being right."""

import math

import numpy as np

from sayso._kernels import UNIT_TOKENS, Cut, Processor
from sayso.engine.choice import Choice
from sayso.errors import RequestError
from sayso.runtimes.protocol import Rows
from sayso.sampling.constraint import Constraint

_RIVALS = 8  # among which the draft's confidence is taken
_LEARNING_RATE = 0.25


class Guesser:
    def __init__(self, choice: Choice) -> None:
        self.choice = choice
        self.admission = choice.cache  # another one means that the choice was preempted
        self.guesses: list[int] = []
        self.start = 0  # the position of the first
        self.drafted = 0  # how many of them are worth checking
        self.chance = 1.0  # that they are all right
        self.usual_chance = 0.7  # of one guess
        # Those of the vocabulary that this choice has used or is pushed to.
        self.units = {id // UNIT_TOKENS for id, bias in choice.request.bias.items() if bias > 0}
        self._chances: list[float] = []
        self._log_odds = 0.0  # by which this choice's guesses do better than is usual
        self._constraint: Constraint | None = None

    def begin(self) -> None:
        """It learns from the last guesses, also from one that was not worth checking."""
        made = self.choice.tokens[self.start :]
        for token, guess, chance in zip(made, self.guesses, self._chances, strict=False):
            self._log_odds += _LEARNING_RATE * ((token == guess) - chance)
            self.usual_chance += _LEARNING_RATE / 4 * ((token == guess) - self.usual_chance)
            if token != guess:
                break
        self.units |= {token // UNIT_TOKENS for token in made}
        self.start, self.guesses, self._chances = len(self.choice.tokens), [], []
        self.drafted, self.chance = 0, 1.0
        self._constraint = self.choice.constraint

    def guess(self, processor: Processor, logits: Rows) -> bool:
        """Adds the likeliest token that the request allows. False if nothing would follow it."""
        rules, missing = self.choice.rules, self.choice.rules.vocabulary_size - len(logits)
        if missing > 0:
            logits = np.pad(logits, (0, missing), constant_values=-np.inf)
        try:
            allowed = self._allowed()
        except RequestError:  # the request fails only if it really comes this way
            return False
        row = rules.sampler.prepare(logits[: rules.vocabulary_size], self.choice.history, allowed)
        ids = np.frombuffer(processor.narrow([(row.logits, Cut.top_k, _RIVALS, 1)])[0], np.int32)
        best = row.logits[ids].tolist()
        if not best or not math.isfinite(best[0]) or ids[0] in rules.ends:
            return False
        confidence = 1 / sum(math.exp(logit - best[0]) for logit in best)
        usual = 0.2 + 0.76 * confidence  # as SmolLM2-135M foretells the 1.7B
        chance = 1 / (1 + (1 - usual) / usual * math.exp(-self._log_odds))
        self.guesses.append(int(ids[0]))
        self._chances.append(chance)
        self.chance *= chance
        return True

    def _allowed(self) -> bytes | None:
        if self._constraint and self.guesses:
            if self._constraint is self.choice.constraint:
                self._constraint = self._constraint.copy()
            self._constraint.advance(self.guesses[-1])
        return self._constraint.allowed() if self._constraint else None
