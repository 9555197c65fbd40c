"""Holding a choice to a grammar, one token at a time."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial

from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper

import sayso.limits as limits
from sayso.errors import RequestError
from sayso.sampling.cost import Cost
from sayso.sampling.failures import explain
from sayso.sampling.grammar import Grammar
from sayso.sampling.stack import with_stack_for
from sayso.text.vocabulary import Vocabulary

_REMEMBERED_GRAMMARS = 16
_MOST_ITEMS = 5 * limits.OPTIONAL_PROPERTIES  # the parser keeps four for each that may come next


class Constraint:
    """A matcher never raises, so every call is followed by a look at its state."""

    def __init__(
        self, matcher: LLMatcher, vocabulary: LLTokenizer, param: str | None, cost: Cost
    ) -> None:
        self._matcher = matcher
        self._vocabulary = vocabulary
        self._param = param
        self._cost = cost
        self._next_mask: Future[bytes] | None = None
        self._check()

    def copy(self, cost: Cost | None = None) -> "Constraint":
        """Copies that are given one `cost` share it."""
        return Constraint(self._matcher.deep_copy(), self._vocabulary, self._param, cost or Cost())

    @property
    def would_stall(self) -> bool:
        """Whether `allowed` would take long, unless `work_ahead` comes first."""
        return self._cost.is_slow and self._next_mask is None

    def work_ahead(self, when_done: Callable[[], None]) -> None:
        """While it is busy with this, nothing else may be asked of it."""
        self._next_mask = self._cost.apart(self._compute_mask)
        self._next_mask.add_done_callback(lambda _: when_done())

    @property
    def is_busy(self) -> bool:
        return self._next_mask is not None and not self._next_mask.done()

    def allowed(self) -> bytes:
        """One bit for each token."""
        return self._next_mask.result() if self._next_mask else self._compute_mask()

    def forced(self) -> list[int]:
        return [] if self._cost.is_slow else self._cost.measure(self._matcher.compute_ff_tokens)

    def advance(self, token: int) -> None:
        self._next_mask = None
        self._cost.measure(lambda: self._matcher.consume_token(token))
        self._check()

    def rewind(self, count: int) -> None:
        self._next_mask = None
        self._matcher.rollback(count)
        self._check()

    @property
    def is_complete(self) -> bool:
        """Whether nothing more can follow."""
        return self._matcher.is_stopped()

    @property
    def matches(self) -> bool:
        return self._matcher.is_accepting()

    def accepts(self, without: int, then: bytes) -> bool:
        """Whether the text would match if its last tokens were replaced by these bytes."""
        matcher = self._matcher.deep_copy()
        matcher.rollback(without)
        matcher.consume_tokens(self._vocabulary.tokenize_bytes(then))
        return not matcher.is_error() and matcher.is_accepting()

    def _compute_mask(self) -> bytes:
        if self._cost.is_past_limit:
            raise RequestError(
                f"The constraint took more than the limit of {limits.CONSTRAINT_SECONDS} seconds "
                f"beyond {limits.CONSTRAINT_TOKEN_MILLISECONDS} ms for each token. The usual "
                "cause is a grammar that can match one text in many ways.",
                self._param,
                code="constraint_too_slow",
            )
        mask = self._cost.measure(self._matcher.compute_bitmask, tokens=1)
        self._check()
        return mask

    def _check(self) -> None:
        if self._matcher.is_error():
            raise RequestError(
                f"The constraint cannot be enforced: {explain(self._matcher.get_error())}.",
                self._param,
                code="invalid_constraint",
            )


class _Tokens:
    """A vocabulary in the shape that llguidance asks for."""

    bos_token_id = None

    def __init__(self, vocabulary: Vocabulary, size: int) -> None:
        self._vocabulary = vocabulary
        self.eos_token_id = min(vocabulary.ends, default=0)
        self.tokens = [vocabulary.piece(token) for token in range(size)]
        self.special_token_ids = [token for token in vocabulary.controls if token < size]

    def __call__(self, text: str | bytes) -> list[int]:
        return self._vocabulary.encode_fragment(text if isinstance(text, str) else text.decode())


class Compiler:
    """Compiles on the caller's thread, without the interpreter's lock."""

    def __init__(self, vocabulary: Vocabulary, size: int) -> None:
        self._vocabulary = vocabulary
        self._size = size
        self._trie: LLTokenizer | None = None
        self._recent: OrderedDict[Grammar, Constraint] = OrderedDict()
        self._lock = threading.Lock()

    def compile(self, grammar: Grammar) -> Constraint:
        """A constraint at its start, to be copied for each choice."""
        with self._lock:
            if grammar in self._recent:
                self._recent.move_to_end(grammar)
                return self._recent[grammar]
            # Built on first use: it takes time and memory that most servers never need.
            trie = self._trie = self._trie or self._build_trie()
        bounds = LLParserLimits(max_items_in_row=_MOST_ITEMS, verbose_errors=False)
        build = partial(LLMatcher, trie, log_level=0, limits=bounds)
        matcher = with_stack_for(grammar.serialize(), build)
        constraint = Constraint(matcher, trie, grammar.param, Cost())
        constraint.allowed()  # some grammars only fail here
        with self._lock:
            self._recent[grammar] = constraint
            if len(self._recent) > _REMEMBERED_GRAMMARS:
                self._recent.popitem(last=False)
        return constraint

    def _build_trie(self) -> LLTokenizer:
        tokens = TokenizerWrapper(_Tokens(self._vocabulary, self._size))
        ends = sorted(token for token in self._vocabulary.ends if token < self._size)
        return LLTokenizer(tokens, eos_token=ends or None)
