"""Prompts that are given as they are: a text, or token ids."""

from bisect import bisect_right
from collections.abc import Sequence
from functools import cached_property

import sayso.limits as limits
from sayso.engine.request import Notice, Prompt
from sayso.errors import ContextOverflow, RequestError
from sayso.prompts.fitting import Fit
from sayso.text.vocabulary import Vocabulary

_TRAILING_SPACE = Notice(
    "trailing_space",
    "The prompt ends in a space, which the model expects at the start of the next word, so the "
    'reply may be poor. Remove the space, or send "token_healing": true.',
)


class RawPrompts:
    def __init__(self, vocabulary: Vocabulary, context_size: int) -> None:
        self._vocabulary = vocabulary
        self._context_size = context_size

    def build(
        self,
        prompt: str | Sequence[int],
        *,
        wrap: bool = True,
        heal: bool = False,
        fit: Fit | None = None,
    ) -> Prompt:
        if not isinstance(prompt, str):
            return self.cut(Prompt(tokens=tuple(prompt)), fit)
        tokens = self.encode(prompt, wrap=wrap, will_cut=fit is not None) or self.document_start()
        return self.cut(self.finish(tokens, prompt, heal), fit)

    def document_start(self) -> list[int]:
        named = self._vocabulary.conventions.named
        return [named[role] for role in ("bos", "eos") if role in named][:1]

    def encode(
        self,
        text: str,
        *,
        wrap: bool,
        param: str = "prompt",
        will_cut: bool = False,
        controls: bool = True,
    ) -> list[int]:
        if will_cut and len(text) > max(limits.TRIMMED_LENGTH, 32 * self._context_size):
            raise RequestError(
                f"The {param} has {len(text)} characters, and the limit for trimming is "
                f"{limits.TRIMMED_LENGTH}.",
                param,
                code="context_length_exceeded",
            )
        if not will_cut:
            self.refuse_if_far_too_long(text, param)
        return self._vocabulary.encode(text, wrap=wrap, controls=controls)

    def refuse_if_far_too_long(self, text: str, param: str) -> None:
        """After a look at its start."""
        for size in (16 * self._context_size, 128 * self._context_size):
            if len(text) > 2 * size:
                count = len(self._vocabulary.encode(text[:size], wrap=False))
                if count > self._context_size:
                    raise ContextOverflow(count, self._context_size, param, at_least=True)

    def cut(self, prompt: Prompt, fit: Fit | None) -> Prompt:
        conventions = self._vocabulary.conventions
        return fit.cut(prompt, conventions.prefix, conventions.suffix) if fit else prompt

    def finish(self, tokens: Sequence[int], text: str, heal: bool) -> Prompt:
        """Heal the last token of a text, or else warn if it is a space."""
        if heal and len(tokens) > 1 and (healed := self._unfinished(tokens[-1], text)):
            return Prompt(tokens=tuple(tokens[:-1]), healed=healed)
        return Prompt(tokens=tuple(tokens), warnings=(_TRAILING_SPACE,) * text.endswith(" "))

    def _unfinished(self, token: int, text: str) -> str:
        """The token's text, if a longer token begins with it."""
        piece = self._vocabulary.piece(token)
        spelled = piece.decode(errors="replace")
        if token in self._vocabulary.controls or not text.endswith(spelled) or "\ufffd" in spelled:
            return ""
        after = bisect_right(self._sorted_pieces, piece)
        following = self._sorted_pieces[after : after + 1]
        return spelled if following and following[0].startswith(piece) else ""

    @cached_property
    def _sorted_pieces(self) -> list[bytes]:
        controls = self._vocabulary.controls
        return sorted(
            piece for id, piece in enumerate(self._vocabulary.pieces) if id not in controls
        )
