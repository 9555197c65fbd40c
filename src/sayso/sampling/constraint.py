"""Holding a choice to a grammar, one token at a time."""

import threading
from collections import OrderedDict

from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper

from sayso.errors import RequestError
from sayso.sampling.failures import explain
from sayso.sampling.grammar import Grammar
from sayso.text.vocabulary import Vocabulary

_REMEMBERED_GRAMMARS = 16


class Constraint:
    """A matcher never raises, so every call is followed by a look at its state."""

    def __init__(self, matcher: LLMatcher, vocabulary: LLTokenizer, param: str | None) -> None:
        self._matcher = matcher
        self._vocabulary = vocabulary
        self._param = param
        self._check()

    def copy(self) -> "Constraint":
        return Constraint(self._matcher.deep_copy(), self._vocabulary, self._param)

    def allowed(self) -> bytes:
        """One bit for each token."""
        mask = self._matcher.compute_bitmask()
        self._check()
        return mask

    def forced(self) -> list[int]:
        return self._matcher.compute_ff_tokens()

    def advance(self, token: int) -> None:
        self._matcher.consume_token(token)
        self._check()

    def rewind(self, count: int) -> None:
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
        limits = LLParserLimits(verbose_errors=False)
        matcher = LLMatcher(trie, grammar.serialize(), log_level=0, limits=limits)
        constraint = Constraint(matcher, trie, grammar.param)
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
