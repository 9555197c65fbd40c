"""The part of a vocabulary that depends on its origin: its pieces, and how text is split."""

import re
import secrets
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import Protocol

# Put inside a control token's spelling, this stops a lexicon from matching it. The lexicon then
# takes it out, so the text around it is still tokenized whole. No request can guess it.
SHIELD = "".join(chr(0xFDD0 + secrets.randbelow(32)) for _ in range(16))


class Lexicon(Protocol):
    pieces: list[bytes]
    added: Mapping[str, int]  # tokens that are matched by their spelling
    controls: frozenset[int]  # those of them that are no part of ordinary text

    def encode(self, text: str, controls: bool) -> list[int]:
        """With `controls`, their unshielded spellings become their tokens."""


class PlainLexicon(ABC):
    """For tokenizers that know nothing of shields."""

    pieces: list[bytes]
    added: Mapping[str, int]
    controls: frozenset[int]

    @abstractmethod
    def encode_plain(self, text: str) -> list[int]: ...

    def encode(self, text: str, controls: bool) -> list[int]:
        ids: list[int] = []
        for index, run in enumerate(self._spellings.split(text) if controls else [text]):
            ids += [self.added[run]] if index % 2 else self.encode_plain(run.replace(SHIELD, ""))
        return ids

    @cached_property
    def _spellings(self) -> re.Pattern[str]:
        spellings = [text for text, id in self.added.items() if text and id in self.controls]
        longest_first = sorted(spellings, key=len, reverse=True)
        return re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")
