"""A model's tokens: how text becomes them, and which bytes each one stands for."""

import re
import secrets
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from tokenizers import AddedToken, Tokenizer, normalizers

from sayso.errors import ModelError, RequestError

# Put inside a control token's spelling, this stops the tokenizer from matching it; a normalizer
# then takes it out, so the text around it is still tokenized whole. No request can guess it.
_SHIELD = "".join(chr(0xFDD0 + secrets.randbelow(32)) for _ in range(16))

_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_UNPRINTABLE = [byte for byte in range(256) if byte not in _PRINTABLE]
# Byte-level vocabularies spell the unprintable bytes with the characters from U+0100 on.
_LATIN_1 = {256 + index: byte for index, byte in enumerate(_UNPRINTABLE)}
_BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")

# Files often name one end token, where the model has one for turns and another for documents.
_ENDS = (
    *("<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|end|>", "<end_of_turn>"),
    *("<|endoftext|>", "<|end_of_text|>"),
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Conventions:
    """How a model uses its tokens."""

    named: Mapping[str, int] = field(default_factory=dict)  # "bos", "eos", "pad", "unk", ...
    ends: Collection[int] = ()
    prefix: Sequence[int] = ()  # added around a text prompt
    suffix: Sequence[int] = ()
    templates: Mapping[str, str] = field(default_factory=dict)  # chat templates by name


class Vocabulary:
    def __init__(self, tokenizer: Tokenizer, conventions: Conventions, added: Iterable[AddedToken]):
        """`added` are the tokens that are matched by their spelling; special ones are controls."""
        tokenizer.add_tokens([_matched_raw(token) if token.special else token for token in added])
        own = [] if tokenizer.normalizer is None else [tokenizer.normalizer]
        tokenizer.normalizer = normalizers.Sequence([normalizers.Replace(_SHIELD, ""), *own])
        tokenizer.padding = tokenizer.truncation = None
        try:
            self._tokenizer = tokenizer.compile()
        except ValueError as error:
            raise ModelError(f"The model's vocabulary is unusable: {error}.") from error
        self.conventions = conventions

        added_by_id = self._tokenizer.added_tokens
        self.added = {token.content: id for id, token in added_by_id.items()}
        self.controls = frozenset(id for id, token in added_by_id.items() if token.special)
        usual_ends = {self.added[spelling] for spelling in _ENDS if spelling in self.added}
        self.ends = frozenset(conventions.ends) | (usual_ends & self.controls)
        self._control_spellings: dict[str, list[str]] = defaultdict(list)
        for id in sorted(self.controls):
            self._control_spellings[added_by_id[id].content[:2]].append(added_by_id[id].content)

        self.pieces = self._read_pieces(repr(tokenizer.decoder))
        for spelling, id in self.added.items():
            self.pieces[id] = (
                spelling.replace("▁", " ").encode() if _is_blank(spelling) else spelling.encode()
            )
        self._adds_space = self.join(self.encode("a", wrap=False)) == b" a"

    def encode(self, text: str, *, wrap: bool = True, controls: bool = True) -> list[int]:
        """`wrap` adds BOS, or whatever else the model expects around a text, unless it is there."""
        try:
            ids = self._tokenizer.encode(
                text, add_special_tokens=False, encode_special_tokens=not controls
            ).ids
        except (UnicodeError, TypeError) as error:
            raise RequestError("The text is not valid Unicode: it has a lone surrogate.") from error
        if not wrap:
            return ids
        prefix, suffix = list(self.conventions.prefix), list(self.conventions.suffix)
        return [*(prefix if ids[: len(prefix)] != prefix else ()), *ids, *suffix]

    def encode_fragment(self, text: str) -> list[int]:
        """Tokens that spell exactly this text, as they would in the middle of a longer one."""
        # A first character that merges with nothing takes the space that some tokenizers add.
        ids = self.encode(f"\x02{text}" if self._adds_space else text, wrap=False, controls=False)
        if self._adds_space:
            ids = ids[len(self.encode("\x02", wrap=False)) :]
        if self.join(ids) == text.encode():
            return ids
        # The tokenizer normalized or dropped something.
        return [self._byte_tokens[byte] for byte in text.encode() if byte in self._byte_tokens]

    def shield(self, text: str) -> str:
        """Mark the control tokens' spellings in a text, so that `encode` leaves them plain."""
        for start, spellings in self._control_spellings.items():
            if start in text:
                for spelling in spellings:
                    text = text.replace(spelling, spelling[0] + _SHIELD + spelling[1:])
        return text

    @staticmethod
    def unshield(text: str) -> str:
        return text.replace(_SHIELD, "")

    def piece(self, token: int) -> bytes:
        # Some models have spare rows beyond their vocabulary, which stand for no text.
        return self.pieces[token] if token < len(self.pieces) else b""

    def join(self, tokens: Iterable[int]) -> bytes:
        return b"".join(map(self.piece, tokens))

    def spell(self, tokens: Sequence[int]) -> list[bytes]:
        """Each token's part of a whole text, without the space that some tokenizers put first."""
        pieces = [self.piece(token) for token in tokens]
        first = next((i for i, token in enumerate(tokens) if token not in self.controls), None)
        if self._adds_space and first is not None:
            pieces[first] = pieces[first].removeprefix(b" ")
        return pieces

    def decode(self, tokens: Sequence[int]) -> str:
        return b"".join(self.spell(tokens)).decode(errors="replace")

    @cached_property
    def named_spellings(self) -> dict[str, str]:
        """The variables that chat templates and tokenizer settings use, such as `bos_token`."""
        return {
            f"{role}_token": self.piece(token).decode(errors="replace")
            for role, token in self.conventions.named.items()
        }

    @cached_property
    def _byte_tokens(self) -> dict[int, int]:
        return {piece[0]: id for id, piece in enumerate(self.pieces) if len(piece) == 1}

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
