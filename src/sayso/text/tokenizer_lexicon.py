"""Vocabularies that the `tokenizers` library can split text into."""

import re
from collections.abc import Iterable, Mapping

from tokenizers import AddedToken, Tokenizer, models, normalizers

from sayso.errors import ModelError
from sayso.text.lexicon import SHIELD

_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_UNPRINTABLE = [byte for byte in range(256) if byte not in _PRINTABLE]
# Byte-level vocabularies spell the unprintable bytes with the characters from U+0100 on.
_LATIN_1 = {256 + index: byte for index, byte in enumerate(_UNPRINTABLE)}
_BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")


class TokenizerLexicon:
    def __init__(self, tokenizer: Tokenizer, added: Iterable[AddedToken]) -> None:
        """`added` are the tokens that are matched by their spelling; special ones are controls."""
        tokenizer.add_tokens([_matched_raw(token) if token.special else token for token in added])
        own = [] if tokenizer.normalizer is None else [tokenizer.normalizer]
        tokenizer.normalizer = normalizers.Sequence([normalizers.Replace(SHIELD, ""), *own])
        tokenizer.padding = tokenizer.truncation = None
        try:
            self._tokenizer = tokenizer.compile()
        except ValueError as error:
            raise ModelError(f"The model's vocabulary is unusable: {error}.") from error
        added_by_id = self._tokenizer.added_tokens
        self.added: Mapping[str, int] = {token.content: id for id, token in added_by_id.items()}
        self.controls = frozenset(id for id, token in added_by_id.items() if token.special)
        self.pieces = self._read_pieces(repr(tokenizer.decoder))
        for spelling, id in self.added.items():
            self.pieces[id] = (
                spelling.replace("▁", " ").encode() if _is_blank(spelling) else spelling.encode()
            )
        self._spelled_out = self._spell_out() if isinstance(tokenizer.model, models.Unigram) else {}

    def encode(self, text: str, controls: bool) -> list[int]:
        ids = self._tokenizer.encode(
            text, add_special_tokens=False, encode_special_tokens=not controls
        ).ids
        if controls or not self._spelled_out:
            return ids
        return [each for id in ids for each in self._spelled_out.get(id, (id,))]

    def _spell_out(self) -> dict[int, list[int]]:
        """A unigram model has its control tokens among its pieces, so it finds them in any text."""
        unknown = self._tokenizer.encode("\U0010fffd", add_special_tokens=False).ids
        return {
            id: [each for each in map(self._tokenizer.token_to_id, spelling) if each is not None]
            for spelling, id in self.added.items()
            if id in self.controls and id not in unknown
        }

    def _read_pieces(self, decoder: str) -> list[bytes]:
        ids = self._tokenizer.get_vocab()
        pieces = [b""] * (max(ids.values(), default=0) + 1)
        for spelling, id in ids.items():
            if "ByteLevel" in decoder:
                pieces[id] = spelling.translate(_LATIN_1).encode("latin-1", errors="replace")
            elif "WordPiece" in decoder:
                pieces[id] = (spelling[2:] if spelling[:2] == "##" else f" {spelling}").encode()
            elif byte := _BYTE_TOKEN.fullmatch(spelling):
                pieces[id] = bytes.fromhex(byte[1])
            else:
                pieces[id] = spelling.replace("▁", " ").encode()
        return pieces


def _matched_raw(token: AddedToken) -> AddedToken:
    """A control token must be matched before normalizing, which removes the shields."""
    return AddedToken(
        token.content, lstrip=token.lstrip, rstrip=token.rstrip, normalized=False, special=True
    )


def _is_blank(spelling: str) -> bool:
    return not spelling.strip("▁")
