"""The shapes in which logprobs go out."""

from collections.abc import Sequence
from typing import Any

from sayso.text.transcript import Score, Token, utf8_decoder
from sayso.text.vocabulary import Vocabulary

_FLOOR = -9999.0  # JSON has no infinity


def floored(logprob: float) -> float:
    return logprob if logprob > _FLOOR else _FLOOR


def spell(piece: bytes) -> str:
    try:
        return piece.decode()
    except UnicodeDecodeError:
        return "bytes:" + "".join(f"\\x{byte:02x}" for byte in piece)


class Logprobs:
    def __init__(self, vocabulary: Vocabulary, as_ids: bool = False) -> None:
        self._vocabulary = vocabulary
        self._as_ids = as_ids

    def legacy(self, tokens: Sequence[Token], offsets: list[int]) -> dict[str, list[Any]]:
        return {
            "tokens": [self._name(token.id) for token in tokens],
            "token_logprobs": [token.score and floored(token.score.logprob) for token in tokens],
            "top_logprobs": [
                token.score and self._by_name(token.id, token.score) for token in tokens
            ],
            "text_offset": offsets,
        }

    def chat(self, tokens: Sequence[Token]) -> list[dict[str, Any]]:
        """Only tokens that show in the text, so that their bytes join to it."""
        return [
            self._entry(token.id, token.score.logprob, token.shown)
            | {"top_logprobs": [self._entry(*best) for best in token.score.best]}
            for token in tokens
            if token.shown and token.score
        ]

    def with_ids(self, tokens: Sequence[Token], key: str) -> list[dict[str, Any]]:
        """The chat shape as KoboldCpp and llama.cpp have it: every token, with its id."""
        return [
            {key: token.id, **self._entry(token.id, token.score.logprob)}
            | {"top_logprobs": [{key: id, **self._entry(id, p)} for id, p in token.score.best]}
            for token in tokens
            if token.score
        ]

    def by_id(self, prompt: Sequence[int], scores: Sequence[Score]) -> list[Any]:
        """vLLM's `prompt_logprobs`."""
        rows: list[Any] = [None]
        for token, score in zip(prompt[1:], scores, strict=False):  # a cancelled run has fewer
            ranked = [(id, logprob, rank) for rank, (id, logprob) in enumerate(score.best, 1)]
            rows.append(
                {
                    str(id): {
                        "logprob": floored(logprob),
                        "rank": rank,
                        "decoded_token": self._name(id),
                    }
                    for id, logprob, rank in [(token, score.logprob, score.rank), *ranked]
                }
            )
        return rows

    def _name(self, token: int) -> str:
        return f"token_id:{token}" if self._as_ids else spell(self._vocabulary.piece(token))

    def _by_name(self, token: int, score: Score) -> dict[str, float]:
        # Two tokens can share a spelling. The actual one keeps its key, and otherwise the best.
        named: dict[str, float] = {}
        for id, logprob in score.best:
            named.setdefault(self._name(id), floored(logprob))
        return named | {self._name(token): floored(score.logprob)}

    def _entry(self, token: int, logprob: float, shown: bytes | None = None) -> dict[str, Any]:
        piece = self._vocabulary.piece(token) if shown is None else shown
        name = self._name(token) if self._as_ids else spell(piece)
        return {"token": name, "logprob": floored(logprob), "bytes": list(piece)}


class Offsets:
    """Where each token begins, in characters. The bytes of one character all share its offset."""

    def __init__(self, start: int = 0) -> None:
        self._next = start
        self._decoder = utf8_decoder()

    def of(self, tokens: Sequence[Token]) -> list[int]:
        offsets = []
        for token in tokens:
            offsets.append(self._next)
            self._next += len(self._decoder.decode(token.shown))
        return offsets
