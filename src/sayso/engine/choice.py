"""One continuation of one prompt: which token comes next, what text it makes, and when it ends."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from sayso.engine.drafts.lookup import PromptLookup
from sayso.engine.events import Event
from sayso.engine.report import Stop
from sayso.engine.rewind import Rewinder
from sayso.engine.rules import Rules
from sayso.engine.scores import ScoreCache
from sayso.engine.sections import SectionWatch
from sayso.engine.task import Task
from sayso.sampling.constraint import Constraint
from sayso.sampling.history import History
from sayso.sampling.sampler import Narrowing
from sayso.text.transcript import Score, Token, Transcript


class Choice(Task):
    def __init__(
        self, rules: Rules, index: int, score_cache: ScoreCache, prompt_scores: list[Score] | None
    ) -> None:
        """The choices of one prompt share its list of scores, which the first of them fills."""
        super().__init__(rules.job, index)
        self.rules = rules
        self.generated = 0
        self.extended_at: float | None = None
        self.lookup = PromptLookup()

        self._score_cache = score_cache
        self._prompt_scores = prompt_scores
        self._has_spoken = False
        self._transcript = Transcript(rules.stops, self.request.keep_stop)
        self._rewinder = Rewinder(rules.phrases) if rules.phrases else None
        self._sections = SectionWatch.if_needed(self.request, rules.vocabulary)
        self._healing = len(self.prompt.healed.encode())  # bytes that the client already has
        self._limit = rules.context_size - self.prompt.length
        if self.request.max_tokens is not None:
            self._limit = min(self._limit, self.request.max_tokens)

    # These two are made on first use, so that a choice costs little while it waits.
    @cached_property
    def history(self) -> History:
        return History(
            self.prompt.tokens,
            self.job.seed,
            self.index % self.request.n,
            self.rules.vocabulary_size,
        )

    @cached_property
    def constraint(self) -> Constraint | None:
        start = self.rules.constraints.get(self.prompt.healed)
        return start.copy(self.rules.constraint_cost) if start else None

    @property
    def is_busy(self) -> bool:
        return super().is_busy or (self.constraint is not None and self.constraint.is_busy)

    @property
    def room(self) -> int:
        """How many more tokens may be generated."""
        return min(self._limit - self.generated, self.rules.context_size - len(self.tokens))

    def first_output(self) -> int:
        scores, alternatives = self._prompt_scores, self.request.prompt_logprobs
        if scores is None or alternatives is None or len(scores) == len(self.prompt.tokens) - 1:
            return len(self.tokens) - 1
        if self.cache is None:
            scores += self._score_cache.known(self.prompt.tokens, self.salt, alternatives)[
                len(scores) :
            ]
        return len(scores)

    def add_prompt_scores(self, first: int, scores: list[Score]) -> None:
        """`first` is the position whose logits gave the first of them."""
        known, alternatives = self._prompt_scores, self.request.prompt_logprobs
        assert known is not None and alternatives is not None
        fresh = scores[len(known) - first :]
        known += fresh
        if fresh and len(known) == len(self.prompt.tokens) - 1:
            self._score_cache.add(self.prompt.tokens, self.salt, alternatives, known)

    def prepare(self, logits: NDArray[np.float32]) -> Narrowing | None:
        """None if the choice ends without another token, or must wait for its constraint."""
        if len(self.tokens) == len(self.prompt.tokens):
            self.prompt_computed()
        if self.room == 0:
            self.finish(self._limit_reached())
        elif self._is_complete():
            self.finish(Stop("constraint_complete"))
        if self.stop or (self.constraint and self.constraint.would_stall):
            return None
        allowed = self.constraint.allowed() if self.constraint else None
        if self._sections and (token := self._sections.closing_token()) is not None:
            allowed = self._only(token, allowed)
            self.job.warn("reasoning_budget_spent", "The reasoning was closed at its budget.")
        banned = self.rules.early_ends if self.generated < self.request.min_tokens else []
        if self._rewinder:
            banned = banned + self._rewinder.banned_at(len(self.tokens))
        return self.rules.sampler.prepare(logits, self.history, allowed, banned)

    def accept(self, id: int, score: Score | None) -> None:
        """If the token completes a banned phrase, the choice goes back instead of on."""
        rules = self.rules
        piece = b"" if id in rules.hidden else rules.vocabulary.piece(id)
        if self._rewinder and (len(piece) > self._healing or not self._healing):
            length = self._rewinder.check(self.tokens, id, piece[self._healing :])
            if length is not None:
                return self._rewind(length)
        self.tokens.append(id)
        self.history.append(id)
        if self.constraint:
            self.constraint.advance(id)
        if self._healing:
            piece, self._healing = piece[self._healing :], max(0, self._healing - len(piece))
            if not self._healing and self.request.grammar is None:
                self.constraint = None
            if not piece:
                return self._finish_if_done()
        self.generated += 1
        self.job.generated += 1

        if stop := self._stop_at(id):
            kept = self.request.keep_stop and stop.cause != "end_token"
            self._transcript.add(Token(id, piece if kept else b"", score), may_stop=False)
            return self.finish(stop)
        if (match := self._transcribe(Token(id, piece, score))) is not None:
            return self.finish(Stop("stop_string", match))
        return self._finish_if_done()

    def publish(self) -> None:
        """Send what has become safe to send."""
        text, tokens = self._transcript.release(
            spare=self._rewinder.watch.doubtful if self._rewinder else 0
        )
        if tokens:
            self._emit(text, tokens)

    def _only(self, token: int, allowed: bytes | None) -> bytes:
        byte, bit = token // 8, 1 << token % 8
        if allowed and not allowed[byte] & bit:
            return allowed  # the grammar is already spelling the same text in other tokens
        mask = bytearray(-(-self.rules.vocabulary_size // 32) * 4)
        mask[byte] = bit
        return bytes(mask)

    def _transcribe(self, token: Token) -> str | None:
        """Returns the stop string that the token completes, if any."""
        may_stop = self.generated > self.request.min_tokens
        if self._sections is None:
            return self._transcript.add(token, may_stop)
        content = self._sections.add(token.shown)
        if self._sections.current == "content":
            return self._transcript.add(token, may_stop, content)
        self._transcript.add_exempt(token, holds=self._sections.current == "markup")
        return None

    def _rewind(self, length: int) -> None:
        count = len(self.tokens) - length
        del self.tokens[length:]
        self.history.go_back(length)
        self.lookup, self.draft = PromptLookup(), []
        self._transcript.retract(count)
        if self._sections:
            self._sections.rewind(count)
        self.generated -= count
        self.job.generated -= count
        if count and self.prompt.healed and not self.generated:  # back inside the healed text
            drawn = self.tokens[len(self.prompt.tokens) :]
            self._healing = max(
                0, len(self.prompt.healed.encode()) - len(self.rules.vocabulary.join(drawn))
            )
            self.constraint = self.rules.constraints[self.prompt.healed].copy(
                self.rules.constraint_cost
            )
            for token in drawn:
                self.constraint.advance(token)
        elif count and self.constraint:
            self.constraint.rewind(count)

    def _is_complete(self) -> bool:
        if not self.constraint:
            return False
        grammar = self.request.grammar
        may_end = grammar is not None and grammar.ends_early and self.generated > 0
        return self.constraint.is_complete or (may_end and self.constraint.matches)

    def _stop_at(self, id: int) -> Stop | None:
        if id in self.rules.ends:
            return Stop("end_token")
        if id in self.request.stop_tokens:
            return Stop("stop_token", id)
        if id in self.rules.spelled_stops:
            return Stop("stop_string", self.rules.spelled_stops[id])
        return None

    def _limit_reached(self) -> Stop:
        return Stop("max_tokens" if self.generated == self.request.max_tokens else "context_full")

    def _finish_if_done(self) -> None:
        if self._is_complete():
            if self.generated < self.request.min_tokens:
                self.job.warn("min_tokens_unmet", "The constraint was complete before min_tokens.")
            self.finish(Stop("constraint_complete"))
        elif self.room == 0:
            self.finish(self._limit_reached())

    def finish(self, stop: Stop) -> None:
        text, tokens = self._transcript.release(final=True)
        if stop.cause in ("stop_string", "stop_token") and not self._matches_grammar(tokens):
            stop = stop._replace(breaks_constraint=True)
            self.job.warn(
                "constraint_interrupted", "A stop ended the text before it matched the constraint."
            )
        self.stop = stop
        self._emit(text, tokens, stop)

    def _matches_grammar(self, last_tokens: list[Token]) -> bool:
        if self.constraint is None or self.request.grammar is None:
            return True
        pieces = self.rules.vocabulary.piece
        cut = next(
            (i for i, t in enumerate(last_tokens) if t.shown != pieces(t.id)), len(last_tokens)
        )
        rest = last_tokens[cut:]
        healed = self.prompt.healed.encode() if len(rest) == self.generated else b""
        without = len(self.tokens) - len(self.prompt.tokens) if healed else len(rest)
        return self.constraint.accepts(without, healed + b"".join(token.shown for token in rest))

    def _emit(self, text: str, tokens: list[Token], stop: Stop | None = None) -> None:
        scores = None if self._has_spoken else self._prompt_scores
        self._has_spoken = True
        self.job.emit(Event(self.index, text, tokens, scores, stop))
